# The soak fills in the words between at signs.
database: "@DATABASE@"
spring.cloud.nacos.config.server-addr: "@NACOS@"
spring.config.import: nacos:routes.json
access-log: {file: access.log}
usage.timezone: "@ZONE@"
shortlinks: {base-url: "https://s.example.com/s/", cache-size: 2MB}
services:
  api: {instances: [@INSTANCES@], balance: least-requests, health: {path: /}}
scripts:
  Stamp: {file: "@SCRIPT@", args: {version: "@VERSION@"}}
routes:
  - {id: bucket, uri: "no://op", predicates: [Path=/bucket], filters: ["TokenBucket=30/s, 100, route"]}
  - {id: window, uri: "no://op", predicates: [Path=/window], filters: ["SlidingWindow=300, 10s, route"]}
  - id: quota
    uri: no://op
    predicates: [Path=/quota]
    filters:
      - {name: Quota, args: {limit: 600, period: day, key: "header:X-Client", timezone: "@ZONE@"}}
  - {id: links, uri: "shortlink://redirect", predicates: ["Path=/s/{code}"]}
  - {id: passing-@VERSION@, uri: "no://op", predicates: [Path=/passing], filters: [TokenBucket=10/s, CircuitBreaker]}
  - id: api
    uri: lb://api
    predicates: [Path=/api/**]
    metadata: {response-timeout: 1000}
    filters: ["ConcurrencyLimit=40, route", "LeakyBucket=2000/s, 100, header:X-User", AdaptiveLimit, CircuitBreaker, Retry=1]
  - id: model
    uri: "@MODEL@"
    predicates: [Path=/v1/**]
    filters:
      - ApiKey
      - {name: Quota, args: {limit: 30000, period: day, timezone: "@ZONE@", cost: {from: llm-tokens, reserve: 100}}}
  - {id: script, uri: "@ECHO@", predicates: [Path=/script], filters: [Stamp]}
  - {id: shop, uri: "@ECHO@", predicates: [Path=/shop], filters: [@LOGIN@, TokenRelay]}
  - id: upload
    uri: "@ECHO@"
    predicates: [Path=/upload]
    filters: ["ConcurrencyLimit=40, route", {name: Retry, args: {retries: 1, methods: [POST]}}]
  - {id: socket, uri: "@SOCKETS@", predicates: [Path=/socket], filters: ["ConcurrencyLimit=40, route"]}
