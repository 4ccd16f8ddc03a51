import { get } from '../core/api.js';
import { moment, number } from '../core/format.js';
import { t } from '../core/language.js';
import { poll } from '../core/poll.js';
import { redraw } from '../core/redraw.js';
import { may } from '../core/session.js';
import { html, nothing } from '../libraries.js';
import { button, pager } from '../parts/controls.js';
import { card } from '../parts/layout.js';
import { loaded } from '../parts/states.js';
import { table } from '../parts/table.js';

const EVERY_MS = 5000;
const PAGE_SIZE = 8;

/** @param {AbortSignal} signal @param {{ lookUpButton: (row: Api.Refused) => unknown, onBan: (key: string) => void }} actions */
export function refusedPanel(signal, { lookUpButton, onBan }) {
  const refused = poll(signal, EVERY_MS, () => /** @type {Promise<{ mostRefused: Api.Refused[] }>} */ (get('limits')));
  let offset = 0;
  const turn = (/** @type {number} */ step) => {
    offset += step * PAGE_SIZE;
    redraw();
  };
  const buttons = (/** @type {Api.Refused} */ row) =>
    html` ${lookUpButton(row)}
    ${may.changeGateway() ? button(t('bans.submit'), () => onBan(row.key), { look: 'small', about: row.key }) : nothing}`;
  const rows = (/** @type {Api.Refused[]} */ all) =>
    html` ${table(
      all.slice(offset, offset + PAGE_SIZE),
      { key: (row) => [row.key, row.limiter, row.limit].join('\n'), whenEmpty: t('refused.none') },
      [
        [t('column.client'), (row) => html`<code>${row.key}</code>`],
        [t('column.limiter'), (row) => html`<span>${row.limiter}<span class="muted line">${row.limit}</span></span>`],
        [t('refused.last'), (row) => moment(row.lastMinute)],
        [t('traffic.refusals'), (row) => number(row.count), 'number'],
        [t('column.actions'), buttons, 'buttons'],
      ],
    )}
    ${pager(offset > 0, offset + PAGE_SIZE < all.length, turn)}`;
  return () =>
    card(
      { title: t('refused.title'), note: t('refused.note') },
      loaded(refused, (data) => rows(data.mostRefused)),
    );
}
