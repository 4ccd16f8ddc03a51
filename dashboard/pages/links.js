import { get } from '../core/api.js';
import { moment, number } from '../core/format.js';
import { t } from '../core/language.js';
import { poll } from '../core/poll.js';
import { may } from '../core/session.js';
import { html, nothing } from '../libraries.js';
import { download } from '../links/download.js';
import { createLink, editLink } from '../links/editor.js';
import { importLinks } from '../links/import.js';
import { copyButton, isWebAddress, outward, pageOf, stateBadge, withoutScheme } from '../links/link.js';
import { qrButton } from '../links/qr.js';
import { button, pager, searchBox } from '../parts/controls.js';
import { icon } from '../parts/icons.js';
import { card, chips, pageHead } from '../parts/layout.js';
import { loaded } from '../parts/states.js';
import { table } from '../parts/table.js';
import { toastFailure } from '../parts/toast.js';

/**
 * @typedef {import('../core/api.js').Query} Query
 * @typedef {{ links: Api.Link[], next: Query[], trail: Query[][] }} Found
 */

const EVERY_MS = 5000;
const PAGE_SIZE = 25;
const ROW_BUTTON = 'quiet icon-only';

/** The API has a parameter for each way to search, and one box stands for all. @param {string} text @returns {Query[]} */
function searchesFor(text) {
  if (!text) return [{}];
  return isWebAddress(text) ? [{ url: text }] : [{ code: text }, { tag: text }, { q: text }];
}

/** @param {Query[][]} trail the searches of each page up to the wanted one @returns {Promise<Found>} */
async function find(trail) {
  const searches = trail[trail.length - 1];
  /** @type {Api.LinkPage[]} */
  const pages = await Promise.all(searches.map((search) => get('links', { ...search, limit: PAGE_SIZE })));
  const distinct = new Map(pages.flatMap((page) => page.links).map((link) => [pageOf(link), link]));
  const next = pages.flatMap(({ nextCursor: cursor }, index) => (cursor ? [{ ...searches[index], cursor }] : []));
  return { links: [...distinct.values()], next, trail };
}

/** @param {Api.Link} link */
const summary = (link) =>
  html` <div class="link-summary">
    <p><a class="strong" href=${pageOf(link)}>${withoutScheme(link.shortUrl)}</a> <bdi>${link.title}</bdi></p>
    <p class="muted">${outward(link.longUrl)}</p>
  </div>`;

/** @param {import('../app.js').Visit} visit */
export function linksPage({ signal }) {
  let text = '';
  let trail = [searchesFor(text)];
  const found = poll(signal, EVERY_MS, () => find(trail));
  const show = (/** @type {Query[][]} */ wanted) => {
    trail = wanted;
    found.refresh();
  };
  const search = searchBox((typed) => {
    text = typed;
    show([searchesFor(text)]);
  });

  const rowButtons = (/** @type {Api.Link} */ link) =>
    html` ${copyButton(link, ROW_BUTTON)}${qrButton(link, ROW_BUTTON)}
    ${may.changeLinks() ? button(t('link.edit'), () => editLink(link, found.refresh), { look: ROW_BUTTON, symbol: 'edit', about: link.shortCode }) : nothing}`;
  const results = (/** @type {Found} */ { links, next, trail: shown }) =>
    html` ${table(links, { key: pageOf, whenEmpty: t(text ? 'links.noMatch' : 'links.none') }, [
      [t('links.link'), summary],
      [t('links.tags'), ({ tags }) => (tags?.length ? chips(tags) : nothing)],
      [t('column.state'), stateBadge],
      [t('links.created'), (link) => html`<span class="muted unbroken">${moment(link.createdAt)}</span>`],
      [t('links.clicks'), (link) => html`<b>${number(link.clicks)}</b>`, 'number'],
      [t('column.actions'), rowButtons, 'buttons'],
    ])}
    ${pager(shown.length > 1, next.length > 0, (step) => show(step > 0 ? [...shown, next] : shown.slice(0, -1)))}`;
  const actions = () =>
    html` <a class="button" href="#/wall">${icon('wall')}${t('wall.open')}</a>
      ${button(t('links.export'), () => toastFailure(download('links/export', 'links.csv')), { symbol: 'download' })}
      ${
        may.changeLinks()
          ? [
              button(t('links.import'), () => importLinks(found.refresh), { symbol: 'upload' }),
              button(t('links.create'), createLink, { look: 'primary', symbol: 'add' }),
            ]
          : nothing
      }`;
  return () =>
    html` ${pageHead(t('page.links'), t('links.summary'), actions())}
    ${card({ title: t('links.all'), actions: search(t('links.search')) }, loaded(found, results))}`;
}
