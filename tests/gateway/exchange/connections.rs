//! Pools, timeouts, and the limits on connections.

use super::*;

#[test]
fn an_early_answer_reaches_the_client_and_its_connection_is_not_reused() {
    let backend = Backend::manual();
    let gateway = Gateway::start(&format!("server: {{workers: 1}}\n{}", route(&backend, "")));
    let mut client = gateway.connect();
    client.begin("POST /", &["Content-Length: 1000"], "part");
    let mut first = backend.accept();
    first.read_head();
    first.answer(413, "too much");
    assert_eq!(client.read().status, 413);
    let mut next = gateway.connect();
    next.begin("GET /next", &[], "");
    backend.take_request().answer(200, "fresh");
    assert_eq!(next.read().text(), "fresh");
}

#[test]
fn a_client_that_leaves_cancels_the_upstream_call() {
    let backend = Backend::manual();
    let gateway = proxy_to(&backend);
    for pipelined in ["", "GET /second HTTP/1.1\r\n"] {
        let mut client = gateway.connect();
        client.begin("GET /", &[], "");
        let mut upstream = backend.take_request();
        client.send(pipelined);
        drop(client);
        assert!(upstream.is_closed());
    }
    assert_eq!(
        gateway.logged(|line| line["status"] == 499)["reason"],
        "client_gone"
    );
}

#[test]
fn pooled_connections_are_reused_and_a_stale_one_is_resent_on_only_when_that_is_safe() {
    let backend = Backend::manual();
    let gateway = proxy_to(&backend);
    let mut client = gateway.connect();
    client.begin("GET /1", &[], "");
    let mut pooled = backend.take_request();
    pooled.answer(200, "1");
    assert_eq!(client.read().text(), "1");

    client.begin("PUT /2", &[], "body");
    assert_eq!(pooled.read().target(), "/2");
    drop(pooled);
    let mut fresh = backend.accept();
    assert_eq!(fresh.read().text(), "body");
    fresh.answer(200, "2");
    assert_eq!(client.read().text(), "2");

    client.begin("POST /3", &[], "pay");
    fresh.read();
    drop(fresh);
    assert_eq!(client.read().failure(), "502 upstream_broke");
}

#[test]
fn a_pooled_connection_that_has_spoken_or_closed_is_not_handed_out() {
    let backend = Backend::manual();
    let gateway = proxy_to(&backend);
    let mut client = gateway.connect();
    const POISON: &str = "HTTP/1.1 200 OK\r\nContent-Length: 6\r\n\r\npoison";
    let mut still_open = Vec::new();
    // What comes with the answer, what comes after it, and whether the upstream then closes.
    for (with, after, closes) in [
        ("", POISON, true),
        ("", "", true),
        ("", POISON, false),
        (POISON, "", false),
        ("", "", false),
    ] {
        client.begin("POST /", &[], "x");
        let mut upstream = backend.take_request();
        upstream.send(format!(
            "HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nright{with}"
        ));
        assert_eq!(client.read().text(), "right");
        upstream.send(after);
        if closes {
            upstream
                .0
                .get_ref()
                .shutdown(std::net::Shutdown::Write)
                .unwrap();
        }
        still_open.push(upstream);
        // A request that goes nowhere lets the gateway see what has arrived.
        assert_eq!(client.get("/a/..;/").status, 400);
    }
}

#[test]
fn slow_and_idle_clients_are_timed_out_and_the_upstream_is_not_blamed() {
    let backend = Backend::saying("ok");
    let timeouts = "server: {header-timeout: 200ms, idle-timeout: 2s, stall-timeout: 400ms}\nhttpclient: {response-timeout: 100ms}\n";
    let gateway = Gateway::start(&format!("{timeouts}{}", route(&backend, "")));
    assert_eq!(
        gateway
            .connect()
            .send("GET / HTTP/1.1\r\nHost")
            .read()
            .failure(),
        "408 client_timeout"
    );
    assert_eq!(
        gateway
            .connect()
            .begin("POST /", &["Content-Length: 9"], "part")
            .read()
            .failure(),
        "408 client_timeout"
    );
    assert!(gateway.connect().is_closed());
}

#[test]
fn connections_beyond_the_maximum_get_a_503_until_others_close() {
    let backend = Backend::saying("ok");
    let capped = Gateway::start(&format!(
        "server: {{max-connections: 4}}\n{}",
        route(&backend, "")
    ));
    let held: Vec<_> = (0..4).map(|_| capped.connect()).collect();
    capped.await_metric("tidegate_connections", 4.0);
    assert_eq!(capped.connect().read().status, 503);
    drop(held);
    capped.await_metric("tidegate_connections", 0.0);
    assert_eq!(capped.get("/").status, 200);
}

#[test]
fn a_lack_of_descriptors_is_survived() {
    let backend = Backend::saying("ok");
    let starved = proxy_to(&backend);
    let few = rustix::process::Rlimit {
        current: Some(64),
        maximum: Some(64),
    };
    rustix::process::prlimit(Some(starved.pid()), rustix::process::Resource::Nofile, few).unwrap();
    let flood: Vec<_> = (0..200).map(|_| starved.connect()).collect();
    starved.await_log("Too many open files");
    drop(flood);
    until("it serves again", || starved.get("/").status == 200);
}

#[test]
fn every_worker_gets_connections() {
    let gateway = Gateway::start(&format!("server: {{workers: 4}}\n{}", route("no://op", "")));
    let switches = || {
        let threads = std::fs::read_dir(format!("/proc/{}/task", gateway.pid().as_raw_nonzero()))
            .unwrap()
            .flatten();
        let statuses = threads
            .map(|thread| std::fs::read_to_string(thread.path().join("status")).unwrap())
            .filter(|status| status.contains("worker-"));
        statuses
            .map(|status| {
                status
                    .lines()
                    .filter(|line| line.contains("ctxt_switches"))
                    .map(|line| line.split('\t').nth(1).unwrap().parse::<u32>().unwrap())
                    .sum()
            })
            .collect::<Vec<u32>>()
    };
    assert!((0..400).all(|_| gateway.get("/").status == 200));
    assert!(
        switches().len() == 4 && switches().iter().all(|&woken| woken > 40),
        "{:?}",
        switches()
    );
}
