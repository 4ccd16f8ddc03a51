import { texts as common } from './en/common.js';
import { texts as consumers } from './en/consumers.js';
import { texts as importing } from './en/import.js';
import { texts as links } from './en/links.js';
import { texts as protection } from './en/protection.js';
import { texts as services } from './en/services.js';
import { texts as traffic } from './en/traffic.js';

export const en = { ...common, ...traffic, ...protection, ...services, ...consumers, ...links, ...importing };
