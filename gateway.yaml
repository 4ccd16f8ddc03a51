# Serves with no Redis and no backend. Edit it while the gateway runs: changes apply at once.
server:
  port: ${PORT:8080}
# The dashboard and the admin API. Their token is made at the first start, in data/admin-token.
admin:
  address: ${ADMIN_ADDRESS:127.0.0.1}
  port: ${ADMIN_PORT:8081}

# With Redis, limits hold across every gateway that shares it.
# redis: {host: localhost, port: 6379}

# Links and IDs are kept in data/tidegate.db. Several gateways share them through PostgreSQL or MySQL.
# database: postgres://tidegate:${DB_PASSWORD}@localhost/tidegate

shortlinks:
  # Where visitors reach the `links` route below.
  base-url: http://localhost:${server.port}/s/

services:
  user-service:
    instances: [http://127.0.0.1:9001, http://127.0.0.1:9002]

# The first route whose predicates all match takes the request. `tidegate reference` lists predicates and filters.
routes:
  # Five requests a minute for each client, and a fixed answer.
  - id: hello
    uri: no://op
    predicates: [Path=/hello]
    filters:
      - TokenBucket=5/min
      - name: Respond
        args: {body: "Hello from Tidegate\n"}

  - id: links
    uri: shortlink://redirect
    predicates: ["Path=/s/{code}"]

  # Until something listens on ports 9001 and 9002, the fallback answers.
  - id: users
    uri: lb://user-service
    predicates: [Path=/api/users/**]
    filters:
      - StripPrefix=1
      - name: TokenBucket
        args: {rate: 100/s, burst: 200, key: ip}
      - AdaptiveLimit
      - name: CircuitBreaker
        args: {fallbackUri: "forward:/fallback"}
      - Retry=1

  - id: fallback
    uri: no://op
    predicates: [Path=/fallback]
    filters:
      - name: Respond
        args: {status: 503, body: '{"message":"try again shortly"}', contentType: application/json}
