import { duration, number } from '../core/format.js';
import { t } from '../core/language.js';
import { between, percentile, perSecond } from '../core/traffic.js';
import { html } from '../libraries.js';
import { healthPanel } from '../overview/health.js';
import { lineChart } from '../parts/chart.js';
import { card, pageHead, tiles } from '../parts/layout.js';
import { loaded } from '../parts/states.js';

/** @typedef {import('../core/history.js').History} History */

/** The headline figures span about this long, so that they do not flicker. */
const SECONDS_AVERAGED = 10;
const COUNTERS = /** @type {const} */ ([
  ['requests', 'teal'],
  ['refusals', 'amber'],
  ['errors', 'red'],
]);
const PERCENTILES = /** @type {const} */ ([
  [50, 'teal'],
  [95, 'violet'],
  [99, 'amber'],
]);

/** @param {History} history */
function headline({ overview: { traffic, latencyBounds }, samples }) {
  const unbroken = samples.slice(
    Math.max(
      0,
      samples.findLastIndex(({ interval }) => !interval),
    ),
  );
  const now = samples[samples.length - 1].time;
  const first = unbroken.findLast(({ time }) => now - time >= SECONDS_AVERAGED) ?? unbroken[0];
  const recent = between(first.traffic, traffic, now - first.time);
  const latency = (/** @type {number} */ share) => duration(percentile(recent, latencyBounds, share));
  return tiles([
    ...COUNTERS.map(([counter]) => ({
      label: t(`traffic.${counter}`),
      value: number(perSecond(recent, counter)),
      unit: t('traffic.perSecond'),
      note: t('traffic.sinceStart', { count: number(traffic[counter]) }),
    })),
    { label: t('traffic.p95'), value: latency(0.95), note: t('traffic.median', { latency: latency(0.5) }) },
  ]);
}

/** @param {History} history */
function charts({ overview, samples }) {
  const times = samples.map(({ time }) => time);
  const rates = COUNTERS.map(([counter, colour]) => ({
    label: t(`traffic.${counter}`),
    colour,
    values: samples.map(({ interval }) => perSecond(interval, counter)),
  }));
  const latencies = PERCENTILES.map(([rank, colour]) => ({
    label: `p${rank}`,
    colour,
    format: duration,
    values: samples.map(({ interval }) => percentile(interval, overview.latencyBounds, rank / 100)),
  }));
  /** @param {string} title @param {import('../parts/plot.js').Series[]} series */
  const chartCard = (title, series) => card({ title }, lineChart({ title, times, series }));
  return html`<div class="columns">
    ${chartCard(t('overview.rates'), rates)}${chartCard(t('traffic.latency'), latencies)}
  </div>`;
}

/** @param {import('../app.js').Visit} visit */
export function overviewPage({ signal, history }) {
  const health = healthPanel(signal, history.refresh);
  return () => {
    const overview = history.data?.overview;
    const summary =
      overview &&
      t('overview.summary', {
        version: overview.node.version,
        routes: number(overview.node.routes),
        connections: number(overview.connections),
      });
    return html`${pageHead(t('page.overview'), summary)}
    ${loaded(history, (data) => html`${health.failedReload(data.overview)}${headline(data)}${charts(data)}${health.view(data.overview)}`)}`;
  };
}
