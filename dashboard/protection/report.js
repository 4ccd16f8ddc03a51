// All that is known of one client: what refuses it, its limits and bans, and its refusals.
import { moment, NO_VALUE, number, second } from '../core/format.js';
import { hasText, t } from '../core/language.js';
import { may } from '../core/session.js';
import { html, nothing } from '../libraries.js';
import { button } from '../parts/controls.js';
import { badge, bar, chips } from '../parts/layout.js';
import { empty } from '../parts/states.js';
import { table } from '../parts/table.js';
import { banTable } from './bans.js';
import { missingNotes } from './missing.js';

/**
 * @typedef {object} Actions
 * @property {(limit: Api.LimitState) => unknown} onReset
 * @property {(key: string) => unknown} onBan
 * @property {(ban: Api.Ban) => unknown} onLift
 */

/** The limits past these are folded away, unless they refuse. */
const LIMITS_IN_VIEW = 8;
const ROUTES_IN_VIEW = 3;

const TONES = /** @type {const} */ ({
  open: 'good',
  unlimited: 'plain',
  grace: 'warn',
  wouldRefuse: 'warn',
  refusing: 'bad',
  banned: 'bad',
  unknown: 'plain',
});

/** @param {Api.LimitState} limit */
const refuses = ({ state }) => TONES[state] === 'bad';

/** @param {unknown} text */
const line = (text) => (text ? html`<span class="muted line">${text}</span>` : nothing);

/** @param {string} summary @param {unknown} body */
const folded = (summary, body) =>
  html`<details>
    <summary>${summary}</summary>
    ${body}
  </details>`;

/** @param {Api.ClientReport} report */
function verdict({ refused, limits, bans, missing, unreadLimiters, keyProblem }) {
  const problem = `lookup.problem.${keyProblem}`;
  if (keyProblem) return badge('bad', hasText(problem) ? t(problem) : keyProblem);
  if (refused) {
    const refusing = limits.filter(({ state }) => state === 'refusing');
    const causes = new Set(refusing.map(({ id, shared }) => (shared ? t('lookup.sharedKey', { key: id }) : id)));
    if (bans.length) causes.add(t('lookup.aBan'));
    return badge('bad', t('lookup.refusedBy', { causes: [...causes].join(', ') }));
  }
  if (missing.length) return badge('warn', t('lookup.cannotTell'));
  if (limits.some(({ state }) => state === 'unknown')) return badge('warn', t('lookup.dependsOnPlan'));
  return unreadLimiters.length ? badge('plain', t('lookup.notRefusedAsRead')) : badge('good', t('lookup.notRefused'));
}

/** @param {Api.LimitState} limit */
function limiterCell({ id, key, shared, routes }) {
  const names = routes.slice(0, ROUTES_IN_VIEW);
  if (routes.length > names.length) names.push(t('state.more', { count: routes.length - names.length }));
  return html`<b>${id}</b><code class="line">${shared ? t('lookup.sharedKey', { key }) : key}</code>${line(
      t('lookup.routes', { routes: names.join(', ') }),
    )}`;
}

/** @param {Api.LimitState} limit */
function limitCell({ limit, state, plan, planKnown }) {
  const note = planKnown ? plan && t('lookup.plan', { plan }) : t('lookup.planUnknown');
  return html`<span>${state === 'unlimited' ? t('lookup.noLimit') : limit}${line(note)}</span>`;
}

/** @param {Api.LimitState} limit */
function leftCell({ remaining, capacity, used, store }) {
  const usedText = used === null ? NO_VALUE : t('lookup.used', { used: number(used) });
  if (remaining === null || capacity === null) return usedText;
  if (store === 'local') return t('lookup.leftHere', { remaining: number(remaining) });
  const text = t('lookup.room', { remaining: number(remaining), capacity: number(capacity) });
  return html`<span class="gauge">${text}${bar(remaining / capacity)}</span
    >${line((used ?? 0) > capacity && usedText)}`;
}

/** @param {Api.LimitState} limit */
const stateCell = ({ state, since, until }) =>
  html`<span
    >${badge(TONES[state], t(`standing.${state}`))}${line(since && t('lookup.since', { time: moment(since) }))}${line(
      until && t('lookup.until', { time: second(until) }),
    )}</span
  >`;

