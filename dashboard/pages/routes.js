import { get } from '../core/api.js';
import { duration, number } from '../core/format.js';
import { SAMPLE_EVERY_MS } from '../core/history.js';
import { t } from '../core/language.js';
import { between, percentile, perSecond } from '../core/traffic.js';
import { html, nothing } from '../libraries.js';
import { badge, card, chips, pageHead, steps } from '../parts/layout.js';
import { pagedList } from '../parts/list.js';
import { table } from '../parts/table.js';
import { explainPanel } from '../routes/explain.js';

/** @typedef {{ total: number, time: number, routes: (Api.Route & { rate: number | null })[] }} Listing */

/** @param {import('../parts/list.js').Wanted} wanted @param {Listing | undefined} before @returns {Promise<Listing>} */
async function list(wanted, before) {
  /** @type {Api.RoutePage} */
  const { total, routes } = await get('routes', wanted);
  const time = performance.now() / 1000;
  const rateOf = (/** @type {Api.Route} */ { id, traffic }) => {
    const earlier = before?.routes.find((route) => route.id === id);
    return perSecond(before && earlier && between(earlier.traffic, traffic, time - before.time), 'requests');
  };
  return { total, time, routes: routes.map((route) => ({ ...route, rate: rateOf(route) })) };
}

/** @param {Listing['routes']} routes @param {number[] | undefined} bounds */
const routeTable = (routes, bounds) =>
  table(routes, { key: (route) => route.id, whenEmpty: t('routes.none') }, [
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
  const listing = pagedList(signal, SAMPLE_EVERY_MS, list);
  const explain = explainPanel();
  const rows = (/** @type {Listing} */ { routes }) => routeTable(routes, history.data?.overview.latencyBounds);
  return () =>
    html` ${pageHead(t('page.routes'), t('routes.summary'))} ${explain()}
    ${card({ title: t('routes.title'), note: t('routes.note'), actions: listing.search(t('routes.search')) }, listing.view(rows))}`;
}
