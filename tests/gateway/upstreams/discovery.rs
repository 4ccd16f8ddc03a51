//! Instances from DNS, Nacos, Eureka and Consul.

use std::time::{Duration, Instant};

use serde_json::json;

use super::node::Node;
use super::registries::*;
use super::*;

fn gateway_on(registry: &impl Registry) -> Gateway {
    Gateway::start(&(registry.keys() + &route("lb://api", "")))
}

/// Replaces three instances one by one under load. Each is killed once the gateway has let go of it.
fn replace_all(registry: &impl Registry, settings: &str, source: &str) {
    let mut nodes = Vec::from([(); 3].map(|()| Node::start()));
    for node in &nodes {
        registry.add("api", node.address.port());
    }
    let gateway = Gateway::start(&(registry.keys() + &service(settings)));
    await_instances(&gateway, &nodes);
    let results = under_load(&[&gateway], "/", || {
        for _ in 0..3 {
            let new = Node::start();
            registry.add("api", new.address.port());
            nodes.push(new);
            let old = nodes.remove(0);
            registry.remove("api", old.address.port());
            await_instances(&gateway, &nodes);
            until("the new instance is in use", || nodes[2].served() > 20);
        }
    });
    println!("{source}: {} requests", results.len());
    assert_eq!(count(&results, 200), results.len());
    assert_eq!(status(&gateway)["source"], source);
    assert!(!gateway.log().contains(PASSWORD));
}

#[test]
fn a_rolling_replacement_through_consul_fails_nothing() {
    let _turn = alone();
    replace_all(&Consul::start(), "", "consul");
}

#[test]
fn a_rolling_replacement_through_nacos_fails_nothing() {
    let _turn = alone();
    replace_all(&Nacos::start(), "", "nacos");
}

#[test]
fn a_rolling_replacement_through_eureka_fails_nothing() {
    let _turn = alone();
    replace_all(&Eureka::start(), "", "eureka");
}

#[test]
fn a_rolling_replacement_through_srv_records_fails_nothing() {
    let _turn = alone();
    replace_all(
        &Dnsmasq::start(&[]),
        "srv: 'http://_api._tcp.shop.test'",
        "srv",
    );
}

#[test]
fn consul_gives_passing_instances_with_their_weights_and_tags_and_may_go_down() {
    let consul = Consul::start();
    let [a, b, sick, other] = ["a", "b", "sick", "other"].map(Backend::saying);
    consul.register(
        "api",
        a.port,
        "passing",
        json!({"Tags": ["live"], "Weights": {"Passing": 3, "Warning": 1}}),
    );
    consul.register(
        "api",
        b.port,
        "passing",
        json!({"Tags": ["live", "version=v2"], "Address": "127.0.0.1"}),
    );
    consul.register("api", sick.port, "critical", json!({"Tags": ["live"]}));
    consul.add("api", other.port);
    let file = consul.keys()
        + "spring.cloud.consul.discovery.default-query-tag: live\n"
        + &route("lb://api", "");
    let gateway = Gateway::start(&file);
    await_instances(&gateway, &[&a, &b]);
    assert_eq!(answers(&gateway, &[], 8).matches('a').count(), 6);
    assert!(each(&gateway, "metadata").contains(&json!({"version": "v2"})));
    let refused = Gateway::start(&file.replace(PASSWORD, "not-the-token"));
    refused.await_log("it answered 403");
    assert!(!refused.log().contains("not-the-token"));
    drop(consul);
    until("the outage shows", || status(&gateway)["error"].is_string());
    gateway.reload(&file);
    assert_eq!(gateway.statuses("/", 4), [200; 4]);
}

