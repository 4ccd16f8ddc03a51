import { get, path, send } from '../core/api.js';
import { number } from '../core/format.js';
import { SAMPLE_EVERY_MS } from '../core/history.js';
import { t } from '../core/language.js';
import { poll } from '../core/poll.js';
import { may } from '../core/session.js';
import { html, nothing } from '../libraries.js';
import { button } from '../parts/controls.js';
import { confirmFirst } from '../parts/dialog.js';
import { badge, card } from '../parts/layout.js';
import { loaded } from '../parts/states.js';
import { table } from '../parts/table.js';
import { toastChange, toastFailure } from '../parts/toast.js';

const TONES = /** @type {const} */ ({ closed: 'good', 'half-open': 'warn', open: 'bad' });

/** @param {Api.Breaker} breaker */
const stateOf = ({ state, forced }) =>
  html`<span
    >${badge(TONES[state], t(`breaker.${state}`))}
    ${forced === 'auto' ? nothing : badge('plain', t('breakers.held'))}</span
  >`;

/** @param {AbortSignal} signal */
export function breakersPanel(signal) {
  const breakers = poll(signal, SAMPLE_EVERY_MS, () => /** @type {Promise<Api.Breaker[]>} */ (get('breakers')));

  /** @param {string} name @param {Api.Breaker['forced']} state */
  async function force(name, state) {
    toastChange(t('breakers.changed'), await send('PUT', path`breakers/${name}`, { state }));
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
      [t('column.state'), stateOf],
      [t('breakers.calls'), (breaker) => number(breaker.calls), 'number'],
      [t('column.failures'), (breaker) => number(breaker.failures), 'number'],
      [t('breakers.slow'), (breaker) => number(breaker.slow), 'number'],
      may.changeGateway() && [t('column.actions'), buttons, 'buttons'],
    ]);
  return () => card({ title: t('breakers.title') }, loaded(breakers, rows));
}
