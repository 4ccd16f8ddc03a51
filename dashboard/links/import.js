import { send, withQuery } from '../core/api.js';
import { number } from '../core/format.js';
import { t } from '../core/language.js';
import { Task } from '../core/task.js';
import { html, nothing } from '../libraries.js';
import { openDialog } from '../parts/dialog.js';
import { checkbox, choice, field, form, textOf } from '../parts/forms.js';
import { chips, tiles } from '../parts/layout.js';
import { table } from '../parts/table.js';

/** @param {Api.ImportReport} report */
function reportView({ dryRun, imported, existing, failed, columns, errors }) {
  const recognised = Object.entries(columns).map((pair) => pair.join(' → '));
  return html` <h3>${t(dryRun ? 'import.trialReport' : 'import.report')}</h3>
    ${tiles([
      { label: t(dryRun ? 'import.wouldImport' : 'import.imported'), value: number(imported) },
      { label: t('import.existing'), value: number(existing) },
      { label: t('import.failed'), value: number(failed) },
    ])}
    ${
      recognised.length
        ? html`<p class="muted">${t('import.columns')}</p>
            ${chips(recognised)}`
        : nothing
    }
    ${
      errors.length
        ? table(errors, { key: ({ row }) => row }, [
            [t('import.row'), ({ row }) => row],
            [t('import.problem'), ({ error }) => error, 'wide'],
          ])
        : nothing
    }
    ${failed > errors.length ? html`<p class="muted">${t('state.more', { count: number(failed - errors.length) })}</p>` : nothing}`;
}

/** @param {() => unknown} onImported */
export function importLinks(onImported) {
  const importing = new Task(async (/** @type {FormData} */ fields) => {
    const options = {
      tag: textOf(fields, 'tag'),
      'date-order': textOf(fields, 'dateOrder'),
      'dry-run': fields.has('dryRun'),
    };
    /** @type {Api.ImportReport} */
    const report = await send('POST', withQuery('links/import', options), /** @type {File} */ (fields.get('file')));
    onImported();
    return report;
  });
  const fields = () =>
    html` <p class="muted">${t('import.note')}</p>
      ${field(t('import.file'), 'file', { type: 'file', required: true, isFirst: true })}
      <div class="pair">
        ${field(t('import.tag'), 'tag')}
        ${choice(t('import.dateOrder'), 'dateOrder', [
          ['', t('import.unsure')],
          ['dmy', t('import.dmy')],
          ['mdy', t('import.mdy')],
        ])}
      </div>
      ${checkbox(t('import.dryRun'), 'dryRun')}`;
  openDialog(
    t('import.title'),
    () =>
      html` ${form(importing, { submit: t('links.import') }, fields())}
        <div class="report" aria-live="polite">${importing.result && reportView(importing.result)}</div>`,
  );
}
