# Requests carry an API version.
spring.webflux.apiversion.use: {header: X-Version, query-parameter: version}
spring.cloud.gateway.server.webflux:
  version: {header-name: X-Version, request-param-name: version}
