// The forms that create and edit a link.
import { send } from '../core/api.js';
import { t } from '../core/language.js';
import { redraw } from '../core/redraw.js';
import { html, repeat } from '../libraries.js';
import { button } from '../parts/controls.js';
import { openForm } from '../parts/dialog.js';
import { checkbox, choice, field, textOf } from '../parts/forms.js';
import { toast } from '../parts/toast.js';
import { callOf, pageOf } from './link.js';

const REDIRECT_STATUSES = ['302', '301', '303', '307', '308'];

/** As a `datetime-local` field wants it. @param {string | null | undefined} time */
function localTime(time) {
  if (!time) return '';
  const date = new Date(time);
  return new Date(date.getTime() - date.getTimezoneOffset() * 60_000).toISOString().slice(0, 16);
}

/** One destination, or the variants of a split test. @param {Api.Link} [link] */
function destinationFields(link) {
  /** @type {Partial<Api.Variant>[]} */
  let variants = link?.variants ?? [];
  const change = (/** @type {typeof variants} */ changed) => {
    variants = changed;
    redraw();
    /** @type {HTMLElement | undefined} */ ([...document.querySelectorAll('dialog [type=url]')].at(-1))?.focus();
  };
  function add() {
    const typed = /** @type {HTMLInputElement | null} */ (document.querySelector('dialog [name=longUrl]'));
    change([...(typed ? [{ longUrl: typed.value }] : variants), {}]);
  }
  const row = (/** @type {Partial<Api.Variant>} */ variant) =>
    html` <div class="variant">
      ${field(t('editor.destination'), 'variantUrl', { type: 'url', value: variant.longUrl, required: true })}
      ${field(t('column.name'), 'variantName', { value: variant.name })}
      ${field(t('column.weight'), 'variantWeight', { type: 'number', min: 0, value: variant.weight ?? 1, required: true })}
      ${button(t('editor.removeVariant'), () => change(variants.filter((other) => other !== variant)), { look: 'quiet icon-only', symbol: 'close' })}
    </div>`;
  const single = () =>
    field(t('editor.destination'), 'longUrl', {
      type: 'url',
      value: link?.longUrl,
      example: 'https://example.com/page',
      required: true,
      isFirst: true,
    });
  return () =>
    html` ${variants.length ? repeat(variants, (variant) => variant, row) : single()}
      <div>${button(t('editor.addVariant'), add, { look: 'small', symbol: 'add' })}</div>`;
}

/** @param {Api.Link} [link] */
const detailFields = (link) =>
  html` ${field(t('editor.title'), 'title', { value: link?.title })}
    <div class="pair">
      ${field(t('editor.tags'), 'tags', { value: link?.tags?.join(', ') })}
      ${field(t('editor.expires'), 'expireTime', { type: 'datetime-local', value: localTime(link?.expireTime) })}
    </div>`;

const creationOptions = () =>
  html` <details>
    <summary>${t('editor.more')}</summary>
    <div class="pair">
      ${field(t('editor.maxVisits'), 'maxVisits', { type: 'number', min: 1 })}
      ${choice(
        t('editor.redirectStatus'),
        'redirectStatus',
        REDIRECT_STATUSES.map((status) => [status, status]),
      )}
    </div>
    ${field(t('editor.domain'), 'domain')} ${checkbox(t('editor.forwardQuery'), 'forwardQuery')}
    ${checkbox(t('editor.interstitial'), 'interstitial')}
  </details>`;

/** What both forms hold. @param {FormData} fields */
function commonValues(fields) {
  const [urls, names, weights] = ['variantUrl', 'variantName', 'variantWeight'].map((name) => fields.getAll(name));
  const expires = textOf(fields, 'expireTime');
  return {
    longUrl: textOf(fields, 'longUrl') || urls[0],
    variants: urls.map((longUrl, index) => ({ longUrl, name: names[index], weight: Number(weights[index]) })),
    title: textOf(fields, 'title'),
    tags: textOf(fields, 'tags')
      .split(/[,，]/)
      .map((tag) => tag.trim())
      .filter(Boolean),
    expireTime: expires ? new Date(expires).toISOString() : null,
  };
}

export function createLink() {
  const destination = destinationFields();
  const view = () =>
    html`${destination()}${field(t('editor.code'), 'customCode', { example: t('editor.codeExample') })}${detailFields()}${creationOptions()}`;
  openForm({ title: t('links.create'), submit: t('editor.create') }, view, async (fields) => {
    const domain = textOf(fields, 'domain') || null;
    const status = textOf(fields, 'redirectStatus');
    /** @type {{ shortCode: string }} */
    const { shortCode } = await send('POST', 'shorten', {
      ...commonValues(fields),
      domain,
      customCode: textOf(fields, 'customCode') || null,
      maxVisits: Number(textOf(fields, 'maxVisits')) || null,
      redirectStatus: status === REDIRECT_STATUSES[0] ? null : Number(status),
      forwardQuery: fields.has('forwardQuery'),
      interstitial: fields.has('interstitial'),
    });
    toast(t('editor.created'));
    location.hash = pageOf({ shortCode, domain });
  });
}

/** @param {Api.Link} link @param {() => Promise<void>} onSaved */
export function editLink(link, onSaved) {
  const destination = destinationFields(link);
  const view = () =>
    html`${destination()}${detailFields(link)}${checkbox(t('editor.enabled'), 'enabled', link.enabled)}`;
  openForm({ title: t('editor.edit', { code: link.shortCode }), submit: t('editor.save') }, view, async (fields) => {
    const values = commonValues(fields);
    // Sent back untouched, these two would end a review and drop an expiry's seconds.
    await send('PATCH', callOf(link), {
      ...values,
      enabled: fields.has('enabled') === link.enabled ? undefined : !link.enabled,
      expireTime: textOf(fields, 'expireTime') === localTime(link.expireTime) ? undefined : values.expireTime,
    });
    toast(t('editor.saved'));
    await onSaved();
  });
}
