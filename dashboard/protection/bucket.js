// Looks up one client's buckets, and refills them.
import { get, path, send } from '../core/api.js';
import { number } from '../core/format.js';
import { t } from '../core/language.js';
import { poll } from '../core/poll.js';
import { may } from '../core/session.js';
import { Task } from '../core/task.js';
import { html, nothing } from '../libraries.js';
import { button } from '../parts/controls.js';
import { choice, field, form, textOf } from '../parts/forms.js';
import { badge, bar, card } from '../parts/layout.js';
import { empty, loaded } from '../parts/states.js';
import { table } from '../parts/table.js';
import { toastChange, toastFailure } from '../parts/toast.js';

/** The most that the API lists at once. */
const ALL_ROUTES = 65_535;

/** @param {FormData} fields */
async function read(fields) {
  const call = path`limits/${textOf(fields, 'route')}/${textOf(fields, 'key')}`;
  /** @type {{ buckets: Api.Bucket[] }} */
  const { buckets } = await get(call);
  return { call, fields, buckets };
}

/** @param {Api.Bucket} bucket */
function room({ remaining, capacity, bannedSeconds }) {
  if (bannedSeconds) return badge('bad', t('bucket.banned', { seconds: number(bannedSeconds) }));
  if (remaining === null || capacity === null) return badge('plain', t('bucket.exempt'));
  return html`<span class="gauge"
    >${t('bucket.room', { remaining: number(remaining), capacity: number(capacity) })}${bar(remaining / capacity)}</span
  >`;
}

/** @param {Api.Bucket[]} buckets */
const bucketTable = (buckets) =>
  table(buckets, { key: (bucket) => buckets.indexOf(bucket), whenEmpty: t('bucket.noLimiters') }, [
    [t('column.client'), (bucket) => html`<code>${bucket.key}</code>`],
    [t('column.limiter'), (bucket) => bucket.limiter],
    [t('column.limit'), (bucket) => bucket.limit],
    [t('bucket.left'), room],
    [t('bucket.reset'), (bucket) => number(bucket.resetSeconds), 'number'],
  ]);

/** @param {AbortSignal} signal */
export function bucketPanel(signal) {
  const limited = poll(signal, null, async () => {
    /** @type {Api.RoutePage} */
    const { routes } = await get('routes', { limit: ALL_ROUTES });
    return routes.filter((route) => route.limiters.length);
  });
  const reading = new Task(read);

  /** @param {Awaited<ReturnType<typeof read>>} found */
  async function refill({ call, fields }) {
    toastChange(t('bucket.refilled'), await send('DELETE', call));
    await reading.run(fields);
  }

  /** An adaptive limit refuses clients too, but has no bucket. @param {Api.Refused} refused */
  const routeOf = ({ limiter }) => limited.data?.find(({ limiters }) => limiters.includes(limiter));

  /** @param {Api.Refused} refused */
  function lookUpButton(refused) {
    const route = routeOf(refused);
    return route && button(t('bucket.submit'), () => lookUp(route, refused.key), { look: 'small', about: refused.key });
  }

  /** @param {Api.Route} route @param {string} key */
  function lookUp(route, key) {
    const box = /** @type {HTMLFormElement} */ (document.querySelector('form.bucket'));
    box.route.value = route.id;
    box.key.value = key;
    box.key.focus();
    box.requestSubmit();
  }

  /** @param {Api.Route[]} routes */
  function body(routes) {
    if (!routes.length) return empty(t('bucket.noLimiters'));
    const found = reading.result;
    const fields = html`${choice(
      t('column.route'),
      'route',
      routes.map(({ id }) => [id, id]),
    )}${field(t('bucket.key'), 'key', { example: '203.0.113.7', required: true })}`;
    return html` ${form(reading, { submit: t('bucket.submit'), look: 'inline bucket' }, fields)}
      <div aria-live="polite">${found && bucketTable(found.buckets)}</div>
      ${found && may.changeGateway() ? html`<div class="actions end">${button(t('bucket.refill'), () => toastFailure(refill(found)))}</div>` : nothing}`;
  }

  return { lookUpButton, view: () => card({ title: t('bucket.title') }, loaded(limited, body)) };
}
