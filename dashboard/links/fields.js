// The fields of a link, and their values in one form, whether they come from the fields or from a stored link.
import { instant, localTime } from '../core/format.js';
import { t } from '../core/language.js';
import { redraw } from '../core/redraw.js';
import { html, nothing, repeat } from '../libraries.js';
import { button } from '../parts/controls.js';
import { checkbox, choice, field, textOf } from '../parts/forms.js';
import { onDestinationChange, utmFields } from './utm.js';

/** @typedef {ReturnType<typeof typedValues>} Values */

const REDIRECT_STATUSES = [302, 301, 303, 307, 308];

/** @param {string} text */
const tagsIn = (text) =>
  text
    .split(/[,，]/)
    .map((tag) => tag.trim())
    .filter(Boolean);

/** One destination, or the variants of a split test. @param {Api.Link} [link] */
export function destinationFields(link) {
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
    html` <div class="stack" @change=${onDestinationChange}>
        ${variants.length ? repeat(variants, (variant) => variant, row) : single()}
      </div>
      ${link?.variants && variants.length ? html`<p class="muted">${t('editor.variantNote')}</p>` : nothing}
      <div>${button(t('editor.addVariant'), add, { look: 'small', symbol: 'add' })}</div>
      ${utmFields(link && storedValues(link).longUrl)}`;
}

/** @param {string | null} [time] */
export function expiryField(time) {
  const zone = Intl.DateTimeFormat().resolvedOptions().timeZone;
  return field(t('editor.expires', { zone }), 'expireTime', { type: 'datetime-local', value: localTime(time) });
}

/** @param {Api.Link} [link] */
export const detailFields = (link) =>
  html` ${field(t('editor.title'), 'title', { value: link?.title })}
    <div class="pair">
      ${field(t('editor.tags'), 'tags', { value: link?.tags?.join(', ') })} ${expiryField(link?.expireTime)}
    </div>`;

/** They start open for a link that has any of them. @param {Api.Link} [link] */
export function optionFields(link) {
  const { maxVisits, redirectStatus = REDIRECT_STATUSES[0], forwardQuery, interstitial, externalId } = link ?? {};
  const statuses = [...new Set([redirectStatus, ...REDIRECT_STATUSES])].map(String);
  const hasAny = maxVisits || link?.redirectStatus || forwardQuery || interstitial || externalId;
  return html` <details ?open=${hasAny}>
    <summary>${t('editor.more')}</summary>
    <div class="pair">
      ${choice(
        t('editor.redirectStatus'),
        'redirectStatus',
        statuses.map((status) => [status, status]),
      )}
      ${field(t('editor.maxVisits'), 'maxVisits', { type: 'number', min: 1, value: maxVisits ?? undefined })}
    </div>
    ${link && !maxVisits ? html`<p class="muted">${t('editor.limitNote')}</p>` : nothing}
    <div class="pair">
      ${field(t('editor.externalId'), 'externalId', { value: externalId ?? undefined })}
      ${link ? nothing : field(t('editor.domain'), 'domain')}
    </div>
    ${checkbox(t('editor.forwardQuery'), 'forwardQuery', forwardQuery)}
    ${checkbox(t('editor.interstitial'), 'interstitial', interstitial)}
  </details>`;
}

/** @param {FormData} fields */
export function typedValues(fields) {
  const all = (/** @type {string} */ name) => fields.getAll(name).map((value) => String(value).trim());
  const [urls, names, weights] = ['variantUrl', 'variantName', 'variantWeight'].map(all);
  return {
    longUrl: textOf(fields, 'longUrl') || urls[0],
    variants: urls.map((longUrl, index) => ({ name: names[index], longUrl, weight: Number(weights[index]) })),
    title: textOf(fields, 'title'),
    tags: tagsIn(textOf(fields, 'tags')),
    expireTime: instant(textOf(fields, 'expireTime')),
    maxVisits: Number(textOf(fields, 'maxVisits')) || null,
    redirectStatus: Number(textOf(fields, 'redirectStatus')),
    externalId: textOf(fields, 'externalId'),
    forwardQuery: fields.has('forwardQuery'),
    interstitial: fields.has('interstitial'),
    enabled: fields.has('enabled'),
  };
}

/** What its fields give if nobody touches them: an expiry has no seconds there. @param {Api.Link} link @returns {Values} */
export const storedValues = (link) => ({
  longUrl: link.variants?.[0].longUrl ?? link.longUrl,
  variants: (link.variants ?? []).map(({ name, longUrl, weight }) => ({ name, longUrl, weight })),
  title: link.title ?? '',
  tags: tagsIn(link.tags?.join() ?? ''),
  expireTime: instant(localTime(link.expireTime)),
  maxVisits: link.maxVisits ?? null,
  redirectStatus: link.redirectStatus ?? REDIRECT_STATUSES[0],
  externalId: link.externalId ?? '',
  forwardQuery: link.forwardQuery ?? false,
  interstitial: link.interstitial ?? false,
  enabled: link.enabled,
});

/** The destination and the variants change as one. @param {Values} before @param {Values} after */
export function differences(before, after) {
  const names = /** @type {(keyof Values)[]} */ (Object.keys(after));
  const changed = new Set(names.filter((name) => JSON.stringify(before[name]) !== JSON.stringify(after[name])));
  if (changed.has('longUrl') || changed.has('variants')) changed.add('longUrl').add('variants');
  return [...changed];
}
