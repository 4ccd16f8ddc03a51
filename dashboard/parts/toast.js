import { t } from '../core/language.js';

const SHOWN_MS = 6000;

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

/** For a button with no form to show its failure in. @param {Promise<unknown>} work */
export const toastFailure = (work) => work.catch((error) => toast(error.message, true));

/** Reports a change that the fleet should share. @param {string} done @param {{ everyNode?: boolean }} answer */
export function toastChange(done, { everyNode }) {
  toast(everyNode === false ? `${done} ${t('state.thisNodeOnly')}` : done);
}
