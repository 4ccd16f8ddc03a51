# curl -i -H 'X-Region: eu' -H 'Host: acme.example.com' localhost:8080/orders
routes:
  - id: europe
    uri: no://op
    predicates: [Path=/orders/**, Region=eu]
    filters: ["Tenant=acme, globex"]
