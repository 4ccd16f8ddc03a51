# Four filters that teams often write in Java. Each script has a test beside it:
#
#   tidegate script test *.test.yaml
#   JWT_SECRET=... tidegate run

redis:
  url: ${REDIS_URL:redis://localhost:6379}

services:
  shop: {instances: ["${SHOP_URL:http://localhost:9001}"]}
  accounts: {instances: ["${ACCOUNTS_URL:http://localhost:9002}"]}

scripts:
  SessionAuth:
    file: session.lua
    authenticates: true
    args:
      secret: ${JWT_SECRET}
      open: [/shop/catalog/**]
  TokenAuth:
    file: token-service.lua
    authenticates: true
    args: {url: "lb://accounts/tokens/check"}
  SignedRequest: {file: signature.lua, authenticates: true}
  Captcha: captcha.lua

routes:
  - id: shop
    uri: lb://shop
    predicates: [Path=/shop/**]
    filters: [SessionAuth]
  - id: reports
    uri: lb://shop
    predicates: [Path=/reports/**]
    filters:
      - TokenAuth
      - {name: TokenBucket, args: {rate: 100/s, key: "var:tenant"}}
  - id: partners
    uri: lb://shop
    predicates: [Path=/partners/**]
    filters: [SignedRequest]
  - id: login
    uri: lb://accounts
    predicates: [Path=/login, Method=POST]
    filters: [Captcha]
