// How one link is addressed and shown.
import { path, withQuery } from '../core/api.js';
import { t } from '../core/language.js';
import { html, nothing } from '../libraries.js';
import { button } from '../parts/controls.js';
import { badge } from '../parts/layout.js';
import { toast, toastFailure } from '../parts/toast.js';

/** @typedef {Pick<Api.Link, 'shortCode' | 'domain'>} LinkName */

/** @param {LinkName} link */
export const pageOf = ({ shortCode, domain }) => withQuery('#/link', { code: shortCode, domain });

/** The final slash keeps a link called `import` or `export` apart from those calls. @param {LinkName} link */
export const callOf = ({ shortCode, domain }) => withQuery(path`links/${shortCode}/`, { domain });

/** @param {string} url */
export const withoutScheme = (url) => url.replace(/^https?:\/\//, '');

/** @param {string} text */
export const isWebAddress = (text) => /^https?:\/\/\S/i.test(text);

/** Any other scheme could run a script, so it stays text. @param {string} url */
export const outward = (url) =>
  isWebAddress(url)
    ? html`<a href=${url} target="_blank" rel="noopener noreferrer">${url}</a>`
    : html`<span>${url}</span>`;

/** @param {Api.Link} link */
export function stateBadge({ state, expireTime, maxVisits, visitsUsed = 0 }) {
  if (state !== 'enabled') return badge(state === 'review' ? 'warn' : 'plain', t(`link.${state}`));
  if (expireTime && Date.parse(expireTime) <= Date.now()) return badge('plain', t('link.expired'));
  return maxVisits && visitsUsed >= maxVisits ? badge('plain', t('link.usedUp')) : badge('good', t('link.enabled'));
}

/** Browsers offer the clipboard only over HTTPS and on localhost. @param {Api.Link} link */
export function copyButton({ shortUrl, shortCode }, look = '') {
  const copy = () => toastFailure(navigator.clipboard.writeText(shortUrl).then(() => toast(t('link.copied'))));
  return isSecureContext ? button(t('link.copy'), copy, { look, symbol: 'copy', about: shortCode }) : nothing;
}
