// The frames and small marks that pages are made of.
import { html, nothing } from '../libraries.js';

/** @typedef {'good' | 'warn' | 'bad' | 'plain'} Tone */

/** @param {string} title @param {unknown} summary @param {unknown} [actions] */
export const pageHead = (title, summary, actions) =>
  html` <header class="page-head">
    <div>
      <h1 tabindex="-1">${title}</h1>
      <p class="muted">${summary}</p>
    </div>
    <div class="actions">${actions}</div>
  </header>`;

/** @param {{ title: string, note?: string, actions?: unknown }} head @param {unknown} body */
export const card = ({ title, note, actions }, body) =>
  html` <section class="card" tabindex="-1" aria-label=${title}>
    <header>
      <div>
        <h2>${title}</h2>
        ${note ? html`<p class="muted">${note}</p>` : nothing}
      </div>
      <div class="actions">${actions}</div>
    </header>
    ${body}
  </section>`;

/** @param {{ label: string, value: string, unit?: string, note?: string }[]} figures */
export const tiles = (figures) =>
  html` <dl class="tiles">
    ${figures.map(
      ({ label, value, unit, note }) =>
        html` <div role="group" aria-label=${label}>
          <dt>${label}</dt>
          <dd class="figure">${value}${unit ? html`<small>${unit}</small>` : nothing}</dd>
          ${note ? html`<dd class="muted">${note}</dd>` : nothing}
        </div>`,
    )}
  </dl>`;

/** @param {Tone} tone @param {string} text */
export const badge = (tone, text) => html`<span class="badge ${tone}">${text}</span>`;

/** @param {string[]} items */
export const chips = (items) =>
  html`<ul class="chips">
    ${items.map((item) => html`<li><code>${item}</code></li>`)}
  </ul>`;

/** @param {string[]} items in the order in which they run */
export const steps = (items) =>
  html`<ol class="chips">
    ${items.map((item) => html`<li><code>${item}</code></li>`)}
  </ol>`;

/** Decoration for a number that stands beside it. @param {number} share from 0 to 1 */
export const bar = (share) =>
  html`<svg class="bar" aria-hidden="true"><rect width="${100 * (share || 0)}%" height="100%" rx="3" /></svg>`;
