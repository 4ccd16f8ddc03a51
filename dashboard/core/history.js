// The last minutes of the gateway's readings. They are kept in the tab, across pages.
import { get } from './api.js';
import { poll } from './poll.js';
import { between } from './traffic.js';

/**
 * @typedef {object} Sample
 * @property {number} time in seconds since 1970
 * @property {Api.Traffic} traffic
 * @property {import('./traffic.js').Interval} [interval] since the sample before
 * @property {Api.Overview['adaptive']} adaptive
 *
 * @typedef {{ overview: Api.Overview, samples: Sample[] }} History
 */

export const SAMPLE_EVERY_MS = 2000;
const KEPT_SECONDS = 300;
/** After a longer silence, as when the tab was hidden, the charts show a gap. */
const LONGEST_INTERVAL_SECONDS = 30;

/** @param {History | undefined} history @returns {Promise<History>} */
async function extend(history) {
  /** @type {Api.Overview} */
  const overview = await get('overview');
  const { traffic, adaptive } = overview;
  const time = Date.parse(overview.time) / 1000;
  const kept = history?.samples.filter((sample) => sample.time > time - KEPT_SECONDS && sample.time < time) ?? [];
  const last = kept.at(-1);
  const isUnbroken =
    last && time - last.time < LONGEST_INTERVAL_SECONDS && history?.overview.node.id === overview.node.id;
  const interval = isUnbroken ? between(last.traffic, traffic, time - last.time) : undefined;
  return { overview, samples: [...kept, { time, traffic, interval, adaptive: isUnbroken || !last ? adaptive : {} }] };
}

/** @param {AbortSignal} signal */
export const recordHistory = (signal) => poll(signal, SAMPLE_EVERY_MS, extend);
