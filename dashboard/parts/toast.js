import { t } from '../core/language.js';
import { html } from '../libraries.js';
import { openDialog } from './dialog.js';

const SHOWN_MS = 6000;
/** More would cover a phone's screen, and be gone before it was read. */
const MAX_TOAST_LENGTH = 200;

// Screen readers announce changes only to a region that was there before.
const region = document.body.appendChild(
  Object.assign(document.createElement('div'), { className: 'toast', role: 'status' }),
);
let timer = 0;

/** @param {string} text */
export function toast(text, isFailure = false) {
  region.textContent = text;
  region.classList.toggle('failed', isFailure);
  clearTimeout(timer);
  timer = setTimeout(() => region.replaceChildren(), SHOWN_MS);
}

/** @param {Error} error */
function showFailure({ message }) {
  if (message.length <= MAX_TOAST_LENGTH) return toast(message, true);
  openDialog(t('error.title'), () => html`<pre class="long-failure" tabindex="0">${message}</pre>`);
}

/** For a button with no form to show its failure in. @param {Promise<unknown>} work */
export const toastFailure = (work) => work.catch(showFailure);

/** Reports a change that the fleet should share. @param {string} done @param {{ everyNode?: boolean }} answer */
export function toastChange(done, { everyNode }) {
  toast(everyNode === false ? `${done} ${t('state.thisNodeOnly')}` : done);
}
