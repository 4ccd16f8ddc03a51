import { hasText, t } from './language.js';

/** @typedef {Record<string, string | number | boolean | null | undefined>} Query */

const TOKEN_KEY = 'tidegate.token';
const READ_TIMEOUT_MS = 20_000;

export const token = {
  read: () => sessionStorage.getItem(TOKEN_KEY),
  keep: (/** @type {string} */ value) => sessionStorage.setItem(TOKEN_KEY, value),
  forget: () => sessionStorage.removeItem(TOKEN_KEY),
  /** Says `refused` when the gateway does not know the token. */
  events: new EventTarget(),
};

/**
 * A tag for templates, which keeps each value within one segment.
 * @param {TemplateStringsArray} parts @param {string[]} values
 */
export const path = (parts, ...values) => String.raw(parts, ...values.map(encodeURIComponent));

/** @param {string} place @param {Query} query its empty values are left out */
export function withQuery(place, query) {
  const given = Object.entries(query).filter(([, value]) => value != null && value !== '');
  return given.length ? `${place}?${new URLSearchParams(given.map(([name, value]) => [name, String(value)]))}` : place;
}

/** A call that the gateway refused. */
export class ApiError extends Error {
  /** @param {number} status @param {Api.Failure | null} body */
  constructor(status, body) {
    const rule = `rule.${body?.rule}`;
    super(hasText(rule) ? t(rule, body?.values) : (body?.message ?? t('error.status', { status })));
    this.status = status;
    this.body = body;
  }
}

/** @param {string} call @param {RequestInit} [options] */
async function request(call, options) {
  const headers = { ...options?.headers, Authorization: `Bearer ${token.read()}` };
  const response = await fetch(`api/${call}`, { ...options, headers, cache: 'no-store' }).catch(() => {
    throw new Error(t('error.unreachable'));
  });
  if (response.ok) return response;
  if (response.status === 401) token.events.dispatchEvent(new Event('refused'));
  throw new ApiError(response.status, await response.json().catch(() => null));
}

/** @param {string} call @param {Query} query */
const read = (call, query) => request(withQuery(call, query), { signal: AbortSignal.timeout(READ_TIMEOUT_MS) });

/** @template T @param {string} call @param {Query} query @returns {Promise<T>} */
export async function get(call, query = {}) {
  return (await read(call, query)).json();
}

/** For a call that answers with a bare list, and counts all that match in a header. @param {string} call @param {Query} query */
export async function getCounted(call, query) {
  const response = await read(call, query);
  return { total: Number(response.headers.get('X-Total-Count')), rows: await response.json() };
}

/** @param {string} call */
export const getFile = async (call) => (await request(call)).blob();

/** For an answer that is a file too. @param {string} call @param {Blob} body */
export const sendFile = (call, body) => request(call, { method: 'POST', body });

/** @template T @param {string} method @param {string} call @param {object} [body] JSON, or a CSV file @returns {Promise<T>} */
export async function send(method, call, body) {
  const [type, content] = body instanceof Blob ? ['text/csv', body] : ['application/json', JSON.stringify(body)];
  const response = await request(call, { method, headers: { 'Content-Type': type }, body: content });
  return JSON.parse((await response.text()) || 'null');
}
