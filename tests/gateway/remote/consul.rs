//! Against a real Consul.

use super::*;
use crate::upstreams::registries::{Consul, PASSWORD};

fn settings(consul: &Consul, config: &str) -> String {
    format!(
        "spring.application.name: shop\nspring.profiles.active: prod\n\
         spring.cloud.consul:\n  host: 127.0.0.1\n  port: {}\n  discovery.enabled: false\n  \
         config: {{acl-token: {PASSWORD}, {config}}}\n",
        consul.0.port
    )
}

#[test]
fn a_route_edited_in_consul_is_served_and_outlasts_it() {
    let consul = Consul::start();
    consul.put_key("config/shop/data", &page("first"));
    let mut gateway =
        Gateway::start(&(settings(&consul, "format: yaml") + "spring.config.import: 'consul:'\n"));
    assert_eq!(gateway.get("/page").text(), "first");
    consul.put_key("config/shop,prod/data", &page("second"));
    await_page(&gateway, "second");
    drop(consul);
    restart(&mut gateway);
    assert_eq!(gateway.get("/page").text(), "second");
    assert!(!gateway.log().contains(PASSWORD));
}

#[test]
fn each_layout_is_read_in_springs_order() {
    let consul = Consul::start();
    let contexts = ["application", "application,prod", "shop", "shop,prod"];
    let keys = ["a", "b", "c", "d"];
    for (position, context) in contexts.iter().enumerate() {
        let mut file = String::new();
        for key in &keys[position..] {
            consul.put_key(&format!("keys/{context}/x/{key}"), &position.to_string());
            file += &format!("x.{key}={position}\n");
        }
        let name = context.replace(',', "-");
        consul.put_key(&format!("files/{name}.properties"), &file);
    }
    let local = page("${x.a} ${x.b} ${x.c} ${x.d}");
    for config in ["prefixes: keys", "prefixes: files, format: FILES"] {
        let gateway = start_with_bootstrap(&settings(&consul, config), &local);
        assert_eq!(gateway.get("/page").text(), "0 1 2 3", "{config}");
    }
    let import = format!(
        "spring.config.import: consul:127.0.0.1:{}/keys/application;/keys/shop\n\
         spring.cloud.consul: {{discovery.enabled: false, config.acl-token: {PASSWORD}}}\n",
        consul.0.port
    );
    assert_eq!(
        Gateway::start(&(import + &local)).get("/page").text(),
        "0 0 2 2"
    );
}
