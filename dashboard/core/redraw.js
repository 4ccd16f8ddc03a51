/** @type {Set<() => void>} */
export const painters = new Set();

/** Brings the screen up to date. Only what differs is touched, so focus and typed text stay. */
export function redraw() {
  painters.forEach((paint) => paint());
}
