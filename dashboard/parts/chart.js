// A line chart with its legend, and the same figures as a table.
import { number } from '../core/format.js';
import { t } from '../core/language.js';
import { html, nothing, render } from '../libraries.js';
import { createPlot, timeFormat } from './plot.js';

/** @typedef {import('./plot.js').Chart} Chart */

const darkScheme = matchMedia('(prefers-color-scheme: dark)');

/** @param {import('./plot.js').Series} series @param {number} index */
const valueAt = ({ format = number, values }, index) => format(values[index] ?? null);

/** @param {Chart} chart */
function figures(chart) {
  const row = (/** @type {number} */ time, /** @type {number} */ index) =>
    html`<tr>
      <th scope="row">${timeFormat(chart)(time)}</th>
      ${chart.series.map((series) => html`<td class="number">${valueAt(series, index)}</td>`)}
    </tr>`;
  return html` <div class="figures" tabindex="0" role="group" aria-label=${chart.title}>
    <table>
      <thead>
        <tr>
          <th scope="col">${t('chart.time')}</th>
          ${chart.series.map(({ label }) => html`<th scope="col" class="number">${label}</th>`)}
        </tr>
      </thead>
      <tbody>
        ${chart.times.map(row).reverse()}
      </tbody>
    </table>
  </div>`;
}

class LineChart extends HTMLElement {
  /** @type {Chart} */
  #chart = { title: '', times: [], series: [] };
  /** @type {import('uplot') | undefined} */
  #plot;
  /** @type {number | null} */
  #pointed = null;
  #resizes = new ResizeObserver(([{ contentRect }]) => this.#plot?.setSize(contentRect));

  /** @param {Chart} chart */
  set chart(chart) {
    this.#chart = chart;
    this.#draw();
  }

  connectedCallback() {
    this.#describe();
    const box = /** @type {HTMLElement} */ (this.querySelector('.plot'));
    this.#plot = createPlot(this.#chart, box, (index) => {
      this.#pointed = index;
      this.#describe();
    });
    this.#draw();
    this.#resizes.observe(box);
    darkScheme.addEventListener('change', this.#draw);
  }

  disconnectedCallback() {
    darkScheme.removeEventListener('change', this.#draw);
    this.#resizes.disconnect();
    this.#plot?.destroy();
    this.#plot = undefined;
  }

  #draw = () => {
    this.#plot?.setData([this.#chart.times, ...this.#chart.series.map(({ values }) => values)]);
    this.#describe();
  };

  #describe = () => {
    const { title, times, series } = this.#chart;
    const last = times.length - 1;
    const shown = Math.min(this.#pointed ?? last, last);
    const latest = series.map((one) => `${one.label} ${valueAt(one, last)}`).join(', ');
    const view = html` <ul class="legend" aria-hidden="true">
        ${series.map((one) => html`<li class=${one.colour}>${one.label} <b>${valueAt(one, shown)}</b></li>`)}
        <li class="when">${timeFormat(this.#chart)(times[shown])}</li>
      </ul>
      <div class="plot" role="img" aria-label=${t('chart.summary', { title, latest })}></div>
      <details @toggle=${this.#describe}>
        <summary>${t('chart.asTable')}</summary>
        ${this.querySelector('details')?.open ? figures(this.#chart) : nothing}
      </details>`;
    render(view, this);
  };
}

customElements.define('line-chart', LineChart);

/** @param {Chart} chart */
export const lineChart = (chart) => html`<line-chart .chart=${chart}></line-chart>`;
