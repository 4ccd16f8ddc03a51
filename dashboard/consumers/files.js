// Keys in from a spreadsheet, and usage out to one.
import { send, withQuery } from '../core/api.js';
import { number } from '../core/format.js';
import { t } from '../core/language.js';
import { Task } from '../core/task.js';
import { html, nothing } from '../libraries.js';
import { download } from '../links/download.js';
import { openDialog, openForm } from '../parts/dialog.js';
import { checkbox, choice, field, form, textOf } from '../parts/forms.js';
import { chips, tiles } from '../parts/layout.js';
import { table } from '../parts/table.js';

/** @param {Api.KeyImportReport} report */
function reportView({ imported, existing, failed, ignoredColumns, planWarnings, errors }) {
  const ignored = html`<p class="muted">${t('keys.ignoredColumns')}</p>
    ${chips(ignoredColumns)}`;
  const problems = table(errors, { key: ({ row }) => row }, [
    [t('import.row'), ({ row }) => row],
    [t('import.problem'), ({ error }) => error, 'wide'],
  ]);
  return html`${tiles([
    { label: t('import.imported'), value: number(imported) },
    { label: t('import.existing'), value: number(existing) },
    { label: t('import.failed'), value: number(failed) },
  ])}
  ${planWarnings?.map((warning) => html`<p class="warning">${warning}</p>`)}
  ${ignoredColumns.length ? ignored : nothing} ${errors.length ? problems : nothing}
  ${failed > errors.length ? html`<p class="muted">${t('state.more', { count: number(failed - errors.length) })}</p>` : nothing}`;
}

/** @param {() => unknown} onImported */
export function importKeys(onImported) {
  const importing = new Task(async (/** @type {FormData} */ fields) => {
    const call = withQuery('consumers/import', { 'date-order': textOf(fields, 'dateOrder') });
    /** @type {Api.KeyImportReport} */
    const report = await send('POST', call, /** @type {File} */ (fields.get('file')));
    onImported();
    return report;
  });
  const fields = () =>
    html`<p class="muted">${t('keys.importNote')}</p>
      ${field(t('import.file'), 'file', { type: 'file', required: true, isFirst: true })}
      ${choice(t('import.dateOrder'), 'dateOrder', [
        ['', t('import.unsure')],
        ['dmy', t('import.dmy')],
        ['mdy', t('import.mdy')],
      ])}`;
  openDialog(
    t('keys.import'),
    () =>
      html`${form(importing, { submit: t('keys.import') }, fields())}
        <div class="report" aria-live="polite">${importing.result && reportView(importing.result)}</div>`,
  );
}

/** @param {string} [consumer] by default, every caller */
export function exportUsage(consumer) {
  const view = () =>
    html`<p class="muted">${t('usage.exportNote')}</p>
      <div class="pair">
        ${field(t('usage.from'), 'from', { type: 'date', isFirst: true })}${field(t('usage.to'), 'to', { type: 'date' })}
      </div>
      ${checkbox(t('usage.splitByDay'), 'day')}${checkbox(t('usage.splitByRoute'), 'route')}`;
  openForm({ title: t('usage.export'), submit: t('usage.download') }, view, (fields) => {
    const by = ['day', 'route'].filter((split) => fields.has(split)).join();
    const query = { consumer, from: textOf(fields, 'from'), to: textOf(fields, 'to'), by, format: 'csv' };
    return download(withQuery('usage', query), 'usage.csv');
  });
}
