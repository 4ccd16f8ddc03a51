import { get, withQuery } from '../core/api.js';
import { SAMPLE_EVERY_MS } from '../core/history.js';
import { t } from '../core/language.js';
import { Task } from '../core/task.js';
import { html } from '../libraries.js';
import { requestTable } from '../live/requests.js';
import { watchPanel } from '../live/watch.js';
import { field, form, textOf } from '../parts/forms.js';
import { card, pageHead } from '../parts/layout.js';
import { pagedList, pageOf } from '../parts/list.js';

const FAILURES_PER_PAGE = 10;
/** Each condition's name in the API, its label and an example. */
const CONDITIONS = /** @type {const} */ ([
  ['route', 'column.route', 'orders'],
  ['status', 'live.status', '429, 5xx'],
  ['client', 'column.client', '203.0.113.7'],
  ['upstream', 'services.instance', '10.0.0.5:8080'],
  ['path', 'live.path', '/api/'],
]);

/** @param {(name: string) => string} valueOf */
const filterOf = (valueOf) => Object.fromEntries(CONDITIONS.map(([name]) => [name, valueOf(name)]));

/** @param {import('../app.js').Visit} visit */
export function livePage({ signal, query }) {
  const first = filterOf((name) => query.get(name) ?? '');
  let filter = first;

  /** @param {import('../parts/list.js').Wanted} wanted */
  async function listFailures(wanted) {
    /** @type {Api.LoggedRequest[]} */
    const lines = await get('failures', filter);
    return pageOf(lines, wanted, ({ requestId, path, reason, cause, upstream, earlierAttempts = [] }) => [
      ...[requestId, path, reason, cause, upstream],
      ...earlierAttempts.flatMap((attempt) => [attempt.cause, attempt.upstream]),
    ]);
  }

  const failures = pagedList(signal, SAMPLE_EVERY_MS, listFailures, FAILURES_PER_PAGE);
  const watch = watchPanel(signal, () => filter);
  const filtering = new Task(async (/** @type {FormData} */ fields) => {
    const given = filterOf((name) => textOf(fields, name));
    // The gateway says what is wrong with it.
    await get('failures', given);
    filter = given;
    history.replaceState(null, '', `#/${withQuery('live', filter)}`);
    await Promise.all([failures.refresh(), watch.restart()]);
  });
  const fields = () =>
    CONDITIONS.map(([name, label, example]) => field(t(label), name, { example, value: first[name] }));

  return () =>
    html`${pageHead(t('page.live'), t('live.summary'))}
    ${card({ title: t('live.filter') }, form(filtering, { submit: t('live.apply'), look: 'conditions' }, fields()))}
    ${card(
      { title: t('live.failures'), note: t('live.failuresNote'), actions: failures.search(t('live.search')) },
      failures.view(({ rows }) => requestTable(rows, t('live.noFailures'))),
    )}
    ${watch.view()}`;
}
