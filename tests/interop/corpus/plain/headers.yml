- name: request-as-sent
  routes: [{}]
  requests:
    - 'GET / | X-A: 1 | X-B: 2 | X-A: 3, 4 | X-Empty: | Cookie: a=1 | Cookie: b=2 | Authorization: Basic eDp5'
    - 'GET / | Accept-Encoding: gzip | User-Agent: test | Range: bytes=0-1'
    - {send: 'GET / | Connection: X-A | X-A: 1 | Keep-Alive: timeout=5 | Proxy-Authorization: x | Proxy-Connection: keep-alive | X-Application-Context: x', differs: [hop-by-hop]}
    - {send: 'GET / | TE: trailers | Trailer: X-A', differs: [hop-by-hop]}
    - 'GET / | X-Forwarded-For: 192.0.2.1 | X-Forwarded-Host: h | X-Forwarded-Proto: https | X-Forwarded-Prefix: /p | Forwarded: for=192.0.2.1'
    - {send: 'GET / | X-Real-IP: 192.0.2.1', differs: [real-ip]}
    - 'GET / | X-Request-Id: mine'
    - 'POST / | Content-Type: text/plain | | body'
    - 'POST / | Content-Type: application/x-www-form-urlencoded | | a=1&b=%20+'
    - 'POST / | Transfer-Encoding: chunked | | body'
    - 'POST / | Content-Length: 0'
    - POST /
    - GET / | | body
    - DELETE /
    - HEAD /
    - OPTIONS /

- name: response-as-sent
  routes: [{}]
  requests:
    - {send: GET /, answers: ['200 | X-A: 1 | X-A: 2, 3 | Set-Cookie: a=1 | Set-Cookie: b=2 | Server: backend | Content-Type: text/plain | | body']}
    - {send: GET /, answers: ['200 | Connection: X-A | X-A: 1 | Keep-Alive: timeout=5 | Proxy-Authenticate: x | X-Application-Context: x']}
    - {send: GET /, answers: ['200 | Transfer-Encoding: chunked | | body']}
    - {send: GET /, answers: ['204']}
    - {send: GET /, answers: ['304 | ETag: "a"']}
    - {send: GET /, answers: ['302 | Location: http://BACKEND/a']}
    - {send: GET /, answers: [404 | | missing]}
    - {send: GET /, answers: ['503 | Retry-After: 1 | | busy']}
    - {send: GET /, answers: [599 | | odd]}

- name: add-request-header
  routes:
    - {filters: ['AddRequestHeader=X-A, one two', {name: AddRequestHeader, args: {name: X-B, value: 'a, b'}}]}
  requests: [GET /, 'GET / | x-a: mine', {send: 'GET / | X-C: 1 | x-c: 2', differs: [two-spellings]}]

- name: add-request-header-with-a-url
  routes:
    - {predicates: ['Path=/{id}'], filters: ['AddRequestHeader=X-A, https://a.test//b', 'AddRequestHeader=X-B, https://a.test/{id}']}
  requests: [{send: GET /7, differs: [template-text]}]

- name: add-request-headers-if-not-present
  routes: [{predicates: ['Path=/{id}'], filters: ['AddRequestHeadersIfNotPresent=X-A:1,X-B:{id},X-A:2']}]
  requests: [GET /7, 'GET /7 | X-A: mine', 'GET /7 | X-A: | X-B: mine']

- name: set-request-header
  routes: [{filters: ['SetRequestHeader=X-A, new']}]
  requests: [GET /, 'GET / | x-a: 1 | X-A: 2', {send: 'GET / | Connection: X-A', differs: [hop-by-hop]}]

- name: set-request-header-host
  routes:
    - {predicates: [Path=/a], filters: ['SetRequestHeader=Host, new.test']}
    - {predicates: [Path=/b], filters: ['SetRequestHeader=Host, new.test', PreserveHostHeader]}
  requests: [{send: GET /a, differs: [set-host]}, GET /b]

- name: set-forwarding-headers
  routes:
    - {filters: ['SetRequestHeader=X-Forwarded-Proto, https', 'AddRequestHeader=X-Forwarded-Prefix, /p']}
  requests: [{send: GET /, differs: [forwarded-by-filter]}]

