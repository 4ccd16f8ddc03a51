- name: target-as-sent
  routes: [{}]
  requests:
    - 'GET /a%20b/%7E/%c3%a9/a+b/a:b@c'
    - GET /a;x=1/b
    - GET /a%2Fb
    - 'GET /?a=1&b=%20+&c'
    - 'GET /?a=1&b=2&a=3'
    - {send: 'GET /?a=b=c&d=%20', differs: [double-escape]}
    - 'GET /?a[0]=1'
    - {send: 'GET /?a[0]=%20', differs: [double-escape]}
    - 'GET /?'
    - 'GET /?a=1&&b=2&'
    - {send: 'GET /?=1', differs: [query-spelling]}
    - {send: 'GET /?a=%zz', differs: [unescaped-characters]}
    - {send: 'GET /?a={b}', differs: [unescaped-characters]}
    - {send: 'GET /?a=b|c', differs: [unescaped-characters]}
    - {send: GET /a|b, differs: [unescaped-characters]}
    - {send: 'GET /a[0]', differs: [unescaped-characters]}
    - {send: GET /%zz, differs: [unescaped-characters]}
    - 'GET http://gateway.test/absolute'

- name: dot-segments
  routes: [{predicates: [Path=/a/**]}]
  requests:
    - {send: GET /a/./b, differs: [dot-segments]}
    - {send: GET /a/b/../c, differs: [dot-segments]}
    - {send: GET /a/../b, differs: [dot-segments]}
    - {send: GET /b/../a/c, differs: [dot-segments]}
    - {send: GET /a/b/%2e%2e/c, differs: [dot-segments]}
    - GET /a//b
    - {send: GET //a/b, differs: [dot-segments]}

- name: ambiguous-paths
  routes: [{}]
  requests:
    - {send: GET /a/..;/b, differs: [ambiguous-path]}
    - {send: GET /a/..%2fb, differs: [ambiguous-path]}
    - {send: GET /a%00, differs: [ambiguous-path]}
    - {send: GET /a/;x/b, differs: [ambiguous-path]}
    - GET /%FF
    - GET /a\b

- name: strip-prefix
  routes:
    - {predicates: [Path=/one/**], filters: [StripPrefix=1]}
    - {predicates: [Path=/two/**], filters: [StripPrefix=2]}
    - {predicates: [Path=/zero/**], filters: [StripPrefix=0]}
    - {predicates: [Path=/default/**], filters: [StripPrefix]}
  requests:
    - GET /one/a/b
    - GET /one/a/
    - GET /one
    - GET /one/
    - 'GET /one/a%2Fb?q=%20'
    - GET /one;x/a;y
    - GET /two/a/b
    - GET /two/a
    - GET /two
    - GET /zero/a
    - GET /default/a

- name: prefix-path
  routes:
    - {predicates: [Path=/a/**], filters: [PrefixPath=/v1]}
    - {predicates: ['Path=/b/{id}'], filters: ['PrefixPath=/by/{id}']}
    - {predicates: [Path=/c], filters: [PrefixPath=/first, PrefixPath=/second]}
    - {predicates: [Path=/d], filters: [PrefixPath=/slash/]}
    - {predicates: [Path=/e], filters: [PrefixPath=/a%20b]}
  requests:
    - GET /a
    - 'GET /a/%20/?q=1'
    - GET /b/7
    - GET /b/a%20b
    - GET /b/a%2Fb
    - GET /c
    - GET /d
    - {send: GET /e, differs: [double-escape]}

- name: set-path
  routes:
    - {predicates: ['Path=/a/{id}'], filters: ['SetPath=/users/{id}']}
    - {predicates: ['Path=/b/{*rest}'], filters: ['SetPath=/files{rest}']}
    - {predicates: ['Path=/c/{*rest}'], filters: ['SetPath=/files/{rest}']}
    - {predicates: [Path=/d], filters: [SetPath=/a b]}
    - {predicates: [Path=/e], filters: [SetPath=/a%20b]}
    - {predicates: [Path=/f], filters: [SetPath=/]}
  requests:
    - 'GET /a/7?q=1'
    - GET /a/a%20b
    - GET /a/%41
    - GET /a/%c3%a9
    - GET /a/a%2Fb
    - GET /a/a%3Fb
    - GET /a/a%3Bb
    - GET /a/a%25b
    - GET /a/7;x=1
    - GET /b
    - GET /b/x/y/
    - GET /c/x/y
    - GET /c
    - GET /d
    - {send: GET /e, differs: [double-escape]}
    - GET /f

- name: rewrite-path
  routes:
    - {predicates: [Path=/named/**], filters: ['RewritePath=/named/?(?<rest>.*), /v2/$\{rest}']}
    - {predicates: [Path=/numbered/**], filters: ['RewritePath=/numbered/(\w+)/(\w+), /$2/$1x']}
    - {predicates: [Path=/all/**], filters: ['RewritePath=a, o']}
    - {predicates: [Path=/optional/**], filters: ['RewritePath=/optional(/x)?(/.*), /r$1$2']}
    - {predicates: [Path=/escape/**], filters: ['RewritePath=/escape, /\$']}
    - {predicates: [Path=/look/**], filters: ['RewritePath=/look(?=/)(?!/keep), /seen']}
    - {predicates: [Path=/empty/**], filters: [{name: RewritePath, args: {regexp: /empty, replacement: ''}}]}
    - {predicates: [Path=/whole/**], filters: ['RewritePath=(.*), /v1$1']}
    - {predicates: [Path=/relative/**], filters: ['RewritePath=/relative/(.*), $1']}
  requests:
    - 'GET /named/a/b?q=/named'
    - GET /named
    - GET /named/a%2Fb%20
    - {send: GET /%6Eamed/a, differs: [escaped-rewrite]}
    - GET /numbered/a/b/c
    - GET /numbered/a
    - GET /all/banana
    - GET /optional/y
    - GET /escape/a
    - GET /look/a
    - GET /look/keep
    - GET /empty/a
    - {send: GET /empty, differs: [relative-path]}
    - {send: GET /whole/a, differs: [empty-match]}
    - {send: GET /relative/a, differs: [relative-path]}

- name: add-request-parameter
  routes:
    - {predicates: [Path=/a], filters: ['AddRequestParameter=p, 1']}
    - {predicates: ['Path=/b/{id}'], filters: ['AddRequestParameter=p, <{id}>']}
    - {predicates: ['Path=/c/{id}'], filters: ['AddRequestParameter=p, {id}']}
    - {predicates: [Path=/d], filters: ['AddRequestParameter=p, a%20b']}
    - {predicates: [Path=/e], filters: ['AddRequestParameter=p, a/b:c+d']}
    - {predicates: [Path=/f], filters: ['AddRequestParameter=p, a b']}
  requests:
    - GET /a
    - 'GET /a?p=0'
    - 'GET /a?q=%20+'
    - 'GET /a?q=1&'
    - GET /b/7
    - GET /c/7
    - GET /c/a%26admin=1
    - GET /c/a%20b
    - GET /c/a+b
    - GET /d
    - GET /e
    - GET /f

- name: remove-request-parameter
  routes: [{filters: [RemoveRequestParameter=p]}]
  requests:
    - GET /
    - 'GET /?p=1'
    - 'GET /?p=1&q=2&p'
    - 'GET /?%70=1&P=2'
    - 'GET /?p=1&q=a+b%2B/c'
    - 'GET /?q=a+b'
    - 'GET /?q&r=&p=1'

- name: rewrite-request-parameter
  routes:
    - {predicates: [Path=/a], filters: ['RewriteRequestParameter=p, new']}
    - {predicates: [Path=/b], filters: ['RewriteRequestParameter=p, a b&c%20']}
    - {predicates: ['Path=/c/{id}'], filters: ['RewriteRequestParameter=p, {id}']}
  requests:
    - GET /a
    - 'GET /a?p=1&q=2&p=3'
    - 'GET /a?p'
    - 'GET /a?q=a+b'
    - 'GET /b?p=1'
    - {send: 'GET /c/7?p=1', differs: [ignored-arguments]}

- name: path-in-the-uri
  routes: [{uri: 'http://BACKEND/ignored?x=1'}]
  requests: ['GET /a?b=1']

- name: load-balanced
  routes: [{uri: 'lb://items', filters: [StripPrefix=1]}]
  requests: ['GET /a/b%20c?d=e+f']

- name: no-op
  routes: [{uri: 'no://op', filters: ['AddResponseHeader=X-A, 1']}]
  requests: [GET /]

- name: forward
  routes:
    - {uri: 'forward:/inner', predicates: [Path=/outer/**], filters: ['AddRequestHeader=X-A, outer', 'AddResponseHeader=X-A, outer']}
    - {predicates: [Path=/inner], filters: ['AddRequestHeader=X-A, inner', 'AddResponseHeader=X-A, inner']}
  requests:
    - {send: 'GET /outer/a?q=1', differs: [forward]}
    - {send: POST /outer | | body, differs: [forward]}
    - {send: 'GET /outer | Origin: https://other.test', differs: [forward]}

- name: set-request-uri
  routes:
    - {uri: 'no://op', predicates: ['Path=/a/{id}'], filters: ['SetRequestUri=http://BACKEND/users/{id}?x=1']}
    - {uri: 'no://op', predicates: [Path=/b/**], filters: ['SetRequestUri=http://BACKEND']}
  requests: ['GET /a/7?q=1', 'GET /b/c?q=1']

- name: request-header-to-request-uri
  routes: [{filters: ['RequestHeaderToRequestUri=X-Target, 127.0.0.1']}]
  requests: [GET /a, 'GET /a?q=1 | X-Target: http://BACKEND/b?c=1', 'GET /a | X-Target: not a URL']

- name: request-header-to-a-host-not-allowed
  routes: [{filters: ['RequestHeaderToRequestUri=X-Target, *.example.com']}]
  requests: [{send: 'GET /a | X-Target: http://BACKEND/b', differs: [allowed-hosts]}]

- name: path-filters-in-a-row
  routes:
    - {predicates: ['Path=/a/{id}'], filters: ['SetPath=/x/y/{id}', StripPrefix=1, PrefixPath=/p]}
    - {predicates: [Path=/b/**], filters: ['RewritePath=/b/(.*), /x//$1', StripPrefix=1]}
    - {predicates: [Path=/c/**], filters: ['RewritePath=/c/(.*), /a b/$1']}
    - {predicates: [Path=/d/**], filters: ['RewritePath=/d/(.*), /é/$1']}
    - {predicates: [Path=/e/**], filters: [PrefixPath=/]}
    - {predicates: [Path=/f/**], filters: ['RewritePath=/f(?<rest>/?.*), $\{rest}']}
    - {predicates: [Path=/g/**], filters: ['RewritePath=/g/(?<rest>.*), /$\{rest}/']}
  requests:
    - GET /a/7
    - GET /b/z
    - {send: GET /c/z, differs: [relative-path]}
    - GET /d/z
    - GET /e/z
    - GET /f/z
    - GET /f/
    - GET /g/

- name: path-that-is-not-ascii
  routes: [{predicates: ['Path=/é/**,/a b']}]
  requests: [GET /%C3%A9/x, GET /%c3%a9, GET /a%20b, GET /a+b]

- name: escape-in-a-pattern
  routes: [{predicates: [Path=/a%20b]}]
  requests:
    - {send: GET /a%20b, differs: [escape-in-pattern]}
    - {send: GET /a%2520b, differs: [escape-in-pattern]}

- name: forward-with-variables-and-filters
  routes:
    - {uri: 'forward:/inner', predicates: ['Path=/outer/{id}'], filters: ['AddRequestParameter=id, {id}']}
    - {uri: 'forward:/inner', predicates: [Path=/stripped/**], filters: [StripPrefix=1]}
    - {uri: 'forward:/nowhere', predicates: [Path=/lost]}
    - {predicates: [Path=/inner]}
  requests: [GET /outer/7, {send: GET /stripped/inner, differs: [forward-path]}, GET /lost]

- name: service-without-instances
  refused: {row: load-errors, error: there is no service}
  routes: [{uri: 'lb://empty'}]
  requests: [GET /]

- name: other-target-schemes
  routes:
    - {uri: 'lb:http://items', predicates: [Path=/forced]}
    - {uri: 'HTTP://BACKEND', predicates: [Path=/upper]}
  requests: [GET /forced, GET /upper]

- name: escaped-slash-past-an-earlier-route
  routes: [{predicates: [Path=/a/b], filters: [SetStatus=403]}, {}]
  requests: [{send: GET /a%2Fb, differs: [ambiguous-path]}]
