import { t } from '../core/language.js';
import { html } from '../libraries.js';
import { pageHead } from '../parts/layout.js';
import { adaptiveCard } from '../protection/adaptive.js';
import { bansPanel } from '../protection/bans.js';
import { breakersPanel } from '../protection/breakers.js';
import { lookupPanel } from '../protection/lookup.js';
import { refusedPanel } from '../protection/refused.js';

/** @param {import('../app.js').Visit} visit */
export function protectionPage({ signal, history }) {
  const lacksRedis = () => history.data?.overview.redis?.up === false;
  /** @type {() => Promise<void>} */
  const refreshLookup = () => lookup.refresh();
  const bans = bansPanel(signal, { onChange: refreshLookup, lacksRedis });
  const lookup = lookupPanel(signal, { onBan: bans.add, onLift: bans.lift });
  const refused = refusedPanel(signal, { onLookUp: lookup.show, onBan: bans.add });
  const breakers = breakersPanel(signal, history);
  return () =>
    html`${pageHead(t('page.protection'), t('protection.summary'))}${lookup.view()}${refused()}${bans.view()}${breakers()}${adaptiveCard(history)}`;
}
