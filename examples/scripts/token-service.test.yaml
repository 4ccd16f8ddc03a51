script: token-service.lua
authenticates: true
args: {url: "lb://accounts/tokens/check"}
now: 2031-05-01T08:00:00Z

tests:
  - name: the service says who the caller is
    request: &with-token
      headers: {Authorization: Bearer t1}
    http:
      - method: POST
        url: lb://accounts/tokens/check
        json: {token: t1}
        reply:
          json: {id: 7, tenant: acme, roles: [ADMIN]}
    expect:
      status: 200
      principal: "7"
      claims: {roles: [ADMIN]}
      variables: {tenant: acme}

  - name: it is not asked again within a minute
    keep-cache: true
    now: 2031-05-01T08:00:59Z
    request: *with-token
    expect: {status: 200, principal: "7"}

  - name: after a minute it is, and may refuse the token
    keep-cache: true
    now: 2031-05-01T08:01:01Z
    request: *with-token
    http:
      - {url: "lb://accounts/tokens/check", reply: {status: 401}}
    expect: {status: 401, reason: unauthenticated, upstream: false}

  - name: nobody gets in while the service is down
    request: *with-token
    http:
      - {url: "lb://accounts/tokens/check", error: no reply}
    expect: {status: 503, log: the token service failed, upstream: false}
