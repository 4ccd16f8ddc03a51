import { texts as common } from './zh/common.js';
import { texts as consumers } from './zh/consumers.js';
import { texts as importing } from './zh/import.js';
import { texts as links } from './zh/links.js';
import { texts as protection } from './zh/protection.js';
import { texts as services } from './zh/services.js';
import { texts as traffic } from './zh/traffic.js';

/** @type {Record<import('../core/language.js').TextKey, string>} */
export const zh = { ...common, ...traffic, ...protection, ...services, ...consumers, ...links, ...importing };
