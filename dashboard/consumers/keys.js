// A consumer's keys: listing, issuing, expiring and revoking them.
import { send } from '../core/api.js';
import { instant, localTime, moment, NO_VALUE } from '../core/format.js';
import { t } from '../core/language.js';
import { may } from '../core/session.js';
import { Task } from '../core/task.js';
import { html, nothing } from '../libraries.js';
import { button } from '../parts/controls.js';
import { confirmFirst, openDialog, openForm } from '../parts/dialog.js';
import { field, form, labelled, textOf } from '../parts/forms.js';
import { badge, card } from '../parts/layout.js';
import { table } from '../parts/table.js';
import { toast, toastFailure } from '../parts/toast.js';
import { callOf } from './editor.js';

/** @typedef {() => Promise<void>} Refresh */

/** @param {string | null} [time] */
const expiryField = (time) =>
  field(t('keys.expiryField'), 'expireTime', { type: 'datetime-local', value: localTime(time), isFirst: true });

/** @param {FormData} fields */
const expiryOf = (fields) => ({ expireTime: instant(textOf(fields, 'expireTime')) });

/** Browsers offer the clipboard only over HTTPS and on localhost. @param {string} key */
function issuedKey(key) {
  const copy = () => toastFailure(navigator.clipboard.writeText(key).then(() => toast(t('keys.copied'))));
  const selectAll = (/** @type {{ target: HTMLTextAreaElement }} */ { target }) => target.select();
  return html`<form>
    <p role="status">${t('keys.shownOnce')}</p>
    ${labelled(t('keys.key'), html`<textarea readonly rows="3" .value=${key} @focus=${selectAll}></textarea>`)}
    ${isSecureContext ? html`<div>${button(t('keys.copy'), copy, { look: 'primary', symbol: 'copy' })}</div>` : nothing}
  </form>`;
}

/** @param {string} name @param {Refresh} refresh */
function issueKey(name, refresh) {
  const issuing = new Task(async (/** @type {FormData} */ fields) => {
    /** @type {{ key: string }} */
    const { key } = await send('POST', `${callOf(name)}/keys`, expiryOf(fields));
    dialog.close();
    // A dialog of its own, which opens even if the first was closed while the key was on its way.
    openDialog(t('keys.issued'), () => issuedKey(key));
    await refresh();
  });
  const dialog = openDialog(t('keys.issue'), () => form(issuing, { submit: t('keys.submit') }, expiryField()));
}

/** @param {Api.ConsumerKey} key */
const labelOf = ({ prefix, id }) => (prefix ? `${prefix}…` : id);

/** @param {string} name @param {Api.ConsumerKey} key @param {Refresh} refresh */
function keyButtons(name, key, refresh) {
  const call = `${callOf(name)}/keys/${key.id}`;
  const about = labelOf(key);
  const view = () => expiryField(key.expireTime);
  const setExpiry = () =>
    openForm({ title: `${t('keys.setExpiry')}: ${about}`, submit: t('consumer.save') }, view, async (fields) => {
      // The field has no seconds, so saving it untouched would move the expiry.
      if (textOf(fields, 'expireTime') === localTime(key.expireTime)) return;
      await send('PATCH', call, expiryOf(fields));
      await refresh();
    });
  const revoke = () =>
    confirmFirst(t('keys.revoke'), t('keys.revokeWarning', { key: about }), async () => {
      await send('DELETE', call);
      toast(t('keys.revoked'));
      await refresh();
    });
  return html`${button(t('keys.setExpiry'), setExpiry, { look: 'small', about })}
  ${button(t('keys.revoke'), revoke, { look: 'small risky', about })}`;
}

/** @param {Api.ConsumerKey} key */
function expiry({ expireTime }) {
  if (!expireTime) return t('keys.never');
  return Date.parse(expireTime) <= Date.now() ? badge('plain', t('keys.expired')) : moment(expireTime);
}

/** @param {Api.Consumer} consumer @param {Refresh} refresh */
export function keysCard({ name, keys = [] }, refresh) {
  const issue = button(t('keys.issue'), () => issueKey(name, refresh), { look: 'primary', symbol: 'add' });
  return card(
    { title: t('keys.title'), actions: may.changeConsumers() ? issue : nothing },
    table(keys, { key: ({ id }) => id, whenEmpty: t('keys.none') }, [
      [t('keys.key'), (key) => html`<code>${labelOf(key)}</code>`],
      [t('consumer.created'), ({ createdAt }) => moment(createdAt)],
      [t('keys.expires'), expiry],
      [t('keys.lastUsed'), ({ lastUsedAt }) => (lastUsedAt ? moment(lastUsedAt) : NO_VALUE)],
      may.changeConsumers() && [t('column.actions'), (key) => keyButtons(name, key, refresh), 'buttons'],
    ]),
  );
}
