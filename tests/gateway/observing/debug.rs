//! `log.level`, and the hints that the log gives.

use super::*;
use crate::upstreams::registries::{Consul, PASSWORD, Registry};

#[test]
fn debug_comes_and_goes_with_a_reload_and_explains_without_a_secret() {
    let consul = Consul::start();
    let redis = Redis::with(&format!("user app on >{PASSWORD} ~* +@all"));
    let backend = Backend::obedient();
    let file = |level: &str, filters: &str| {
        format!(
            "log.level: {level}\n{}{}services.api: {{health: {{path: '/health?code={PASSWORD}', interval: 500ms}}}}\n{}",
            consul.keys(),
            redis.section(&format!("username: app, password: {PASSWORD}")),
            route("lb://api", filters)
        )
    };
    let mut gateway = Gateway::start(&file("info", ""));
    assert!(!gateway.log().contains("DEBUG"));
    let filter = format!("'SetRequestHeader=Authorization, Bearer {PASSWORD}'");
    let connections = || {
        let stats = redis.call::<redis::InfoDict>("INFO stats");
        stats.get::<usize>("total_connections_received").unwrap()
    };
    let connections_before = connections();
    gateway.reload(&file("debug", &filter));
    consul.add("api", backend.port);
    gateway.await_log(&format!("DEBUG {backend} has joined api in consul"));
    gateway.await_log(&format!("a health check of {backend} passed"));
    gateway.get(&format!("/?key={PASSWORD}/503"));
    let logged = gateway.log().matches("connected to Redis").count();
    assert!(logged <= connections() - connections_before);
    redis.call::<()>("CLIENT KILL USER app");
    for words in [
        "gateway.yaml has changed",
        "route api has other filters",
        "consul lists 1 for api",
        "ended in status 503, 1 in a row",
        "connected to Redis at 127.0.0.1",
    ] {
        gateway.await_log(words);
    }
    let log = gateway.log();
    assert!(!log.contains(PASSWORD), "{log}");

    gateway.reload(&file("warn", ""));
    let drain = format!("PUT /api/drains/api/127.0.0.1:{}?force=true", backend.port);
    gateway.admin(&drain, "");
    gateway.await_log("is drained");
    gateway.admin("POST /api/reload", "");
    gateway.signal(rustix::process::Signal::TERM);
    gateway.exit_code();
    let log = gateway.log();
    let since = log.split_once("is drained").unwrap().1;
    assert!(
        !since.contains("DEBUG") && !since.contains("INFO"),
        "{since}"
    );

    let tokenless = format!(
        "spring.cloud.consul: {{host: 127.0.0.1, port: {}}}\n",
        consul.0.port
    );
    let gateway = Gateway::start(&(tokenless + &route("lb://api", "")));
    assert_eq!(gateway.get("/").failure(), "503 no_instance");
    let hint = "if it has access control, set `spring.cloud.consul.discovery.acl-token`";
    gateway.await_log(hint);
    assert!(gateway.command(&["services"]).text.contains(hint));
}

#[test]
fn debug_lets_no_library_speak() {
    let file = format!(
        "log.level: debug\ndatabase: '{}'\n",
        new_database(Sql::Postgres)
    );
    let backend = Backend::manual();
    let uri = format!("https://127.0.0.1:{}", backend.port);
    let gateway = Gateway::start(&(file + &route(uri, "")));
    let mut client = gateway.connect();
    client.begin("GET /", &[], "");
    backend.accept().answer(400, "no TLS here");
    client.read();
    gateway.admin("POST /api/reload", "");
    gateway.await_log("reloaded");
    let log = gateway.log();
    let debug: Vec<_> = log
        .lines()
        .filter(|line| line.contains(" DEBUG "))
        .collect();
    assert!(
        debug.len() == 1 && debug[0].ends_with("since that was asked for"),
        "{log}"
    );
}

#[test]
fn a_level_that_does_not_exist_is_an_error() {
    let output = crate::check::check("routes: []\nlog.level: trace");
    assert!(
        output.code == 2 && output.text.contains("error, warn, info or debug"),
        "{}",
        output.text
    );
}
