// The links with one tag, added up over some days.
import { get, withQuery } from '../core/api.js';
import { date, number } from '../core/format.js';
import { t } from '../core/language.js';
import { poll } from '../core/poll.js';
import { redraw } from '../core/redraw.js';
import { html, nothing } from '../libraries.js';
import { audience, trendChart } from '../links/counts.js';
import { download, save } from '../links/download.js';
import { backToList, linkSummary, pageOf } from '../links/link.js';
import { LINK_FIGURES, resultsFile, totalsOf } from '../links/results.js';
import { button, segments } from '../parts/controls.js';
import { labelled, textOf } from '../parts/forms.js';
import { icon } from '../parts/icons.js';
import { card, pageHead, tiles } from '../parts/layout.js';
import { loaded } from '../parts/states.js';
import { table } from '../parts/table.js';
import { toastFailure } from '../parts/toast.js';

/** @typedef {{ period?: string | null, from?: string | null, to?: string | null }} Range */

const EVERY_MS = 15_000;
const PERIODS = /** @type {const} */ (['today', 'last-7-days', 'last-week', 'last-30-days']);
const ALL_TIME = 'all';

/** @param {Api.Campaign} campaign */
function rangeInWords({ from, to, timezone }) {
  const days = from || to ? [from, to].map((day) => (day ? date(day) : '…')).join(' – ') : t('link.allTime');
  return `${days} · ${t('link.zone', { zone: timezone })}`;
}

/** @param {Api.Campaign['topLinks']} links */
const topLinks = (links) =>
  table(links, { key: pageOf, whenEmpty: t('campaign.noVisits') }, [
    [t('links.link'), linkSummary],
    ...LINK_FIGURES.map(
      (figure) =>
        /** @type {import('../parts/table.js').Column<Api.TopLink>} */ ([
          t(`count.${figure}`),
          (link) => number(link[figure]),
          'number',
        ]),
    ),
  ]);

/** @param {Api.Campaign} campaign */
const results = (campaign) =>
  html` ${campaign.links ? nothing : html`<p class="warning">${t('campaign.noLinks')}</p>`}
  ${campaign.byMonth ? html`<p class="warning">${t('campaign.byMonth')}</p>` : nothing}
  ${tiles(totalsOf(campaign).map(([label, count]) => ({ label, value: number(count) })))}
  ${campaign.trend.length ? card({ title: t('link.trend') }, trendChart(t('link.trend'), campaign.trend)) : nothing}
  ${audience(campaign)} ${card({ title: t('campaign.top') }, topLinks(campaign.topLinks))}`;

/** @param {import('../app.js').Visit} visit */
export function campaignPage({ signal, query }) {
  const tag = query.get('tag') ?? '';
  if (!tag) location.replace('#/links');
  /** @type {Range} */
  let range = { period: query.get('period'), from: query.get('from'), to: query.get('to') };
  const counts = poll(signal, EVERY_MS, () => /** @type {Promise<Api.Campaign>} */ (get('stats', { tag, ...range })));

  /** The address keeps the range for Back, a reload and a colleague. @param {Range} wanted */
  function show(wanted) {
    range = wanted;
    history.replaceState(null, '', withQuery('#/campaign', { tag, ...range }));
    // The figures of another range must not be read, or exported, as this one's.
    counts.data = undefined;
    counts.refresh();
    redraw();
  }
  const periodChoice = () =>
    segments(
      t('link.period'),
      [
        ...PERIODS.map((period) => /** @type {[string, string]} */ ([period, t(`period.${period}`)])),
        [ALL_TIME, t('link.allTime')],
      ],
      range.period ?? (range.from || range.to ? '' : ALL_TIME),
      (period) => show(period === ALL_TIME ? {} : { period }),
    );
  function onDates(/** @type {SubmitEvent} */ event) {
    event.preventDefault();
    const fields = new FormData(/** @type {HTMLFormElement} */ (event.target));
    show({ from: textOf(fields, 'from'), to: textOf(fields, 'to') });
  }
  const dayField = (/** @type {'from' | 'to'} */ name) =>
    labelled(
      t(`campaign.${name}`),
      html`<input type="date" name=${name} max="9999-12-31" .value=${range[name] ?? counts.data?.[name] ?? ''} />`,
    );

  /** @param {Api.Campaign} campaign */
  function actions(campaign) {
    const { from, to } = campaign;
    const name = [tag, from, to].filter(Boolean).join('_');
    const everyLink = () => download(withQuery('stats', { tag, from, to, format: 'csv' }), `${name}_links.csv`);
    return html`<a class="button" href=${withQuery('#/links', { tag })}>${icon('links')}${t('campaign.links')}</a>
      ${button(t('campaign.exportLinks'), () => toastFailure(everyLink()), { symbol: 'download' })}
      ${button(t('campaign.export'), () => save(resultsFile(tag, campaign), `${name}.csv`), { look: 'primary', symbol: 'download' })}`;
  }

  return () =>
    html` ${backToList()}
      ${pageHead(t('campaign.title', { tag }), counts.data && rangeInWords(counts.data), counts.data && actions(counts.data))}
      <div class="spread range">
        ${periodChoice()}
        <form @submit=${onDates}>
          ${dayField('from')}${dayField('to')}<button class="button">${t('campaign.show')}</button>
        </form>
      </div>
      ${loaded(counts, results)}`;
}
