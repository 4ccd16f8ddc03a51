// The forms that create and edit a link.
import { ApiError, get, send } from '../core/api.js';
import { NO_VALUE } from '../core/format.js';
import { t } from '../core/language.js';
import { redraw } from '../core/redraw.js';
import { html, nothing, repeat } from '../libraries.js';
import { openForm } from '../parts/dialog.js';
import { checkbox, field, textOf } from '../parts/forms.js';
import { toast } from '../parts/toast.js';
import { destinationFields, detailFields, differences, optionFields, storedValues, typedValues } from './fields.js';
import { callOf, pageOf, zonedMoment } from './link.js';

/**
 * @typedef {import('./fields.js').Values} Values
 * @typedef {{ name: string, text: string, details?: string[] }} Warning the user must tick it before the edit is saved
 */

export function createLink() {
  const destination = destinationFields();
  const view = () =>
    html`${destination()}${field(t('editor.code'), 'customCode', { example: t('editor.codeExample') })}${detailFields()}${optionFields()}`;
  openForm({ title: t('links.create'), submit: t('editor.create') }, view, async (fields) => {
    const domain = textOf(fields, 'domain') || null;
    const customCode = textOf(fields, 'customCode') || null;
    // With `reuse`, the answer could be a colleague's link to the same page.
    const link = { ...typedValues(fields), enabled: undefined, domain, customCode, reuse: false };
    /** @type {{ shortCode: string }} */
    const { shortCode } = await send('POST', 'shorten', link);
    toast(t('editor.created'));
    location.hash = pageOf({ shortCode, domain });
  });
}

/** @param {Values} values @param {keyof Values} name */
function describe(values, name) {
  const value = values[name];
  if (typeof value === 'boolean') return t(value ? 'editor.on' : 'editor.off');
  if (name === 'expireTime' && values.expireTime) return zonedMoment(values.expireTime);
  if (name === 'variants') return values.variants.map((variant) => Object.values(variant).join(' · ')).join(', ');
  return Array.isArray(value) ? value.join(', ') : value;
}

/**
 * What saving would do that the user may not expect.
 * @param {Api.Link} opened as the form showed it @param {Api.Link} latest @param {Values} typed
 */
function warningsFor(opened, latest, typed) {
  const [before, now] = [storedValues(opened), storedValues(latest)];
  const mine = differences(before, typed);
  const theirs = differences(before, now);
  const clashes = differences(now, typed).filter((name) => mine.includes(name) && theirs.includes(name));
  /** @type {Warning[]} */
  const warnings = [];
  if (clashes.length) {
    const details = clashes
      .filter((name) => name !== (now.variants.length ? 'longUrl' : 'variants'))
      .map((name) => t('error.inField', { label: t(`field.${name}`), problem: describe(now, name) || NO_VALUE }));
    warnings.push({ name: `replace ${latest.version}`, text: t('editor.conflict'), details });
  }
  if (latest.shared && mine.includes('longUrl')) warnings.push({ name: 'shared', text: t('editor.shared') });
  if (mine.includes('expireTime') && Date.parse(typed.expireTime ?? '') <= Date.now()) {
    warnings.push({ name: 'past', text: t('editor.past') });
  }
  return warnings;
}

/** @param {Warning} warning */
const warningView = ({ name, text, details = [] }) =>
  html` <div class="warning" role="status">
    <p>${text}</p>
    ${details.map((line) => html`<p><b>${line}</b></p>`)} ${checkbox(t('editor.goAhead'), name)}
  </div>`;

/** @param {Api.Link} link @param {() => Promise<void>} onSaved */
export function editLink(link, onSaved) {
  const destination = destinationFields(link);
  let latest = link;
  /** @type {Warning[]} */
  let warnings = [];

  /** Only what was changed is sent, so an edit of other fields that came between is kept. @param {FormData} fields */
  async function save(fields) {
    const typed = typedValues(fields);
    const changes = differences(storedValues(link), typed).map((name) => [name, typed[name]]);
    warnings = warningsFor(link, latest, typed);
    if (warnings.some(({ name }) => !fields.has(name))) {
      redraw();
      /** @type {HTMLElement | null} */ (document.querySelector('dialog .warning input:not(:checked)'))?.focus();
      throw new Error(t('editor.notSaved'));
    }
    if (!changes.length) return;
    try {
      await send('PATCH', callOf(link), { ...Object.fromEntries(changes), version: latest.version });
    } catch (error) {
      if (!(error instanceof ApiError) || error.body?.rule !== 'edited_meanwhile') throw error;
      const refused = latest.version;
      latest = await get(callOf(link));
      if (latest.version === refused) throw error;
      return save(fields);
    }
    toast(t('editor.saved'));
    await onSaved();
  }

  const view = () =>
    html`${destination()}${detailFields(link)}${optionFields(link)}
    ${checkbox(t('editor.enabled'), 'enabled', link.enabled)}
    ${warnings.length ? repeat(warnings, ({ name }) => name, warningView) : nothing}`;
  openForm({ title: t('editor.edit', { code: link.shortCode }), submit: t('editor.save') }, view, save);
}
