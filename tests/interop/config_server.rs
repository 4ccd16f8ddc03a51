//! Configuration from a real Config Server.

use crate::java::Java;
use crate::support::*;

fn routes(filter: &str) -> String {
    format!(
        "spring.cloud.gateway.server.webflux.routes:\n\
         - id: page\n  uri: no://op\n  predicates: [Path=/page]\n  filters:\n  - {filter}\n\
         - id: bare\n  uri: no://op\n  predicates: [Path=/bare]\n  filters: []\n"
    )
}

#[test]
fn routes_come_from_a_config_server_and_outlast_it() {
    let repository = tempfile::tempdir().unwrap();
    let write =
        |name: &str, text: &str| std::fs::write(repository.path().join(name), text).unwrap();
    write("application.yml", "{first: common, second: common}");
    write("shop-prod.properties", "second=profile");
    write("shop.yml", &routes("Respond=200, ${first} ${second}"));
    let port = free_port();
    let locations = format!(
        "--spring.cloud.config.server.native.search-locations=file:{}/",
        repository.path().display()
    );
    let arguments = ["--spring.profiles.active=native", &locations];
    let server = Java::start("config-server/server.jar", port, &arguments);
    let mut gateway = Gateway::start(&format!(
        "spring.application.name: shop\nspring.profiles.active: prod\n\
         spring.config.import: configserver:http://127.0.0.1:{port}\n"
    ));
    assert_eq!(gateway.get("/page").text(), "common profile");

    write("shop.yml", &routes("Respnd=200"));
    let refused = gateway.admin("POST /actuator/refresh", "").text();
    assert!(
        refused.contains("configserver:shop.yml:6: error"),
        "{refused}"
    );

    write("shop.yml", &routes("Respond=200, edited"));
    assert_eq!(gateway.admin("POST /actuator/refresh", "").status, 200);
    assert_eq!(gateway.get("/page").text(), "edited");

    drop(server);
    gateway.signal(rustix::process::Signal::INT);
    gateway.restart();
    assert_eq!(gateway.get("/page").text(), "edited");
}
