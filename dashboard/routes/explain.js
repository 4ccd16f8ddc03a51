// The box that says what would happen to a request.
import { send } from '../core/api.js';
import { t } from '../core/language.js';
import { Task } from '../core/task.js';
import { html, nothing } from '../libraries.js';
import { choice, field, form, labelled, textOf } from '../parts/forms.js';
import { badge, card, chips, steps } from '../parts/layout.js';

const METHODS = ['GET', 'POST', 'PUT', 'PATCH', 'DELETE', 'HEAD', 'OPTIONS'];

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

/** @param {Api.Explanation} explanation */
function answer({ route, passedOver, morePassedOver, notes, calls, status, reason, headers, body }) {
  const losers = passedOver.map(([id, predicate]) => t('explain.missed', { id, predicate }));
  if (morePassedOver) losers.push(t('state.more', { count: morePassedOver }));
  return html` <dl class="facts">
    <dt>${t('column.route')}</dt>
    <dd>${route ? html`${badge('good', route.id)} <code>${route.uri}</code>` : badge('warn', t('explain.noRoute'))}</dd>
    ${fact(t('explain.passedOver'), losers, paragraphs)}
    ${fact(t('explain.variables'), route?.variables.map((pair) => pair.join(' = ')) ?? [], chips)}
    ${fact(t('routes.filters'), route?.filters ?? [], steps)} ${fact(t('explain.notes'), notes, paragraphs)}
    ${calls.map((call) => fact(t('explain.upstream'), [`${call.method} ${call.url}`, ...call.headers], block))}
    ${fact(t('explain.client'), [`${status} ${reason ?? ''}`, ...headers, ...(body ? ['', body] : [])], block)}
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
      ${field(t('explain.url'), 'url', { example: '/api/users/7', required: true })}
      <details>
        <summary>${t('explain.options')}</summary>
        <div class="pair">
          ${labelled(t('explain.headers'), html`<textarea name="headers" rows="2" placeholder="X-Tenant: acme" spellcheck="false"></textarea>`)}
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
