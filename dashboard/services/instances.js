// A service's instances, with what has been seen of each.
import { withQuery } from '../core/api.js';
import { duration, number, timeOrMoment } from '../core/format.js';
import { t } from '../core/language.js';
import { redraw } from '../core/redraw.js';
import { may } from '../core/session.js';
import { html, nothing } from '../libraries.js';
import { button, pager } from '../parts/controls.js';
import { badge, card, chips } from '../parts/layout.js';
import { problem } from '../parts/states.js';
import { table } from '../parts/table.js';
import { describeDrain, hostAndPort } from './drain.js';
import { loadColumns } from './load.js';

const PAGE_SIZE = 25;
/** The worst comes first. */
const TONES = /** @type {const} */ ({
  down: 'bad',
  ejected: 'bad',
  failing: 'bad',
  drained: 'warn',
  returning: 'warn',
  unconfirmed: 'plain',
  healthy: 'good',
});
const STATES = /** @type {(keyof typeof TONES)[]} */ (Object.keys(TONES));

/** @param {Api.Instance} instance */
const stateOf = ({ drained, health }) => (drained ? 'drained' : health);

/** @param {Api.Instance[]} instances */
const stateCounts = (instances) =>
  STATES.map((state) => {
    const count = instances.filter((instance) => stateOf(instance) === state).length;
    return count ? badge(TONES[state], `${t(`health.${state}`)} ${number(count)}`) : nothing;
  });

/** @param {Api.Instance} instance */
function instanceName({ uri, metadata, weight }) {
  const labels = Object.entries(metadata).map((pair) => pair.join('='));
  if (weight !== 1) labels.unshift(`${t('column.weight')} ${number(weight, { maximumFractionDigits: 2 })}`);
  return html`<code>${uri}</code>${labels.length ? chips(labels) : nothing}`;
}

/** @param {Api.Instance} instance @param {Api.Drain | undefined} drain */
const healthOf = ({ health, drained }, drain) =>
  html`<span class="actions"
      >${drained ? badge('warn', t('health.drained')) : nothing}${badge(TONES[health], t(`health.${health}`))}</span
    >${drained && drain ? html`<span class="muted line">${describeDrain(drain)}</span>` : nothing}`;

/** @param {Api.Instance} instance */
function failuresOf({ uri, causes, serverErrors, abandoned, lastFailure }) {
  const counts = Object.entries({ ...causes, '5xx': serverErrors, [t('services.abandoned')]: abandoned });
  const labels = counts.filter(([, count]) => count > 0).map(([cause, count]) => `${cause} ${number(count)}`);
  if (!labels.length) return html`<span class="muted">${t('services.noFailures')}</span>`;
  const place = `#/${withQuery('live', { upstream: hostAndPort(uri) })}`;
  return html`${chips(labels)}${lastFailure && html`<a class="line onward" href=${place}>${t('services.lastFailure', { time: timeOrMoment(lastFailure) })}</a>`}`;
}

/** @param {Api.Instance} instance */
function lastAnswerOf({ latencyMs, lastAnswer }) {
  if (latencyMs === null || lastAnswer === null) return duration(null);
  return html`<span>${duration(latencyMs / 1000)}<span class="muted line">${timeOrMoment(lastAnswer)}</span></span>`;
}

/**
 * @param {ReturnType<typeof import('./drain.js').drainControls>} controls
 * @param {(name: string) => unknown} onRestore
 */
export function instanceCards(controls, onRestore) {
  /** @type {Map<string, number>} */
  const pageNumbers = new Map();

  /** One of several pages begins with the worst. @param {string} name @param {Api.Instance[]} found */
  function paged(name, found) {
    if (found.length <= PAGE_SIZE) return { rows: found, paging: nothing };
    const total = found.length;
    const pageNumber = Math.min(pageNumbers.get(name) ?? 0, Math.ceil(total / PAGE_SIZE) - 1);
    const offset = pageNumber * PAGE_SIZE;
    const rank = (/** @type {Api.Instance} */ instance) => STATES.indexOf(stateOf(instance));
    const rows = [...found].sort((a, b) => rank(a) - rank(b)).slice(offset, offset + PAGE_SIZE);
    const last = offset + rows.length;
    const turn = (/** @type {number} */ step) => {
      pageNumbers.set(name, pageNumber + step);
      redraw();
    };
    return {
      rows,
      paging: pager(offset > 0, last < total, turn, t('state.position', { first: offset + 1, last, total })),
    };
  }

  /** @param {Api.Balanced} service @param {Api.Instance[]} found those that the search leaves @param {Api.Drain[]} drains */
  return (service, found, drains) => {
    const { name, source, balance, error, hint, instances } = service;
    const canRestore = may.changeGateway() && instances.some(({ health }) => health === 'ejected');
    const restore = button(t('services.restore'), () => onRestore(name), { look: 'small', about: name });
    const isShut = instances.length > 0 && instances.every(({ drained, weight }) => drained || weight === 0);
    const drainOf = (/** @type {Api.Instance} */ { uri }) =>
      drains.find((drain) => drain.service === name && drain.instance === hostAndPort(uri));
    const { rows, paging } = paged(name, found);
    return card(
      {
        title: name,
        note: `${source} · ${balance}`,
        actions: html`${canRestore ? restore : nothing}${stateCounts(instances)}`,
      },
      html`${problem(error && t('services.sourceFailing', { source, error }))}${problem(hint)}
      ${problem(isShut ? t('drain.noneLeft') : null)}
      ${table(rows, { key: (instance) => instance.uri, whenEmpty: t('services.noInstances') }, [
        [t('services.instance'), instanceName],
        [t('services.health'), (instance) => healthOf(instance, drainOf(instance))],
        ...loadColumns(instances, false),
        [t('services.lastAnswer'), lastAnswerOf, 'number'],
        [t('column.failures'), failuresOf, 'wide'],
        may.changeGateway() && [t('column.actions'), (instance) => controls.buttonFor(service, instance), 'buttons'],
      ])}${paging}`,
    );
  };
}
