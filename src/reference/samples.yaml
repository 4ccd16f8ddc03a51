# For each built-in filter, a request that it does something to. demo.rs has the fields.
StripPrefix: {request: {line: GET /api/orders/7}}
RewritePath: {request: {line: GET /api/orders/7}}
RemoveRequestParameter: {request: {line: 'GET /7?debug=1&page=2'}}
RewriteRequestParameter: {request: {line: 'GET /7?campaign=old'}}
AddRequestHeader: {shows: [X-User]}
AddRequestHeadersIfNotPresent: {request: {headers: ['X-Color: red']}, shows: [X-Size]}
SetRequestHeader: {request: {headers: ['X-Env: test']}}
RemoveRequestHeader: {request: {headers: ['Cookie: theme=dark']}}
MapRequestHeader: {request: {headers: ['X-Old: blue']}, shows: [X-New]}
PreserveHostHeader: {request: {headers: ['Host: shop.example.com']}}
SetRequestHostHeader: {request: {headers: ['Host: shop.example.com']}}
AddResponseHeader: {shows: [X-Served-By]}
SetResponseHeader: {response: {headers: ['Cache-Control: max-age=60']}}
RemoveResponseHeader: {response: {headers: ['Server: Tomcat']}}
RewriteResponseHeader: {response: {headers: ['X-Url: /login?password=abc&next=1']}}
DedupeResponseHeader: {response: {headers: ['Vary: Origin', 'Vary: Origin']}}
RewriteLocationResponseHeader:
  request: {headers: ['Host: shop.example.com']}
  response: {line: '302', headers: ['Location: http://orders:8080/v2/orders/7']}
SecureHeaders: {shows: [X-Frame-Options, X-Content-Type-Options, Strict-Transport-Security]}
RemoveJsonAttributesResponseBody:
  response: {headers: ['Content-Type: application/json'], body: '{"id":7,"user":{"password":"abc"}}'}
RedirectTo: {shows: [Location]}
RequestHeaderToRequestUri: {request: {headers: ['X-Target: https://files.example.com/7']}}
RequestSize: {filter: RequestSize=10B, request: {line: POST /7, body: more than ten bytes}}
RequestHeaderSize: {filter: RequestHeaderSize=20B, request: {headers: ['X-Note: more than twenty bytes']}}
CacheRequestBody: {request: {line: POST /7, body: '{"count":2}'}}
LocalResponseCache: {sent-before: 1, response: {body: order 7}}
Jwt:
  filter: '{name: Jwt, args: {secret: "${JWT_SECRET}"}}'
  settings: 'JWT_SECRET: thirty-two-bytes-or-more-of-text'
  shows: [WWW-Authenticate]
ApiKey:
  filter: '{name: ApiKey, args: {keys: [{name: ann, key: "${ANN_KEY}"}], principal-header: X-User}}'
  request: {headers: ['X-Api-Key: sample']}
  shows: [X-User]
BasicAuth: {shows: [WWW-Authenticate]}
Introspect: {shows: [WWW-Authenticate]}
Login: {request: {headers: ['Accept: text/html']}, shows: [Location]}
Authorize: {settings: 'acknowledge: [Authorize]'}
TokenBucket: {filter: 'TokenBucket=1/min, 1, ip', sent-before: 1, varies: [Retry-After]}
LeakyBucket: {filter: 'LeakyBucket=1/min, 0', sent-before: 1, varies: [Retry-After]}
SlidingWindow: {filter: 'SlidingWindow=1, 1h', sent-before: 1, varies: [Retry-After]}
Quota: {filter: 'Quota=1, month', sent-before: 1, varies: [Retry-After]}
RateLimit: {filter: 'RateLimit=1, 60000', sent-before: 1, varies: [Retry-After]}
RequestRateLimiter:
  filter: '{name: RequestRateLimiter, args: {key: ip, redis-rate-limiter: {replenishRate: 10, burstCapacity: 20}}}'
  shows: [X-RateLimit-Remaining]
CircuitBreaker:
  filter: '{name: CircuitBreaker, args: {consecutiveFailures: 1}}'
  sent-before: 1
  response: {line: '503'}
FallbackHeaders:
  settings: "default-filters: [{name: CircuitBreaker, args: {fallbackUri: 'forward:/fallback', statusCodes: [503]}}]"
  response: {line: '503'}
  shows: [Execution-Exception-Type]
Retry: {filter: Retry=1, response: {line: '503'}}
Mirror: {filter: 'Mirror=http://orders-next'}
RequestId: {filter: 'RequestId=uuid, X-Order-Id', varies: [X-Order-Id]}
