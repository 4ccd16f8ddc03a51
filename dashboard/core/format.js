import { locale } from './language.js';

/** @typedef {number | null | undefined} Reading */

export const NO_VALUE = '–';

/** @param {Reading} value @param {Intl.NumberFormatOptions} [options] */
export function number(value, options) {
  if (value == null || !Number.isFinite(value)) return NO_VALUE;
  return value.toLocaleString(locale(), options ?? { maximumFractionDigits: value < 100 ? 1 : 0 });
}

/** @param {Reading} value */
export const compact = (value) => number(value, { notation: 'compact', maximumSignificantDigits: 3 });

/** @param {Reading} share */
export const percent = (share) => number(share, { style: 'percent', maximumFractionDigits: 1 });

/** @param {Reading} seconds */
export function duration(seconds) {
  if (seconds == null) return NO_VALUE;
  const [value, unit] = seconds < 1 ? [seconds * 1000, 'ms'] : [seconds, 's'];
  return `${number(value, { maximumSignificantDigits: value < 10 ? 2 : 3 })} ${unit}`;
}

/** @param {string} time */
export const moment = (time) => new Date(time).toLocaleString(locale(), { dateStyle: 'medium', timeStyle: 'short' });

/** A moment to the second. @param {string} time */
export const second = (time) => new Date(time).toLocaleString(locale(), { dateStyle: 'medium', timeStyle: 'medium' });

/** @param {number} seconds since 1970 */
export const clock = (seconds) => new Date(seconds * 1000).toLocaleTimeString(locale(), { hourCycle: 'h23' });

/** The time of day, and its date too unless that is today. @param {string} time */
export function timeOrMoment(time) {
  const date = new Date(time);
  return date.toDateString() === new Date().toDateString() ? clock(date.getTime() / 1000) : moment(time);
}

/**
 * A day is the gateway's, so it must not shift into the browser's zone.
 * @param {number} seconds since 1970, of that date's midnight in UTC
 */
export const day = (seconds) =>
  new Date(seconds * 1000).toLocaleDateString(locale(), { month: 'short', day: 'numeric', timeZone: 'UTC' });

/** The same with its year. @param {string} text such as 2027-01-31 */
export const date = (text) => new Date(text).toLocaleDateString(locale(), { dateStyle: 'medium', timeZone: 'UTC' });

/** As a `datetime-local` field wants it. @param {string | null | undefined} time */
export function localTime(time) {
  if (!time) return '';
  const date = new Date(time);
  return new Date(date.getTime() - date.getTimezoneOffset() * 60_000).toISOString().slice(0, 16);
}

/** @param {string} local */
export const instant = (local) => (local ? new Date(local).toISOString() : null);