#[test]
fn consul_is_asked_with_blocking_queries() {
    let consul = Backend::manual();
    let file = format!(
        "spring.cloud.consul: {{host: 127.0.0.1, port: {}}}\n{}",
        consul.port,
        route("lb://api", "")
    );
    let starting = std::thread::spawn(move || Gateway::start(&file));
    let mut connection = consul.accept();
    for (query, index) in [
        ("", 7),
        ("&index=7&wait=30s", 3),
        ("", 0),
        ("&index=1&wait=30s", 1),
    ] {
        assert_eq!(
            connection.read().target(),
            format!("/v1/health/service/api?passing=true{query}")
        );
        connection.send(format!(
            "HTTP/1.1 200 OK\r\nX-Consul-Index: {index}\r\nContent-Length: 2\r\n\r\n[]"
        ));
    }
    assert_eq!(
        starting.join().unwrap().get("/").failure(),
        "503 no_instance"
    );
}

#[test]
fn consul_holds_a_bounded_number_of_queries_and_the_other_services_are_polled() {
    let gate = Gate::default();
    let consul = Backend::new(move |request, connection| {
        if request.target().contains("index=") {
            gate.wait();
        }
        connection.send("HTTP/1.1 200 OK\r\nX-Consul-Index: 7\r\nContent-Length: 2\r\n\r\n[]");
    });
    let routes: String = (0..150)
        .map(|n| format!("- {{id: r{n}, uri: 'lb://s{n}', predicates: [Path=/{n}]}}\n"))
        .collect();
    let _gateway = Gateway::start(&format!(
        "spring.cloud.consul: {{host: 127.0.0.1, port: {}}}\nroutes:\n{routes}",
        consul.port
    ));
    until("each has been asked about twice", || {
        consul.seen().len() >= 300
    });
    until("the places are taken", || {
        consul
            .seen()
            .iter()
            .filter(|seen| seen.target().contains("index="))
            .count()
            == 100
    });
}

#[test]
fn eureka_goes_by_virtual_name_and_is_found_through_its_zones() {
    let eureka = Eureka::start();
    let [a, b] = ["a", "b"].map(Backend::saying);
    eureka.add("api", a.port);
    eureka.add("api", b.port);
    eureka.instances.lock().unwrap()[1]["vipAddress"] = json!("api-canary");
    let keys = eureka.keys().replace(
        "serviceUrl.defaultZone",
        "region: eu, availability-zones.eu: 'z0,z1', serviceUrl.z1",
    );
    let file = keys + &route("lb://api", "");
    let gateway = Gateway::start(&file);
    await_instances(&gateway, &[&a]);
    eureka.instances.lock().unwrap()[0]["vipAddress"] = json!("other");
    await_instances(&gateway, &[&a, &b]);
    let bare = json!({"applications": {"application": {"name": "API"}}}).to_string();
    *eureka.nonsense.lock().unwrap() = Some(format!(
        "HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n{bare}",
        bare.len()
    ));
    gateway.await_log("lists no instance");
    assert_refused(
        &file.replace("region: eu", "region: us"),
        "neither `defaultZone`",
    );
}

#[test]
fn nacos_keeps_to_its_namespace_and_group_and_follows_weights() {
    let nacos = Nacos::start();
    let [a, b, other] = ["a", "b", "other"].map(Backend::saying);
    nacos.instance(
        "POST",
        "api",
        a.port,
        &format!("{}&weight=0.5", Nacos::OURS),
    );
    nacos.instance(
        "POST",
        "api",
        b.port,
        &format!("{}&weight=1.5", Nacos::OURS),
    );
    for elsewhere in [
        "namespaceId=prod",
        "groupName=SHOP",
        &format!("{}&enabled=false", Nacos::OURS),
    ] {
        nacos.instance("POST", "api", other.port, elsewhere);
    }
    let gateway = gateway_on(&nacos);
    await_instances(&gateway, &[&a, &b]);
    assert_eq!(answers(&gateway, &[], 8).matches('b').count(), 6);
    let refused = Gateway::start(
        &(nacos.keys().replace(PASSWORD, "not-the-password") + &route("lb://api", "")),
    );
    refused.await_log("the login failed");
    assert!(!(refused.log() + &status(&refused).to_string()).contains("not-the-password"));
}