- name: remove-request-header
  routes: [{filters: [RemoveRequestHeader=X-A, RemoveRequestHeader=Cookie]}]
  requests: [GET /, 'GET / | x-a: 1 | X-A: 2 | X-B: 3 | Cookie: a=1', 'GET / | X_A: 1']

- name: map-request-header
  routes: [{filters: ['MapRequestHeader=X-A, X-B']}]
  requests: [GET /, 'GET / | X-A: 1 | X-A: 2, 3', 'GET / | X-A: 1 | X-B: 0', 'GET / | X-B: 0']

- name: preserve-host-header
  routes: [{filters: [PreserveHostHeader]}]
  requests: [GET /, 'GET / | Host: Shop.test:8080']

- name: set-request-host-header
  routes: [{predicates: ['Path=/{id}'], filters: ['SetRequestHostHeader={id}.test:81']}]
  requests: [GET /a]

- name: add-response-header
  routes:
    - {predicates: ['Path=/{id}'], filters: ['AddResponseHeader=X-A, {id}', 'AddResponseHeader=X-B, new, false', 'AddResponseHeader=X-A, second']}
  requests:
    - GET /7
    - {send: GET /7, answers: ['200 | X-A: old | X-B: old']}
    - {send: GET /7, answers: ['500 | X-B:']}

- name: set-response-header
  routes: [{filters: ['SetResponseHeader=X-A, first', 'SetResponseHeader=X-A, second']}]
  requests: [GET /, {send: GET /, answers: ['200 | x-a: 1 | X-A: 2']}]

- name: remove-response-header
  routes: [{filters: [RemoveResponseHeader=X-A]}]
  requests: [GET /, {send: GET /, answers: ['200 | x-a: 1 | X-A: 2 | X-B: 3']}]

- name: rewrite-response-header
  routes:
    - {filters: ['RewriteResponseHeader=X-A, password=[^&]+, password=***', 'RewriteResponseHeader=X-B, (?<n>\d), <$\{n}>', 'RewriteResponseHeader=X-C, .*, new']}
  requests:
    - GET /
    - {send: GET /, answers: ['200 | X-A: /a?password=x&b=1 | X-A: none | X-B: a1b2']}
    - {send: GET /, answers: ['200 | X-C: old'], differs: [empty-match]}

- name: dedupe-response-header
  routes:
    - {filters: [DedupeResponseHeader=X-A X-B, 'DedupeResponseHeader=X-C, RETAIN_LAST', 'DedupeResponseHeader=X-D, RETAIN_UNIQUE']}
  requests:
    - {send: GET /, answers: ['200 | X-A: 1 | X-A: 2 | X-B: 1, 1 | X-C: 1 | X-C: 2 | X-D: 2 | X-D: 1 | X-D: 2']}

- name: rewrite-location
  routes: [{filters: [RewriteLocationResponseHeader]}]
  requests:
    - {send: GET /a, answers: ['302 | Location: http://inner.test:81/v2/b?c=1']}
    - {send: GET /v1/a, answers: ['302 | Location: https://inner.test/v2/b']}
    - {send: 'GET /a | Host: shop.test:8080', answers: ['201 | Location: http://inner.test/b']}
    - {send: GET /a, answers: ['302 | Location: http://inner.test']}
    - {send: GET /a, answers: ['302 | Location: /v2/b']}
    - {send: GET /a, answers: ['302 | Location: ws://inner.test/b']}
    - {send: GET /a, answers: ['302 | Location: http://inner.test/v2']}
    - {send: GET /a, answers: ['302 | Location: http://inner.test/v2x/b']}
    - {send: GET /a, answers: ['302 | Location: /login?next=http://other.test/b']}

- name: rewrite-location-with-arguments
  routes:
    - {predicates: [Path=/v1/always], filters: ['RewriteLocationResponseHeader=ALWAYS_STRIP, Link, public.test, https']}
    - {predicates: [Path=/never], filters: ['RewriteLocationResponseHeader=NEVER_STRIP, Location, ,']}
  requests:
    - {send: GET /v1/always, answers: ['200 | Link: https://inner.test/v2/b | Location: https://inner.test/b']}
    - {send: GET /v1/always, answers: ['200 | Link: http://inner.test/v2/b']}
    - {send: GET /never, answers: ['302 | Location: http://inner.test/v2/b']}

