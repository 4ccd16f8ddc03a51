// One link, with its charts.
import { get, path, send } from '../core/api.js';
import { number } from '../core/format.js';
import { t } from '../core/language.js';
import { poll } from '../core/poll.js';
import { redraw } from '../core/redraw.js';
import { may } from '../core/session.js';
import { html, nothing } from '../libraries.js';
import { audience, COUNTS_EVERY_MS, trendChart } from '../links/counts.js';
import { editLink } from '../links/editor.js';
import {
  backToList,
  callOf,
  copyButton,
  lastList,
  outward,
  stateBadge,
  tagLinks,
  withoutScheme,
  zonedMoment,
} from '../links/link.js';
import { qrButton } from '../links/qr.js';
import { conversionsCard, variantsCard } from '../links/variants.js';
import { button, segments } from '../parts/controls.js';
import { confirmFirst } from '../parts/dialog.js';
import { card, pageHead, tiles } from '../parts/layout.js';
import { loaded } from '../parts/states.js';
import { toast } from '../parts/toast.js';

/** @typedef {{ link: Api.Link, stats: Api.LinkStats, trend: Api.Day[] }} Details */

const TREND_DAYS = [7, 30, 90];
const HEADLINE = /** @type {const} */ (['pv', 'uv', 'conversions', 'ipCount', 'bots']);

/** @param {import('../links/link.js').LinkName} name @param {number} days @returns {Promise<Details>} */
async function load(name, days) {
  const { shortCode, domain } = name;
  const [link, stats, trend] = await Promise.all([
    get(callOf(name)),
    get(path`stats/${shortCode}`, { domain }),
    get(path`stats/${shortCode}/trend`, { domain, days }),
  ]);
  return { link, stats, trend };
}

/** @param {Details} details */
function about({ link, stats: { total } }) {
  const facts = [
    t('link.created', { time: zonedMoment(link.createdAt) }),
    link.expireTime && t('link.expires', { time: zonedMoment(link.expireTime) }),
    link.maxVisits && t('link.visitsUsed', { used: number(link.visitsUsed), most: number(link.maxVisits) }),
    link.redirectStatus && t('link.redirects', { status: link.redirectStatus }),
    link.forwardQuery && t('link.forwardsQuery'),
    link.interstitial && t('link.showsPage'),
    link.externalId && t('link.externalId', { id: link.externalId }),
    link.shared && t('link.shared'),
    total.importedClicks && t('link.importedClicks', { count: number(total.importedClicks) }),
  ];
  return html`<div class="actions">
    ${stateBadge(link)}${tagLinks(link)}<span class="muted">${facts.filter(Boolean).join(' · ')}</span>
  </div>`;
}

/** @param {Api.Link} link */
const remove = (link) =>
  confirmFirst(t('link.delete'), t('link.deleteWarning', { url: link.shortUrl }), async () => {
    await send('DELETE', callOf(link));
    toast(t('link.deleted'));
    location.hash = lastList.address;
  });

/** @param {import('../app.js').Visit} visit */
export function linkPage({ signal, query }) {
  const name = { shortCode: query.get('code') ?? '', domain: query.get('domain') };
  let days = TREND_DAYS[0];
  let period = 'total';
  const details = poll(signal, COUNTS_EVERY_MS, () => load(name, days));

  const periodChoice = () =>
    segments(
      t('link.period'),
      [
        ['total', t('link.allTime')],
        ['today', t('link.today')],
      ],
      period,
      (chosen) => {
        period = chosen;
        redraw();
      },
    );
  const daysChoice = () =>
    segments(
      t('link.range'),
      TREND_DAYS.map((count) => [count, t('link.days', { count })]),
      days,
      (chosen) => {
        days = chosen;
        details.refresh();
      },
    );
  const actions = (/** @type {Api.Link} */ link) =>
    html` ${copyButton(link)}${qrButton(link)}
    ${
      may.changeLinks()
        ? [
            button(t('link.edit'), () => editLink(link, details.refresh), { symbol: 'edit' }),
            button(t('link.delete'), () => remove(link), { look: 'risky' }),
          ]
        : nothing
    }`;

  /** @param {Details} data */
  function body(data) {
    const counts = period === 'today' ? data.stats : data.stats.total;
    return html` <div class="spread">${about(data)}${periodChoice()}</div>
      ${tiles(HEADLINE.map((figure) => ({ label: t(`count.${figure}`), value: number(counts[figure]) })))}
      ${card({ title: t('link.trend'), note: t('link.zone', { zone: data.stats.timezone }), actions: daysChoice() }, trendChart(t('link.trend'), data.trend))}
      ${variantsCard(data.link, counts)}${audience(counts)}${conversionsCard(data.link)}`;
  }

  return () => {
    const link = details.data?.link;
    const summary = link && html`${link.title ? html`<bdi>${link.title}</bdi> · ` : nothing}${outward(link.longUrl)}`;
    return html` ${backToList()}
    ${pageHead(link ? withoutScheme(link.shortUrl) : name.shortCode, summary, link && actions(link))}
    ${loaded(details, body)}`;
  };
}
