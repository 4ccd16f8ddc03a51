// A table of lines of the access log.
import { duration, timeOrMoment } from '../core/format.js';
import { t } from '../core/language.js';
import { html, nothing } from '../libraries.js';
import { badge, chips } from '../parts/layout.js';
import { table } from '../parts/table.js';

/** @param {string | undefined} text */
const aside = (text) => (text ? html`<span class="muted line">${text}</span>` : nothing);

/** A body that was cut, or a failed gRPC call, has the status of a success. @param {Api.LoggedRequest} line */
function toneOf({ status, grpcStatus, reason, cause, fallback }) {
  if (status >= 500 || (cause && !fallback)) return 'bad';
  return status >= 400 || grpcStatus || reason || fallback ? 'warn' : 'good';
}

/** @param {Api.LoggedRequest} line */
function whatHappened(line) {
  const { reason, cause, fallback, refused, upstream, upstreamStatus, status, grpcStatus, earlierAttempts = [] } = line;
  const answered = upstream && !reason ? (upstreamStatus ?? status) : 0;
  const labels = [
    reason,
    cause,
    grpcStatus && `grpc-status ${grpcStatus}`,
    answered >= 500 && t('live.answered', { status: answered }),
    fallback && t('live.fallback', { reason: fallback }),
    refused && !refused.dryRun && `${refused.limiter}: ${refused.limit}`,
    ...earlierAttempts.map((attempt) =>
      t('live.earlier', { upstream: attempt.upstream, result: attempt.cause ?? attempt.status ?? '–' }),
    ),
  ].filter((label) => typeof label === 'string');
  return labels.length ? chips(labels) : nothing;
}

/** @param {Api.LoggedRequest[]} lines @param {string} whenEmpty */
export const requestTable = (lines, whenEmpty) =>
  table(lines, { key: (line) => line, whenEmpty }, [
    [t('live.request'), ({ method, path, requestId }) => html`<code>${method} ${path}</code>${aside(requestId)}`],
    [t('live.status'), (line) => badge(toneOf(line), String(line.status))],
    [
      t('chart.time'),
      ({ time, durationMs }) => html`<span>${timeOrMoment(time)}${aside(duration(durationMs / 1000))}</span>`,
      'number',
    ],
    [t('column.client'), ({ client, principal }) => html`<span class="unbroken">${client}</span>${aside(principal)}`],
    [
      t('live.routeAndInstance'),
      ({ route, upstream }) =>
        html`${route ?? '–'}${upstream && html`<code class="muted line unbroken">${upstream}</code>`}`,
    ],
    [t('live.whatHappened'), whatHappened, 'wide'],
  ]);
