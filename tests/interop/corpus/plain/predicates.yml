- name: path-literal
  routes: [{predicates: [Path=/a/b]}]
  requests:
    - GET /a/b
    - {send: GET /a/b/, differs: [trailing-slash]}
    - GET /a
    - GET /a/b/c
    - GET /A/b
    - GET /%61/b
    - GET /a;x=1/b
    - GET /a/b;x
    - GET /a%2Fb
    - 'GET /a/b?q=1'

- name: path-with-trailing-slash
  routes: [{predicates: [Path=/a/]}]
  requests: [GET /a/, GET /a]

- name: path-trailing-slash-flag
  routes: [{predicates: ['Path=/off,false']}, {predicates: ['Path=/on,true']}]
  requests: [GET /off, GET /off/, GET /on, {send: GET /on/, differs: [trailing-slash]}]

- name: path-root
  routes: [{predicates: [Path=/]}]
  requests: [GET /, GET /a]

- name: path-star
  routes: [{predicates: ['Path=/a/*,/b/*/c']}]
  requests:
    - GET /a/x
    - GET /a/
    - GET /a
    - {send: GET /a/x/, differs: [trailing-slash]}
    - GET /a/x/y
    - GET /b/x/c
    - GET /b/c

- name: path-wildcards-in-text
  routes: [{predicates: ['Path=/a?c,/*.png,/x*y*z']}]
  requests:
    - GET /abc
    - GET /ac
    - GET /a%C3%A9c
    - GET /a%2Fc
    - GET /.png
    - GET /a.b.png
    - GET /apng
    - GET /xyz
    - GET /x1y2z
    - GET /xz

- name: path-rest
  routes: [{predicates: [Path=/a/**]}]
  requests: [GET /a, GET /a/, GET /a/b/c, GET /ab, GET /a;v/b]

- name: path-leading-rest
  routes: [{predicates: [Path=/**/end]}]
  requests: [GET /end, GET /a/end, GET /a/b/end, GET /a/end/b]

- name: path-leading-captured-rest
  routes: [{predicates: ['Path=/{*head}/end/{id}'], filters: ['AddRequestHeader=X-V, <{head}><{id}>']}]
  requests: [GET /end/1, GET /a/end/2, GET /a/b/end/3, GET /a/end]

- name: path-variable
  routes: [{predicates: ['Path=/u/{id}'], filters: ['AddRequestHeader=X-V, <{id}>']}]
  requests:
    - GET /u/7
    - GET /u/
    - GET /u/a%20b
    - GET /u/a+b
    - GET /u/a%2Fb
    - GET /u/a;x=1
    - GET /u/%25
    - GET /u/%C3%A9
    - {send: GET /u/a%0Ab, differs: [variable-in-header]}

- name: path-variable-with-regex
  routes: [{predicates: ['Path=/u/{id:\d+},/f/{name}.{ext},/v{n:[0-9]}/x']}]
  requests:
    - GET /u/12
    - GET /u/1a
    - GET /u/%31
    - GET /u/%D9%A3
    - GET /f/a.b
    - GET /f/.b
    - GET /f/a.
    - GET /f/a
    - GET /v1/x
    - GET /v12/x

- name: path-variables-are-greedy
  routes: [{predicates: ['Path=/{name}.{ext}'], filters: ['AddRequestHeader=X-V, <{name}><{ext}>']}]
  requests: [GET /a.tar.gz]

- name: path-captured-rest
  routes: [{predicates: ['Path=/a/{*rest}'], filters: ['AddRequestHeader=X-V, <{rest}>']}]
  requests: [GET /a, GET /a/, GET /a/b/c, GET /a/b/c/, GET /a/b;x/c%20d]

- name: path-first-pattern-gives-the-variables
  routes: [{predicates: ['Path=/{v}/b,/a/{v}'], filters: ['AddRequestHeader=X-V, {v}']}]
  requests: [GET /a/b, GET /a/c]

- name: path-long-form
  routes:
    - {predicates: [{name: Path, args: {pattern: '/one/{n:\d{1,2}}'}}]}
    - {predicates: [{name: Path, args: {patterns: [/two, /three]}}]}
  requests: [GET /one/12, GET /one/123, GET /two, GET /three]

- name: host
  routes: [{predicates: ['Host=**.example.com,a?c.*.org']}]
  requests:
    - 'GET / | Host: example.com'
    - 'GET / | Host: a.b.example.com'
    - 'GET / | Host: aexample.com'
    - 'GET / | Host: abc.x.org'
    - 'GET / | Host: abc.x.y.org'
    - {send: 'GET / | Host: a.example.com.', differs: [host]}
    - {send: 'GET / | Host: A.EXAMPLE.com', differs: [host]}
    - {send: 'GET / | Host: a.example.com:8080', differs: [host]}

