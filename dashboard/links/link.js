// How one link is addressed and shown.
import { path, withQuery } from '../core/api.js';
import { locale, t } from '../core/language.js';
import { html, nothing } from '../libraries.js';
import { button } from '../parts/controls.js';
import { icon } from '../parts/icons.js';
import { badge } from '../parts/layout.js';
import { toast, toastFailure } from '../parts/toast.js';

/** @typedef {Pick<Api.Link, 'shortCode' | 'domain'>} LinkName */

/** @type {Record<Api.Link['status'], import('../parts/layout.js').Tone>} */
const TONES = {
  active: 'good',
  disabled: 'plain',
  review: 'warn',
  expired: 'plain',
  usedUp: 'plain',
  blocked: 'bad',
  partlyBlocked: 'warn',
};

/** The list as it was left, with its search and its page. */
export const lastList = { address: '#/links' };

export const backToList = () => html`<a class="back" href=${lastList.address}>${icon('back')}${t('links.all')}</a>`;

/** @param {string} tag */
export const campaignOf = (tag) => withQuery('#/campaign', { tag });

/** @param {LinkName} link */
export const pageOf = ({ shortCode, domain }) => withQuery('#/link', { code: shortCode, domain });

/** The final slash keeps a link called `import` or `export` apart from those calls. @param {LinkName} link */
export const callOf = ({ shortCode, domain }) => withQuery(path`links/${shortCode}/`, { domain });

/** @param {string} url */
export const withoutScheme = (url) => url.replace(/^https?:\/\//, '');

/** @param {string} text */
const isWebAddress = (text) => /^https?:\/\/\S/i.test(text);

/** Any other scheme could run a script, so it stays text. @param {string} url */
export const outward = (url) =>
  isWebAddress(url)
    ? html`<a href=${url} target="_blank" rel="noopener noreferrer">${url}</a>`
    : html`<span>${url}</span>`;

/** @param {LinkName & Pick<Api.Link, 'shortUrl' | 'longUrl' | 'title'>} link */
export const linkSummary = (link) =>
  html` <div class="link-summary">
    <p><a class="strong" href=${pageOf(link)}>${withoutScheme(link.shortUrl)}</a> <bdi>${link.title}</bdi></p>
    <p class="muted">${outward(link.longUrl)}</p>
  </div>`;

/** @param {Api.Link} link */
export const stateBadge = ({ status }) => badge(TONES[status], t(`link.${status}`));

/** Each opens its campaign. @param {Api.Link} link */
export const tagLinks = ({ tags }) =>
  tags
    ? html`<ul class="chips tags">
        ${tags.map(
          (tag) =>
            html`<li>
              <a href=${campaignOf(tag)} title=${t('campaign.title', { tag })}><code>${tag}</code></a>
            </li>`,
        )}
      </ul>`
    : nothing;

/** In the browser's zone, which is named because days are counted in the gateway's. @param {string} time */
export const zonedMoment = (time) =>
  new Date(time).toLocaleString(locale(), {
    year: 'numeric',
    month: 'short',
    day: 'numeric',
    hour: 'numeric',
    minute: '2-digit',
    timeZoneName: 'short',
  });

/** Browsers offer the clipboard only over HTTPS and on localhost. @param {Api.Link} link */
export function copyButton({ shortUrl, shortCode }, look = '') {
  const copy = () => toastFailure(navigator.clipboard.writeText(shortUrl).then(() => toast(t('link.copied'))));
  return isSecureContext ? button(t('link.copy'), copy, { look, symbol: 'copy', about: shortCode }) : nothing;
}
