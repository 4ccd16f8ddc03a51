import { get } from '../core/api.js';
import { moment, number } from '../core/format.js';
import { t } from '../core/language.js';
import { may } from '../core/session.js';
import { html, nothing } from '../libraries.js';
import { button } from '../parts/controls.js';
import { card } from '../parts/layout.js';
import { pagedList } from '../parts/list.js';
import { table } from '../parts/table.js';
import { missingNotes } from './missing.js';

const EVERY_MS = 5000;
const PAGE_SIZE = 8;

/** @param {AbortSignal} signal @param {Record<'onLookUp' | 'onBan', (key: string) => void>} actions */
export function refusedPanel(signal, { onLookUp, onBan }) {
  /** @type {Api.MostRefused | undefined} */
  let latest;
  const list = pagedList(
    signal,
    EVERY_MS,
    async (wanted) => (latest = /** @type {Api.MostRefused} */ (await get('limits', wanted))),
    PAGE_SIZE,
  );

  /** @param {Api.Refused} row */
  function buttons({ key, shared }) {
    const options = { look: 'small', about: key };
    const ban = may.changeGateway() && !shared ? button(t('bans.submit'), () => onBan(key), options) : nothing;
    return html`${button(t('lookup.submit'), () => onLookUp(key), options)}${ban}`;
  }

  /** @param {Api.Refused} row */
  const client = ({ key, shared }) =>
    html`<code>${key}</code>${shared ? html`<span class="muted line">${t('refused.everyone')}</span>` : nothing}`;

  /** @param {Api.MostRefused} page */
  const rows = ({ mostRefused, missing }) =>
    table(
      mostRefused,
      {
        key: (row) => [row.key, row.limiter, row.limit].join('\n'),
        whenEmpty: t(missing.length ? 'refused.noneKnown' : 'refused.none'),
      },
      [
        [t('column.client'), client],
        [t('column.limiter'), (row) => html`<span>${row.limiter}<span class="muted line">${row.limit}</span></span>`],
        [t('refused.first'), (row) => moment(row.firstMinute)],
        [t('refused.last'), (row) => moment(row.lastMinute)],
        [t('traffic.refusals'), (row) => number(row.count), 'number'],
        [t('column.actions'), buttons, 'buttons'],
      ],
    );

  // The caveats stand outside the list, since they hold for a search that finds nothing too.
  return () =>
    card(
      {
        title: t('refused.title'),
        note: t(latest?.trimmed ? 'refused.trimmed' : 'refused.note'),
        actions: list.search(t('refused.search')),
      },
      html`${missingNotes(latest?.missing ?? [])}${list.view(rows)}`,
    );
}
