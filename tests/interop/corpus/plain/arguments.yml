- name: relaxed-argument-names
  routes:
    - {filters: [{name: MapRequestHeader, args: {from-header: X-A, to_header: X-B}}, {name: RewriteLocationResponseHeader, args: {strip-version: always-strip, host-value: public.test}}, {name: DedupeResponseHeader, args: {name: X-C, strategy: retain_last}}]}
  requests: [{send: 'GET / | X-A: 1', answers: ['302 | Location: http://inner.test/v1/a | X-C: 1 | X-C: 2']}]

- name: generated-keys
  routes:
    - {predicates: [{name: Path, args: {_genkey_0: /a/**, _genkey_1: /b/**}}], filters: [{name: StripPrefix, args: {_genkey_0: '1'}}, {name: AddRequestHeader, args: {_genkey_0: X-A, _genkey_1: 'a, b'}}]}
  requests: [GET /a/x, GET /b/y]

- name: lists-in-the-long-form
  routes:
    - {predicates: [{name: Method, args: {methods: [GET, PUT]}}, {name: Host, args: {patterns: [a.test, b.test]}}, {name: RemoteAddr, args: {sources: [10.0.0.0/8, 127.0.0.1]}}]}
  requests: ['PUT / | Host: b.test', 'POST / | Host: b.test', 'GET / | Host: c.test']

- name: comma-in-a-long-form-pattern
  routes: [{predicates: [{name: Path, args: {patterns: '/a,/b'}}]}]
  requests: [{send: GET /a, differs: [comma-list]}, {send: 'GET /a,/b', differs: [comma-list]}]

- name: shortcut-spaces-and-empty-pieces
  routes: [{predicates: ['Path= /a , ,/b,'], filters: ['AddRequestHeader= X-A ,, a=b ']}]
  requests: [GET /a, GET /b]

- name: method-in-lower-case
  routes: [{predicates: [Method=get]}]
  requests: [GET /]

- name: values-that-are-not-text
  routes:
    - {filters: [{name: AddRequestHeader, args: {name: X-A, value: 7}}, {name: AddRequestHeader, args: {name: X-B, value: true}}, {name: SetStatus, args: {status: 202}}]}
  requests: [GET /]

- name: placeholders
  routes:
    - {predicates: ['Path=${unset.paths:/a,/b}'], filters: ['AddRequestHeader=X-A, ${server.address}', 'AddRequestHeader=X-B, ${unset:${other.unset:a:b}}', 'RewritePath=/(?<segment>.*), /r/${segment}']}
  requests: [GET /a, GET /b]

- name: expression-with-a-literal
  refused: {row: expressions, error: expression}
  routes: [{filters: [{name: AddRequestHeader, args: {name: X-A, value: '#{''a'' + ''b''}'}}]}]
  requests: [GET /]

- name: braces-that-are-no-variable
  routes: [{filters: [{name: AddResponseHeader, args: {name: X-A, value: '{"a":1}'}}]}]
  requests: [{send: GET /, differs: [template-text]}]

- name: retry-arguments
  routes:
    - {predicates: [Path=/lists], filters: [{name: Retry, args: {retries: 1, series: [CLIENT_ERROR], methods: [GET, PUT]}}]}
    - {predicates: [Path=/commas], filters: [{name: Retry, args: {retries: 1, statuses: 'NOT_FOUND,CONFLICT', methods: 'GET,PUT'}}]}
    - {predicates: [Path=/backoff], filters: ['Retry=2,BAD_GATEWAY,GET,1ms,5ms,2,false']}
    - {predicates: [Path=/refused], filters: [Retry=1], uri: 'http://CLOSED'}
  requests:
    - {send: PUT /lists | | body, answers: ['404', '200']}
    - {send: GET /lists, answers: ['500', '200']}
    - {send: GET /commas, answers: ['409', '200']}
    - {send: GET /commas, answers: ['500', '200']}
    - {send: GET /backoff, answers: ['502']}
    - {send: HEAD /backoff, answers: ['502']}
    - {send: GET /refused, differs: [upstream-failure]}

- name: size-units
  routes:
    - {predicates: [Path=/a], filters: [{name: RequestSize, args: {maxSize: 1KB}}]}
    - {predicates: [Path=/b], filters: [{name: RequestSize, args: {max-size: 3}}]}
  requests: [POST /a | | small, POST /b | | 1234]

- name: cors-as-text
  routes:
    - {predicates: [Path=/cors-text], metadata: {cors: {allowedOrigins: 'https://a.test', allowedMethods: GET, exposedHeaders: X-B, allowCredentials: true}}}
    - {predicates: [Path=/cors-defaults], metadata: {cors: {allowedOriginPatterns: '*'}}}
  requests:
    - 'GET /cors-text | Origin: https://a.test'
    - 'HEAD /cors-text | Origin: https://a.test'
    - 'OPTIONS /cors-text | Origin: https://a.test | Access-Control-Request-Method: GET'
    - 'OPTIONS /cors-text | Origin: https://a.test'
    - 'GET /cors-defaults | Origin: https://a.test'
    - 'HEAD /cors-defaults | Origin: null'
    - 'POST /cors-defaults | Origin: https://a.test'
    - 'OPTIONS /cors-defaults | Origin: https://a.test | Access-Control-Request-Method: GET | Access-Control-Request-Headers: x-a'
