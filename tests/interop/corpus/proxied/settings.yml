# Behind a trusted proxy, with default filters and CORS for all routes.
spring.cloud.discovery.client.simple.instances:
  items: [{uri: 'http://BACKEND'}]
spring.cloud.gateway.server.webflux:
  trusted-proxies: '127\.0\.0\.1|10\..*'
  default-filters:
    - AddRequestHeader=X-Order, default-1
    - AddResponseHeader=X-Order, default-2
    - AddRequestHeader=X-Order, default-3
  globalcors.cors-configurations:
    '[/shared/**]':
      allowedOrigins: ['https://app.example.com']
      allowedOriginPatterns: ['https://*.shop.test', 'http://ports.test:[81,82]']
      allowedMethods: [GET, POST, PUT]
      allowedHeaders: [X-A, Content-Type]
      exposedHeaders: [X-B, X-C]
      allowCredentials: true
      maxAge: 600
    '[/open/**]': {allowedOrigins: '*', allowedMethods: '*', allowedHeaders: '*'}
