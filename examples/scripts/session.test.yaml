script: session.lua
authenticates: true
args:
  secret: an-example-secret-of-at-least-32-bytes
  open: [/shop/catalog/**]

tests:
  - name: a token with a session names the user to the upstream
    request: &signed-in
      path: /shop/orders
      headers:
        # {"session": "s1", "user_id": 1879048192000000123, "name": "Zoë"}
        Authorization: Bearer eyJhbGciOiJIUzI1NiJ9.eyJzZXNzaW9uIjoiczEiLCJ1c2VyX2lkIjoxODc5MDQ4MTkyMDAwMDAwMTIzLCJuYW1lIjoiWm_DqyJ9.ty8g2fHa0AQ5Il_FScNWE7PIwsBfTHq0fRL0B0dn6FE
    redis:
      - {command: [EXISTS, "session:s1"], reply: 1}
    expect:
      status: 200
      principal: "1879048192000000123"
      upstream:
        headers: {X-User-Id: "1879048192000000123", X-User-Name: Zo%C3%AB}

  - name: a token whose session has ended is refused
    request: *signed-in
    redis:
      - {command: [EXISTS, "session:s1"], reply: 0}
    expect:
      status: 401
      json: {code: 401, msg: the session has ended}
      upstream: false

  - name: a token signed with another secret is refused
    args: {secret: another-secret-that-is-also-32-bytes-long}
    request: *signed-in
    expect: {status: 401, upstream: false}

  - name: nobody gets in while Redis is down
    request: *signed-in
    redis:
      - {command: [EXISTS, "session:s1"], error: no answer}
    expect: {status: 500, reason: script_failed, upstream: false}

  - name: an open path needs no token, and cannot claim a user
    request:
      path: /shop/catalog/7
      headers: {X-User-Id: "1"}
    expect:
      status: 200
      upstream:
        headers: {X-User-Id: null}
