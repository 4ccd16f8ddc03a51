- name: forwarding-switches
  routes: [{}]
  requests:
    - POST /
    - 'POST / | X-Forwarded-Host: shop.test | X-Forwarded-Proto: https | X-Forwarded-Port: 443'

- name: original-status-header
  routes: [{filters: [SetStatus=202]}]
  requests: [POST /]

- name: global-secure-headers
  routes: [{filters: [SecureHeaders]}]
  requests: [POST /]

- name: request-rate-limiter
  timed: [ratelimit, retry-after, x-ratelimit-remaining]
  routes:
    - {filters: [{name: RequestRateLimiter, args: {key-resolver: '#{@apiKeyResolver}', redis-rate-limiter: {replenishRate: 1, burstCapacity: 1000, requestedTokens: 1000}}}]}
  requests:
    - {send: 'POST / | X-Api-Key: a', differs: [limit-headers]}
    - {send: 'POST / | X-Api-Key: a', differs: [limit-headers]}
    - {send: 'POST / | X-Api-Key: b', differs: [limit-headers]}
    - POST /

- name: request-rate-limiter-statuses
  routes:
    - {predicates: [Path=/open], filters: [{name: RequestRateLimiter, args: {key-resolver: '#{@apiKeyResolver}', deny-empty-key: false, redis-rate-limiter: {replenishRate: 1, burstCapacity: 5}}}]}
    - {predicates: [Path=/closed], filters: [{name: RequestRateLimiter, args: {key-resolver: '#{@apiKeyResolver}', empty-key-status: UNAUTHORIZED, redis-rate-limiter: {replenishRate: 1, burstCapacity: 5}}}]}
  requests: [POST /open, POST /closed]

- name: circuit-breaker-fallback
  routes:
    - {predicates: [Path=/listed], filters: [{name: CircuitBreaker, args: {name: listed, statusCodes: [500, NOT_FOUND], fallbackUri: 'forward:/fallback'}}]}
    - {predicates: [Path=/refused], uri: 'http://CLOSED', filters: [{name: CircuitBreaker, args: {name: refused, fallbackUri: 'forward:/fallback'}}]}
    - {predicates: [Path=/fallback]}
  requests:
    - POST /listed
    - {send: POST /listed, answers: [503 | | unlisted]}
    - {send: 'POST /listed?q=1', answers: ['404 | X-A: 1 | | listed', 200 | | fallback], differs: [forward]}
    - {send: POST /refused, differs: [forward]}

- name: circuit-breaker-without-fallback
  routes:
    - {predicates: [Path=/bare], filters: [{name: CircuitBreaker, args: {name: bare, statusCodes: [502]}}]}
    - {predicates: [Path=/resumed], filters: [{name: CircuitBreaker, args: {name: resumed, statusCodes: [502], resumeWithoutError: true}}]}
  requests:
    - {send: POST /bare, answers: [502 | | listed], differs: [upstream-failure]}
    - {send: POST /resumed, answers: [502 | | listed]}

- name: circuit-breaker-opens
  timed: [retry-after]
  routes: [{uri: 'http://CLOSED', filters: [CircuitBreaker=opening]}]
  requests:
    - {send: POST /, differs: [upstream-failure]}
    - {send: POST /, differs: [upstream-failure]}
    - {send: POST /, differs: [limit-headers]}

- name: circuit-breaker-time-limit
  routes: [{filters: [CircuitBreaker=unset]}]
  requests: [{send: POST /, answers: [slow], differs: [breaker-time-limit]}]

- name: fallback-headers
  routes:
    - {predicates: [Path=/a], filters: [{name: CircuitBreaker, args: {name: explained, statusCodes: [500], fallbackUri: 'forward:/fallback'}}]}
    - {predicates: [Path=/fallback], filters: [{name: FallbackHeaders, args: {executionExceptionTypeHeaderName: X-Type}}]}
  requests: [POST /fallback, {send: POST /a, answers: ['500', '200'], differs: [fallback-headers, forward]}]

- name: local-response-cache
  timed: [age, cache-control]
  routes: [{filters: ['LocalResponseCache=10m, 1MB']}]
  requests:
    - {send: GET /cached, answers: [200 | | first], differs: [cache-headers]}
    - {send: GET /cached, answers: [200 | | second], differs: [cache-headers]}
    - {send: 'GET /cached?q', answers: [200 | | third], differs: [cache-headers]}
    - {send: GET /cached-private, answers: ['200 | Cache-Control: private | | first']}
    - {send: GET /cached-private, answers: ['200 | Cache-Control: private | | second']}
    - {send: GET /cached-error, answers: [500 | | first], differs: [cache-headers]}
    - {send: GET /cached-error, answers: ['200 | Cache-Control: no-store | | second'], differs: [cache-headers]}

- name: route-without-the-cache-filter
  timed: [age, cache-control]
  routes: [{}]
  requests:
    - {send: GET /uncached, answers: [200 | | first], differs: [cache-scope]}
    - {send: GET /uncached, answers: [200 | | second], differs: [cache-scope]}
