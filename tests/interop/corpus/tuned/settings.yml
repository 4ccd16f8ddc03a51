# Settings that change what a predicate or a filter does.
spring.data.redis: {host: 127.0.0.1, port: REDIS_PORT, timeout: 10s}
key-resolvers: {apiKeyResolver: 'header:X-Api-Key'}
resilience4j:
  timelimiter.instances:
    listed.timeoutDuration: 30s
    refused.timeoutDuration: 30s
    bare.timeoutDuration: 30s
    resumed.timeoutDuration: 30s
    opening.timeoutDuration: 30s
    explained.timeoutDuration: 30s
  circuitbreaker.instances.opening: {slidingWindowSize: 2, minimumNumberOfCalls: 2, waitDurationInOpenState: 10m}
spring.cloud.gateway.server.webflux:
  trusted-proxies: '127\.0\.0\.1|10\..*'
  x-forwarded: {port-enabled: false, host-append: false, proto-append: false}
  forwarded.enabled: false
  set-status.original-status-header-name: X-Original-Status
  filter:
    secure-headers: {frame-options: SAMEORIGIN, disable: [x-download-options]}
    local-response-cache.enabled: true
