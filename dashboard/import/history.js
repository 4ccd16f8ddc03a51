// Earlier imports, and undoing one.
import { send, withQuery } from '../core/api.js';
import { moment, number } from '../core/format.js';
import { t } from '../core/language.js';
import { html, nothing } from '../libraries.js';
import { button } from '../parts/controls.js';
import { openForm } from '../parts/dialog.js';
import { checkbox } from '../parts/forms.js';
import { badge, chips } from '../parts/layout.js';
import { table } from '../parts/table.js';
import { toast, toastFailure } from '../parts/toast.js';

/** @type {Record<Api.ImportReport['state'], import('../parts/layout.js').Tone>} */
const TONES = { unfinished: 'warn', done: 'good', stopped: 'bad', undoing: 'warn', undone: 'plain' };

/**
 * Whether a later import, such as that of the mended sheet, may have handed out the same links.
 * @param {Api.ImportReport} report @param {Api.ImportReport[]} reports the latest first
 */
function isRepeated(report, reports) {
  const later = reports.slice(0, reports.indexOf(report));
  return later.some(({ tag, existing }) => existing > 0 && tag?.toLowerCase() === report.tag?.toLowerCase());
}

/**
 * Counts first, and then asks.
 * @param {Api.ImportReport} report @param {Api.ImportReport[]} reports @param {(id: Api.ImportReport['id']) => unknown} onUndone
 */
async function undo(report, reports, onUndone) {
  const { id } = report;
  /** @param {import('../core/api.js').Query} options @returns {Promise<Api.ImportUndone>} */
  const call = (options) => send('POST', withQuery(`imports/${id}/undo`, options));
  const { deleted, visited, edited } = await call({ 'dry-run': true });
  const inUse = { visited: number(visited), edited: number(edited) };
  const fields = () =>
    html` <p>${t('import.undoNote', { count: number(deleted) })}</p>
      ${isRepeated(report, reports) ? html`<p class="strong">${t('import.undoRepeated')}</p>` : nothing}
      ${
        visited + edited
          ? html`<p>${t('import.undoKeeps', inUse)}</p>
              ${checkbox(t('import.undoAll'), 'all')}`
          : nothing
      }`;
  openForm({ title: t('import.undoTitle'), submit: t('import.undo'), isDangerous: true }, fields, async (given) => {
    const undone = await call({ all: given.has('all') });
    toast(t('import.undone', { deleted: number(undone.deleted), kept: number(undone.visited + undone.edited) }));
    onUndone(id);
  });
}

/** @param {Api.ImportReport} report */
const hasLinksLeft = ({ state, imported, kept }) => (state === 'done' ? imported > 0 : kept !== 0);

/** @param {Api.ImportReport} report */
function stateOf({ state, kept }) {
  const text = kept ? t('import.undoneKeeping', { count: number(kept) }) : t(`import.state.${state}`);
  return badge(TONES[state], text);
}

/** An import that is cut short does not count its last batch. @param {Api.ImportReport} report */
function importedBy({ state, imported }) {
  const count = number(imported);
  return state === 'unfinished' || state === 'stopped' ? t('import.atLeast', { count }) : count;
}

/** @param {Api.ImportReport} report */
const nameOf = ({ name, id }) => name ?? t('import.numbered', { number: String(id) });

/** @param {Api.ImportReport[]} reports @param {((id: Api.ImportReport['id']) => unknown) | false} onUndone `false` for one who may not */
export const historyTable = (reports, onUndone) =>
  table(reports, { key: ({ id }) => id, whenEmpty: t('import.none') }, [
    [t('import.file'), (report) => html`<bdi class="strong">${nameOf(report)}</bdi>`],
    [t('links.tags'), ({ tag }) => (tag ? chips([tag]) : nothing)],
    [t('import.started'), ({ startedAt }) => html`<span class="muted unbroken">${moment(startedAt)}</span>`],
    [t('column.state'), stateOf],
    [t('import.imported'), importedBy, 'number'],
    [t('import.existing'), ({ existing }) => number(existing), 'number'],
    [t('import.failed'), ({ failed }) => number(failed), 'number'],
    onUndone && [
      t('column.actions'),
      (report) =>
        hasLinksLeft(report)
          ? button(t('import.undo'), () => toastFailure(undo(report, reports, onUndone)), {
              look: 'small risky',
              about: nameOf(report),
            })
          : nothing,
      'buttons',
    ],
  ]);
