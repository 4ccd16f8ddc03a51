import { html, repeat } from '../libraries.js';
import { empty } from './states.js';

/**
 * @template Row
 * @typedef {[heading: string, cell: (row: Row) => unknown, look?: 'number' | 'buttons' | 'wide']} Column
 */

/**
 * On a phone each row becomes a block, with the headings beside its cells.
 * @template Row
 * @param {Row[]} rows
 * @param {{ key: (row: Row) => unknown, whenEmpty?: string }} options `key` keeps a focused button with its row
 * @param {(Column<Row> | false)[]} wanted
 */
export function table(rows, { key, whenEmpty = '' }, wanted) {
  if (!rows.length) return empty(whenEmpty);
  const columns = wanted.filter((column) => column !== false);
  const cells = (/** @type {Row} */ row) =>
    columns.map(([heading, cell, look]) => html`<td class=${look ?? ''} data-heading=${heading}>${cell(row)}</td>`);
  return html` <div class="table">
    <table>
      <thead>
        <tr>
          ${columns.map(([heading, , look]) => html`<th scope="col" class=${look ?? ''}><span>${heading}</span></th>`)}
        </tr>
      </thead>
      <tbody>
        ${repeat(
          rows,
          key,
          (row) =>
            html`<tr>
              ${cells(row)}
            </tr>`,
        )}
      </tbody>
    </table>
  </div>`;
}
