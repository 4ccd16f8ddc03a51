import { locale, switchLanguage, t } from '../core/language.js';
import { html, nothing, repeat } from '../libraries.js';
import { icon } from './icons.js';

const TYPING_PAUSE_MS = 250;

/**
 * The second click of a double click does nothing, since another row's button may have moved under it.
 * @param {string} label @param {() => unknown} onClick
 * @param {{ look?: string, symbol?: import('./icons.js').IconName, about?: string }} options
 * `about` tells a screen reader which row the button belongs to.
 */
export const button = (label, onClick, { look = '', symbol, about } = {}) =>
  html` <button
    type="button"
    class="button ${look}"
    aria-label=${about ? `${label}: ${about}` : nothing}
    @click=${(/** @type {MouseEvent} */ { detail }) => detail < 2 && onClick()}
  >
    ${symbol && icon(symbol)}<span>${label}</span>
  </button>`;

export const languageButton = () =>
  html`<span lang=${locale() === 'en' ? 'zh-CN' : 'en'}
    >${button(t('app.otherLanguage'), switchLanguage, { look: 'quiet', symbol: 'language' })}</span
  >`;

/**
 * @template {string | number} T
 * @param {string} label @param {[T, string][]} options @param {T} chosen @param {(value: T) => void} onChoose
 */
export const segments = (label, options, chosen, onChoose) =>
  html` <div class="segments" role="group" aria-label=${label}>
    ${options.map(([value, text]) => html`<button type="button" aria-pressed=${value === chosen} @click=${() => onChoose(value)}>${text}</button>`)}
  </div>`;

/** Makes a box that reports its text once typing pauses. @param {(text: string) => void} onSearch */
export function searchBox(onSearch, firstText = '') {
  let timer = 0;
  const onInput = (/** @type {{ target: HTMLInputElement }} */ { target }) => {
    clearTimeout(timer);
    timer = setTimeout(() => onSearch(target.value.trim()), TYPING_PAUSE_MS);
  };
  const box = (/** @type {string} */ label) =>
    html`<input
      class="search"
      type="search"
      aria-label=${label}
      placeholder=${label}
      value=${firstText}
      @input=${onInput}
    />`;
  // Each box has an element of its own, so that a page that is opened again does not keep what was typed.
  return (/** @type {string} */ label) => repeat([label], () => box, box);
}

/** @param {boolean} hasPrevious @param {boolean} hasNext @param {(step: number) => void} onTurn */
export function pager(hasPrevious, hasNext, onTurn, position = '') {
  if (!hasPrevious && !hasNext) return nothing;
  const turn = (/** @type {string} */ label, /** @type {boolean} */ isPossible, /** @type {number} */ step) =>
    html`<button
      type="button"
      class="button small"
      aria-disabled=${!isPossible}
      @click=${() => isPossible && onTurn(step)}
    >
      ${label}
    </button>`;
  return html`<div class="actions end">
    <span class="muted">${position}</span>
    ${turn(t('action.previous'), hasPrevious, -1)}${turn(t('action.next'), hasNext, 1)}
  </div>`;
}
