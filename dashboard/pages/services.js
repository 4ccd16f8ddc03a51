import { get, path, send } from '../core/api.js';
import { duration, number, percent } from '../core/format.js';
import { SAMPLE_EVERY_MS } from '../core/history.js';
import { t } from '../core/language.js';
import { poll } from '../core/poll.js';
import { may } from '../core/session.js';
import { sum } from '../core/traffic.js';
import { html, nothing, repeat } from '../libraries.js';
import { button } from '../parts/controls.js';
import { badge, bar, card, chips, pageHead } from '../parts/layout.js';
import { empty, loaded, problem } from '../parts/states.js';
import { table } from '../parts/table.js';
import { toast, toastFailure } from '../parts/toast.js';

/** @typedef {Api.Balanced | Api.Sharded} Service */
/** @typedef {{ requests: number, inFlight: number }} Load */

const TONES = /** @type {const} */ ({ healthy: 'good', returning: 'warn', ejected: 'bad', down: 'bad' });

/**
 * @param {Load[]} all
 * @returns {import('../parts/table.js').Column<Load>[]}
 */
function loadColumns(all) {
  const total = sum(all.map(({ requests }) => requests)) || 1;
  return [
    [
      t('column.share'),
      ({ requests }) => html`<span class="gauge">${percent(requests / total)}${bar(requests / total)}</span>`,
    ],
    [t('traffic.requests'), ({ requests }) => number(requests), 'number'],
    [t('column.inFlight'), ({ inFlight }) => number(inFlight), 'number'],
  ];
}

/** @param {Api.Instance} instance */
function instanceName({ uri, metadata }) {
  const labels = Object.entries(metadata).map((pair) => pair.join('='));
  return html`<code>${uri}</code>${labels.length ? chips(labels) : nothing}`;
}

/** @param {Api.Balanced} service @param {(name: string) => unknown} onRestore */
function balanced({ name, source, balance, error, instances }, onRestore) {
  const healthy = instances.filter(({ health }) => health === 'healthy').length;
  const tone = healthy === 0 ? 'bad' : healthy < instances.length ? 'warn' : 'good';
  const canRestore = may.changeGateway() && instances.some(({ health }) => health === 'ejected');
  const actions = html` ${canRestore ? button(t('services.restore'), () => onRestore(name), { look: 'small', about: name }) : nothing}
  ${badge(tone, t('services.healthy', { healthy, count: instances.length }))}`;
  return card(
    { title: name, note: `${source} · ${balance}`, actions },
    html`${problem(error)}
    ${table(instances, { key: (instance) => instance.uri, whenEmpty: t('services.noInstances') }, [
      [t('services.instance'), instanceName],
      [t('services.health'), ({ health }) => badge(TONES[health], t(`health.${health}`))],
      [t('column.weight'), ({ weight }) => number(weight), 'number'],
      ...loadColumns(instances),
      [t('column.failures'), ({ failures }) => number(failures), 'number'],
      [t('traffic.latency'), ({ latencyMs }) => duration(latencyMs ? latencyMs / 1000 : null), 'number'],
    ])}`,
  );
}

/** @param {Api.Sharded} service */
const sharded = ({ name, sharding, shards, hotKeys }) =>
  card(
    { title: name, note: t('services.sharded', { sharding }) },
    html` ${table(shards, { key: (shard) => shard.service }, [
        [
          t('services.shard'),
          ({ service, replicas }) =>
            html`<b>${service}</b
              >${replicas && html`<span class="muted line">${t('services.replicas', { replicas })}</span>`}`,
        ],
        ...loadColumns(shards),
        [t('services.disagreements'), ({ disagreements }) => number(disagreements), 'number'],
      ])}
      <details>
        <summary>${t('services.hotKeys')}</summary>
        ${table(hotKeys, { key: (hot) => `${hot.key}\n${hot.shard}`, whenEmpty: t('services.noHotKeys') }, [
          [t('services.key'), ({ key }) => html`<code>${key}</code>`],
          [t('services.shard'), ({ shard }) => shard],
          [t('traffic.requests'), ({ requests }) => number(requests), 'number'],
        ])}
      </details>`,
  );

/** @param {import('../app.js').Visit} visit */
export function servicesPage({ signal }) {
  const services = poll(signal, SAMPLE_EVERY_MS, () => /** @type {Promise<Service[]>} */ (get('services')));
  const restore = (/** @type {string} */ name) =>
    toastFailure(send('DELETE', path`services/${name}`).then(() => toast(t('services.restored')))).then(
      services.refresh,
    );
  const cards = (/** @type {Service[]} */ all) =>
    all.length
      ? repeat(
          all,
          ({ name }) => name,
          (service) => ('shards' in service ? sharded(service) : balanced(service, restore)),
        )
      : empty(t('services.none'));
  return () => html`${pageHead(t('page.services'), t('services.summary'))}${loaded(services, cards)}`;
}
