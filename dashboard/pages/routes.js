import { get } from '../core/api.js';
import { duration, number } from '../core/format.js';
import { SAMPLE_EVERY_MS } from '../core/history.js';
import { t } from '../core/language.js';
import { poll } from '../core/poll.js';
import { between, percentile, perSecond } from '../core/traffic.js';
import { html, nothing } from '../libraries.js';
import { pager, searchBox } from '../parts/controls.js';
import { badge, card, chips, pageHead, steps } from '../parts/layout.js';
import { loaded } from '../parts/states.js';
import { table } from '../parts/table.js';
import { explainPanel } from '../routes/explain.js';

/** @typedef {{ total: number, offset: number, time: number, routes: (Api.Route & { rate: number | null })[] }} Listing */

const PAGE_SIZE = 50;

/** @param {string} q @param {number} offset @param {Listing | undefined} before @returns {Promise<Listing>} */
async function list(q, offset, before) {
  /** @type {Api.RoutePage} */
  const { total, routes } = await get('routes', { q, offset, limit: PAGE_SIZE });
  const time = performance.now() / 1000;
  const rateOf = (/** @type {Api.Route} */ { id, traffic }) => {
    const earlier = before?.routes.find((route) => route.id === id);
    return perSecond(before && earlier && between(earlier.traffic, traffic, time - before.time), 'requests');
  };
  return { total, offset, time, routes: routes.map((route) => ({ ...route, rate: rateOf(route) })) };
}

/** @param {Listing['routes']} routes @param {number[] | undefined} bounds @param {string} whenEmpty */
const routeTable = (routes, bounds, whenEmpty) =>
  table(routes, { key: (route) => route.id, whenEmpty }, [
    [
      t('column.route'),
      ({ id, uri, shared }) =>
        html`<b>${id}</b> ${shared ? badge('plain', t('routes.shared')) : nothing}<code class="muted line"
            >${uri}</code
          >`,
    ],
    [t('routes.predicates'), (route) => chips(route.predicates), 'wide'],
    [
      t('routes.filters'),
      ({ filters }) => (filters.length ? steps(filters) : html`<span class="muted">${t('routes.noFilters')}</span>`),
      'wide',
    ],
    [
      t('traffic.requests'),
      ({ traffic, rate }) =>
        html`<span
          >${number(traffic.requests)}<span class="muted line">${number(rate)}${t('traffic.perSecond')}</span></span
        >`,
      'number',
    ],
    [t('traffic.refusals'), ({ traffic }) => number(traffic.refusals), 'number'],
    [t('traffic.errors'), ({ traffic }) => number(traffic.errors), 'number'],
    ['p95', ({ traffic }) => duration(bounds && percentile(traffic, bounds, 0.95)), 'number'],
  ]);

/** @param {import('../app.js').Visit} visit */
export function routesPage({ signal, history }) {
  let wanted = { text: '', offset: 0 };
  const listing = poll(signal, SAMPLE_EVERY_MS, (/** @type {Listing | undefined} */ before) =>
    list(wanted.text, wanted.offset, before),
  );
  const show = (/** @type {string} */ text, offset = 0) => {
    wanted = { text, offset };
    listing.refresh();
  };
  const search = searchBox(show);
  const explain = explainPanel();
  const results = (/** @type {Listing} */ { routes, offset, total }) =>
    html` ${routeTable(routes, history.data?.overview.latencyBounds, t(wanted.text ? 'state.noMatch' : 'routes.none'))}
    ${pager(offset > 0, offset + PAGE_SIZE < total, (step) => show(wanted.text, offset + step * PAGE_SIZE))}`;
  return () =>
    html` ${pageHead(t('page.routes'), t('routes.summary'))} ${explain()}
    ${card({ title: t('routes.title'), note: t('routes.note'), actions: search(t('routes.search')) }, loaded(listing, results))}`;
}
