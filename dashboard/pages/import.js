import { get } from '../core/api.js';
import { number } from '../core/format.js';
import { t } from '../core/language.js';
import { poll } from '../core/poll.js';
import { redraw } from '../core/redraw.js';
import { may } from '../core/session.js';
import { Task } from '../core/task.js';
import { Draft } from '../import/draft.js';
import { historyTable } from '../import/history.js';
import { mappingFields, readingFields } from '../import/mapping.js';
import { resultCard, resultName, runImport } from '../import/result.js';
import { html, nothing } from '../libraries.js';
import { form, labelled } from '../parts/forms.js';
import { card, pageHead } from '../parts/layout.js';
import { loaded, loading, problem } from '../parts/states.js';

const EVERY_MS = 1000;

/** Until the gateway has the whole file there is nothing to count. @param {Api.ImportReport | undefined} running */
function progressView(running) {
  const rows = running && number(running.imported + running.existing + running.failed);
  return html`<div class="progress" role="status">
    <progress aria-label=${t('import.progress')} value=${running?.progress ?? nothing}></progress>
    <span class="muted">${rows ? t('import.rowsDone', { count: rows }) : t('import.sending')}</span>
  </div>`;
}

/** @param {import('../app.js').Visit} visit */
export function importPage({ signal }) {
  const draft = new Draft();
  /** @type {import('../core/poll.js').Polled<Api.ImportReport[]>} */
  const history = poll(signal, EVERY_MS, () => get('imports'));
  let lastIdBefore = 0;
  /** @type {import('../import/result.js').Result | undefined} */
  let result;

  const importing = new Task(async (/** @type {FormData} */ fields) => {
    lastIdBefore = history.data?.[0]?.id ?? 0;
    const isDryRun = fields.has('dryRun');
    result = await runImport(draft, isDryRun).finally(history.refresh);
    if (!isDryRun) await draft.choose(undefined);
    redraw();
    /** @type {HTMLElement | null} */ (document.querySelector('.import > .card'))?.focus();
  });
  const running = () => history.data?.find(({ id, name }) => (id ?? 0) > lastIdBefore && name === draft.file?.name);

  /** The input is emptied, or choosing a file again after mending it would be no change. */
  function onFile(/** @type {{ target: HTMLInputElement }} */ { target }) {
    const [file] = target.files ?? [];
    target.value = '';
    if (!file || importing.isBusy) return;
    importing.error = undefined;
    // A mended file that came without its tag would be imported whole again.
    const earlier = history.data?.find(({ name }) => name && resultName(name) === resultName(file.name));
    if (earlier) draft.follow(earlier);
    draft.choose(file);
  }

  function onUndone(/** @type {Api.ImportReport['id']} */ id) {
    if (result?.report.id === id) result = undefined;
    history.refresh();
    draft.set({});
  }

  function previewView() {
    if (!draft.preview) return draft.file && !draft.error ? loading() : nothing;
    const fields = html`${mappingFields(draft, draft.preview)}${importing.isBusy ? progressView(running()) : nothing}`;
    return form(importing, { submit: t('links.import') }, fields);
  }

  const fileCard = () =>
    card(
      {
        title: draft.file?.name ?? t('import.choose'),
        note: draft.file ? t('import.nothingStored') : t('import.note'),
      },
      html`<div class="import-steps">
        <div class="pair">
          ${labelled(t('import.file'), html`<input type="file" class="nameless" @change=${onFile} />`)}
          ${draft.file ? readingFields(draft) : nothing}
        </div>
        ${problem(draft.error?.message)} ${previewView()}
      </div>`,
    );

  return () =>
    html` ${pageHead(t('import.title'), t('import.summary'), html`<a class="button" href="#/links">${t('links.all')}</a>`)}
      <div class="import">
        ${result ? resultCard(result) : nothing} ${may.changeLinks() ? fileCard() : nothing}
        ${card(
          { title: t('import.history') },
          loaded(history, (reports) => historyTable(reports, may.changeLinks() && onUndone)),
        )}
      </div>`;
}
