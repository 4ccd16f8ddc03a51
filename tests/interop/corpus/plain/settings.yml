# Spring's defaults.
spring.cloud.discovery.client.simple.instances:
  items: [{uri: 'http://BACKEND'}]
