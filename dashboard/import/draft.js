// A file that is about to be imported: its options, what its columns are for, and the gateway's preview of it.
import { ApiError, send, withQuery } from '../core/api.js';
import { t } from '../core/language.js';
import { redraw } from '../core/redraw.js';

/** @typedef {Api.ImportField | 'ignore'} Use */

/** The first rows of a CSV file are within this much of it. */
const PREVIEW_BYTES = 4 << 20;

/** A browser will not read a file that has changed since it was chosen. @param {File} file */
async function startOf(file) {
  try {
    return await file.slice(0, 2).text();
  } catch {
    throw new Error(t('import.fileChanged'));
  }
}

export class Draft {
  /** @type {File | undefined} */
  file;
  /** @type {Api.ImportPreview | undefined} */
  preview;
  /** @type {Error | undefined} */
  error;
  /** As the API names them. They stay for the next file, which is often the same one mended. */
  options = { tag: '', encoding: '', worksheet: '', domain: '', 'date-order': '', 'ignore-case': false };
  /** What the user has chosen, by the column's name. @type {Map<string, Use>} */
  #uses = new Map();
  #latestTurn = 0;

  /** @param {File | undefined} file */
  choose(file) {
    this.file = file;
    return this.set({ worksheet: '' });
  }

  /** Takes the tag and the columns of an earlier import, where the user has chosen none. @param {Api.ImportReport} report */
  follow({ tag, columns }) {
    this.options.tag ||= tag ?? '';
    const earlier = Object.entries(columns).map(([name, use]) => /** @type {const} */ ([`1 ${name}`, use]));
    this.#uses = new Map([...earlier, ...this.#uses]);
  }

  /** @param {Partial<Draft['options']>} changes */
  set(changes) {
    Object.assign(this.options, changes);
    if ('worksheet' in changes || 'encoding' in changes) this.preview = undefined;
    return this.#refresh();
  }

  /** Another column that had this use gives it up. @param {number} position @param {Use} use */
  use(position, use) {
    for (const [at, column] of this.preview?.columns.entries() ?? []) {
      if (at !== position && column.field !== use) continue;
      const own = at === position ? use : 'ignore';
      this.#uses.set(this.#keyOf(at), own);
      column.field = own === 'ignore' ? null : own;
    }
    return this.#refresh();
  }

  /** The file, and the query that imports it as the preview shows it. */
  async forImport() {
    const file = /** @type {File} */ (this.file);
    await startOf(file);
    return { file, query: { ...this.options, columns: this.#mapping(), name: file.name } };
  }

  /** Blank and repeated names are told apart by how many came before. @param {number} position */
  #keyOf(position) {
    const names = this.preview?.columns.slice(0, position + 1).map(({ name }) => name) ?? [];
    return `${names.filter((name) => name === names[position]).length} ${names[position]}`;
  }

  #mapping() {
    const uses = this.preview?.columns.map((_, at) => this.#uses.get(this.#keyOf(at))) ?? [];
    // Choices that were made for different files may clash, and then the first stands.
    const settled = uses.map((use, at) => (use && uses.indexOf(use) < at ? 'ignore' : use));
    return settled.flatMap((use, at) => (use ? [`${at + 1}=${use}`] : [])).join(',');
  }

  async #refresh() {
    const turn = ++this.#latestTurn;
    const { file } = this;
    const columns = this.#mapping();
    this.error = undefined;
    redraw();
    if (!file) return;
    try {
      const isWorkbook = (await startOf(file)) === 'PK';
      const call = withQuery('imports/preview', { ...this.options, columns });
      /** @type {Api.ImportPreview} */
      const preview = await send('POST', call, isWorkbook ? file : file.slice(0, PREVIEW_BYTES));
      if (turn !== this.#latestTurn) return;
      this.preview = preview;
    } catch (error) {
      if (turn !== this.#latestTurn) return;
      this.error = /** @type {Error} */ (error);
    }
    // Only now are a new file's columns known, and with them which earlier choices apply.
    if (!this.error && this.#mapping() !== columns) await this.#refresh();
    redraw();
  }
}

/** A row's error in the user's language, where there is a text for its rule. @param {Api.RowError} row */
export const problemOf = ({ error, rule, values }) => new ApiError(400, { message: error, rule, values }).message;
