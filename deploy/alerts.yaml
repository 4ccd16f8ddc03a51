groups:
  - name: tidegate
    rules:
      - alert: TidegateRouteFailing
        expr: |
          sum by (route) (rate(tidegate_requests_total{status=~"5.."}[5m]))
            / sum by (route) (rate(tidegate_requests_total[5m])) > 0.05
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "{{ $value | humanizePercentage }} of the requests to {{ $labels.route }} get a 5xx"}
      - alert: TidegateInstanceFailing
        expr: |
          (sum by (service, upstream) (rate(tidegate_instance_5xx_total[5m]))
            + (sum by (service, upstream) (rate(tidegate_instance_failures_total[5m]))
              or 0 * sum by (service, upstream) (tidegate_instance_5xx_total)))
            / sum by (service, upstream) (rate(tidegate_instance_requests_total[5m])) > 0.1
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "{{ $value | humanizePercentage }} of the calls to {{ $labels.upstream }} of {{ $labels.service }} fail"}
      - alert: TidegateInstanceLeftDrained
        expr: max by (service, upstream) (tidegate_instance_drained) == 1
        for: 1d
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.upstream }} of {{ $labels.service }} has been drained for a day"}
      - alert: TidegateRedisDown
        # A gateway with no Redis has no errors from it.
        expr: tidegate_redis_up == 0 and on (job, instance) increase(tidegate_redis_errors_total[5m]) > 0
        for: 1m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} cannot reach Redis, and follows redis.on-failure"}
      - alert: TidegateDatabaseFailing
        expr: increase(tidegate_database_errors_total[2m]) > 0
        for: 3m
        labels: {severity: critical}
        annotations: {summary: "Database calls fail on {{ $labels.instance }}"}
      - alert: TidegateReloadRejected
        expr: tidegate_last_reload_failed == 1
        for: 1m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} serves its earlier routes, because its file has a mistake"}
      - alert: TidegateBreakerOpen
        expr: max by (breaker) (tidegate_breaker_state) > 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "The breaker {{ $labels.breaker }} is not closed"}
      - alert: TidegateServiceEmpty
        expr: max by (service) (tidegate_service_instances) == 0
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "The service {{ $labels.service }} has no instance"}
      - alert: TidegateIdsFailing
        expr: sum by (kind) (increase(tidegate_id_failures_total[2m])) > 0
        for: 3m
        labels: {severity: warning}
        annotations: {summary: "Calls for {{ $labels.kind }} IDs fail"}
      - alert: TidegateCountsDropped
        expr: increase(tidegate_link_counts_dropped_total[5m]) > 0
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} is losing visits to short links"}
      - alert: TidegateConnectionsRefused
        expr: increase(tidegate_connections_refused_total[5m]) > 0
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} has reached server.max-connections"}
      - alert: TidegateCertificateOrdersFailing
        expr: max by (domain) (tidegate_certificate_order_failures) > 0
        for: 1h
        labels: {severity: warning}
        annotations: {summary: "No new certificate can be had for {{ $labels.domain }}; /actuator/health says why"}
      - alert: TidegateCertificateFileExpiring
        expr: min by (domain) (tidegate_certificate_expiry_timestamp_seconds{source="file"}) - time() < 14 * 86400
        labels: {severity: warning}
        annotations: {summary: "The certificate file of {{ $labels.domain }} ends within two weeks"}
      - alert: TidegateCertificateExpiring
        expr: min by (domain) (tidegate_certificate_expiry_timestamp_seconds) - time() < 86400
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "The certificate of {{ $labels.domain }} ends within a day"}
