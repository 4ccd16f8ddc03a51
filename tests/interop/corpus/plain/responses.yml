- name: set-status
  routes:
    - {predicates: [Path=/number], filters: [SetStatus=401]}
    - {predicates: [Path=/name], filters: [SetStatus=not_found]}
    - {predicates: [Path=/unnamed], filters: [SetStatus=499]}
    - {predicates: [Path=/twice], filters: [SetStatus=201, SetStatus=202]}
    - {predicates: [Path=/no-content], filters: [SetStatus=204]}
    - {predicates: [Path=/no-op], filters: [SetStatus=503], uri: 'no://op'}
  requests: [GET /number, GET /name, GET /unnamed, GET /twice, GET /no-op, GET /no-content]

- name: redirect-to
  routes:
    - {predicates: [Path=/a], filters: ['RedirectTo=302, https://example.com/new']}
    - {predicates: [Path=/b], filters: ['RedirectTo=MOVED_PERMANENTLY, /new?x=1#top, true']}
    - {predicates: [Path=/c], filters: ['RedirectTo=307, https://example.com, true']}
  requests:
    - 'GET /a?q=1'
    - GET /b
    - 'GET /b?q=1&r=2'
    - 'POST /c?q=1 | | body'
    - 'GET /c?q=a%20b'
    - {send: 'GET /c?q=a+b', differs: [query-spelling]}
    - {send: 'GET /c?q=a%26b', differs: [query-spelling]}

- name: response-filters-and-early-responses
  routes:
    - {predicates: [Path=/before], filters: ['AddResponseHeader=X-A, 1', 'SetResponseHeader=X-B, 1', SecureHeaders, 'RedirectTo=302, /new']}
    - {predicates: [Path=/after], filters: ['RedirectTo=302, /new', 'AddResponseHeader=X-A, 1']}
    - {predicates: [Path=/status], filters: [SetStatus=200, 'RedirectTo=302, /new']}
    - {predicates: [Path=/size], filters: ['AddResponseHeader=X-A, 1', {name: RequestSize, args: {maxSize: 1}}]}
    - {predicates: [Path=/error], filters: ['AddResponseHeader=X-A, 1', SetStatus=200], uri: 'http://CLOSED'}
  requests:
    - {send: GET /before, differs: [redirect-filters]}
    - GET /after
    - {send: GET /status, differs: [redirect-filters]}
    - POST /size | | body
    - {send: GET /error, differs: [upstream-failure]}

- name: request-size
  routes: [{filters: [{name: RequestSize, args: {maxSize: 4B}}]}]
  requests: [POST / | | 1234, POST / | | 12345]

- name: request-size-of-a-chunked-body
  routes:
    - {filters: [{name: RequestSize, args: {maxSize: 4B}}, {name: CacheRequestBody, args: {bodyClass: java.lang.String}}]}
  requests: [{send: 'POST / | Transfer-Encoding: chunked | | 12345', differs: [request-size]}]

- name: request-size-shortcut
  routes: [{filters: [RequestSize=4B]}]
  requests: [{send: POST / | | 12345, differs: [ignored-arguments]}]

- name: request-header-size
  routes:
    - {predicates: [Path=/a], filters: [RequestHeaderSize=40B]}
    - {predicates: [Path=/b], filters: [{name: RequestHeaderSize, args: {maxSize: 40B, errorHeaderName: X-Why}}]}
  requests:
    - 'GET /a | X-A: 1234567890123456789012345678901234567'
    - 'GET /a | X-A: 12345678901234567890123456789012345678'
    - 'GET /a | X-A: 12345678901234567890 | X-A: 12345678901234567890'
    - 'GET /b | X-A: 12345678901234567890123456789012345678'

- name: cache-request-body
  routes: [{filters: [{name: CacheRequestBody, args: {bodyClass: java.lang.String}}]}]
  requests: [GET /, 'POST / | Content-Type: text/plain | | body']

