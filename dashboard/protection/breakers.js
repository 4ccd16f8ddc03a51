import { get, path, send } from '../core/api.js';
import { NO_VALUE, number, second } from '../core/format.js';
import { SAMPLE_EVERY_MS } from '../core/history.js';
import { t } from '../core/language.js';
import { may } from '../core/session.js';
import { html, nothing } from '../libraries.js';
import { button } from '../parts/controls.js';
import { confirmFirst } from '../parts/dialog.js';
import { badge, card } from '../parts/layout.js';
import { pagedList, pageOf } from '../parts/list.js';
import { table } from '../parts/table.js';
import { toastChange, toastFailure } from '../parts/toast.js';

const PAGE_SIZE = 10;
const TONES = /** @type {const} */ ({ closed: 'good', 'half-open': 'warn', open: 'bad' });

/** @param {Api.Breaker} breaker @param {number} now the gateway's, in milliseconds */
function stateOf({ state, forced, opened }, now) {
  // It stays open until a call comes to try it, however long ago its wait ended.
  const isDue = state === 'open' && opened && Date.parse(opened.until) <= now;
  const lines = opened ? [t('breakers.opened', { time: second(opened.time), cause: opened.cause })] : [];
  if (opened && state === 'open' && !isDue) lines.push(t('breakers.until', { time: second(opened.until) }));
  return html`<span
    >${isDue ? badge('warn', t('breaker.due')) : badge(TONES[state], t(`breaker.${state}`))}
    ${forced === 'auto' ? nothing : badge('plain', t('breakers.held'))}
    ${lines.map((line) => html`<span class="muted line">${line}</span>`)}</span
  >`;
}

/** An open breaker counts nothing, and 0 would say that nothing has failed. @param {'calls' | 'failures' | 'slow'} figure */
const count = (figure) => (/** @type {Api.Breaker} */ breaker) =>
  breaker.state === 'open' ? NO_VALUE : number(breaker[figure]);

/** @param {AbortSignal} signal @param {import('../app.js').Visit['history']} history */
export function breakersPanel(signal, history) {
  const breakers = pagedList(
    signal,
    SAMPLE_EVERY_MS,
    async (wanted) =>
      pageOf(/** @type {Api.Breaker[]} */ (await get('breakers')), wanted, ({ name, state }) => [name, state]),
    PAGE_SIZE,
  );
  const now = () => (history.data ? Date.parse(history.data.overview.time) : 0);

  /** @param {string} name @param {Api.Breaker['forced']} state */
  async function force(name, state) {
    toastChange(t(`breakers.changed.${state}`, { name }), await send('PUT', path`breakers/${name}`, { state }));
    await breakers.refresh();
  }

  /** @param {Api.Breaker} breaker */
  function buttons({ name }) {
    const options = { look: 'small', about: name };
    const hold = (/** @type {'open' | 'closed'} */ state) => {
      const label = t(`breakers.hold.${state}`);
      return button(
        label,
        () => confirmFirst(label, t(`breakers.warning.${state}`, { name }), () => force(name, state)),
        options,
      );
    };
    return html`${hold('open')}${hold('closed')}${button(t('breakers.reset'), () => toastFailure(force(name, 'auto')), options)}`;
  }

  const rows = (/** @type {Api.Breaker[]} */ all) =>
    table(all, { key: (breaker) => breaker.name, whenEmpty: t('breakers.none') }, [
      [t('column.name'), (breaker) => html`<b>${breaker.name}</b>`],
      [t('column.state'), (breaker) => stateOf(breaker, now()), 'wide'],
      [t('breakers.calls'), count('calls'), 'number'],
      [t('column.failures'), count('failures'), 'number'],
      [t('breakers.slow'), count('slow'), 'number'],
      may.changeGateway() && [t('column.actions'), buttons, 'buttons'],
    ]);
  return () =>
    card(
      { title: t('breakers.title'), note: t('breakers.note'), actions: breakers.search(t('breakers.search')) },
      breakers.view((page) => rows(page.rows)),
    );
}
