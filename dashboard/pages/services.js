import { get, path, send } from '../core/api.js';
import { SAMPLE_EVERY_MS } from '../core/history.js';
import { t } from '../core/language.js';
import { html, nothing, repeat } from '../libraries.js';
import { pageHead } from '../parts/layout.js';
import { pagedList, pageOf } from '../parts/list.js';
import { empty, problem } from '../parts/states.js';
import { toast, toastFailure } from '../parts/toast.js';
import { drainControls } from '../services/drain.js';
import { instanceCards } from '../services/instances.js';
import { shardsCard } from '../services/shards.js';

/** @typedef {Api.Balanced | Api.Sharded} Service */
/** @typedef {{ total: number, rows: Service[], drains: Api.Drain[], q: string, time: number }} Listing */

const SERVICES_PER_PAGE = 20;

/** @param {Service} service */
const instancesOf = (service) => ('instances' in service ? service.instances : []);

/** Gives each instance its requests a second since the listing before. @param {Listing} listing @param {Listing} before */
function addRates({ rows, time }, before) {
  const seconds = time - before.time;
  // After a long pause it would not be the rate of now.
  if (seconds > (5 * SAMPLE_EVERY_MS) / 1000) return;
  for (const service of rows) {
    const earlier = before.rows.filter(({ name }) => name === service.name).flatMap(instancesOf);
    const counts = new Map(earlier.map(({ uri, requests }) => [uri, requests]));
    for (const instance of instancesOf(service)) {
      const added = instance.requests - (counts.get(instance.uri) ?? Infinity);
      if (added >= 0) instance.rate = added / seconds;
    }
  }
}

/** @param {import('../parts/list.js').Wanted} wanted @param {Listing | undefined} before @returns {Promise<Listing>} */
async function list(wanted, before) {
  /** @type {[Service[], Api.Drain[]]} */
  const [services, drains] = await Promise.all([get('services'), get('drains')]);
  const page = pageOf(services, wanted, (service) => [service.name, ...instancesOf(service).map(({ uri }) => uri)]);
  const listing = { ...page, drains, q: wanted.q.toLowerCase(), time: performance.now() / 1000 };
  if (before) addRates(listing, before);
  return listing;
}

/** Drains travel through Redis and a shared database. @param {Api.Overview | undefined} overview */
function outageNotice(overview) {
  if (overview?.redis?.up === false) return problem(t('services.redisDown'));
  return overview?.database?.up === false && overview.database.shared ? problem(t('services.databaseDown')) : nothing;
}

/** @param {import('../app.js').Visit} visit */
export function servicesPage({ signal, history }) {
  const listing = pagedList(signal, SAMPLE_EVERY_MS, list, SERVICES_PER_PAGE);
  const restore = (/** @type {string} */ name) =>
    toastFailure(send('DELETE', path`services/${name}`).then(() => toast(t('services.restored')))).then(
      listing.refresh,
    );
  const controls = drainControls(listing.refresh);
  const instancesCard = instanceCards(controls, restore);

  /** @param {Listing} listing */
  function cards({ rows, drains, q }) {
    const cardOf = (/** @type {Service} */ service) => {
      if ('shards' in service) return shardsCard(service);
      const found = service.instances.filter(({ uri }) => `${service.name}\n${uri}`.toLowerCase().includes(q));
      return instancesCard(service, found, drains);
    };
    return html`${rows.length ? repeat(rows, ({ name }) => name, cardOf) : empty(t('services.none'))}
    ${controls.unlistedCard(drains)}`;
  }

  return () =>
    html`${pageHead(t('page.services'), t('services.summary'), listing.search(t('services.search')))}
    ${outageNotice(history.data?.overview)}${listing.view(cards)}`;
}
