// The results of an A/B test. The gateway does the statistics.
import { path, withQuery } from '../core/api.js';
import { NO_VALUE, number, percent } from '../core/format.js';
import { t } from '../core/language.js';
import { sum } from '../core/traffic.js';
import { html, nothing } from '../libraries.js';
import { badge, card } from '../parts/layout.js';
import { table } from '../parts/table.js';
import { outward } from './link.js';

const SMALLEST_P_VALUE = 0.001;

/** @param {Api.VariantResult} variant @param {Api.Comparison} comparison */
function standing({ name, pValue, behind }, { leader, verdict }) {
  if (name === leader) return verdict === 'winner' ? badge('good', t('ab.best')) : badge('plain', t('ab.ahead'));
  if (pValue === null) return NO_VALUE;
  const figure = number(Math.max(pValue, SMALLEST_P_VALUE), { maximumSignificantDigits: 2 });
  return html`${behind ? badge('warn', t('ab.behind')) : badge('plain', t('ab.chance'))}
    <span class="muted unbroken">p ${pValue < SMALLEST_P_VALUE ? '<' : '='} ${figure}</span>`;
}

/** @param {Api.Link} link @param {Api.Comparison} comparison @param {Api.Breakdown} counts */
function comparisonView({ variants = [] }, comparison, counts) {
  const { verdict, leader, minVisitors, minConversions, differentStarts } = comparison;
  const weights = sum(comparison.variants.map(({ weight }) => weight));
  const unassigned = counts.conversions - sum(Object.values(counts.variants).map(({ conversions }) => conversions));
  const notes = [
    differentStarts && t('ab.differentStarts'),
    unassigned > 0 && t('ab.unassigned', { count: number(unassigned) }),
    leader !== null && t('ab.method'),
  ];
  const summary = (/** @type {Api.VariantResult} */ { name }) =>
    html`<div class="link-summary">
      <b>${name}</b>
      <p class="muted">${outward(variants.find((variant) => variant.name === name)?.longUrl ?? '')}</p>
    </div>`;
  return html` <p><b>${t(`ab.${verdict}`, { leader: leader ?? '', minVisitors, minConversions })}</b></p>
    ${table(comparison.variants, { key: ({ name }) => name }, [
      [t('column.name'), summary],
      [t('column.weight'), ({ weight }) => `${number(weight)} (${percent(weight / weights)})`, 'number'],
      [t('count.pv'), ({ pv }) => number(pv), 'number'],
      [t('count.uv'), ({ uv }) => number(uv), 'number'],
      [t('count.conversions'), ({ conversions }) => number(conversions), 'number'],
      [t('ab.rate'), ({ conversionRate }) => html`<b>${percent(conversionRate)}</b>`, 'number'],
      [t('ab.standing'), (variant) => standing(variant, comparison)],
    ])}
    ${notes.filter(Boolean).map((note) => html`<p class="muted">${note}</p>`)}`;
}

/** A variant that was removed, or had another URL, keeps its counts. @param {Api.Link} link @param {Api.Breakdown} counts */
function earlierView({ variants = [] }, counts) {
  const rows = Object.entries(counts.variants).filter(([label]) => !variants.some(({ name }) => name === label));
  if (!rows.length) return nothing;
  return html`<details>
    <summary>${t('ab.earlier')}</summary>
    ${table(rows, { key: ([label]) => label }, [
      [t('column.name'), ([label]) => label.replace(/ \(earlier, \d+\)$/, '')],
      [t('count.pv'), ([, { pv }]) => number(pv), 'number'],
      [t('count.uv'), ([, { uv }]) => number(uv), 'number'],
      [t('count.conversions'), ([, { conversions }]) => number(conversions), 'number'],
    ])}
  </details>`;
}

/** @param {Api.Link} link @param {Api.Breakdown} counts */
export function variantsCard(link, counts) {
  const { comparison, variants } = counts;
  if (!comparison && !Object.keys(variants).length) return nothing;
  const body = html`${comparison ? comparisonView(link, comparison, counts) : nothing}${earlierView(link, counts)}`;
  return card({ title: t('count.variants') }, body);
}

/** @param {Api.Link} link */
export function conversionsCard({ shortCode, domain, variants }) {
  const call = withQuery(path`api/stats/${shortCode}/conversions`, { domain, variant: variants?.[0].name });
  const url = new URL(call, location.href).href.replaceAll("'", '%27');
  const note = t(variants ? 'ab.howWithVariants' : 'ab.how');
  return card(
    { title: t('ab.howTitle'), note },
    html`<pre class="command">curl -X POST -H "Authorization: Bearer $TOKEN" '${url}'</pre>`,
  );
}