- name: secure-headers
  routes:
    - {predicates: [Path=/a], filters: [SecureHeaders]}
    - {predicates: [Path=/b], filters: [{name: SecureHeaders, args: {disable: 'x-frame-options,content-security-policy', referrer-policy-header-value: origin, xssProtectionHeaderValue: '0'}}]}
    - {predicates: [Path=/c], filters: [{name: SecureHeaders, args: {enable: permissions-policy}}]}
    - {predicates: [Path=/d], filters: [{name: SecureHeaders, args: {enable: permissions-policy, permissions-policy: camera=()}}]}
    - {predicates: [Path=/e], filters: [{name: SecureHeaders, args: {referrer-policy: origin}}]}
  requests:
    - GET /a
    - {send: GET /a, answers: ['200 | X-Frame-Options: SAMEORIGIN']}
    - GET /b
    - GET /c
    - GET /d
    - {send: GET /e, differs: [ignored-arguments]}

- name: header-text-that-is-not-ascii
  routes: [{filters: ['RewriteResponseHeader=X-A, old, new']}]
  requests: [{send: 'GET / | X-B: é', answers: ['200 | X-A: old-é.pdf']}]

- name: rewrite-location-sees-the-path-at-its-place
  routes:
    - {predicates: [Path=/v1/after/**], filters: [StripPrefix=1, RewriteLocationResponseHeader]}
    - {predicates: [Path=/v1/before/**], filters: [RewriteLocationResponseHeader, StripPrefix=1]}
  requests:
    - {send: GET /v1/after/a, answers: ['302 | Location: http://inner.test/v2/b']}
    - {send: GET /v1/before/a, answers: ['302 | Location: http://inner.test/v2/b']}
    - {send: GET /v%31/before/a, answers: ['302 | Location: http://inner.test/v2/b']}

- name: host-header-forms
  routes: [{filters: [PreserveHostHeader]}]
  requests:
    - 'GET / | Host: [::1]:8080'
    - 'GET / | Host: a_b.test'
    - {send: 'GET / | Host: a.test:', differs: [bad-host]}
    - 'GET / | Host: a.test:x'
    - {send: 'GET / | Host: a b', differs: [bad-host]}

- name: host-set-twice
  routes:
    - {predicates: [Path=/a], filters: [PreserveHostHeader, SetRequestHostHeader=new.test]}
    - {predicates: [Path=/b], filters: [SetRequestHostHeader=new.test, PreserveHostHeader]}
    - {predicates: [Path=/c], filters: ['MapRequestHeader=Host, X-Host']}
    - {predicates: [Path=/d], filters: [SetRequestHostHeader=new.test, 'MapRequestHeader=Host, X-Host']}
    - {predicates: [Path=/e], filters: [RemoveRequestHeader=Host]}
  requests: [GET /a, GET /b, GET /c, GET /d, GET /e]

- name: map-a-header-to-itself
  routes: [{filters: ['MapRequestHeader=X-A, X-A']}]
  requests: ['GET / | X-A: 1']

- name: response-content-type
  routes:
    - {predicates: [Path=/set], filters: ['SetResponseHeader=Content-Type, text/html']}
    - {predicates: [Path=/remove], filters: [RemoveResponseHeader=Content-Type]}
  requests:
    - {send: GET /set, answers: ['200 | Content-Type: text/plain | | body']}
    - {send: GET /remove, answers: ['200 | Content-Type: text/plain | | body']}

- name: rewrite-odd-locations
  routes: [{filters: [RewriteLocationResponseHeader]}]
  requests:
    - {send: GET /, answers: ['302 | Location: http://a.test/1 | Location: http://b.test/2'], differs: [location-forms]}
    - {send: GET /, answers: ['302 | Location: http://[::1]:81/a'], differs: [location-forms]}
    - {send: GET /, answers: ['302 | Location: HTTP://inner.test/a']}
    - {send: GET /, answers: ['302 | Location: http://user@inner.test/a']}
    - {send: GET /, answers: ['302 | Location: http://inner.test?next=/a'], differs: [location-forms]}
