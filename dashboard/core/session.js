import { get, token } from './api.js';
import { t } from './language.js';
import { poll } from './poll.js';

const CALLER_EVERY_MS = 3000;

/** @type {Api.Caller | undefined} */
export let caller;

export const may = {
  seeGateway: () => caller?.access === 'full' || caller?.access === 'read-only',
  seeLinks: () => caller?.access !== 'consumers',
  changeGateway: () => caller?.access === 'full',
  changeLinks: () => caller?.access === 'full' || caller?.access === 'links',
  changeConsumers: () => caller?.access === 'full' || caller?.access === 'consumers',
};

/** @param {string} secret */
export async function signIn(secret) {
  // Anything else cannot be sent in a header.
  if (!/^[ -~]+$/.test(secret)) throw new Error(t('signIn.refused'));
  token.keep(secret);
  caller = await get('whoami');
}

/**
 * A reload can change what a token may do.
 * @param {AbortSignal} signal @param {() => void} onChange
 */
export function followCaller(signal, onChange) {
  poll(signal, CALLER_EVERY_MS, async () => {
    /** @type {Api.Caller} */
    const latest = await get('whoami');
    if (signal.aborted || latest.access === caller?.access) return;
    caller = latest;
    onChange();
  });
}

export function signOut() {
  token.forget();
  caller = undefined;
}
