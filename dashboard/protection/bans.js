import { get, path, send } from '../core/api.js';
import { moment, NO_VALUE } from '../core/format.js';
import { t } from '../core/language.js';
import { poll } from '../core/poll.js';
import { may } from '../core/session.js';
import { html, nothing } from '../libraries.js';
import { button } from '../parts/controls.js';
import { openForm } from '../parts/dialog.js';
import { field, textOf } from '../parts/forms.js';
import { card } from '../parts/layout.js';
import { loaded } from '../parts/states.js';
import { table } from '../parts/table.js';
import { toastChange, toastFailure } from '../parts/toast.js';

const EVERY_MS = 5000;

/** @param {AbortSignal} signal */
export function bansPanel(signal) {
  const bans = poll(signal, EVERY_MS, () => /** @type {Promise<Api.Ban[]>} */ (get('bans')));

  function add(key = '') {
    const fields = () =>
      html` ${field(t('bans.key'), 'key', { value: key, example: '203.0.113.0/24', required: true, isFirst: true })}
      ${field(t('bans.duration'), 'duration', { value: '1h', required: true })} ${field(t('bans.reason'), 'reason')}`;
    openForm({ title: t('bans.add'), submit: t('bans.submit'), isDangerous: true }, fields, async (given) => {
      toastChange(
        t('bans.added'),
        await send('POST', 'bans', { ...Object.fromEntries(given), duration: textOf(given, 'duration') }),
      );
      await bans.refresh();
    });
  }

  /** @param {string} key */
  async function lift(key) {
    toastChange(t('bans.lifted'), await send('DELETE', path`bans/${key}`));
    await bans.refresh();
  }

  const rows = (/** @type {Api.Ban[]} */ all) =>
    table(all, { key: (ban) => `${ban.key}\n${ban.limiter}`, whenEmpty: t('bans.none') }, [
      [t('column.client'), (ban) => html`<code>${ban.key}</code>`],
      [t('column.limiter'), (ban) => ban.limiter ?? t('bans.everywhere')],
      [t('bans.reason'), (ban) => ban.reason || NO_VALUE],
      [t('bans.until'), (ban) => moment(ban.until)],
      may.changeGateway() && [
        t('column.actions'),
        ({ key }) => button(t('bans.lift'), () => toastFailure(lift(key)), { look: 'small', about: key }),
        'buttons',
      ],
    ]);
  const actions = () => (may.changeGateway() ? button(t('bans.add'), add, { symbol: 'add' }) : nothing);
  return { add, view: () => card({ title: t('bans.title'), actions: actions() }, loaded(bans, rows)) };
}
