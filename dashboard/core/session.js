import { get, token } from './api.js';
import { t } from './language.js';

/** @type {Api.Caller | undefined} */
export let caller;

export const may = {
  seeGateway: () => caller?.access !== 'links',
  changeGateway: () => caller?.access === 'full',
  changeLinks: () => caller?.access !== 'read-only',
};

/** @param {string} secret */
export async function signIn(secret) {
  // Anything else cannot be sent in a header.
  if (!/^[ -~]+$/.test(secret)) throw new Error(t('signIn.refused'));
  token.keep(secret);
  caller = await get('whoami');
}

export function signOut() {
  token.forget();
  caller = undefined;
}
