import { getCounted, path, send } from '../core/api.js';
import { moment, NO_VALUE, second } from '../core/format.js';
import { t } from '../core/language.js';
import { may } from '../core/session.js';
import { html, nothing } from '../libraries.js';
import { button } from '../parts/controls.js';
import { openForm } from '../parts/dialog.js';
import { field, textOf } from '../parts/forms.js';
import { card } from '../parts/layout.js';
import { pagedList } from '../parts/list.js';
import { table } from '../parts/table.js';
import { toastChange, toastFailure } from '../parts/toast.js';

const EVERY_MS = 5000;
const PAGE_SIZE = 10;

/** @param {Api.Ban[]} bans @param {(ban: Api.Ban) => unknown} onLift */
export const banTable = (bans, onLift) =>
  table(bans, { key: (ban) => `${ban.key}\n${ban.limiter}`, whenEmpty: t('bans.none') }, [
    [t('column.client'), (ban) => html`<code>${ban.key}</code>`],
    [t('column.limiter'), (ban) => ban.limiter ?? t('bans.everywhere')],
    [t('bans.reason'), (ban) => ban.reason || NO_VALUE],
    [t('bans.since'), (ban) => (ban.since ? moment(ban.since) : NO_VALUE)],
    [t('bans.until'), (ban) => second(ban.until)],
    may.changeGateway() && [
      t('column.actions'),
      (ban) =>
        button(t('bans.lift'), () => onLift(ban), { look: 'small', about: `${ban.key} ${ban.limiter ?? ''}`.trim() }),
      'buttons',
    ],
  ]);

/** @param {Api.Banned} banned */
function banOutcome({ key, until, keptLonger, matchedBy }) {
  const values = { key, time: second(until) };
  if (keptLonger) return t('bans.keptLonger', values);
  return t(matchedBy === 'nobody' ? 'bans.addedUnseen' : 'bans.added', values);
}

/**
 * @param {AbortSignal} signal
 * @param {{ onChange: () => unknown, lacksRedis: () => boolean }} page
 */
export function bansPanel(signal, { onChange, lacksRedis }) {
  const list = pagedList(
    signal,
    EVERY_MS,
    (wanted) => /** @type {Promise<{ total: number, rows: Api.Ban[] }>} */ (getCounted('bans', wanted)),
    PAGE_SIZE,
  );
  const changed = () => Promise.all([list.refresh(), onChange()]);

  function add(key = '') {
    const fields = () =>
      html`${field(t('bans.key'), 'key', { value: key, example: '203.0.113.0/24', isFirst: true })}
      ${field(t('bans.duration'), 'duration', { value: '1h' })} ${field(t('bans.limiter'), 'limiter')}
      ${field(t('bans.reason'), 'reason')}`;
    openForm({ title: t('bans.add'), submit: t('bans.submit'), isDangerous: true }, fields, async (given) => {
      const limiter = textOf(given, 'limiter') || undefined;
      /** @type {Api.Banned} */
      const banned = await send('POST', 'bans', { ...Object.fromEntries(given), limiter });
      toastChange(banOutcome(banned), banned);
      await changed();
    });
  }

  /** An empty `limiter` names the ban that has none, so only this one row goes. @param {Api.Ban} ban */
  async function liftOne({ key, limiter }) {
    /** @type {{ remaining: Api.Ban[], everyNode: boolean }} */
    const done = await send('DELETE', path`bans/${key}?limiter=${limiter ?? ''}`).finally(changed);
    toastChange(t(done.remaining.length ? 'bans.liftedOne' : 'bans.lifted'), done);
  }

  const lift = (/** @type {Api.Ban} */ ban) => toastFailure(liftOne(ban));
  const actions = () =>
    html`${list.search(t('bans.search'))}${may.changeGateway() ? button(t('bans.add'), add, { symbol: 'add' }) : nothing}`;
  const view = () =>
    card(
      { title: t('bans.title'), note: lacksRedis() ? t('bans.withoutRedis') : undefined, actions: actions() },
      list.view(({ rows }) => banTable(rows, lift)),
    );
  return { add, lift, view };
}
