script: captcha.lua

tests:
  - name: the right code lets the whole body through
    request: &login
      method: POST
      json: {uuid: u1, code: k7px, user: ann}
    redis:
      - {command: [GETDEL, "captcha:u1"], reply: K7PX}
    expect:
      status: 200
      upstream:
        json: {uuid: u1, code: k7px, user: ann}

  - name: a wrong code is refused
    request: *login
    redis:
      - {command: [GETDEL, "captcha:u1"], reply: ZZZZ}
    expect:
      status: 400
      json: {code: 400, msg: the code is wrong}
      upstream: false

  - name: a code that Redis no longer has is refused
    request: *login
    redis:
      - {command: [GETDEL, "captcha:u1"], reply: null}
    expect: {status: 400, upstream: false}

  - name: a body that is not JSON is refused without asking Redis
    request: {method: POST, body: hello}
    expect: {status: 400, upstream: false}
