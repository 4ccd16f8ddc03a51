// Every consumer, searched and paged by the gateway.
import { addressOf, createConsumer, planBadge, stateBadge } from '../consumers/editor.js';
import { exportUsage, importKeys } from '../consumers/files.js';
import { get } from '../core/api.js';
import { moment, NO_VALUE, number } from '../core/format.js';
import { t } from '../core/language.js';
import { may } from '../core/session.js';
import { html, nothing } from '../libraries.js';
import { button } from '../parts/controls.js';
import { card, pageHead } from '../parts/layout.js';
import { pagedList } from '../parts/list.js';
import { table } from '../parts/table.js';

const EVERY_MS = 10_000;

/** @param {Api.ConsumerPage} page */
const rows = ({ consumers }) =>
  table(consumers, { key: ({ name }) => name, whenEmpty: t('consumers.none') }, [
    [t('column.name'), ({ name }) => html`<a class="strong" href=${addressOf(name)}><bdi>${name}</bdi></a>`],
    [t('consumer.plan'), (consumer) => html`<bdi>${consumer.plan ?? NO_VALUE}</bdi> ${planBadge(consumer)}`],
    [t('column.state'), stateBadge],
    [t('consumer.created'), ({ createdAt }) => html`<span class="muted unbroken">${moment(createdAt)}</span>`],
    [t('keys.title'), ({ keyCount }) => number(keyCount), 'number'],
  ]);

/** @param {import('../parts/list.js').Wanted} wanted @returns {Promise<Api.ConsumerPage>} */
const load = (wanted) => get('consumers', wanted);

/** @param {import('../app.js').Visit} visit */
export function consumersPage({ signal }) {
  const list = pagedList(signal, EVERY_MS, load);
  const changes = () => [
    button(t('keys.import'), () => importKeys(list.refresh), { symbol: 'upload' }),
    button(t('consumers.create'), createConsumer, { look: 'primary', symbol: 'add' }),
  ];
  const actions = () =>
    html`${button(t('usage.export'), () => exportUsage(), { symbol: 'download' })}
    ${may.changeConsumers() ? changes() : nothing}`;
  return () =>
    html`${pageHead(t('page.consumers'), t('consumers.summary'), actions())}
    ${card({ title: t('consumers.all'), actions: list.search(t('consumers.search')) }, list.view(rows))}`;
}
