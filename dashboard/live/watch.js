// Follows the gateway's requests for as long as the page is in view.
import { get } from '../core/api.js';
import { number } from '../core/format.js';
import { t } from '../core/language.js';
import { poll } from '../core/poll.js';
import { html, nothing } from '../libraries.js';
import { button } from '../parts/controls.js';
import { card } from '../parts/layout.js';
import { loaded, problem } from '../parts/states.js';
import { requestTable } from './requests.js';

const POLL_EVERY_MS = 1000;
const SHOWN_LINES = 50;

/** A new watch takes the place of this one, so that a tab never holds more than one of the gateway's few. */
let watchId = '';

const newSeen = () => ({
  /** @type {Api.LoggedRequest[]} latest first */
  lines: [],
  count: 0,
  dropped: 0,
  hasBegun: false,
  hasGap: false,
});

/** @param {AbortSignal} signal @param {() => import('../core/api.js').Query} filter */
export function watchPanel(signal, filter) {
  let seen = newSeen();
  let isPaused = false;

  // Each line comes only once, so it is kept here, even from an answer that `poll` discards as overtaken.
  async function load() {
    const own = seen;
    if (isPaused) return own;
    const asked = watchId;
    /** @type {Api.TailPage} */
    const { watch, requests, dropped } = await get('tail', { ...filter(), watch: asked });
    if (own !== seen) return seen;
    watchId = watch;
    own.hasGap ||= own.hasBegun && watch !== asked;
    own.hasBegun = true;
    own.lines = [...requests.reverse(), ...own.lines].slice(0, SHOWN_LINES);
    own.count += requests.length + dropped;
    own.dropped += dropped;
    return own;
  }

  const polled = poll(signal, POLL_EVERY_MS, load);

  function restart() {
    seen = newSeen();
    isPaused = false;
    return polled.refresh();
  }

  function togglePause() {
    isPaused = !isPaused;
    polled.refresh();
  }

  /** @param {ReturnType<typeof newSeen>} seen */
  const body = ({ lines, dropped, hasGap }) =>
    html`${dropped ? problem(t('live.dropped', { count: number(dropped) })) : nothing}
    ${hasGap ? problem(t('live.gap')) : nothing}${requestTable(lines, t(isPaused ? 'live.paused' : 'live.waiting'))}`;

  const view = () =>
    card(
      {
        title: t('live.title'),
        note: isPaused ? t('live.paused') : t('live.note', { count: number(seen.count), shown: seen.lines.length }),
        actions: button(t(isPaused ? 'live.resume' : 'live.pause'), togglePause, { look: 'small' }),
      },
      loaded(polled, body),
    );

  return { view, restart };
}
