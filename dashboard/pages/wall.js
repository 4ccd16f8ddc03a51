// All links at once, for a screen on the wall.
import { get } from '../core/api.js';
import { clock, number } from '../core/format.js';
import { t } from '../core/language.js';
import { poll } from '../core/poll.js';
import { html, nothing } from '../libraries.js';
import { audience, COUNTS_EVERY_MS, trendChart } from '../links/counts.js';
import { button } from '../parts/controls.js';
import { icon } from '../parts/icons.js';
import { card, pageHead, tiles } from '../parts/layout.js';
import { loaded } from '../parts/states.js';
import { toastFailure } from '../parts/toast.js';

async function load() {
  /** @type {Api.Day[]} */
  const week = await get('trend', { days: 7 });
  // The gateway's time zone says which day it is.
  const { date } = week[week.length - 1];
  /** @type {Api.Campaign} */
  const today = await get('stats', { from: date, to: date });
  // Visits arrive between the two calls, and the chart should agree with the totals.
  return { week: week.with(-1, { ...today, date }), today, time: Date.now() / 1000 };
}

/** @param {Awaited<ReturnType<typeof load>>} counts */
const board = ({ week, today }) =>
  html` ${tiles([
    { label: t('count.pv'), value: number(today.pv) },
    { label: t('count.uv'), value: number(today.uv) },
    { label: t('wall.clicked'), value: number(today.linksClicked) },
    { label: t('links.all'), value: number(today.links) },
  ])}
  ${card({ title: t('wall.trend'), note: t('link.zone', { zone: today.timezone }) }, trendChart(t('wall.trend'), week))}
  ${audience(today)}`;

const toggleFullScreen = () =>
  toastFailure(document.fullscreenElement ? document.exitFullscreen() : document.documentElement.requestFullscreen());

/** @param {import('../app.js').Visit} visit */
export function wallPage({ signal }) {
  const counts = poll(signal, COUNTS_EVERY_MS, load);
  const actions = () =>
    html` <a class="button" href="#/links">${icon('back')}${t('links.all')}</a>
      ${document.fullscreenEnabled ? button(t('wall.fullScreen'), toggleFullScreen, { symbol: 'wall' }) : nothing}`;
  return () =>
    html` <div class="wall">
      ${pageHead(t('wall.title'), counts.data && t('wall.updated', { time: clock(counts.data.time) }), actions())}
      ${loaded(counts, board)}
    </div>`;
}
