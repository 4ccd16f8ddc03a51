import { t } from '../core/language.js';
import { html } from '../libraries.js';

/** Says what the gateway could not ask. @param {Api.Missing[]} missing */
export const missingNotes = (missing) =>
  missing.map((source) => html`<p class="problem" role="status">${t(`missing.${source}`)}</p>`);
