import { rememberFocus } from '../core/focus.js';
import { t } from '../core/language.js';
import { painters } from '../core/redraw.js';
import { Task } from '../core/task.js';
import { html, render } from '../libraries.js';
import { button } from './controls.js';
import { form } from './forms.js';

export const closeDialog = () => document.querySelectorAll('dialog').forEach((dialog) => dialog.close());

/** @param {string} title @param {() => unknown} view @returns {HTMLDialogElement} */
export function openDialog(title, view) {
  const restoreFocus = rememberFocus();
  const dialog = document.body.appendChild(document.createElement('dialog'));
  const close = button(t('action.close'), closeDialog, { look: 'quiet icon-only', symbol: 'close' });
  const paint = () =>
    render(
      html`<header>
          <h2>${title}</h2>
          ${close}
        </header>
        ${view()}`,
      dialog,
    );
  dialog.ariaLabel = title;
  dialog.addEventListener('close', () => {
    painters.delete(paint);
    dialog.remove();
    restoreFocus();
  });
  painters.add(paint);
  paint();
  dialog.showModal();
  return dialog;
}

/**
 * A form that closes when `save` succeeds, and otherwise shows why not.
 * @param {{ title: string, submit: string, isDangerous?: boolean }} options
 * @param {() => unknown} fields @param {(fields: FormData) => Promise<unknown>} save
 */
export function openForm(options, fields, save) {
  const saving = new Task(async (/** @type {FormData} */ given) => {
    await save(given);
    dialog.close();
  });
  const dialog = openDialog(options.title, () => form(saving, options, fields()));
}

/** @param {string} action @param {string} consequence @param {() => Promise<unknown>} work */
export const confirmFirst = (action, consequence, work) =>
  openForm({ title: action, submit: action, isDangerous: true }, () => html`<p>${consequence}</p>`, work);
