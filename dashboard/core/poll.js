import { t } from './language.js';
import { redraw } from './redraw.js';

/**
 * @template T
 * @typedef {{ data?: T, loadedAt?: number, error?: Error, refresh: () => Promise<void> }} Polled
 */

/** After this long without an answer, what is on screen is marked as out of date. */
const OVERDUE_MS = 3000;

/**
 * Loads now, and again after each pause while the tab is visible. A failure keeps the last good data.
 * @template T
 * @param {AbortSignal} signal ends it
 * @param {number | null} pauseMs `null` to load only when asked
 * @param {(before: T | undefined) => Promise<T>} load
 * @returns {Polled<T>}
 */
export function poll(signal, pauseMs, load) {
  /** @type {Polled<T>} */
  const polled = { refresh };
  let timer = 0;
  let latestTurn = 0;

  /** @param {number} turn */
  function markOverdue(turn) {
    if (turn !== latestTurn || polled.data === undefined) return;
    polled.error ??= new Error(t('error.overdue'));
    redraw();
  }

  async function refresh() {
    clearTimeout(timer);
    if (signal.aborted || document.hidden) return;
    const turn = ++latestTurn;
    const overdue = setTimeout(markOverdue, OVERDUE_MS, turn);
    const outcome = await load(polled.data).then(
      (data) => ({ data, loadedAt: Date.now(), error: undefined }),
      (error) => ({ error }),
    );
    clearTimeout(overdue);
    // A slow answer must not replace that to a later question.
    if (turn !== latestTurn || signal.aborted) return;
    Object.assign(polled, outcome);
    if (pauseMs !== null) timer = setTimeout(refresh, pauseMs);
    redraw();
  }

  document.addEventListener('visibilitychange', refresh, { signal });
  refresh();
  return polled;
}
