//! `server.ssl.acme`, and what is told of certificates.

mod pebble;

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use serde_json::Value;

use self::pebble::Pebble;
use crate::support::*;

const NAME: &str = "api.shop.test";
const EXPIRY: &str = "tidegate_certificate_expiry_timestamp_seconds";
const FAILURES: &str = "tidegate_certificate_order_failures";

fn served() -> String {
    route("no://op", "'Respond=200, served'")
}

fn ssl_health(gateway: &Gateway) -> Value {
    gateway.admin("GET /actuator/health", "").json()["components"]["ssl"].take()
}

fn issued(gateways: &[&Gateway]) -> f64 {
    let orders =
        |gateway: &&Gateway| gateway.metric("tidegate_certificate_orders_total", &["issued"]);
    gateways.iter().map(orders).sum()
}

/// Makes most of the certificate's life lie behind it, as far as its record knows.
fn make_due(database: &str) {
    let record = "convert_from(content, 'UTF8')::jsonb - 'waitsUntil'";
    let aged =
        format!(r#"jsonb_set({record}, '{{certificate,notBefore}}', '"1900-01-01T00:00:00Z"')"#);
    query(
        database,
        &format!(
            "UPDATE gateway_settings SET version = version + 1, content = convert_to({aged}::text, 'UTF8') \
             WHERE name LIKE 'acme-domain:%'"
        ),
    );
}

/// Brings back the record of the table `backup`, as if its certificate had ended since.
fn restore_expired(database: &str) {
    let record = "convert_from(backup.content, 'UTF8')::jsonb - 'waitsUntil'";
    let expired =
        format!(r#"jsonb_set({record}, '{{certificate,notAfter}}', '"2000-01-01T00:00:00Z"')"#);
    query(
        database,
        &format!(
            "UPDATE gateway_settings own SET version = version + 1, content = convert_to({expired}::text, 'UTF8') \
             FROM backup WHERE own.name = backup.name AND own.name LIKE 'acme-domain:%'"
        ),
    );
}

/// A balancer that passes a challenge to every gateway, and answers only if they agree.
fn balancer(ports: [u16; 2]) -> Backend {
    Backend::new(move |request, connection| {
        let host = format!("Host: {}", request.header("host"));
        let [first, second] = ports.map(|port| {
            until("the gateway listens", || {
                std::net::TcpStream::connect(("127.0.0.1", port)).is_ok()
            });
            let target = format!("GET {}", request.target());
            Connection::to(port)
                .begin(&target, &[&host], "")
                .read()
                .text()
        });
        connection.answer(if first == second { 200 } else { 500 }, &first);
    })
}

#[test]
fn a_fleet_orders_once_and_keeps_serving_through_renewals_and_outages() {
    let mut postgres = Server::start(Sql::Postgres, &[]);
    let database = postgres.create("fleet");
    let plain_ports = [free_port(), free_port()];
    let mut pebble = Pebble::start(balancer(plain_ports).port);
    let client = pebble.client();
    let acme = pebble.section(&format!("domains: [{NAME}]"));
    let [mut first, second] = plain_ports.map(|port| {
        let server =
            format!("server: {{plain-port: {port}, redirect-to-https: true, ssl.acme: {acme}}}");
        Gateway::start(&format!(
            "{}{server}\ndatabase: {database}\nshared-routes: false",
            served()
        ))
    });
    let fleet = [&first, &second];
    let original = client.await_new(&fleet, NAME, &[]);
    assert_eq!(issued(&fleet), 1.0);
    assert_eq!(ssl_health(&second)["status"], "UP");
    assert!(second.metric(EXPIRY, &[NAME, "acme"]) > jiff::Timestamp::now().as_second() as f64);
    query(
        &database,
        "CREATE TABLE backup AS SELECT name, content FROM gateway_settings",
    );
    let stranger = Connection::to(plain_ports[0]).get("/.well-known/acme-challenge/other");
    assert_eq!(stranger.status, 308);

    let is_done = AtomicBool::new(false);
    let deadline = Instant::now() + 2 * TIMEOUT;
    let renewed = std::thread::scope(|scope| {
        for gateway in fleet {
            let (client, is_done) = (&client, &is_done);
            scope.spawn(move || {
                while !is_done.load(Ordering::Relaxed) && Instant::now() < deadline {
                    assert!(client.visit(gateway, NAME).is_some(), "a request failed");
                }
            });
        }
        make_due(&database);
        let renewed = client.await_new(&fleet, NAME, &original);
        is_done.store(true, Ordering::Relaxed);
        renewed
    });
    assert_eq!(issued(&fleet), 2.0);

    pebble.stop();
    restore_expired(&database);
    for gateway in fleet {
        until("the failure shows", || {
            gateway.metric(FAILURES, &[NAME]) > 0.0
        });
        let health = ssl_health(gateway);
        assert_eq!(health["status"], "DOWN");
        assert!(
            health.to_string().contains("connection_refused"),
            "{health}"
        );
        assert_eq!(client.visit(gateway, NAME).as_ref(), Some(&renewed));
    }

    // The issuer has forgotten the account too.
    pebble.restart();
    let client = pebble.client();
    let latest = client.await_new(&fleet, NAME, &[]);
    assert_eq!(first.metric(FAILURES, &[]), 0.0);
    assert!(
        !first.log().contains("PRIVATE KEY") && !ssl_health(&first).to_string().contains("BEGIN")
    );

    until("the copy is on disk", || {
        let files = std::fs::read_dir(first.path("data")).unwrap().flatten();
        let copies = files.filter(|file| {
            file.file_name()
                .to_string_lossy()
                .starts_with("certificates-")
        });
        let end = &ssl_health(&first)["details"]["certificates"][0]["expireTime"];
        let mut texts = copies.filter_map(|file| std::fs::read_to_string(file.path()).ok());
        texts.any(|text| text.contains(end.as_str().unwrap()))
    });
    postgres.kill();
    first.signal(rustix::process::Signal::KILL);
    first.restart();
    assert_eq!(client.visit(&first, NAME), Some(latest));
}

#[test]
fn short_domains_need_only_a_dns_record() {
    for engine in [Sql::Sqlite, Sql::MySql8] {
        let port = free_port();
        let pebble = Pebble::start(port);
        let client = pebble.client();
        let database = new_database(engine);
        let file = |domains: &str| {
            let server = format!("server: {{port: {port}, ssl.acme: {}}}", pebble.section(""));
            format!(
                "{}{server}\ndatabase: {database}\nshortlinks.domains: [{domains}]",
                served()
            )
        };
        let mut gateway = Gateway::start(&file("absent.test, go.shop.test, localhost"));
        let first = client.await_new(&[&gateway], "go.shop.test", &[]);
        until("the refusal shows", || {
            gateway.metric(FAILURES, &["absent.test"]) == 1.0
        });
        let health = ssl_health(&gateway)["details"]["certificates"].take();
        assert_eq!(health.as_array().unwrap().len(), 2);
        assert!(
            health[0]["error"]
                .as_str()
                .unwrap()
                .contains("the issuer says"),
            "{health}"
        );

        gateway.reload(&file("go.shop.test, Bücher.shop.test"));
        client.await_new(&[&gateway], "xn--bcher-kva.shop.test", &[]);
        assert_eq!(gateway.metric(FAILURES, &[]), 0.0);

        gateway.signal(rustix::process::Signal::KILL);
        gateway.restart();
        assert_eq!(client.visit(&gateway, "go.shop.test"), Some(first));
        assert_eq!(issued(&[&gateway]), 0.0);
    }
}

#[test]
fn a_files_expiry_is_a_metric() {
    let file = |name: &str, year| {
        let mut params = rcgen::CertificateParams::new([name.to_owned()]).unwrap();
        params.not_after = rcgen::date_time_ymd(year, 1, 1);
        let key = rcgen::KeyPair::generate().unwrap();
        let pem = params.self_signed(&key).unwrap().pem() + &key.serialize_pem();
        format!("{}server.ssl.certificate: {pem:?}", served())
    };
    let gateway = Gateway::start(&file("old.test", 2000));
    assert_eq!(gateway.metric(EXPIRY, &["old.test", "file"]), 946_684_800.0);
    assert_eq!(ssl_health(&gateway)["status"], "DOWN");
    gateway.reload(&file("new.test", 2100));
    assert_eq!(gateway.metric(EXPIRY, &[]), 4_102_444_800.0);
    assert_eq!(ssl_health(&gateway)["status"], "UP");
}

#[test]
fn check_and_explain_call_no_issuer() {
    let issuer = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    issuer.set_nonblocking(true).unwrap();
    let address = issuer.local_addr().unwrap();
    let directory = tempfile::tempdir().unwrap();
    let command = |scheme, keys, arguments: &[&str]| {
        let acme = format!("server.ssl.acme: {{directory: '{scheme}://{address}/dir', {keys}}}");
        std::fs::write(directory.path().join("gateway.yaml"), served() + &acme).unwrap();
        run(directory.path(), arguments)
    };
    for arguments in [
        &["check"][..],
        &["explain", "/.well-known/acme-challenge/a"],
    ] {
        let output = command("https", "domains: a.test", arguments);
        assert_eq!(output.code, 0, "{}", output.text);
    }
    for (scheme, keys, message) in [
        ("https", "domains: ['*.a.test']", "a wildcard needs"),
        ("https", "domains: [10.0.0.1]", "must be a domain"),
        ("https", "domains: ['https://a.test']", "no scheme"),
        ("https", "domain: a.test", "there is no domain"),
        (
            "https",
            "domains: a.test, email: ops",
            "must be one address",
        ),
        ("http", "domains: a.test", "must be an https URL"),
    ] {
        let output = command(scheme, keys, &["check"]);
        assert!(
            output.code != 0 && output.text.contains(message),
            "{}",
            output.text
        );
        assert_eq!(
            output.text.contains("there is no domain"),
            message == "there is no domain"
        );
    }
    assert!(issuer.accept().is_err());
    assert!(!directory.path().join("data").exists());
}