- name: host-with-port
  routes: [{predicates: ['Host=a.test:8080,b.test:*']}]
  requests:
    - 'GET / | Host: a.test:8080'
    - 'GET / | Host: a.test:8081'
    - 'GET / | Host: a.test'
    - 'GET / | Host: b.test:1'
    - {send: 'GET / | Host: b.test', differs: [host]}

- name: host-variable
  routes:
    - {predicates: ['Host={sub}.example.com,{sub:[0-9]+}.*.test'], filters: ['AddRequestHeader=X-V, {sub}']}
  requests:
    - 'GET / | Host: www.example.com'
    - 'GET / | Host: a.b.example.com'
    - 'GET / | Host: 12.x.test'
    - 'GET / | Host: 1a.x.test'
    - {send: 'GET / | Host: WWW.example.com', differs: [host]}

- name: method
  routes: [{predicates: ['Method=GET,POST,PURGE']}]
  requests: [GET /, POST /, PUT /, HEAD /, {send: PURGE /, differs: [other-methods]}, OPTIONS /]

- name: header-present
  routes: [{predicates: [Header=X-A]}]
  requests: [GET /, 'GET / | x-a: 1', 'GET / | X-A:', 'GET / | X-A: ,', 'GET / | X-A: ""']

- name: header-value
  routes: [{predicates: ['Header=X-A, \d+']}]
  requests:
    - 'GET / | X-A: 12'
    - 'GET / | X-A: 12a'
    - 'GET / | X-A: a | X-A: 1'
    - 'GET / | X-A: a, 1'
    - 'GET / | X-A: "a,1"'
    - 'GET / | X-A: "1"'
    - 'GET / | X-A: "a,1,b"'
    - 'GET / | X-A:'
    - 'GET / | X-A: a, " 1"'
    - 'GET / | X-A: "a\",1"'
    - 'GET / | X-A: "a,1'

- name: header-value-with-comma
  routes: [{predicates: [{name: Header, args: {header: X-A, regexp: 'a, b'}}]}]
  requests: [{send: 'GET / | X-A: a, b', differs: [header-whole-line]}, 'GET / | X-A: a']

- name: header-java-regex
  routes:
    - {predicates: ['Header=X-A, (?i)(?!no)(\w)\1\p{Alpha}*']}
    - {predicates: ['Header=X-B, \Qa.b\E']}
    - {predicates: ['Header=X-C, [a-z&&[^b]]++']}
  requests:
    - 'GET / | X-A: AAb'
    - 'GET / | X-A: ab'
    - 'GET / | X-A: no'
    - 'GET / | X-B: a.b'
    - 'GET / | X-B: axb'
    - 'GET / | X-C: ac'
    - 'GET / | X-C: ab'

- name: query-present
  routes: [{predicates: [Query=q]}]
  requests: [GET /, 'GET /?q', 'GET /?q=', 'GET /?Q=1', 'GET /?%71=1', 'GET /?a=1;q=2']

- name: query-value
  routes: [{predicates: ['Query=q, a b']}, {predicates: ['Query=any, .*']}, {predicates: ['Query=word, \w+']}]
  requests:
    - 'GET /?q=a+b'
    - 'GET /?q=a%20b'
    - 'GET /?q=a%2Bb'
    - 'GET /?q=x&q=a+b'
    - 'GET /?any'
    - 'GET /?any='
    - 'GET /?any=%0A'
    - {send: 'GET /?any=%0D', differs: [regex]}
    - 'GET /?word=abc'
    - 'GET /?word=%C3%A9'

- name: cookie
  routes: [{predicates: ['Cookie=tier, gold|silver']}]
  requests:
    - GET /
    - 'GET / | Cookie: tier=gold'
    - 'GET / | Cookie: a=1; tier=silver'
    - 'GET / | Cookie: a=1;tier=silver;'
    - 'GET / | Cookie: a=1 | Cookie: tier=gold'
    - 'GET / | Cookie: tier=tin; tier=gold'
    - 'GET / | Cookie: tier="gold"'
    - 'GET / | Cookie: Tier=gold'
    - 'GET / | Cookie: tier=golden'
    - 'GET / | Cookie: tier=g%6Fld'

- name: time
  routes:
    - {predicates: [Path=/after-past, 'After=2001-01-01T00:00:00+01:00[Europe/Rome]']}
    - {predicates: [Path=/after-future, 'After=2999-01-01T00:00:00Z']}
    - {predicates: [Path=/before-past, Before=1000000000000]}
    - {predicates: [Path=/before-future, 'Before=2999-01-01T00:00:00.123-07:00']}
    - {predicates: [Path=/inside, 'Between=2001-01-01T00:00:00Z, 2999-01-01T00:00:00Z']}
    - {predicates: [Path=/outside, 'Between=2001-01-01T00:00:00Z, 2002-01-01T00:00:00Z']}
  requests:
    - GET /after-past
    - GET /after-future
    - GET /before-past
    - GET /before-future
    - GET /inside
    - GET /outside

