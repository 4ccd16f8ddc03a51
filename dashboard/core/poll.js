import { redraw } from './redraw.js';

/**
 * @template T
 * @typedef {{ data?: T, error?: Error, refresh: () => Promise<void> }} Polled
 */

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

  async function refresh() {
    clearTimeout(timer);
    if (signal.aborted || document.hidden) return;
    const turn = ++latestTurn;
    const outcome = await load(polled.data).then(
      (data) => ({ data, error: undefined }),
      (error) => ({ error }),
    );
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
