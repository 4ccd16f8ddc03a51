# Requests carry an API version.
spring.webflux.apiversion.use: {header: X-Version, query-parameter: version}
