import { t } from '../core/language.js';
import { html } from '../libraries.js';
import { pageHead } from '../parts/layout.js';
import { adaptiveCard } from '../protection/adaptive.js';
import { bansPanel } from '../protection/bans.js';
import { breakersPanel } from '../protection/breakers.js';
import { bucketPanel } from '../protection/bucket.js';
import { refusedPanel } from '../protection/refused.js';

/** @param {import('../app.js').Visit} visit */
export function protectionPage({ signal, history }) {
  const bucket = bucketPanel(signal);
  const bans = bansPanel(signal);
  const refused = refusedPanel(signal, { lookUpButton: bucket.lookUpButton, onBan: bans.add });
  const breakers = breakersPanel(signal);
  return () =>
    html`${pageHead(t('page.protection'), t('protection.summary'))}${refused()}${bucket.view()}${adaptiveCard(history)}${breakers()}${bans.view()}`;
}
