// Loading, empty and failed.
import { clock } from '../core/format.js';
import { t } from '../core/language.js';
import { html, nothing } from '../libraries.js';
import { button } from './controls.js';

/** @param {string} text */
export const empty = (text) => html`<p class="empty">${text}</p>`;

export const loading = () => html`<p class="empty loading" role="status">${t('state.loading')}</p>`;

/** @param {string | null | undefined} message @param {unknown} [action] */
export const problem = (message, action) =>
  message ? html`<div class="problem" role="alert"><span>${message}</span>${action}</div>` : nothing;

/**
 * Data that could not be refreshed stays in view, under the reason.
 * @template T
 * @param {import('../core/poll.js').Polled<T>} polled @param {(data: T) => unknown} view
 */
export function loaded({ data, loadedAt, error, refresh }, view) {
  const age = loadedAt && data !== undefined ? ` ${t('state.asOf', { time: clock(loadedAt / 1000) })}` : '';
  const pending = error ? nothing : loading();
  return html`${problem(error && error.message + age, button(t('action.retry'), refresh, { look: 'small' }))}${data === undefined ? pending : view(data)}`;
}
