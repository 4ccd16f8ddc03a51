import { number } from '../core/format.js';
import { t } from '../core/language.js';
import { html } from '../libraries.js';
import { card } from '../parts/layout.js';
import { table } from '../parts/table.js';
import { loadColumns } from './load.js';

/** @param {Api.Sharded} service */
export const shardsCard = ({ name, sharding, shards, hotKeys }) =>
  card(
    { title: name, note: t('services.sharded', { sharding }) },
    html` ${table(shards, { key: (shard) => shard.service }, [
        [
          t('services.shard'),
          ({ service, replicas }) =>
            html`<b>${service}</b
              >${replicas && html`<span class="muted line">${t('services.replicas', { replicas })}</span>`}`,
        ],
        ...loadColumns(shards, true),
        [t('services.disagreements'), ({ disagreements }) => number(disagreements), 'number'],
      ])}
      <details>
        <summary>${t('services.hotKeys')}</summary>
        ${table(hotKeys, { key: (hot) => `${hot.key}\n${hot.shard}`, whenEmpty: t('services.noHotKeys') }, [
          [t('services.key'), ({ key }) => html`<code>${key}</code>`],
          [t('services.shard'), ({ shard }) => shard],
          [t('services.hotRequests'), ({ requests }) => number(requests), 'number'],
        ])}
      </details>`,
  );
