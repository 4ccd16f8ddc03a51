import { getFile } from '../core/api.js';

/** Long enough for the browser to have started saving. */
const KEPT_MS = 60_000;

/** A plain link could not carry the token. @param {string} call @param {string} name */
export async function download(call, name) {
  const href = URL.createObjectURL(await getFile(call));
  Object.assign(document.createElement('a'), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), KEPT_MS);
}
