import { rememberFocus } from './focus.js';

/** @type {Set<() => void>} */
export const painters = new Set();

/** Brings the screen up to date. Only what differs is touched, so focus and typed text stay. */
export function redraw() {
  const restoreFocus = rememberFocus();
  painters.forEach((paint) => paint());
  restoreFocus();
}
