- name: default-filters-take-turns
  routes:
    - {filters: ['AddRequestHeader=X-Order, route-1', 'AddResponseHeader=X-Order, route-2', 'AddRequestHeader=X-Order, route-3']}
  requests: [GET /]

- name: default-filters-and-forward
  routes: [{uri: 'forward:/inner', predicates: [Path=/outer]}, {predicates: [Path=/inner]}]
  requests: [{send: GET /outer, differs: [forward]}]

- name: forwarding-headers
  routes: [{}]
  requests:
    - GET /
    - 'GET / | Host: shop.test:8080'
    - {send: 'GET / | Host: shop.test:80', differs: [forwarded-values]}
    - {send: 'GET / | X-Forwarded-For: 10.0.0.1', differs: [forwarded-for]}
    - {send: 'GET / | X-Forwarded-For: 192.0.2.1', differs: [forwarded-for]}
    - {send: 'GET / | X-Forwarded-For: 192.0.2.1, 10.0.0.1', differs: [forwarded-for]}
    - {send: 'GET / | X-Forwarded-Host: shop.test | X-Forwarded-Proto: https | X-Forwarded-Port: 443 | X-Forwarded-Prefix: /p', differs: [forwarded-values]}
    - 'GET / | Forwarded: for=10.0.0.1;proto=https'
    - {send: 'GET / | Forwarded: for=192.0.2.1', differs: [forwarded-for]}
    - 'GET / | X-Real-IP: 192.0.2.1'

- name: forwarded-prefix
  routes:
    - {predicates: [Path=/one/**], filters: [StripPrefix=1]}
    - {predicates: [Path=/twice/**], filters: [StripPrefix=1, StripPrefix=1]}
    - {predicates: [Path=/rewritten/**], filters: ['RewritePath=/rewritten/(.*), /$1']}
    - {predicates: [Path=/replaced/**], filters: [StripPrefix=1, PrefixPath=/v1]}
    - {predicates: [Path=/set/**], filters: [SetPath=/b]}
    - {predicates: [Path=/added/**], filters: [PrefixPath=/v1]}
    - {predicates: [Path=/undone/**], filters: [PrefixPath=/v1, StripPrefix=1]}
  requests:
    - GET /one/a
    - GET /one/a/
    - GET /one
    - GET /one/one
    - {send: 'GET /one/a | X-Forwarded-Prefix: /p', differs: [forwarded-prefix]}
    - GET /twice/a/b
    - GET /rewritten/a
    - GET /replaced/a
    - GET /set/a/b
    - GET /set/ab
    - GET /set/c
    - GET /added/a
    - GET /undone/a
    - {send: 'GET /twice/a,b%20c/d', differs: [forwarded-prefix]}

- name: forwarded-host-after-filters
  routes:
    - {predicates: [Path=/a], filters: [SetRequestHostHeader=new.test]}
    - {predicates: [Path=/b], filters: [PreserveHostHeader]}
    - {predicates: [Path=/c], filters: ['SetRequestHeader=X-Forwarded-Proto, https', RemoveRequestHeader=X-Forwarded-Host]}
  requests:
    - {send: GET /a, differs: [forwarded-values]}
    - GET /b
    - {send: GET /c, differs: [forwarded-by-filter]}

- name: forwarded-address
  routes: [{predicates: [XForwardedRemoteAddr=192.0.2.0/24]}]
  requests:
    - GET /
    - {send: 'GET / | X-Forwarded-For: 192.0.2.1', differs: [forwarded-for]}
    - 'GET / | X-Forwarded-For: 192.0.2.1, 198.51.100.1'
    - {send: 'GET / | X-Forwarded-For: 192.0.2.1, 10.0.0.1', differs: [forwarded-address]}

- name: global-cors
  routes: [{}]
  requests:
    - GET /shared/a
    - 'GET /shared/a | Origin: https://app.example.com'
    - 'GET /shared/a | Origin: https://APP.example.com/'
    - 'GET /shared/a | Origin: https://a.b.shop.test'
    - 'GET /shared/a | Origin: http://ports.test:82'
    - 'GET /shared/a | Origin: http://ports.test:83'
    - 'GET /shared/a | Origin: http://gateway.test'
    - 'GET /shared/a | Origin: null'
    - 'DELETE /shared/a | Origin: https://app.example.com'
    - 'GET /open/a | Origin: https://any.test'
    - 'GET /elsewhere | Origin: https://any.test'
    - {send: 'GET /open/a | Origin: https://any.test', answers: ['200 | Access-Control-Allow-Origin: * | Vary: Accept'], differs: [cors-doubled]}
    - {send: 'GET /open/a | Origin: https://gateway.test', differs: [own-origin]}

- name: global-cors-preflights
  routes: [{}]
  requests:
    - 'OPTIONS /shared/a | Origin: https://app.example.com | Access-Control-Request-Method: PUT'
    - 'OPTIONS /shared/a | Origin: https://app.example.com | Access-Control-Request-Method: DELETE'
    - 'OPTIONS /shared/a | Origin: https://other.test | Access-Control-Request-Method: PUT'
    - 'OPTIONS /shared/a | Origin: https://app.example.com | Access-Control-Request-Method: PUT | Access-Control-Request-Headers: x-a, x-z'
    - 'OPTIONS /shared/a | Origin: https://app.example.com | Access-Control-Request-Method: PUT | Access-Control-Request-Headers: x-z'
    - 'OPTIONS /open/a | Origin: https://any.test | Access-Control-Request-Method: PATCH | Access-Control-Request-Headers: x-a,x-z'
    - {send: 'OPTIONS /open/a | Origin: http://gateway.test | Access-Control-Request-Method: PUT', differs: [own-origin]}

- name: preflight-of-a-route-for-one-method
  routes: [{predicates: [Method=PUT]}]
  requests:
    - {send: 'OPTIONS /open/a | Origin: https://any.test | Access-Control-Request-Method: PUT', differs: [preflight-method]}

- name: cors-on-other-outcomes
  routes:
    - {predicates: [Path=/open/redirect], filters: ['RedirectTo=302, /new']}
    - {predicates: [Path=/open/size], filters: [{name: RequestSize, args: {maxSize: 1}}]}
    - {predicates: [Path=/open/dedupe], filters: [DedupeResponseHeader=Access-Control-Allow-Origin]}
    - {predicates: [Path=/open/removed], filters: [RemoveResponseHeader=Access-Control-Allow-Origin]}
    - {predicates: [Path=/open/set], filters: ['SetResponseHeader=Access-Control-Allow-Origin, https://set.test']}
  requests:
    - 'GET /open/redirect | Origin: https://a.test'
    - 'POST /open/size | Origin: https://a.test | | body'
    - {send: 'GET /open/dedupe | Origin: https://a.test', answers: ['200 | Access-Control-Allow-Origin: https://a.test']}
    - {send: 'GET /open/removed | Origin: https://a.test', differs: [cors-after-filters]}
    - {send: 'GET /open/set | Origin: https://a.test', differs: [cors-after-filters]}
    - 'GET /open/none | Origin: https://a.test'
    - 'OPTIONS /open/none | Origin: https://a.test | Access-Control-Request-Method: GET'

- name: preflight-outside-the-cors-paths
  routes: [{}]
  requests:
    - {send: 'OPTIONS /elsewhere | Origin: https://a.test | Access-Control-Request-Method: GET', differs: [preflight-without-cors]}
