// Turns the gateway's cumulative counters into rates and percentiles.

/** @typedef {Api.Traffic & { seconds: number }} Interval */

/**
 * What happened between two readings, or nothing if a restart, or a route made anew, set the counters back.
 * @param {Api.Traffic} before @param {Api.Traffic} after @param {number} seconds
 * @returns {Interval | undefined}
 */
export function between(before, after, seconds) {
  const requests = after.requests - before.requests;
  const errors = after.errors - before.errors;
  const refusals = after.refusals - before.refusals;
  const latency = after.latency.map((count, bucket) => count - before.latency[bucket]);
  if (seconds <= 0 || Math.min(requests, errors, refusals, ...latency) < 0) return undefined;
  return { requests, errors, refusals, latency, seconds };
}

/** @param {Interval | undefined} interval @param {'requests' | 'errors' | 'refusals'} counter */
export const perSecond = (interval, counter) => (interval ? interval[counter] / interval.seconds : null);

/** @param {number[]} values */
export const sum = (values) => values.reduce((total, value) => total + value, 0);

/**
 * The latency in seconds that `share` of the requests stayed under, as the middle of its bucket.
 * Past the last bound, it is that bound.
 * @param {Api.Traffic | undefined} traffic @param {number[]} bounds @param {number} share
 */
export function percentile(traffic, bounds, share) {
  const counts = traffic?.latency ?? [];
  let rank = sum(counts) * share;
  for (const [bucket, count] of counts.entries()) {
    if (count > 0 && rank <= count) {
      const lower = bounds[bucket - 1] ?? 0;
      return (lower + (bounds[bucket] ?? lower)) / 2;
    }
    rank -= count;
  }
  return null;
}
