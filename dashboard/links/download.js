import { getFile } from '../core/api.js';

/** Long enough for the browser to have started saving. */
const KEPT_MS = 60_000;

/** @param {Blob} content @param {string} name */
export function save(content, name) {
  const href = URL.createObjectURL(content);
  Object.assign(document.createElement('a'), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), KEPT_MS);
}

/** A plain link could not carry the token. @param {string} call @param {string} name */
export const download = async (call, name) => save(await getFile(call), name);