#[test]
fn nacos_3_is_found_out_and_a_refused_token_is_replaced() {
    let backend = Backend::saying("a");
    let logins = std::sync::atomic::AtomicU32::new(0);
    let instance = json!({"ip": "127.0.0.1", "port": backend.port, "weight": 1.0, "healthy": true, "enabled": true});
    let nacos = Backend::new(move |request, connection| {
        let mut refuse = |status| {
            connection.answer(status, "");
        };
        let answer = match request.target().split('?').next().unwrap() {
            "/nacos/v3/auth/user/login" if request.text() == "username=ann&password=a%26b" => {
                let number = logins.fetch_add(1, std::sync::atomic::Ordering::Relaxed);
                json!({"accessToken": format!("t{number}"), "tokenTtl": 18_000})
            }
            path if !path.starts_with("/nacos/v3") => return refuse(410),
            _ if ["", "Bearer t0"].contains(&&*request.header("authorization")) => {
                return refuse(403);
            }
            "/nacos/v3/client/ns/instance/list" => {
                json!({"code": 0, "message": "success", "data": [instance]})
            }
            _ => {
                json!({"code": 0, "data": {"pageItems": [{"name": "api", "groupName": "DEFAULT_GROUP"}]}})
            }
        };
        connection.answer(200, &answer.to_string());
    });
    let gateway = Gateway::start(&format!(
        "spring.cloud.nacos.discovery: {{server-addr: '{nacos}', username: ann, password: a&b}}
spring.cloud.gateway: {{routes: [], discovery.locator.enabled: true}}"
    ));
    until("the service has a route", || {
        gateway.get("/api/").text() == "a"
    });
}

