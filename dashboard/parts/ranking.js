import { number, percent } from '../core/format.js';
import { t } from '../core/language.js';
import { sum } from '../core/traffic.js';
import { html } from '../libraries.js';
import { bar } from './layout.js';
import { empty } from './states.js';

const MOST_ROWS = 8;

/** A bar chart that reads as a list, largest first. @param {[label: string, count: number][]} counts */
export function ranking(counts) {
  const rows = counts.filter(([, count]) => count > 0).sort((a, b) => b[1] - a[1]);
  if (!rows.length) return empty(t('links.noVisits'));
  const total = sum(rows.map(([, count]) => count));
  const rest = rows.splice(MOST_ROWS);
  if (rest.length) rows.push([t('state.more', { count: rest.length }), sum(rest.map(([, count]) => count))]);
  return html` <ul class="ranking">
    ${rows.map(([label, count]) => html`<li><span>${label}</span> <b>${number(count)}</b> <span class="muted">${percent(count / total)}</span>${bar(count / total)}</li>`)}
  </ul>`;
}
