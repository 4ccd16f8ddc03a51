// The figures and charts of visits, for one link or for all.
import { t } from '../core/language.js';
import { html } from '../libraries.js';
import { lineChart } from '../parts/chart.js';
import { card } from '../parts/layout.js';
import { ranking } from '../parts/ranking.js';

export const COUNTS_EVERY_MS = 3000;
const DEVICES = /** @type {const} */ (['desktop', 'mobile', 'tablet', 'other']);

/** @param {string} title @param {Api.Day[]} days */
export const trendChart = (title, days) =>
  lineChart({
    title,
    isDaily: true,
    times: days.map(({ date }) => Date.parse(date) / 1000),
    series: [
      { label: t('count.pv'), colour: 'teal', values: days.map(({ pv }) => pv) },
      { label: t('count.uv'), colour: 'violet', values: days.map(({ uv }) => uv) },
    ],
  });

/** @param {string} site */
function referrerName(site) {
  if (site === '(direct)') return t('count.direct');
  return site === '(other)' ? t('count.otherSites') : site;
}

/** @param {Api.Breakdown} counts @returns {[string, number][]} */
export const deviceCounts = ({ devices }) => DEVICES.map((device) => [t(`device.${device}`), devices[device]]);

/** @param {Api.Breakdown} counts @returns {[string, number][]} */
export const referrerCounts = ({ referrers }) =>
  Object.entries(referrers).map(([site, count]) => [referrerName(site), count]);

/** @param {Api.Breakdown} counts */
export const audience = (counts) =>
  html` <div class="columns">
    ${card({ title: t('count.devices') }, ranking(deviceCounts(counts)))}
    ${card({ title: t('count.referrers') }, ranking(referrerCounts(counts)))}
  </div>`;