#[test]
fn nonsense_from_a_registry_leaves_the_last_list_and_an_empty_list_is_believed_in_time() {
    let eureka = Eureka::start();
    let backend = Backend::saying("a");
    eureka.add("api", backend.port);
    eureka.register("api", free_port(), "OUT_OF_SERVICE", json!({}));
    let gateway = gateway_on(&eureka);
    await_instances(&gateway, &[&backend]);
    let whole = |body: &str| {
        format!(
            "HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n{body}",
            body.len()
        )
    };
    let odd = json!({"name": "API", "instance": {"hostName": "a/b@c", "status": "UP", "port": {"$": "80"}}});
    for (nonsense, error) in [
        (whole(r#"{"applications": {}}"#), "not the JSON"),
        (
            whole(&json!({"applications": {"application": odd}}).to_string()),
            "is usable",
        ),
        (
            "HTTP/1.1 200 OK\r\nContent-Length: 99999999999\r\n\r\n".to_owned(),
            "too large",
        ),
    ] {
        *eureka.nonsense.lock().unwrap() = Some(nonsense);
        until(error, || {
            status(&gateway)["error"].to_string().contains(error)
        });
        assert_eq!(gateway.get("/").text(), "a");
    }
    assert!(gateway.metric("tidegate_discovery_errors_total", &["eureka"]) >= 3.0);
    eureka.remove("api", backend.port);
    let emptied = Instant::now();
    *eureka.nonsense.lock().unwrap() = Some(whole(r#"{"applications": {"apps__hashcode": ""}}"#));
    until("the old instance has served for a while", || {
        let is_over = emptied.elapsed() > Duration::from_secs(20);
        assert!(is_over || gateway.get("/").status == 200);
        is_over
    });
    until("the service is empty", || gateway.get("/").status == 503);
}

#[test]
fn a_gateway_starts_while_its_registry_is_silent_and_check_and_explain_never_ask_it() {
    let eureka = Eureka::start();
    let backend = Backend::saying("a");
    let file = eureka.keys()
        + "spring.cloud.gateway.discovery.locator.enabled: true\n"
        + &route("lb://api", "");
    assert!(check(&file).text.contains("is valid: 1 route\n"));
    assert!(
        offline(&[("gateway.yaml", &file)], &["explain", "/x"]).contains("Sent: GET lb://api/x")
    );
    assert!(eureka.backend.seen().is_empty());
    *eureka.nonsense.lock().unwrap() = Some(String::new());
    let gateway = Gateway::start(&file);
    assert_eq!(gateway.get("/").failure(), "503 no_instance");
    eureka.add("api", backend.port);
    *eureka.nonsense.lock().unwrap() = None;
    until("the instance is found", || gateway.get("/").status == 200);
}

#[test]
fn each_address_of_a_name_is_an_instance_and_a_plain_uri_follows_its_name() {
    let dns = Dnsmasq::start(&["host-record=api.shop.test,127.0.0.2"]);
    let port = free_port();
    let [old, new] = [2, 3].map(|host| Node::at(([127, 0, 0, host], port).into()));
    let uri = format!("http://api.shop.test:{port}");
    let plain = Gateway::start(&(dns.keys() + &route(&uri, "")));
    let balanced = Gateway::start(&(dns.keys() + &service(format!("dns: '{uri}'"))));
    until("the name resolves", || {
        plain.get("/").text() == old.address.to_string()
    });
    dns.serve(&[
        "host-record=api.shop.test,127.0.0.2",
        "host-record=api.shop.test,127.0.0.3,::1",
    ]);
    await_instances(
        &balanced,
        &[
            old.to_string(),
            new.to_string(),
            format!("http://[::1]:{port}"),
        ],
    );
    // The old address still answers, and the pooled connection to it stays busy.
    dns.serve(&["host-record=api.shop.test,127.0.0.3"]);
    let mut connection = plain.connect();
    until("the new address is used", || {
        connection.get("/").text() == new.address.to_string()
    });
    await_instances(&balanced, &[&new]);
    dns.stop();
    until("the outage shows", || {
        status(&balanced)["error"].is_string()
    });
    assert_eq!([plain.get("/").status, balanced.get("/").status], [200; 2]);
}

#[test]
fn srv_records_give_weights_and_standbys() {
    let light = Node::start();
    let heavy = Node::start();
    let standby = Backend::saying("standby");
    let records = [
        (light.address.port(), "1,10"),
        (heavy.address.port(), "1,30"),
        (standby.port, "2,10"),
    ]
    .map(|(port, rank)| format!("srv-host=_api._tcp.shop.test,node.shop.test,{port},{rank}"));
    let dns = Dnsmasq::start(&[
        &records[0],
        &records[1],
        &records[2],
        "host-record=node.shop.test,127.0.0.1",
    ]);
    let gateway = Gateway::start(&(dns.keys() + &service("srv: 'http://_api._tcp.shop.test'")));
    until("the records are found", || each(&gateway, "uri").len() == 3);
    answers(&gateway, &[], 8);
    assert_eq!(light.served(), 2);
    assert_eq!(heavy.served(), 6);
    drop((light, heavy));
    assert_eq!(gateway.get("/").text(), "standby");
    assert_eq!(
        standby.last().header("host"),
        format!("node.shop.test:{}", standby.port)
    );
}

#[test]
fn a_file_that_lists_its_services_leaves_its_registry_alone() {
    let file =
        "spring.cloud.nacos.discovery.server-addr: ${NOT_SET_ANYWHERE}\neureka.client.enabled: true
spring.cloud.gateway.discovery.locator: {enabled: true, url-expression: uri}
acknowledge: [spring.cloud.gateway.discovery]\n";
    let output = check(file.to_owned() + &service("instances: ['http://127.0.0.1:1']"));
    assert!(
        output.code == 0 && output.text.contains("`eureka`, `spring.cloud.nacos`"),
        "{}",
        output.text
    );
    assert_refused(&(file.to_owned() + &service("")), "two registries");
}

#[test]
fn a_script_calls_a_service_that_only_the_registry_knows() {
    let eureka = Eureka::start();
    let accounts = Backend::saying("known");
    eureka.add("accounts", accounts.port);
    let gateway = crate::scripts::start_own(
        "",
        &(eureka.keys() + &route("no://op", "Own")),
        "return {status = 200, body = http.get('lb://accounts/check', {timeout = 30}).body}",
    );
    assert_eq!(gateway.get("/").text(), "known");
}
