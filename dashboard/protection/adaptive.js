// Each adaptive limit, plotted against the latency that moves it.
import { duration, number, percent } from '../core/format.js';
import { t } from '../core/language.js';
import { html, nothing, repeat } from '../libraries.js';
import { lineChart } from '../parts/chart.js';
import { badge, card } from '../parts/layout.js';
import { empty, loaded } from '../parts/states.js';

/** @typedef {import('../core/history.js').History} History */

/** A limiter that limits nothing reports its ceiling. Drawing the default one would flatten every other line. */
const DEFAULT_CEILING = 100_000;

/** @param {Api.Readings} readings */
const limitOf = ({ limit = DEFAULT_CEILING }) => (limit < DEFAULT_CEILING ? limit : null);

/** @param {Api.Readings} readings */
function status(readings) {
  const { admitted_share: admitted = 1, ceiling = DEFAULT_CEILING, limit = ceiling, shedding, dry_run } = readings;
  const trial = dry_run ? badge('plain', t('adaptive.dryRun')) : nothing;
  if (admitted < 1) return html`${badge('bad', t('adaptive.shedding', { share: percent(admitted) }))} ${trial}`;
  if (shedding) return html`${badge('bad', t('adaptive.refusing'))} ${trial}`;
  if (limit < ceiling) return html`${badge('warn', t('adaptive.limiting', { limit: number(limit) }))} ${trial}`;
  return html`${badge('good', t('adaptive.idle'))} ${trial}`;
}

/** @param {string} name @param {History} history */
function limiterChart(name, { overview, samples }) {
  const readings = samples.map(({ adaptive }) => adaptive[name] ?? {});
  return html`<div>
    <h3>${name} ${status(overview.adaptive[name])}</h3>
    ${lineChart({
      title: name,
      times: samples.map(({ time }) => time),
      series: [
        { label: t('column.inFlight'), colour: 'teal', values: readings.map((one) => one.in_flight ?? null) },
        { label: t('column.limit'), colour: 'amber', values: readings.map(limitOf) },
        {
          label: t('traffic.latency'),
          colour: 'violet',
          format: duration,
          isOnRight: true,
          // It reads 0 until a call has been answered.
          values: readings.map((one) => one.latency_seconds || null),
        },
      ],
    })}
  </div>`;
}

/** @param {History} history */
function charts(history) {
  const names = Object.keys(history.overview.adaptive);
  if (!names.length) return empty(t('adaptive.none'));
  return html`<div class="columns">${repeat(names, String, (name) => limiterChart(name, history))}</div>`;
}

/** @param {import('../core/poll.js').Polled<History>} history */
export const adaptiveCard = (history) =>
  card({ title: t('adaptive.title'), note: t('adaptive.note') }, loaded(history, charts));
