// The box that says what would happen to a request.
import { send } from '../core/api.js';
import { percent } from '../core/format.js';
import { t } from '../core/language.js';
import { Task } from '../core/task.js';
import { html, nothing } from '../libraries.js';
import { choice, field, form, labelled, textOf } from '../parts/forms.js';
import { badge, card, chips, steps } from '../parts/layout.js';

const METHODS = ['GET', 'POST', 'PUT', 'PATCH', 'DELETE', 'HEAD', 'OPTIONS'];
const HEADER_EXAMPLES = 'X-Tenant: acme\nContent-Length: 2000000';
const LOSERS_IN_VIEW = 3;

/** @param {FormData} fields @returns {Promise<Api.Explanation>} */
const ask = (fields) =>
  send('POST', 'explain', {
    url: textOf(fields, 'url'),
    method: textOf(fields, 'method'),
    headers: textOf(fields, 'headers')
      .split('\n')
      .filter((line) => line.trim()),
    from: textOf(fields, 'from') || undefined,
  });

/** @template T @param {string} term @param {T[]} items @param {(items: T[]) => unknown} view */
const fact = (term, items, view) =>
  items.length
    ? html`<dt>${term}</dt>
        <dd>${view(items)}</dd>`
    : nothing;

/** @param {string[]} lines */
const block = (lines) => html`<pre>${lines.join('\n')}</pre>`;

/** @param {string[]} lines */
const paragraphs = (lines) => lines.map((line) => html`<p>${line}</p>`);

/** @param {string[]} losers the closest first */
function passedOverList(losers) {
  const rest = losers.slice(LOSERS_IN_VIEW);
  const folded = html`<details>
    <summary>${t('explain.otherRoutes')}</summary>
    ${paragraphs(rest)}
  </details>`;
  return html`${paragraphs(losers.slice(0, LOSERS_IN_VIEW))}${rest.length ? folded : nothing}`;
}

/** @param {Api.Explanation} explanation */
function outcome({ status, assumedStatus, reason, calls, headers, body }) {
  const lines = (/** @type {number} */ code) => [`${code} ${reason ?? ''}`, ...headers, ...(body ? ['', body] : [])];
  if (status !== null) return block(lines(status));
  if (reason) return html`${paragraphs([t('explain.ifPassed')])}${block(lines(assumedStatus))}`;
  return paragraphs([t(calls.length ? 'explain.upToUpstream' : 'explain.notKnown')]);
}

/** @param {Api.Explanation} explanation */
function routeOf({ route, reason }) {
  if (route) return html`${badge('good', route.id)} <code>${route.uri}</code>`;
  return badge('warn', t(reason === 'no_route' ? 'explain.noRoute' : 'explain.notRouted'));
}

/** @param {Api.Explanation} explanation */
function answer(explanation) {
  const { route, passedOver, morePassedOver, shares, notes, calls } = explanation;
  const losers = passedOver.map(([id, predicate]) => t('explain.missed', { id, predicate }));
  if (morePassedOver) losers.push(t('state.more', { count: morePassedOver }));
  const draw = shares.map((each) => t('explain.share', { ...each, share: percent(each.share) }));
  return html` <dl class="facts">
    <dt>${t('column.route')}</dt>
    <dd>${routeOf(explanation)}</dd>
    ${fact(t('explain.draw'), draw, (lines) => paragraphs([t('explain.drawNote'), ...lines]))}
    ${fact(t('explain.passedOver'), losers, passedOverList)}
    ${fact(t('explain.variables'), route?.variables.map((pair) => pair.join(' = ')) ?? [], chips)}
    ${fact(t('routes.filters'), route?.filters ?? [], steps)} ${fact(t('explain.notes'), notes, paragraphs)}
    ${calls.map((call) => fact(t('explain.upstream'), [`${call.method} ${call.url}`, ...call.headers], block))}
    <dt>${t('explain.client')}</dt>
    <dd>${outcome(explanation)}</dd>
  </dl>`;
}

export function explainPanel() {
  const asking = new Task(ask);
  const fields = () =>
    html` ${choice(
        t('explain.method'),
        'method',
        METHODS.map((method) => [method, method]),
      )}
      ${field(t('explain.url'), 'url', { example: '/api/users/7' })}
      <details>
        <summary>${t('explain.options')}</summary>
        <div class="pair">
          ${labelled(t('explain.headers'), html`<textarea name="headers" rows="2" placeholder=${HEADER_EXAMPLES} spellcheck="false"></textarea>`)}
          ${field(t('explain.from'), 'from', { example: '127.0.0.1' })}
        </div>
      </details>`;
  return () =>
    card(
      { title: t('explain.title'), note: t('explain.note') },
      html` ${form(asking, { submit: t('explain.submit'), look: 'inline' }, fields())}
        <div aria-live="polite">${asking.result && answer(asking.result)}</div>`,
    );
}
