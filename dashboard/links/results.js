// A campaign's page as a file for a spreadsheet.
import { t } from '../core/language.js';
import { deviceCounts, referrerCounts } from './counts.js';

/** Without it, Excel reads the file in the system's old encoding. */
const BYTE_ORDER_MARK = '\ufeff';
export const LINK_FIGURES = /** @type {const} */ (['pv', 'uv', 'conversions']);

/** An apostrophe goes before text that a spreadsheet would run as a formula. @param {string | number} value */
function cell(value) {
  if (typeof value === 'number') return value;
  const safe = /^[=+\-@\t\r']/.test(value) ? `'${value}` : value;
  return `"${safe.replaceAll('"', '""')}"`;
}

/** @param {Api.Campaign} campaign @returns {[string, number][]} */
export const totalsOf = (campaign) => [
  [t('page.links'), campaign.links],
  [t('wall.clicked'), campaign.linksClicked],
  [t('count.pv'), campaign.pv],
  [t('count.uv'), campaign.uv],
  [t('count.conversions'), campaign.conversions],
];

/** @param {string} tag @param {Api.Campaign} campaign */
export function resultsFile(tag, campaign) {
  const headings = LINK_FIGURES.map((figure) => t(`count.${figure}`));
  const figures = (/** @type {Api.Figures} */ counts) => LINK_FIGURES.map((figure) => counts[figure]);
  /** @type {(string | number)[][][]} */
  const sections = [
    [
      [t('campaign.name'), tag],
      [t('campaign.from'), campaign.from ?? campaign.trend[0]?.date ?? ''],
      [t('campaign.to'), campaign.to ?? campaign.trend.at(-1)?.date ?? ''],
      [t('campaign.zone'), campaign.timezone],
      ...(campaign.byMonth ? [[t('campaign.byMonth')]] : []),
    ],
    totalsOf(campaign),
    [[t('campaign.day'), ...headings], ...campaign.trend.map((day) => [day.date, ...figures(day)])],
    [[t('count.devices'), t('count.pv')], ...deviceCounts(campaign)],
    [[t('count.referrers'), t('count.pv')], ...referrerCounts(campaign).sort((a, b) => b[1] - a[1])],
    [
      [t('campaign.top'), ...headings, t('editor.title'), t('editor.destination')],
      ...campaign.topLinks.map((link) => [link.shortUrl, ...figures(link), link.title, link.longUrl]),
    ],
  ];
  const lines = (/** @type {(string | number)[][]} */ rows) =>
    rows.map((row) => `${row.map(cell).join()}\r\n`).join('');
  return new Blob([BYTE_ORDER_MARK, sections.map(lines).join('\r\n')], { type: 'text/csv' });
}
