// Draining an instance and putting it back, with where that took effect.
import { path, send, withQuery } from '../core/api.js';
import { moment } from '../core/format.js';
import { t } from '../core/language.js';
import { may } from '../core/session.js';
import { html, nothing } from '../libraries.js';
import { button } from '../parts/controls.js';
import { confirmFirst, openDialog } from '../parts/dialog.js';
import { card } from '../parts/layout.js';
import { table } from '../parts/table.js';
import { toast, toastFailure } from '../parts/toast.js';

/** @param {string} uri */
export const hostAndPort = (uri) => uri.replace(/^\w+:\/\//, '');

/** @param {Api.DrainOutcome} outcome */
function scopeOf({ alone, confirmed, unconfirmed }) {
  if (alone) return t('drain.alone');
  if (confirmed === null) return t('drain.fleetUnknown');
  return t('drain.confirmed', { confirmed, count: confirmed + unconfirmed.length });
}

/** Anything short of a clean result stays on screen until it is closed. @param {Api.DrainOutcome} outcome */
function report(outcome) {
  const { instance, drained, unconfirmed, notStoredIn, remaining, remainingFailing } = outcome;
  const result = t(drained ? 'drain.done' : 'drain.undone', { instance });
  const warnings = notStoredIn.map((store) => t(`drain.notStored.${store}`));
  if (unconfirmed.length) warnings.unshift(t('drain.unconfirmed', { gateways: unconfirmed.join(', ') }));
  if (remaining === 0) warnings.push(t('drain.noneLeft'));
  else if (remainingFailing === remaining) warnings.push(t('drain.onlyFailingLeft'));
  if (outcome.everyNode && !warnings.length) return toast(`${result} ${scopeOf(outcome)}`);
  const lines = [`${result} ${scopeOf(outcome)}`, ...warnings];
  openDialog(t('drain.result'), () => html`<div class="paragraphs">${lines.map((line) => html`<p>${line}</p>`)}</div>`);
}

/** @param {() => unknown} onChange */
export function drainControls(onChange) {
  /** @param {'PUT' | 'DELETE'} method @param {string} service @param {string} instance @param {true} [force] */
  async function order(method, service, instance, force) {
    /** @type {Api.DrainOutcome} */
    const outcome = await send(method, withQuery(path`drains/${service}/${instance}`, { force }));
    await onChange();
    report(outcome);
  }

  /** @param {string} service @param {string} instance */
  const putBackButton = (service, instance) =>
    button(t('drain.putBack'), () => toastFailure(order('DELETE', service, instance)), {
      look: 'small',
      about: instance,
    });

  /** @param {Api.Balanced} service @param {Api.Instance} own */
  function buttonFor({ name, instances }, own) {
    const instance = hostAndPort(own.uri);
    if (own.drained) return putBackButton(name, instance);
    const isLast = !instances.some((other) => other !== own && !other.drained && other.weight > 0);
    const consequence = t(isLast ? 'drain.warning.last' : 'drain.warning', { instance, service: name });
    const ask = () =>
      confirmFirst(t('drain.submit'), consequence, () => order('PUT', name, instance, isLast || undefined));
    return button(t('drain.submit'), ask, { look: 'small', about: instance });
  }

  /** @param {Api.Drain[]} drains */
  function unlistedCard(drains) {
    const unlisted = drains.filter(({ listed }) => !listed);
    if (!unlisted.length) return nothing;
    return card(
      { title: t('drain.unlisted'), note: t('drain.unlistedNote') },
      table(unlisted, { key: (drain) => `${drain.service}\n${drain.instance}` }, [
        [t('services.instance'), ({ instance }) => html`<code>${instance}</code>`],
        [t('services.service'), ({ service }) => service],
        [t('health.drained'), describeDrain],
        may.changeGateway() && [
          t('column.actions'),
          ({ service, instance }) => putBackButton(service, instance),
          'buttons',
        ],
      ]),
    );
  }

  return { buttonFor, unlistedCard };
}

/** @param {Api.Drain} drain */
export const describeDrain = ({ by, time }) => t('drain.by', { name: by, time: moment(time) });
