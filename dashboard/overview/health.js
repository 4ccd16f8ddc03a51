// Redis, the database, the fleet and the last reload.
import { get, send } from '../core/api.js';
import { moment, number } from '../core/format.js';
import { t } from '../core/language.js';
import { poll } from '../core/poll.js';
import { may } from '../core/session.js';
import { html, nothing } from '../libraries.js';
import { button } from '../parts/controls.js';
import { badge, card } from '../parts/layout.js';
import { loaded, problem } from '../parts/states.js';
import { table } from '../parts/table.js';
import { toast, toastFailure } from '../parts/toast.js';

const FLEET_EVERY_MS = 5000;

/**
 * @param {string} title @param {Api.Dependency | null} state @param {string} whenUnused
 * @param {string} whenDown what is missing meanwhile
 */
function dependency(title, state, whenUnused, whenDown) {
  if (!state)
    return card({ title, actions: badge('plain', t('overview.unused')) }, html`<p class="muted">${whenUnused}</p>`);
  const actions = state.up ? badge('good', t('overview.up')) : badge('bad', t('overview.down'));
  return card(
    { title, actions },
    html`<code class="muted">${state.place}</code>${
        state.up
          ? nothing
          : html`${problem(state.error)}
              <p>${whenDown}</p>`
      }`,
  );
}

/** @param {Api.Verdict | null} verdict */
function reloadBadge(verdict) {
  if (!verdict) return badge('plain', t('reload.none'));
  if (!verdict.applied) return badge('bad', t('reload.failed'));
  return verdict.needsRestart.length ? badge('warn', t('reload.needsRestart')) : badge('good', t('reload.applied'));
}

/** @param {Api.Overview} overview @param {() => unknown} reload */
function lastReload({ lastReload: verdict, node }, reload) {
  const hasRemarks = verdict?.applied && verdict.problems.length + verdict.needsRestart.length > 0;
  return card(
    { title: t('reload.title'), actions: reloadBadge(verdict) },
    html` <div class="spread">
        <p class="muted">${verdict ? moment(verdict.time) : t('reload.started', { time: moment(node.startedAt) })}</p>
        ${may.changeGateway() ? button(t('reload.now'), reload, { look: 'small' }) : nothing}
      </div>
      ${hasRemarks ? html`<pre>${verdict.message}</pre>` : nothing}`,
  );
}

/** @param {Api.Node} node @param {Api.Node} own */
function agreement(node, own) {
  if (node.lastReloadFailed) return badge('bad', t('fleet.reloadFailed'));
  if (node === own) return badge('good', t('fleet.thisOne'));
  if (node.configuration !== own.configuration) return badge('warn', t('fleet.differs'));
  if (node.sharedRoutesVersion !== own.sharedRoutesVersion) return badge('warn', t('fleet.otherSharedRoutes'));
  if (node.drains === null) return badge('warn', t('fleet.cannotDrain'));
  return node.drains === own.drains ? badge('good', t('fleet.same')) : badge('warn', t('fleet.otherDrains'));
}

/** @param {Api.Node[]} nodes */
const nodeTable = (nodes) =>
  table(nodes, { key: (node) => node.id }, [
    [t('fleet.gateway'), (node) => html`<b>${node.host}</b> <code class="muted">${node.address}</code>`],
    [t('column.state'), (node) => agreement(node, nodes[0])],
    [t('fleet.configuration'), (node) => html`<code>${node.configuration}</code>`],
    [t('fleet.version'), (node) => node.version],
    [t('fleet.started'), (node) => moment(node.startedAt)],
    [t('page.routes'), (node) => number(node.routes), 'number'],
  ]);

/** With its store down, the last list would go on showing gateways as well that may be gone. */
const listFleet = () =>
  /** @type {Promise<{ nodes: Api.Node[] | null }>} */ (get('fleet')).catch((error) => {
    if (error.status === 503) return { nodes: null };
    throw error;
  });

/** @param {Api.Verdict} verdict */
const toastReload = ({ needsRestart }) =>
  toast(needsRestart.length ? t('reload.doneInPart', { sections: needsRestart.join(', ') }) : t('reload.done'));

/** @param {AbortSignal} signal @param {() => unknown} onReload */
export function healthPanel(signal, onReload) {
  const fleet = poll(signal, FLEET_EVERY_MS, listFleet);
  const reload = () =>
    toastFailure(send('POST', 'reload').then(toastReload)).then(() => Promise.all([onReload(), fleet.refresh()]));
  const fleetView = (/** @type {Api.Overview} */ { node }) =>
    loaded(fleet, ({ nodes }) => html`${problem(nodes ? null : t('fleet.unknown'))}${nodeTable(nodes ?? [node])}`);
  return {
    failedReload: (/** @type {Api.Overview} */ { lastReload: verdict }) =>
      verdict?.applied === false
        ? html`<div class="problem stacked" role="alert">
            <b>${t('reload.failedTitle')}</b>
            <pre>${verdict.message}</pre>
          </div>`
        : nothing,
    view: (/** @type {Api.Overview} */ overview) =>
      html` <div class="columns narrow">
          ${dependency('Redis', overview.redis, t('overview.noRedis'), t(`overview.redisDown.${overview.onRedisFailure ?? 'local'}`))}
          ${dependency(t('overview.database'), overview.database, t('overview.noDatabase'), t('overview.databaseDown'))}
          ${lastReload(overview, reload)}
        </div>
        ${card({ title: t('fleet.title'), note: t('fleet.note') }, fleetView(overview))}`,
  };
}
