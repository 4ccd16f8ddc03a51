- name: unknown-argument
  refused: {row: load-errors, error: colour}
  routes: [{filters: [{name: StripPrefix, args: {parts: 1, colour: red}}]}]
  requests: [GET /a/b]

- name: surplus-piece
  refused: {row: load-errors, error: AddRequestHeader}
  routes: [{filters: ['AddRequestHeader=X-A, 1, 2']}]
  requests: [GET /]

- name: repeated-id
  refused: {row: load-errors, error: twin}
  routes: [{id: twin, predicates: [Path=/a]}, {id: twin, predicates: [Path=/b]}]
  requests: [GET /a, GET /b]

- name: unknown-variable
  refused: {row: load-errors, error: missing}
  routes: [{filters: ['SetPath=/{missing}']}]
  requests: [GET /]

- name: pattern-without-a-slash
  refused: {row: load-errors, error: start it with}
  routes: [{predicates: [Path=a/**]}]
  requests: [GET /a/b]

- name: framing-header
  refused: {row: load-errors, error: end-to-end}
  routes: [{filters: ['SetRequestHeader=Connection, close']}]
  requests: [GET /]

- name: header-to-any-host
  refused: {row: allowed-hosts, error: allowedHosts}
  routes: [{filters: [RequestHeaderToRequestUri=X-Target]}]
  requests: ['GET / | X-Target: http://BACKEND/b']

- name: save-session
  routes: [{filters: [SaveSession]}]
  requests: [GET /]
