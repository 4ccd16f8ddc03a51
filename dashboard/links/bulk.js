// Selecting links, and changing them together.
import { ApiError, send } from '../core/api.js';
import { instant, number } from '../core/format.js';
import { hasText, t } from '../core/language.js';
import { redraw } from '../core/redraw.js';
import { Task } from '../core/task.js';
import { html, nothing } from '../libraries.js';
import { button } from '../parts/controls.js';
import { openDialog } from '../parts/dialog.js';
import { choice, field, form, textOf } from '../parts/forms.js';
import { tiles } from '../parts/layout.js';
import { loading, problem } from '../parts/states.js';
import { expiryField } from './fields.js';
import { pageOf } from './link.js';

/**
 * @typedef {import('./link.js').LinkName} LinkName
 * @typedef {{ links: LinkName[] } | { matching: import('../core/api.js').Query }} Targets
 */

const ACTIONS = /** @type {const} */ (['tag', 'untag', 'disable', 'enable', 'expire', 'delete']);
const OUTCOMES = /** @type {const} */ (['changed', 'unchanged', 'missing', 'failed']);

/** @param {object} change @returns {Promise<Api.BulkReport>} */
const call = (change) => send('POST', 'bulk/links', change);

/** @param {Api.BulkReport} report @param {boolean} isDeletion */
function reportView(report, isDeletion) {
  const label = (/** @type {typeof OUTCOMES[number]} */ outcome) =>
    t(outcome === 'changed' && isDeletion ? 'bulk.deleted' : `bulk.${outcome}`);
  const reason = (/** @type {Api.Failure} */ { rule, values, message }) => {
    const key = `rule.${rule}`;
    return hasText(key) ? t(key, values) : message;
  };
  const unlisted = report.failed - report.errors.length;
  return html` <div class="stack outcome" role="status">
    ${tiles(OUTCOMES.map((outcome) => ({ label: label(outcome), value: number(report[outcome]) })))}
    ${report.errors.map((error) => html`<p><code>${error.shortCode}</code> ${reason(error)}</p>`)}
    ${unlisted ? html`<p class="muted">${t('state.more', { count: number(unlisted) })}</p>` : nothing}
  </div>`;
}

/** Counts the links first, and changes them only while that count holds. @param {Targets} targets @param {() => void} onChanged */
function changeTogether(targets, onChanged) {
  let action = 'tag';
  let expiry = '';
  const counting = new Task(async () => (await call({ ...targets, action, dryRun: true })).matched);
  const changing = new Task(async (/** @type {FormData} */ fields) => {
    const values = { tag: textOf(fields, 'tag'), expireTime: instant(textOf(fields, 'expireTime')) };
    try {
      return await call({ ...targets, action, ...values, expected: counting.result });
    } catch (error) {
      const matched = error instanceof ApiError && error.body?.rule === 'count_changed' && error.body.values?.matched;
      if (matched) counting.result = Number(matched);
      throw error;
    } finally {
      onChanged();
    }
  });

  function onInput(/** @type {{ target: HTMLInputElement }} */ { target }) {
    if (changing.isBusy) return;
    if (target.name === 'action') [action, expiry] = [target.value, ''];
    if (target.name === 'expireTime') expiry = target.value;
    redraw();
  }
  function consequence() {
    if (action === 'delete') return html`<p class="warning">${t('bulk.deleteWarning')}</p>`;
    if (action !== 'expire') return nothing;
    const isPast = Date.parse(expiry) <= Date.now();
    return html`<p class=${isPast ? 'warning' : 'muted'}>${t(isPast ? 'bulk.past' : 'bulk.expiryNote')}</p>`;
  }
  const fields = (/** @type {string} */ count) =>
    html` <p><b>${t('bulk.count', { count })}</b></p>
      <div class="pair" @input=${onInput}>
        ${choice(
          t('bulk.action'),
          'action',
          ACTIONS.map((name) => [name, t(`bulk.action.${name}`)]),
        )}
        ${action.endsWith('tag') ? field(t('bulk.tag'), 'tag', { required: true }) : nothing}
        ${action === 'expire' ? expiryField() : nothing}
      </div>
      ${consequence()} ${changing.isBusy ? html`<p class="muted" role="status">${t('bulk.working')}</p>` : nothing}`;

  counting.run(undefined);
  openDialog(t('bulk.title'), () => {
    const isDeletion = action === 'delete';
    if (changing.result) return reportView(changing.result, isDeletion);
    if (counting.result === undefined) return counting.error ? problem(counting.error.message) : loading();
    const count = number(counting.result);
    const submit = t(isDeletion ? 'bulk.delete' : 'bulk.apply', { count });
    return form(changing, { submit, isDangerous: isDeletion }, fields(count));
  });
}

/** Links stay selected from page to page. @param {() => void} onChanged */
export function selection(onChanged) {
  /** @type {Map<string, LinkName>} */
  const selected = new Map();
  let isEverything = false;

  function clear() {
    selected.clear();
    isEverything = false;
  }
  /** @param {Api.Link[]} links @param {boolean} isWanted */
  function select(links, isWanted) {
    isEverything = false;
    for (const { shortCode, domain } of links) {
      const name = { shortCode, domain };
      if (isWanted) selected.set(pageOf(name), name);
      else selected.delete(pageOf(name));
    }
    redraw();
  }
  /** @param {Api.Link[]} links @param {string} label */
  const box = (links, label) =>
    html`<input
      type="checkbox"
      aria-label=${label}
      .checked=${links.every((link) => isEverything || selected.has(pageOf(link)))}
      @change=${(/** @type {{ target: HTMLInputElement }} */ { target }) => select(links, target.checked)}
    />`;

  /** @param {Api.Link[]} links those on screen @param {import('../core/api.js').Query} matching @param {boolean} hasMore */
  function toolbar(links, matching, hasMore) {
    const selectEverything = () => {
      select(links, true);
      isEverything = true;
      redraw();
    };
    const change = () =>
      changeTogether(isEverything ? { matching } : { links: [...selected.values()] }, () => {
        clear();
        onChanged();
      });
    const count = isEverything ? t('bulk.everything') : t('bulk.selected', { count: number(selected.size) });
    const actions = () =>
      html`<b role="status">${count}</b>
        ${hasMore && !isEverything ? button(t('bulk.selectEverything'), selectEverything, { look: 'small' }) : nothing}
        ${button(t('bulk.open'), change, { look: 'small primary' })}`;
    return html` <div class="actions selection">
      <label class="checkbox">${box(links, t('bulk.selectPage'))}${t('bulk.selectPage')}</label>
      ${selected.size ? actions() : nothing}
    </div>`;
  }

  const checkbox = (/** @type {Api.Link} */ link) => box([link], t('bulk.select', { code: link.shortCode }));
  return { toolbar, checkbox, clear };
}
