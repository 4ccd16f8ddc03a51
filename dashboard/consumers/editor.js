// The forms that create, edit and delete a consumer.
import { path, send, withQuery } from '../core/api.js';
import { t } from '../core/language.js';
import { html, nothing } from '../libraries.js';
import { confirmFirst, openForm } from '../parts/dialog.js';
import { checkbox, field, labelled, textOf } from '../parts/forms.js';
import { badge } from '../parts/layout.js';
import { toast } from '../parts/toast.js';

/** @param {string} name */
export const addressOf = (name) => withQuery('#/consumer', { name });

/** @param {string} name */
export const callOf = (name) => path`consumers/${name}`;

/** @param {Api.Consumer} consumer */
export const stateBadge = ({ enabled }) =>
  enabled ? badge('good', t('consumer.enabled')) : badge('plain', t('consumer.disabled'));

/** @param {Api.Consumer} consumer */
export const planBadge = ({ planWarning }) => (planWarning ? badge('warn', t('consumer.unknownPlan')) : nothing);

/** @param {Api.Consumer} [consumer] */
function termsFields(consumer) {
  const hasClaims = Object.keys(consumer?.claims ?? {}).length > 0;
  const claims = hasClaims ? JSON.stringify(consumer?.claims, null, 2) : '';
  return html`${field(t('consumer.plan'), 'plan', { value: consumer?.plan ?? '' })}
  ${labelled(
    t('consumer.claims'),
    html`<textarea
      name="claims"
      rows="4"
      spellcheck="false"
      placeholder='{"tenant": "acme"}'
      .defaultValue=${claims}
    ></textarea>`,
  )}`;
}

/** @param {FormData} fields */
function termsOf(fields) {
  let claims;
  try {
    claims = JSON.parse(textOf(fields, 'claims') || '{}');
  } catch {
    claims = null;
  }
  if (claims?.constructor !== Object) throw new Error(t('consumer.claimsNotJson'));
  return { plan: textOf(fields, 'plan'), claims };
}

export function createConsumer() {
  const view = () => html`${field(t('column.name'), 'name', { required: true, isFirst: true })}${termsFields()}`;
  openForm({ title: t('consumers.create'), submit: t('consumers.submit') }, view, async (fields) => {
    const name = textOf(fields, 'name');
    await send('POST', 'consumers', { name, ...termsOf(fields) });
    location.hash = addressOf(name);
  });
}

/** @param {Api.Consumer} consumer @param {() => Promise<void>} onSaved */
export function editConsumer(consumer, onSaved) {
  const view = () => html`${termsFields(consumer)}${checkbox(t('consumer.isEnabled'), 'enabled', consumer.enabled)}`;
  const title = t('consumer.editTitle', { name: consumer.name });
  openForm({ title, submit: t('consumer.save') }, view, async (fields) => {
    const { plan, claims } = termsOf(fields);
    // Only what was changed is sent, since a billing system may have changed the rest meanwhile.
    await send('PATCH', callOf(consumer.name), {
      plan: plan === (consumer.plan ?? '') ? undefined : plan,
      claims: JSON.stringify(claims) === JSON.stringify(consumer.claims) ? undefined : claims,
      enabled: fields.has('enabled') === consumer.enabled ? undefined : !consumer.enabled,
    });
    toast(t('consumer.saved'));
    await onSaved();
  });
}

/** @param {Api.Consumer} consumer */
export const deleteConsumer = ({ name }) =>
  confirmFirst(t('consumer.delete'), t('consumer.deleteWarning', { name }), async () => {
    await send('DELETE', callOf(name));
    toast(t('consumer.deleted'));
    location.hash = '#/consumers';
  });
