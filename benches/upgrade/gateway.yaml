# Both builds run this file. The check fills in the words between at signs.
database: "@DATABASE@"
access-log.enabled: false
server.trusted-proxies: [127.0.0.1]
shortlinks: {base-url: "https://s.example.com/s/"}
key-resolvers: {userKeyResolver: "header:X-Client"}
routes:
  - {id: links, uri: "shortlink://redirect", predicates: ["Path=/s/{code}"]}
  - {id: guarded, uri: "no://op", predicates: [Path=/guarded], filters: [CircuitBreaker]}
  - {id: pace, uri: "no://op", predicates: [Path=/pace], filters: ["TokenBucket=20/s, 100, route"]}
  - {id: slots, uri: "@BACKEND@", predicates: [Path=/slots], filters: ["ConcurrencyLimit=2, route"]}
  - id: leased
    uri: no://op
    predicates: [Path=/leased]
    filters:
      - {name: Quota, args: {limit: 250, period: day, key: "header:X-Client", timezone: "@ZONE@"}}

  # Each of these admits 10 requests of a client, and no more while the check runs.
  - {id: bucket, uri: "no://op", predicates: [Path=/bucket], filters: ["TokenBucket=10/day, 10, header:X-Client"]}
  - {id: window, uri: "no://op", predicates: [Path=/window], filters: ["SlidingWindow=10, 1h, ip"]}
  - {id: permits, uri: "no://op", predicates: [Path=/permits], filters: ["RateLimit=10, 86400000"]}
  - {uri: "no://op", predicates: [Path=/no-id], filters: [TokenBucket=10/day]}
  - id: quota
    uri: no://op
    predicates: [Path=/quota]
    filters:
      - {name: Quota, args: {name: daily, limit: 10, period: day, key: [ip, "header:X-Client"], timezone: "@ZONE@"}}
  - id: spring
    uri: no://op
    predicates: [Path=/spring]
    filters:
      - name: RequestRateLimiter
        args: {redis-rate-limiter: {replenishRate: 1, burstCapacity: 10000, requestedTokens: 1000}}
  - id: override
    uri: no://op
    predicates: [Path=/override]
    filters:
      - {name: TokenBucket, args: {rate: 1/day, overrides: {10.0.0.0/8: 10/day}}}
  - id: plan-quota
    uri: no://op
    predicates: [Path=/plan-quota]
    filters:
      - {name: Quota, args: {limit: 1, period: day, timezone: "@ZONE@", by: "header:X-Plan", overrides: {pro: 10}}}
  - id: plan-window
    uri: no://op
    predicates: [Path=/plan-window]
    filters:
      - {name: SlidingWindow, args: {limit: 1, window: 1h, by: "header:X-Plan", overrides: {pro: 10}}}
  - id: principal
    uri: no://op
    predicates: [Path=/principal]
    filters:
      - {name: ApiKey, args: {keys: [{name: ann, key: the-key-of-ann}]}}
      - {name: TokenBucket, args: {rate: 10/day, key: [principal, ip]}}
