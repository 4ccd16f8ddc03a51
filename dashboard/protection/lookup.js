// Looks a client up by whatever the operator has, and follows it while it is on screen.
import { send } from '../core/api.js';
import { t } from '../core/language.js';
import { poll } from '../core/poll.js';
import { Task } from '../core/task.js';
import { html } from '../libraries.js';
import { confirmFirst } from '../parts/dialog.js';
import { field, form, textOf } from '../parts/forms.js';
import { card } from '../parts/layout.js';
import { loaded } from '../parts/states.js';
import { toastChange, toastFailure } from '../parts/toast.js';
import { clientReport } from './report.js';

const EVERY_MS = 3000;

/** It is a POST, so that an API key is in no URL. @param {string} client @returns {Promise<Api.ClientReport>} */
const lookUp = (client) => send('POST', 'clients/lookup', { client });

/** @param {Api.ClientReport & { refilled: unknown[] }} after */
function resetOutcome({ refilled, refused }) {
  if (!refilled.length) return t('lookup.nothingRefilled');
  return t(refused ? 'lookup.refilledButRefused' : 'lookup.refilled');
}

/** @param {AbortSignal} signal @param {Omit<import('./report.js').Actions, 'onReset'>} actions */
export function lookupPanel(signal, actions) {
  let following = new AbortController();

  const asking = new Task(async (/** @type {FormData} */ fields) => {
    following.abort();
    following = new AbortController();
    const client = textOf(fields, 'client');
    const first = await lookUp(client);
    /** @param {Api.ClientReport | undefined} before */
    const load = async (before) => (before ? lookUp(client) : first);
    return { client, report: poll(AbortSignal.any([signal, following.signal]), EVERY_MS, load) };
  });

  const refresh = async () => asking.result?.report.refresh();

  /** @param {string} client @param {Api.LimitState} limit */
  async function refill(client, { id, key }) {
    /** @type {Api.ClientReport & { refilled: unknown[], everyNode: boolean }} */
    const after = await send('POST', 'clients/reset', { client, limiters: [id], key });
    toastChange(resetOutcome(after), after);
    await refresh();
  }

  /** A quota's count and a bucket that all share are not reset by a slip. @param {string} client @param {Api.LimitState} limit */
  function reset(client, limit) {
    if (!limit.shared && limit.kind !== 'Quota') return toastFailure(refill(client, limit));
    const warning = t(`lookup.warning.${limit.shared ? 'shared' : 'quota'}`, { id: limit.id, key: limit.key });
    return confirmFirst(t('lookup.reset'), warning, () => refill(client, limit));
  }

  /** @param {string} client */
  function show(client) {
    const box = /** @type {HTMLFormElement} */ (document.querySelector('form.lookup'));
    box.client.value = client;
    box.client.focus();
    box.requestSubmit();
  }

  /** @param {NonNullable<typeof asking.result>} found */
  const result = ({ client, report }) =>
    loaded(report, (data) => clientReport(data, { ...actions, onReset: (limit) => reset(client, limit) }));

  const view = () =>
    card(
      { title: t('lookup.title'), note: t('lookup.note') },
      html`${form(asking, { submit: t('lookup.submit'), look: 'inline lookup' }, field(t('lookup.client'), 'client', { example: '203.0.113.7' }))}
        <div class="client">${asking.result && result(asking.result)}</div>`,
    );

  return { show, refresh, view };
}
