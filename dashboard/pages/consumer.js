// One consumer, with its keys and its usage.
import { callOf, deleteConsumer, editConsumer, planBadge, stateBadge } from '../consumers/editor.js';
import { exportUsage } from '../consumers/files.js';
import { keysCard } from '../consumers/keys.js';
import { get } from '../core/api.js';
import { number } from '../core/format.js';
import { t } from '../core/language.js';
import { poll } from '../core/poll.js';
import { may } from '../core/session.js';
import { html, nothing } from '../libraries.js';
import { lineChart } from '../parts/chart.js';
import { button, segments } from '../parts/controls.js';
import { icon } from '../parts/icons.js';
import { card, chips, pageHead, tiles } from '../parts/layout.js';
import { loaded } from '../parts/states.js';
import { table } from '../parts/table.js';

/** @typedef {'thisMonth' | 'lastMonth'} Period */

const EVERY_MS = 5000;
const DAY_MS = 86_400_000;
const FIGURES = /** @type {const} */ (['requests', 'refused', 'cost']);
const COLOURS = /** @type {const} */ ({ requests: 'teal', refused: 'amber', cost: 'violet' });

/** The gateway says which month it is, since its time zone may not be the browser's.
 * @param {string} consumer @param {Period} period @returns {Promise<Api.UsageReport>} */
async function loadUsage(consumer, period) {
  /** @type {Api.UsageReport} */
  const report = await get('usage', { consumer, by: 'day,route' });
  if (period === 'thisMonth') return report;
  const month = new Date(Date.parse(report.from) - DAY_MS).toISOString().slice(0, 'YYYY-MM'.length);
  return get('usage', { consumer, by: 'day,route', month });
}

/** @param {Api.UsageRow[]} rows @param {typeof FIGURES[number]} figure */
const sum = (rows, figure) => rows.reduce((total, row) => total + row[figure], 0);

/** A day with no row is a zero, and one that is still to come is left out.
 * @param {string} title @param {Api.UsageReport} report @param {typeof FIGURES[number][]} figures */
function chartCard(title, { from, to, rows }, figures) {
  const last = Math.min(Date.parse(to), Math.max(Date.now(), Date.parse(rows.at(-1)?.day ?? from)));
  const count = Math.floor((last - Date.parse(from)) / DAY_MS) + 1;
  const days = Array.from({ length: count }, (_, index) => Date.parse(from) + index * DAY_MS);
  const rowsOf = (/** @type {number} */ time) => rows.filter(({ day }) => Date.parse(day) === time);
  const chart = lineChart({
    title,
    isDaily: true,
    times: days.map((time) => time / 1000),
    series: figures.map((figure) => ({
      label: t(`usage.${figure}`),
      colour: COLOURS[figure],
      values: days.map((time) => sum(rowsOf(time), figure)),
    })),
  });
  return card({ title }, chart);
}

/** @param {Api.UsageRow[]} rows */
function routesTable(rows) {
  const routes = [...new Set(rows.map(({ route }) => route))].sort();
  const total = (/** @type {typeof FIGURES[number]} */ figure) => (/** @type {string} */ id) =>
    number(
      sum(
        rows.filter(({ route }) => route === id),
        figure,
      ),
    );
  return table(routes, { key: (id) => id, whenEmpty: t('usage.none') }, [
    [t('column.route'), (id) => html`<code>${id}</code>`],
    [t('usage.requests'), total('requests'), 'number'],
    [t('usage.refused'), total('refused'), 'number'],
    [t('usage.cost'), total('cost'), 'number'],
  ]);
}

/** @param {Api.UsageReport} report */
const usageView = (report) =>
  html`${tiles(FIGURES.map((figure) => ({ label: t(`usage.${figure}`), value: number(sum(report.rows, figure)) })))}
  ${chartCard(t('usage.byDay'), report, ['requests', 'refused'])}
  ${sum(report.rows, 'cost') > 0 ? chartCard(t('usage.cost'), report, ['cost']) : nothing}
  ${card({ title: t('usage.byRoute') }, routesTable(report.rows))}`;

/** @param {Api.Consumer} consumer */
function about(consumer) {
  const shown = (/** @type {unknown} */ value) => (typeof value === 'string' ? value : JSON.stringify(value));
  const claims = Object.entries(consumer.claims).map(([name, value]) => `${name}: ${shown(value)}`);
  return html`<div class="actions">
    ${stateBadge(consumer)}${planBadge(consumer)}${claims.length ? chips(claims) : nothing}
  </div>`;
}

/** @param {import('../app.js').Visit} visit */
export function consumerPage({ signal, query }) {
  const name = query.get('name') ?? '';
  /** @type {Period} */
  let period = 'thisMonth';
  /** @type {import('../core/poll.js').Polled<Api.Consumer>} */
  const details = poll(signal, EVERY_MS, () => get(callOf(name)));
  const usage = poll(signal, EVERY_MS, () => loadUsage(name, period));

  /** @param {Period} chosen */
  function choose(chosen) {
    period = chosen;
    usage.refresh();
  }
  /** @returns {[Period, string][]} */
  const periods = () => [
    ['thisMonth', t('usage.thisMonth')],
    ['lastMonth', t('usage.lastMonth')],
  ];
  const changes = (/** @type {Api.Consumer} */ consumer) => [
    button(t('consumer.edit'), () => editConsumer(consumer, details.refresh), { symbol: 'edit' }),
    button(t('consumer.delete'), () => deleteConsumer(consumer), { look: 'risky' }),
  ];

  return () => {
    const consumer = details.data;
    const summary = consumer && (consumer.plan ? t('consumer.onPlan', { plan: consumer.plan }) : t('consumer.noPlan'));
    const actions = html`${button(t('usage.export'), () => exportUsage(name), { symbol: 'download' })}
    ${consumer && may.changeConsumers() ? changes(consumer) : nothing}`;
    return html`<a class="back" href="#/consumers">${icon('back')}${t('consumers.all')}</a>
      ${pageHead(name, summary, actions)}
      ${loaded(details, (shown) => html`${about(shown)}${keysCard(shown, details.refresh)}`)}
      <div class="spread">
        <h2>${t('usage.title')}</h2>
        ${segments(t('usage.period'), periods(), period, choose)}
      </div>
      ${loaded(usage, usageView)}`;
  };
}