/** Requests in flight are a fact, and a bucket that is known to be full has nothing to get back. @param {Api.LimitState} limit */
const canRefill = ({ kind, remaining, capacity, store }) =>
  kind !== 'Concurrency' && capacity !== null && (remaining !== capacity || store === 'local');

/** @param {Api.LimitState[]} limits @param {Actions} actions */
const limitTable = (limits, { onReset }) =>
  table(limits, { key: ({ id, key }) => `${id}\n${key}`, whenEmpty: t('lookup.noLimits') }, [
    [t('column.limiter'), limiterCell],
    [t('column.limit'), limitCell],
    [t('lookup.left'), leftCell],
    [t('column.state'), stateCell],
    may.changeGateway() && [
      t('column.actions'),
      (limit) =>
        canRefill(limit)
          ? button(t('lookup.reset'), () => onReset(limit), { look: 'small', about: `${limit.id} ${limit.key}` })
          : nothing,
      'buttons',
    ],
  ]);

/** @param {Api.ClientReport} report @param {Actions} actions */
function limitList({ limits, moreLimits, unreadLimiters }, actions) {
  const inView = Math.max(LIMITS_IN_VIEW, limits.filter(refuses).length);
  const rest = limits.slice(inView);
  const unread = unreadLimiters.map(({ id, countsBy }) => t('lookup.countsBy', { id, countsBy }));
  return html`${limitTable(limits.slice(0, inView), actions)}
  ${rest.length ? folded(t('lookup.otherLimits', { count: rest.length }), limitTable(rest, actions)) : nothing}
  ${moreLimits ? html`<p class="muted">${t('lookup.unlisted', { count: moreLimits })}</p>` : nothing}
  ${unread.length ? folded(t('lookup.unread', { count: unread.length }), chips(unread)) : nothing}`;
}

/** @param {Api.ClientReport['refusals']} refusals */
const minuteTable = (refusals) =>
  html`<div class="minutes" tabindex="0" role="group" aria-label=${t('lookup.byMinute')}>
    ${table(refusals.toReversed(), { key: (row) => [row.minute, row.limiter, row.limit, row.key].join('\n') }, [
      [t('lookup.minute'), ({ minute }) => moment(minute)],
      [t('column.client'), ({ key }) => html`<code>${key}</code>`],
      [t('column.limiter'), ({ limiter, limit }) => html`<span>${limiter}${line(limit)}</span>`],
      [t('traffic.refusals'), ({ count }) => number(count), 'number'],
    ])}
  </div>`;

/** @param {Api.ClientReport['requests']} requests */
const requestTable = (requests) =>
  table(requests, { key: (request) => requests.indexOf(request) }, [
    [t('refused.last'), ({ time, id }) => html`${second(time)}<code class="muted line">${id}</code>`],
    [t('lookup.address'), ({ address, principal }) => html`<span><code>${address}</code>${line(principal)}</span>`],
    [t('column.route'), ({ route }) => route ?? NO_VALUE],
    [t('bans.reason'), ({ reason }) => html`<code>${reason}</code>`],
  ]);

/** @template T @param {string} title @param {T[]} rows @param {(rows: T[]) => unknown} view */
const section = (title, rows, view) =>
  rows.length
    ? html`<h3>${title}</h3>
        ${view(rows)}`
    : nothing;

/** @param {Api.ClientReport} report @param {Actions} actions */
export function clientReport(report, actions) {
  const { matchedBy, keys, missing, limits } = report;
  if (matchedBy === 'nobody') {
    return html`${missingNotes(missing)}
      <div role="status">${empty(t(missing.length ? 'lookup.nobodyKnownHere' : 'lookup.nobody'))}</div>`;
  }
  const [ownKey] = keys;
  const canBan = may.changeGateway() && !limits.some(({ key, shared }) => shared && key === ownKey);
  return html`<div class="verdict">
      <p role="status">
        ${verdict(report)} <code>${keys.join('  ')}</code> <span class="muted">${t(`lookup.by.${matchedBy}`)}</span>
      </p>
      ${canBan ? button(t('lookup.ban'), () => actions.onBan(ownKey), { look: 'small' }) : nothing}
    </div>
    ${missingNotes(missing)} ${section(t('bans.title'), report.bans, (bans) => banTable(bans, actions.onLift))}
    <h3>${t('lookup.limits')}</h3>
    ${limitList(report, actions)} ${section(t('lookup.byMinute'), report.refusals, minuteTable)}
    ${section(t('lookup.requests'), report.requests, requestTable)}`;
}
