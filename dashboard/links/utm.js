// Fields for UTM parameters. They write straight into the form's destinations, so what is saved is what is shown.
import { t } from '../core/language.js';
import { html } from '../libraries.js';
import { field } from '../parts/forms.js';

const PARAMETERS = /** @type {const} */ (['utm_source', 'utm_medium', 'utm_campaign', 'utm_content', 'utm_term']);

/** @param {string} url */
function split(url) {
  const [, place = '', query = '', fragment = ''] = url.match(/^([^?#]*)\??([^#]*)(.*)$/s) ?? [];
  return { place, query, fragment };
}

/** @param {string} url @param {string} name */
const parameterOf = (url, name) => new URLSearchParams(split(url).query).get(name) ?? '';

/**
 * The rest of the URL keeps its bytes, which `URL` would not. An empty value removes the parameter.
 * @param {string} url @param {string} name @param {string} value
 */
function withParameter(url, name, value) {
  const { place, query, fragment } = split(url);
  const isOther = (/** @type {string} */ pair) => pair.split('=')[0] !== name;
  const all = query ? query.split('&') : [];
  const at = all.findIndex((pair) => !isOther(pair));
  const pairs = all.filter(isOther);
  if (value) pairs.splice(at < 0 ? pairs.length : at, 0, `${name}=${encodeURIComponent(value)}`);
  return place + (pairs.length ? `?${pairs.join('&')}` : '') + fragment;
}

/** @param {HTMLInputElement} control @param {string} selector @returns {HTMLInputElement[]} */
const inputsBeside = (control, selector) => [
  .../** @type {NodeListOf<HTMLInputElement>} */ (control.form?.querySelectorAll(selector) ?? []),
];

/** @param {{ target: HTMLInputElement }} event */
function onParameterInput({ target }) {
  for (const destination of inputsBeside(target, '[type=url]')) {
    destination.value &&= withParameter(destination.value, target.name, target.value.trim());
  }
}

/** @type {WeakSet<HTMLInputElement>} */
const typedBefore = new WeakSet();

/**
 * A new destination gets the parameters that were typed before it. After that, the fields follow the first destination.
 * @param {{ target: HTMLInputElement }} event
 */
export function onDestinationChange({ target }) {
  if (target.type !== 'url' || !target.value) return;
  const isNew = !target.defaultValue && !typedBefore.has(target);
  typedBefore.add(target);
  const [first] = inputsBeside(target, '[type=url]');
  for (const parameter of inputsBeside(target, '[name^=utm_]')) {
    const { name, value } = parameter;
    // Sites tell variants apart by `utm_content`, so a copy would report one's conversions as another's.
    const isInherited = isNew && (target === first || name !== 'utm_content');
    if (isInherited && value && !parameterOf(target.value, name))
      target.value = withParameter(target.value, name, value);
    if (target === first) parameter.value = parameterOf(target.value, name);
  }
}

export const utmFields = (url = '') =>
  html` <details @input=${onParameterInput}>
    <summary>${t('utm.title')}</summary>
    <div class="pair">
      ${PARAMETERS.map((name) => field(t(`utm.${name}`), name, { value: parameterOf(url, name) }))}
    </div>
  </details>`;
