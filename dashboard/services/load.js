import { number, percent } from '../core/format.js';
import { t } from '../core/language.js';
import { sum } from '../core/traffic.js';
import { html, nothing } from '../libraries.js';
import { bar } from '../parts/layout.js';

/** @typedef {{ requests: number, inFlight: number, rate?: number }} Load */

/** @param {Load} load */
const requestCount = ({ requests, rate }) =>
  html`<span
    >${number(requests)}${rate === undefined ? nothing : html`<span class="muted line">${number(rate)}${t('traffic.perSecond')}</span>`}</span
  >`;

/**
 * @param {Load[]} all
 * @param {boolean} hasBar a table with many columns has no room for it
 * @returns {import('../parts/table.js').Column<Load>[]}
 */
export function loadColumns(all, hasBar) {
  const total = sum(all.map(({ requests }) => requests));
  return [
    hasBar
      ? [
          t('services.share'),
          ({ requests }) => html`<span class="gauge">${percent(requests / total)}${bar(requests / total)}</span>`,
        ]
      : [t('services.share'), ({ requests }) => percent(requests / total), 'number'],
    [t('traffic.requests'), requestCount, 'number'],
    [t('column.inFlight'), ({ inFlight }) => number(inFlight), 'number'],
  ];
}
