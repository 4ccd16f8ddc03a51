import { get, withQuery } from '../core/api.js';
import { number } from '../core/format.js';
import { t } from '../core/language.js';
import { poll } from '../core/poll.js';
import { may } from '../core/session.js';
import { html, nothing } from '../libraries.js';
import { selection } from '../links/bulk.js';
import { download } from '../links/download.js';
import { createLink, editLink } from '../links/editor.js';
import {
  campaignOf,
  copyButton,
  lastList,
  linkSummary,
  pageOf,
  stateBadge,
  tagLinks,
  zonedMoment,
} from '../links/link.js';
import { qrButton } from '../links/qr.js';
import { button, pager, searchBox } from '../parts/controls.js';
import { icon } from '../parts/icons.js';
import { card, pageHead } from '../parts/layout.js';
import { loaded } from '../parts/states.js';
import { table } from '../parts/table.js';
import { toastFailure } from '../parts/toast.js';

/**
 * @typedef {{ search?: string | null, tag?: string | null }} Filter
 * @typedef {{ filter: Filter, cursors: string[] }} Place it has a cursor for each page after the first
 * @typedef {Api.LinkPage & Place} Found
 */

const EVERY_MS = 5000;
const PAGE_SIZE = 25;
const ROW_BUTTON = 'quiet icon-only';

/** A page whose links have all gone gives way to the one before. @param {Place} place @returns {Promise<Found>} */
async function find({ filter, cursors }) {
  /** @type {Api.LinkPage} */
  const page = await get('links', { ...filter, cursor: cursors.at(-1), limit: PAGE_SIZE });
  if (page.links.length || !cursors.length) return { ...page, filter, cursors };
  return find({ filter, cursors: cursors.slice(0, -1) });
}

/** @param {URLSearchParams} query @returns {Place} */
const placeIn = (query) => ({
  filter: query.has('tag') ? { tag: query.get('tag') } : { search: query.get('search') },
  cursors: query.get('pages')?.split('-') ?? [],
});

/** @param {import('../app.js').Visit} visit */
export function linksPage({ signal, query }) {
  let place = placeIn(query);
  lastList.address = location.hash;
  const found = poll(signal, EVERY_MS, () => find(place));
  const selected = selection(found.refresh);

  /** The address keeps the place for Back and for a reload. @param {Filter} filter @param {string[]} cursors */
  function show(filter, cursors = []) {
    if (signal.aborted) return;
    place = { filter, cursors };
    lastList.address = withQuery('#/links', { ...filter, pages: cursors.join('-') });
    history.replaceState(null, '', lastList.address);
    found.refresh();
  }
  /** What was selected for one search must not be changed as if it belonged to the next. @param {Filter} filter */
  function filterBy(filter) {
    selected.clear();
    show(filter);
  }
  const search = searchBox((text) => filterBy({ search: text }), place.filter.search ?? '');

  const summary = (/** @type {Api.Link} */ link) =>
    html`<div class="selectable">${may.changeLinks() ? selected.checkbox(link) : nothing}${linkSummary(link)}</div>`;
  const rowButtons = (/** @type {Api.Link} */ link) =>
    html` ${copyButton(link, ROW_BUTTON)}${qrButton(link, ROW_BUTTON)}
    ${may.changeLinks() ? button(t('link.edit'), () => editLink(link, found.refresh), { look: ROW_BUTTON, symbol: 'edit', about: link.shortCode }) : nothing}`;

  /** @param {Found} page */
  function results({ links, nextCursor, filter, cursors }) {
    const turn = (/** @type {number} */ step) =>
      show(filter, step > 0 ? [...cursors, nextCursor ?? ''] : cursors.slice(0, -1));
    const hasMore = nextCursor !== null || cursors.length > 0;
    const maySelect = may.changeLinks() && links.length > 0 && filter === place.filter;
    return html` ${maySelect ? selected.toolbar(links, filter, hasMore) : nothing}
    ${table(links, { key: pageOf, whenEmpty: t(filter.search || filter.tag ? 'links.noMatch' : 'links.none') }, [
      [t('links.link'), summary],
      [t('links.tags'), tagLinks],
      [t('column.state'), stateBadge],
      [t('links.created'), (link) => html`<span class="muted moment">${zonedMoment(link.createdAt)}</span>`],
      [t('links.clicks'), (link) => html`<b>${number(link.clicks)}</b>`, 'number'],
      [t('column.actions'), rowButtons, 'buttons'],
    ])}
    ${pager(cursors.length > 0, nextCursor !== null, turn)}`;
  }

  function head() {
    const { tag } = place.filter;
    if (!tag) return { title: t('links.all'), note: t('links.note'), actions: search(t('links.search')) };
    const actions = html`<a class="button" href=${campaignOf(tag)}>${t('links.results')}</a>
      ${button(t('links.all'), () => filterBy({}))}`;
    return { title: t('links.tagged', { tag }), actions };
  }
  const actions = () =>
    html` <a class="button" href="#/wall">${icon('wall')}${t('wall.open')}</a>
      ${button(t('links.export'), () => toastFailure(download('links/export', 'links.csv')), { symbol: 'download' })}
      ${
        may.changeLinks()
          ? [
              html`<a class="button" href="#/import">${icon('upload')}${t('links.import')}</a>`,
              button(t('links.create'), createLink, { look: 'primary', symbol: 'add' }),
            ]
          : nothing
      }`;
  return () =>
    html` ${pageHead(t('page.links'), t('links.summary'), actions())} ${card(head(), loaded(found, results))}`;
}
