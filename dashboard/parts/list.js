// A list that can be searched and paged, and that follows changes.
import { t } from '../core/language.js';
import { poll } from '../core/poll.js';
import { html } from '../libraries.js';
import { pager, searchBox } from './controls.js';
import { empty, loaded } from './states.js';

/** @typedef {{ q: string, offset: number, limit: number }} Wanted */

const PAGE_SIZE = 50;

/**
 * For calls that answer with all their rows.
 * @template Row
 * @param {Row[]} all @param {Wanted} wanted @param {(row: Row) => unknown[]} textsOf what a search looks in
 */
export function pageOf(all, { q, offset, limit }, textsOf) {
  const matches = (/** @type {Row} */ row) => textsOf(row).join('\n').toLowerCase().includes(q.toLowerCase());
  const found = all.filter(matches);
  return { total: found.length, rows: found.slice(offset, offset + limit) };
}

/**
 * @template {{ total: number }} Page
 * @param {AbortSignal} signal @param {number | null} pauseMs
 * @param {(wanted: Wanted, before: Page | undefined) => Promise<Page>} load `total` counts all that match
 */
export function pagedList(signal, pauseMs, load, limit = PAGE_SIZE) {
  let wanted = { q: '', offset: 0, limit };

  /** @param {{ page: Page, shown: Wanted } | undefined} before */
  async function loadWanted(before) {
    const shown = { ...wanted };
    const page = await load(shown, before?.page);
    if (shown.offset === 0 || shown.offset < page.total) return { page, shown };
    // The list has shrunk, and now ends before this page.
    shown.offset = Math.max(0, Math.ceil(page.total / limit) - 1) * limit;
    if (wanted.q === shown.q) wanted = { ...shown };
    return { page: await load(shown, before?.page), shown };
  }

  const polled = poll(signal, pauseMs, loadWanted);

  /** @param {string} q */
  function show(q, offset = 0) {
    wanted = { q, offset, limit };
    polled.refresh();
  }

  /** @param {number} total @param {Wanted} shown */
  function paging(total, { q, offset }) {
    const last = Math.min(offset + limit, total);
    const position = t('state.position', { first: offset + 1, last, total });
    return pager(offset > 0, last < total, (step) => show(q, offset + step * limit), position);
  }

  /** @param {(page: Page) => unknown} rows it is also given a list that is empty with no search */
  const view = (rows) =>
    loaded(polled, ({ page, shown }) =>
      shown.q && page.total === 0 ? empty(t('state.noMatch')) : html`${rows(page)}${paging(page.total, shown)}`,
    );

  return { view, search: searchBox(show), refresh: polled.refresh };
}