- name: remove-json-attributes
  routes:
    - {predicates: [Path=/top], filters: ['RemoveJsonAttributesResponseBody=a,b']}
    - {predicates: [Path=/deep], filters: ['RemoveJsonAttributesResponseBody=a,true']}
  requests:
    - {send: GET /top, answers: ['200 | Content-Type: application/json | | {"z": 1, "a": 2, "c": {"a": 3}, "b": null}'], differs: [json-spelling]}
    - {send: GET /deep, answers: ['200 | Content-Type: application/json;charset=UTF-8 | | {"a": 2, "c": {"a": 3, "d": [{"a": 4, "e": "é"}]}}']}
    - {send: GET /top, answers: ['200 | Content-Type: application/json | | [{"a": 1, "c": 2}]'], differs: [json-reach]}
    - {send: GET /top, answers: ['200 | Content-Type: application/json | | {"c": 1.50, "d": 12345678901234567890123, "e": "\u0041"}'], differs: [json-spelling]}
    - {send: GET /top, answers: ['200 | Content-Type: text/plain | | {"a": 1}']}
    - {send: GET /top, answers: ['200 | Content-Type: application/problem+json | | {"a": 1}'], differs: [json-reach]}
    - {send: GET /top, answers: ['200 | Content-Type: application/json | | {"a": '], differs: [upstream-failure]}
    - {send: GET /top, answers: ['200 | Content-Type: application/json']}

- name: retry
  routes:
    - {predicates: [Path=/default], filters: [Retry]}
    - {predicates: [Path=/once], filters: [Retry=1]}
    - {predicates: [Path=/listed], filters: ['Retry=2, NOT_FOUND, POST']}
    - {predicates: [Path=/only], filters: [{name: Retry, args: {retries: 2, series: '', statuses: BAD_GATEWAY, backoff: {firstBackoff: 1ms, maxBackoff: 2ms}}}]}
    - {predicates: [Path=/edited], filters: [Retry=1, 'AddRequestHeader=X-A, 1', 'AddResponseHeader=X-B, 1']}
    - {predicates: [Path=/prefixed], filters: [Retry=1, PrefixPath=/v1]}
  requests:
    - {send: GET /default, answers: ['500 | X-A: 1 | | first', 503 | | second, 200 | | third]}
    - {send: GET /default, answers: ['500']}
    - {send: POST /default, answers: ['500']}
    - {send: GET /default, answers: ['404']}
    - {send: GET /once, answers: [500 | | first, 502 | | second]}
    - {send: POST /listed | | body, answers: ['404', '500', '200']}
    - {send: GET /listed, answers: ['404']}
    - {send: GET /only, answers: ['502', '500']}
    - {send: GET /edited, answers: ['500', '200'], differs: [retry]}
    - {send: GET /prefixed, answers: ['500', '200'], differs: [retry]}

- name: refused-connection
  routes: [{uri: 'http://CLOSED'}]
  requests: [{send: GET /, differs: [upstream-failure]}]

- name: response-timeout
  routes: [{metadata: {response-timeout: 1500}}]
  requests: [{send: GET /, answers: [silence]}]

- name: route-cors
  routes:
    - {predicates: [Path=/cors], metadata: {cors: {allowedOrigins: ['https://app.test'], allowedMethods: [GET, PUT], allowedHeaders: '*', maxAge: 30}}}
  requests:
    - GET /cors
    - 'GET /cors | Origin: https://app.test'
    - 'GET /cors | Origin: https://other.test'
    - 'OPTIONS /cors | Origin: https://app.test | Access-Control-Request-Method: PUT | Access-Control-Request-Headers: x-a, X-B'

- name: route-cors-on-a-shared-path
  routes:
    - {predicates: [Path=/shared-path, Method=PUT], metadata: {cors: {allowedOrigins: ['https://app.test'], allowedMethods: '*'}}}
    - {predicates: [Path=/shared-path]}
  requests:
    - {send: 'GET /shared-path | Origin: https://other.test', differs: [route-cors]}
    - 'OPTIONS /shared-path | Origin: https://app.test | Access-Control-Request-Method: PUT'

- name: no-cors-settings
  routes: [{}]
  requests:
    - 'GET /b | Origin: https://app.test'
    - {send: 'OPTIONS /b | Origin: https://app.test | Access-Control-Request-Method: PUT', differs: [preflight-without-cors]}