- name: remote-address
  routes:
    - {predicates: [Path=/in, 'RemoteAddr=10.0.0.0/8,127.0.0.9/24']}
    - {predicates: [Path=/exact, RemoteAddr=127.0.0.1]}
    - {predicates: [Path=/out, RemoteAddr=10.0.0.0/8]}
  requests: [GET /in, GET /exact, GET /out, 'GET /out | X-Forwarded-For: 10.0.0.1']

- name: forwarded-address-from-a-stranger
  routes: [{predicates: [XForwardedRemoteAddr=192.0.2.0/24]}]
  requests: [GET /, {send: 'GET / | X-Forwarded-For: 192.0.2.1', differs: [forwarded-address]}]

- name: weight
  routes:
    - {predicates: ['Weight=all-or-none, 0'], filters: [PrefixPath=/none]}
    - {predicates: ['Weight=all-or-none, 5'], filters: [PrefixPath=/all]}
  requests: [GET /1, GET /2, GET /3]

- name: cloud-foundry
  routes: [{predicates: [CloudFoundryRouteService=]}]
  requests:
    - 'GET / | X-CF-Forwarded-Url: u | X-CF-Proxy-Signature: s | X-CF-Proxy-Metadata: m'
    - 'GET / | X-CF-Forwarded-Url: u | X-CF-Proxy-Signature: s'

- name: order
  routes:
    - {predicates: [Path=/a/**], filters: [PrefixPath=/first]}
    - {predicates: [Path=/a/b], filters: [PrefixPath=/specific]}
    - {predicates: [Path=/a/c], filters: [PrefixPath=/lower], order: -1}
    - {predicates: [Path=/a/d], filters: [PrefixPath=/disabled], order: -1, enabled: false}
  requests: [GET /a/b, GET /a/c, GET /a/d]

- name: regex-classes-are-ascii
  routes:
    - {predicates: ['Query=digit, \d']}
    - {predicates: ['Query=other, [^\w]']}
    - {predicates: ['Query=space, a\sb']}
    - {predicates: ['Query=blank, a\hb']}
    - {predicates: ['Query=letter, \p{L}']}
    - {predicates: ['Query=lower, \p{Lower}\P{Lower}']}
    - {predicates: ['Query=unicode, (?U)\w']}
    - {predicates: ['Query=dot, (?s)a.b']}
    - {predicates: ['Query=case, (?i)é']}
  requests:
    - 'GET /?digit=%D9%A3'
    - 'GET /?other=%C3%A9'
    - 'GET /?space=a%C2%A0b'
    - 'GET /?space=a%0Bb'
    - 'GET /?blank=a+b'
    - 'GET /?blank=afb'
    - 'GET /?letter=%C3%A9'
    - 'GET /?lower=a%C3%A9'
    - 'GET /?lower=%C3%A9A'
    - 'GET /?unicode=%C3%A9'
    - 'GET /?dot=a%0Db'
    - {send: 'GET /?case=%C3%89', differs: [regex]}

- name: cookie-forms
  routes: [{predicates: ['Cookie=c, a.*']}, {predicates: ['Cookie=empty, .*']}]
  requests:
    - 'GET / | Cookie: c=a=b'
    - {send: 'GET / | Cookie: c=a b', differs: [cookie-syntax]}
    - {send: 'GET / | Cookie: c = a', differs: [cookie-syntax]}
    - 'GET / | Cookie: b=1, c=a'
    - {send: 'GET / | Cookie: c=a,b', differs: [cookie-syntax]}
    - 'GET / | Cookie: empty='
    - 'GET / | Cookie: empty'
    - {send: 'GET / | Cookie: b="x; c=a"', differs: [cookie-syntax]}

- name: host-predicate-forms
  routes: [{predicates: ['Host=127.0.0.*,{any}']}, {predicates: [Path=/all, Host=**]}]
  requests:
    - 'GET / | Host: 127.0.0.7'
    - 'GET / | Host: localhost'
    - 'GET / | Host: a.b'
    - 'GET /all | Host: a.b:81'

- name: path-and-host-share-variables
  routes: [{predicates: ['Path=/{v}/{p}', 'Host={v}.test'], filters: ['AddRequestHeader=X-V, {v}-{p}']}]
  requests: ['GET /a/b | Host: h.test']

- name: two-path-predicates
  routes: [{predicates: [Path=/a/**, Path=/*/b]}]
  requests: [GET /a/b, GET /a/c, GET /c/b]

- name: stars-within-a-segment
  routes: [{predicates: ['Path=/a**,/b/**.css']}]
  requests: [GET /ab, GET /a/b, GET /b/x.css, GET /b/x/y.css]
