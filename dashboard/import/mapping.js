// The form for a chosen file: what each column is for, its first rows, and the options.
import { t } from '../core/language.js';
import { html, nothing } from '../libraries.js';
import { checkbox, labelled } from '../parts/forms.js';
import { badge } from '../parts/layout.js';
import { problem } from '../parts/states.js';
import { table } from '../parts/table.js';
import { problemOf } from './draft.js';

/**
 * @typedef {import('./draft.js').Draft} Draft
 * @typedef {{ target: HTMLInputElement }} Change
 */

const ROWS_SHOWN = 5;

/** @type {import('./draft.js').Use[]} */
const USES = [
  'ignore',
  'longUrl',
  'title',
  'tags',
  'expireTime',
  'maxVisits',
  'externalId',
  'shortCode',
  'shortUrl',
  'customLinks',
  'domain',
  'createdAt',
  'clicks',
  'state',
  'visitsUsed',
  'redirectStatus',
  'forwardQuery',
  'interstitial',
  'variants',
  'reusable',
  'ignoreCase',
];
const ENCODINGS = /** @type {const} */ ([
  'gbk',
  'big5',
  'shift_jis',
  'euc-kr',
  'windows-1252',
  'windows-1250',
  'windows-1251',
]);

/**
 * Unlike a form's fields, it follows its value.
 * @template {string} T
 * @param {string} label @param {[T, string][]} options @param {T} chosen @param {(value: T) => unknown} onChoose
 */
const select = (label, options, chosen, onChoose) =>
  labelled(
    label,
    html`<select @change=${(/** @type {Change} */ { target }) => onChoose(/** @type {T} */ (target.value))}>
      ${options.map(([value, text]) => html`<option value=${value} .selected=${value === chosen}>${text}</option>`)}
    </select>`,
  );

/** @param {Draft} draft @param {'tag' | 'domain'} option */
const textOption = (draft, option) =>
  labelled(
    t(`import.${option}`),
    html`<input
      name=${option}
      .value=${draft.options[option]}
      autocomplete="off"
      autocapitalize="off"
      @change=${(/** @type {Change} */ { target }) => draft.set({ [option]: target.value.trim() })}
    />`,
  );

/** How the file is to be read. @param {Draft} draft */
export function readingFields(draft) {
  const { worksheets = [], worksheet } = draft.preview ?? {};
  if (worksheet) {
    if (worksheets.length < 2) return nothing;
    const names = worksheets.map((name) => /** @type {[string, string]} */ ([name, name]));
    return select(t('import.worksheet'), names, worksheet, (name) => draft.set({ worksheet: name }));
  }
  const known = ENCODINGS.map((name) => /** @type {[string, string]} */ ([name, t(`import.encoding.${name}`)]));
  return select(t('import.encoding'), [['', t('import.unicode')], ...known], draft.options.encoding, (encoding) =>
    draft.set({ encoding }),
  );
}

/** @param {Api.PreviewRow} row */
function verdict(row) {
  if (row.error) return html`<span class="row-problem">${problemOf(row.error)}</span>`;
  return row.exists ? badge('plain', t('import.existing')) : badge('good', t('import.newLink'));
}

/** @param {Draft} draft @param {Api.ImportPreview} preview */
export function mappingFields(draft, { columns, rows, problem: hasNoTarget }) {
  const named = columns.map((column, at) => ({
    ...column,
    at,
    name: column.name || t('import.column', { number: at + 1 }),
  }));
  const own = named.filter(({ isResult }) => !isResult);
  const uses = USES.map((use) => /** @type {[typeof use, string]} */ ([use, t(`import.use.${use}`)]));
  /** @type {import('../parts/table.js').Column<Api.PreviewRow>[]} */
  const cells = own.map(({ name, at }) => [name, (row) => html`<bdi class="cell">${row.cells[at]}</bdi>`]);
  const hasCodes = columns.some(({ field }) => field === 'shortCode' || field === 'shortUrl');
  const hasDates = columns.some(({ field }) => field === 'createdAt' || field === 'expireTime');
  const dateOrders = /** @type {[string, string][]} */ ([
    ['', t('import.unsure')],
    ['dmy', t('import.dmy')],
    ['mdy', t('import.mdy')],
  ]);
  return html` <h3>${t('import.columns')}</h3>
    ${own.length < named.length ? html`<p class="muted">${t('import.isResult')}</p>` : nothing}
    <div class="mapping">
      ${own.map(({ name, field, at }) => select(name, uses, field ?? 'ignore', (use) => draft.use(at, use)))}
    </div>
    ${problem(hasNoTarget && t('import.noTarget'))}
    <h3>${t('import.firstRows')}</h3>
    <div class="sheet">
      ${table(rows.slice(0, ROWS_SHOWN), { key: ({ row }) => row, whenEmpty: t('import.noRows') }, [
        [t('import.row'), ({ row }) => row],
        !hasNoTarget && [t('import.outcome'), verdict],
        ...cells,
      ])}
    </div>
    <div class="pair">
      ${textOption(draft, 'tag')}
      ${hasDates ? select(t('import.dateOrder'), dateOrders, draft.options['date-order'], (order) => draft.set({ 'date-order': order })) : nothing}
    </div>
    <p class="muted">${t('import.tagNote')}</p>
    ${hasCodes ? ignoreCaseBox(draft) : nothing}
    <details>
      <summary>${t('import.more')}</summary>
      <div class="pair">${textOption(draft, 'domain')}</div>
      ${checkbox(t('import.dryRun'), 'dryRun')}
    </details>`;
}

/** @param {Draft} draft */
const ignoreCaseBox = (draft) =>
  html`<div @change=${(/** @type {Change} */ { target }) => draft.set({ 'ignore-case': target.checked })}>
    ${checkbox(t('import.ignoreCase'), 'ignoreCase', draft.options['ignore-case'])}
  </div>`;
