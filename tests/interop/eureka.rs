//! Discovery against a real Eureka server.

use serde_json::json;

use crate::java::Java;
use crate::support::{Backend, Connection, Gateway, free_port, route, until};

struct Eureka {
    port: u16,
    _server: Java,
}

impl Eureka {
    /// A single server that shows each change at once.
    fn start() -> Self {
        let port = free_port();
        let own_url =
            format!("--eureka.client.service-url.defaultZone=http://127.0.0.1:{port}/eureka/");
        let arguments = [
            own_url.as_str(),
            "--eureka.instance.hostname=127.0.0.1",
            "--eureka.client.register-with-eureka=false",
            "--eureka.client.fetch-registry=false",
            "--eureka.server.use-read-only-response-cache=false",
        ];
        let eureka = Self {
            port,
            _server: Java::start("eureka/server.jar", port, &arguments),
        };
        until("Eureka serves its registry", || {
            eureka.call("GET /eureka/apps", "") == 200
        });
        eureka
    }

    fn call(&self, method_and_target: &str, body: &str) -> u16 {
        let headers = ["Content-Type: application/json", "Accept: application/json"];
        let mut connection = Connection::to(self.port);
        connection
            .begin(method_and_target, &headers, body)
            .read()
            .status
    }

    /// Registers as Spring's client does: the application's name in upper case, and the virtual name as it is written.
    fn register(&self, service: &str, id: &str, backend: &Backend, edge: &str) {
        let application = service.to_uppercase();
        let instance = json!({"instance": {
            "instanceId": id,
            "app": application,
            "vipAddress": service,
            "secureVipAddress": service,
            "hostName": "127.0.0.1",
            "ipAddr": "127.0.0.1",
            "status": "UP",
            "port": {"$": backend.port, "@enabled": "true"},
            "securePort": {"$": 443, "@enabled": "false"},
            "metadata": {"edge": edge},
            "leaseInfo": {"durationInSecs": 600},
            "dataCenterInfo": {
                "@class": "com.netflix.appinfo.InstanceInfo$DefaultDataCenterInfo",
                "name": "MyOwn",
            },
        }});
        let target = format!("POST /eureka/apps/{application}");
        assert_eq!(self.call(&target, &instance.to_string()), 204);
    }

    fn gateway(&self, more: &str) -> Gateway {
        Gateway::start(&format!(
            "eureka.client:
  service-url.defaultZone: http://127.0.0.1:{}/eureka/
  registry-fetch-interval-seconds: 1
{more}",
            self.port
        ))
    }
}

/// Waits until several requests in a row are answered by exactly these backends.
#[track_caller]
fn await_backends(gateway: &Gateway, target: &str, expected: &[&str]) {
    until(&format!("{target} is served by {expected:?}"), || {
        let mut names: Vec<_> = (0..20).map(|_| gateway.get(target).text()).collect();
        names.sort();
        names.dedup();
        names == expected
    });
}

#[test]
fn requests_follow_instances_that_register_go_out_of_service_and_leave() {
    let eureka = Eureka::start();
    let first = Backend::saying("first");
    let second = Backend::saying("second");
    eureka.register("user-service", "first", &first, "true");
    let gateway = eureka.gateway(&route("lb://user-service", ""));
    await_backends(&gateway, "/", &["first"]);

    eureka.register("user-service", "second", &second, "true");
    await_backends(&gateway, "/", &["first", "second"]);

    let out_of_service = "PUT /eureka/apps/USER-SERVICE/first/status?value=OUT_OF_SERVICE";
    assert_eq!(eureka.call(out_of_service, ""), 200);
    await_backends(&gateway, "/", &["second"]);

    let back_in_service = "DELETE /eureka/apps/USER-SERVICE/first/status?value=UP";
    assert_eq!(eureka.call(back_in_service, ""), 200);
    assert_eq!(
        eureka.call("DELETE /eureka/apps/USER-SERVICE/second", ""),
        200
    );
    await_backends(&gateway, "/", &["first"]);
}

#[test]
fn the_locator_routes_to_the_services_that_its_expression_includes() {
    let eureka = Eureka::start();
    let orders = Backend::saying("orders");
    let ledger = Backend::saying("ledger");
    let gateway = eureka.gateway(
        "routes: []
spring.cloud.gateway.discovery.locator:
  enabled: true
  lower-case-service-id: true
  include-expression: \"metadata['edge'] == 'true'\"",
    );
    eureka.register("ledger", "ledger-1", &ledger, "false");
    eureka.register("orders", "orders-1", &orders, "true");

    await_backends(&gateway, "/orders/7", &["orders"]);
    assert_eq!(orders.last().target(), "/7");
    assert_eq!(gateway.get("/ledger/7").failure(), "404 no_route");
}
