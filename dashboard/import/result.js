// Sending a file, and what came of it.
import { get, send, sendFile, withQuery } from '../core/api.js';
import { number } from '../core/format.js';
import { t } from '../core/language.js';
import { html, nothing } from '../libraries.js';
import { save } from '../links/download.js';
import { button } from '../parts/controls.js';
import { card, tiles } from '../parts/layout.js';
import { problem } from '../parts/states.js';
import { table } from '../parts/table.js';
import { problemOf } from './draft.js';

/**
 * @typedef {Pick<Api.ImportReport, 'id' | 'imported' | 'existing' | 'failed'> & Partial<Api.ImportReport>} Report
 * @typedef {{ name: string, report: Report, rows?: Blob }} Result `rows` has the short URLs, unless it was a dry run
 */

const ERRORS_SHOWN = 100;

/** @param {import('./draft.js').Draft} draft @param {boolean} isDryRun @returns {Promise<Result>} */
export async function runImport(draft, isDryRun) {
  const { file, query } = await draft.forImport();
  const { name } = file;
  if (isDryRun)
    return { name, report: await send('POST', withQuery('links/import', { ...query, 'dry-run': true }), file) };
  const response = await sendFile(withQuery('links/import', { ...query, format: 'csv' }), file);
  const [id, imported, existing, failed] = ['import-id', 'imported', 'existing', 'failed'].map((header) =>
    Number(response.headers.get(`x-${header}`)),
  );
  const rows = await response.blob();
  // The rows have their errors too, so they must not be lost for want of the list.
  /** @type {Report} */
  const report = await get(`imports/${id}`).catch(() => ({ id, imported, existing, failed }));
  return { name, report, rows };
}

/** @param {string} name */
export const resultName = (name) => `${name.replace(/(-links)?\.\w+$/, '')}-links.csv`;

/** @param {Result} result */
export function resultCard({ name, report, rows }) {
  const { imported, existing, failed, unrouted } = report;
  const errors = report.errors?.slice(0, ERRORS_SHOWN) ?? [];
  const actions =
    rows && button(t('import.download'), () => save(rows, resultName(name)), { look: 'primary', symbol: 'download' });
  const note = rows && t(failed ? 'import.mendNote' : 'import.downloadNote');
  return card(
    { title: t(rows ? 'import.report' : 'import.trialReport', { name }), note, actions },
    html`<div class="sheet import-steps">
      ${tiles([
        { label: t(rows ? 'import.imported' : 'import.wouldImport'), value: number(imported) },
        { label: t('import.existing'), value: number(existing) },
        { label: t('import.failed'), value: number(failed) },
      ])}
      ${problem(unrouted ? t('import.unrouted', { count: number(unrouted) }) : null)}
      ${
        errors.length
          ? table(errors, { key: ({ row }) => row }, [
              [t('import.row'), ({ row }) => row],
              [t('import.problem'), problemOf, 'wide'],
            ])
          : nothing
      }
      ${failed > errors.length ? html`<p class="muted">${t('state.more', { count: number(failed - errors.length) })}</p>` : nothing}
    </div>`,
  );
}
