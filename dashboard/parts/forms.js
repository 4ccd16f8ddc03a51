// Fields get only their first value from the page, so a redraw cannot wipe what was typed.
import { ApiError } from '../core/api.js';
import { t } from '../core/language.js';
import { redraw } from '../core/redraw.js';
import { html, nothing } from '../libraries.js';
import { problem } from './states.js';

/**
 * @typedef {object} FieldOptions
 * @property {string} [type]
 * @property {string | number} [value]
 * @property {string} [example]
 * @property {boolean} [required]
 * @property {boolean} [isFirst] it takes the focus
 * @property {number} [min]
 */

/** @param {string} label @param {unknown} control */
export const labelled = (label, control) => html`<label class="field"><span>${label}</span>${control}</label>`;

/** @param {string} label @param {string} name @param {FieldOptions} options */
export const field = (label, name, { type = 'text', value, example, required, isFirst, min } = {}) =>
  labelled(
    label,
    html`<input
      name=${name}
      type=${type}
      value=${value ?? nothing}
      placeholder=${example ?? nothing}
      min=${min ?? nothing}
      ?required=${required}
      ?autofocus=${isFirst}
      autocomplete="off"
      autocapitalize="off"
      spellcheck="false"
    />`,
  );

/** @param {string} label @param {string} name @param {[string, string][]} options each a value and its text */
export const choice = (label, name, options) =>
  labelled(
    label,
    html`<select name=${name}>
      ${options.map(([value, text]) => html`<option value=${value}>${text}</option>`)}
    </select>`,
  );

/** @param {string} label @param {string} name */
export const checkbox = (label, name, isChecked = false) =>
  html`<label class="checkbox"><input type="checkbox" name=${name} ?checked=${isChecked} />${label}</label>`;

/** @param {FormData} fields @param {string} name */
export const textOf = (fields, name) => String(fields.get(name) ?? '').trim();

/**
 * Where the gateway names the field that it refused, the message gets that field's label, and the field the focus.
 * @param {HTMLFormElement} form @param {Error | undefined} error
 */
function pointAtField(form, error) {
  if (!(error instanceof ApiError)) return;
  const control = /** @type {HTMLInputElement | null} */ (form.elements.namedItem(error.body?.field ?? ''));
  const label = control?.labels?.[0]?.querySelector('span')?.textContent;
  if (!label) return;
  error.message = t('error.inField', { label, problem: error.message });
  control.closest('details')?.toggleAttribute('open', true);
  control.focus();
  redraw();
}

/**
 * @template Result
 * @param {import('../core/task.js').Task<FormData, Result>} task
 * @param {{ submit: string, look?: string, isDangerous?: boolean }} options @param {unknown} fields
 */
export function form(task, { submit, look = '', isDangerous }, fields) {
  const onSubmit = async (/** @type {SubmitEvent} */ event) => {
    event.preventDefault();
    const element = /** @type {HTMLFormElement} */ (event.target);
    await task.run(new FormData(element));
    pointAtField(element, task.error);
  };
  // A button that is really disabled would lose the focus.
  return html` <form class=${look} @submit=${onSubmit}>
    ${fields} ${problem(task.error?.message)}
    <button class="button ${isDangerous ? 'danger' : 'primary'}" aria-disabled=${task.isBusy}>${submit}</button>
  </form>`;
}
