script: signature.lua
authenticates: true
now: 1935388810

tests:
  - name: a signed request goes on with its body
    request: &signed
      method: POST
      path: /partners/pay?v=2
      headers: &signature
        X-App-Id: acme
        X-Timestamp: 1935388800
        X-Nonce: n1
        X-Signature: f85f81846d130b5e2fd45e0e782bad795c04bb0a61c3edff3f34580966664f90
      body: '{"amount":5}'
    redis:
      - &secret {command: [GET, "app:acme"], reply: acme-secret}
      - {command: [SET, "nonce:acme:n1", 1, NX, EX, 600], reply: OK}
    expect:
      status: 200
      principal: acme
      upstream: {body: '{"amount":5}'}

  - name: the same request is refused the second time
    request: *signed
    redis:
      - *secret
      - {command: [SET, "nonce:acme:n1", 1, NX, EX, 600], reply: null}
    expect:
      status: 401
      json: {code: 401, msg: the nonce has been used}

  - name: a changed body is refused, and uses no nonce up
    request: {method: POST, path: "/partners/pay?v=2", headers: *signature, body: '{"amount":500}'}
    redis: [*secret]
    expect: {status: 401, upstream: false}

  - name: an old request is refused
    now: 1935389101
    request: *signed
    expect:
      status: 401
      json: {code: 401, msg: the timestamp is too far from now}
