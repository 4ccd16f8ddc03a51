//! Moving on from a refusal, ejection, and active checks.

use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering};
use std::time::Instant;

use super::node::Node;
use super::*;

#[test]
fn killing_one_of_three_fails_only_the_requests_in_flight_on_it() {
    let _turn = alone();
    let nodes = [(); 3].map(|()| Node::start());
    let gateway = Gateway::start(&service(instances(&nodes)));
    let [victim, other, _third] = nodes;
    let mut dead_at = None;
    let results = under_load(&[&gateway], "/", || {
        until("there is load", || victim.served() > 200);
        drop(victim);
        dead_at = Some(Instant::now());
        let before = other.served();
        assert!((0..30).all(|_| post(&gateway, "/", "pay").text().ends_with("pay")));
        until("the load has gone on", || other.served() > before + 300);
    });
    let failed: Vec<_> = results
        .iter()
        .filter(|(_, status)| *status != 200)
        .collect();
    println!("{} of {} requests failed", failed.len(), results.len());
    assert!(
        failed.len() <= 2 && failed.iter().all(|(sent, _)| Some(*sent) < dead_at),
        "{failed:?}"
    );
}

#[test]
fn a_refused_post_moves_on_whole_and_one_that_was_sent_does_not() {
    let backend = Backend::obedient();
    let [dead, deader] = [(); 2].map(|()| format!("http://127.0.0.1:{}", free_port()));
    let gateway = Gateway::start(&service(instances(&[dead, deader, backend.to_string()])));
    let body = "x".repeat(300_000);
    assert_eq!(post(&gateway, "/", &body).status, 200);
    let seen = backend.last();
    assert_eq!(
        [
            seen.text(),
            seen.header("host"),
            seen.header("x-forwarded-for")
        ],
        [
            body,
            format!("127.0.0.1:{}", backend.port),
            "127.0.0.1".into()
        ]
    );
    assert_eq!(gateway.metric("tidegate_service_failovers_total", &[]), 2.0);
    let rude = Backend::new(|_, connection| {
        connection
            .0
            .get_ref()
            .shutdown(std::net::Shutdown::Both)
            .ok();
    });
    gateway.reload(&service(instances(&[&rude, &backend])));
    assert_eq!(post(&gateway, "/", "pay").failure(), "502 upstream_broke");
    assert_eq!(backend.seen().len(), 1);
}

#[test]
fn a_request_whose_pooled_connection_dies_with_its_instance_moves_on() {
    let listener = std::net::TcpListener::bind(("127.0.0.1", free_port())).unwrap();
    let other = Backend::saying("other");
    let uris = [
        format!("http://{}", listener.local_addr().unwrap()),
        other.to_string(),
    ];
    let gateway = Gateway::start(&service(instances(&uris)));
    let mut client = gateway.connect();
    client.begin("GET /", &[], "");
    let mut pooled = Connection::over(listener.accept().unwrap().0);
    pooled.read();
    pooled.answer(200, "");
    client.read();
    client.get("/");
    client.begin("OPTIONS /", &["X-A: 1"], "body");
    pooled.read();
    socket2::SockRef::from(&listener)
        .shutdown(std::net::Shutdown::Both)
        .unwrap();
    drop(pooled);
    assert_eq!(
        [
            client.read().text(),
            other.last().text(),
            other.last().header("x-a")
        ],
        ["other", "body", "1"]
    );
}

#[test]
fn a_failing_instance_is_ejected_across_a_reload_and_the_last_ones_are_still_tried() {
    let bad = Backend::new(|_, connection| {
        connection.answer(503, "b");
    });
    let good = Node::start();
    let file = service(
        instances(&[bad.to_string(), good.to_string()]) + ", health: {failures: 2, ejection: 1h}",
    );
    let gateway = Gateway::start(&file);
    assert_eq!(
        gateway.statuses("/", 7),
        [503, 200, 503, 200, 200, 200, 200]
    );
    gateway.reload(&file);
    assert_eq!(gateway.statuses("/", 4), [200; 4]);
    assert_eq!(each(&gateway, "health"), ["ejected", "healthy"]);
    assert_eq!(each(&gateway, "requests"), [2, 9]);
    assert_eq!(each(&gateway, "failures"), [2, 0]);
    let address = good.address;
    drop(good);
    assert_eq!(gateway.get("/").text(), "b");
    assert_eq!(each(&gateway, "health"), ["ejected"; 2]);
    let _again = Node::at(address);
    until("it is tried", || gateway.get("/").status == 200);
    assert_eq!(gateway.statuses("/", 4), [200; 4]);
    gateway.admin("DELETE /api/services/api", "");
    assert!(!each(&gateway, "health").contains(&"ejected".into()));
}

#[test]
fn an_ejected_instance_returns_with_a_small_share() {
    let steady = Node::start();
    let address = Node::start().address;
    let uris = [format!("http://{address}"), steady.to_string()];
    let gateway = Gateway::start(&service(
        instances(&uris) + ", health: {ejection: 100ms, ramp-up: 1h}",
    ));
    gateway.get("/");
    let back = Node::at(address);
    until("its ejection ends", || {
        each(&gateway, "health")[0] != "ejected"
    });
    assert_ne!(each(&gateway, "health")[0], "returning");
    gateway.statuses("/", 400);
    assert_eq!(each(&gateway, "health")[0], "returning");
    assert!((10..100).contains(&back.served()), "{}", back.served());
}

#[test]
fn active_checks_take_an_instance_out_and_back_under_our_keys_and_springs() {
    let health = Arc::new(AtomicU16::new(200));
    let own = health.clone();
    let steady = Backend::saying("s");
    let moody = Backend::new(move |request, connection| {
        connection.answer(
            if request.target() == "/well" {
                own.load(Ordering::Relaxed)
            } else {
                200
            },
            "m",
        );
    });
    let ours = service(
        instances(&[&moody, &steady]) + ", health: {path: /well, interval: 20ms, timeout: 20s}",
    );
    let springs = format!(
        "spring.cloud:
  discovery.client.simple.instances.api: [{{uri: '{moody}'}}, {{uri: '{steady}'}}]
  loadbalancer: {{configurations: health-check, health-check: {{interval: 20ms, path.api: /well}}}}\n{}",
        route("lb://api", "")
    );
    for file in [ours, springs] {
        let gateway = Gateway::start(&file);
        health.store(500, Ordering::Relaxed);
        until("it is down", || each(&gateway, "health")[0] == "down");
        assert_eq!(answers(&gateway, &[], 4), "ssss");
        health.store(200, Ordering::Relaxed);
        until("it is back", || gateway.get("/").text() == "m");
    }
}

#[test]
fn a_removed_instance_finishes_its_requests() {
    let old = Backend::manual();
    let new = Backend::saying("new");
    let gateway = Gateway::start(&service(instances(&[&old])));
    let mut client = gateway.connect();
    client.begin("GET /", &[], "");
    let mut upstream = old.take_request();
    upstream.send("HTTP/1.1 200 OK\r\nContent-Length: 3\r\n\r\no");
    let head = client.read_head().unwrap();
    assert_eq!(each(&gateway, "inFlight"), [1]);
    gateway.reload(&service(instances(&[&new])));
    assert_eq!(gateway.get("/").text(), "new");
    upstream.send("ld");
    assert_eq!(client.read_body(head).unwrap().text(), "old");
    gateway.await_metric("tidegate_service_in_flight", 0.0);
}

/// Answers every request to any loopback address at its port, and keeps each connection open.
fn backend_at_every_address(checks: Arc<AtomicU16>) -> u16 {
    let socket = socket2::Socket::new(socket2::Domain::IPV4, socket2::Type::STREAM, None).unwrap();
    socket.bind_device(Some(b"lo")).unwrap();
    socket
        .bind(&std::net::SocketAddr::from(([0; 4], 0)).into())
        .unwrap();
    socket.listen(1024).unwrap();
    let listener = std::net::TcpListener::from(socket);
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let checks = checks.clone();
            std::thread::spawn(move || {
                let mut connection = Connection::over(stream);
                while let Some(request) = connection.try_read() {
                    checks.fetch_add(u16::from(request.target() == "/health"), Ordering::Relaxed);
                    connection.answer(200, "");
                }
            });
        }
    });
    port
}

#[test]
fn a_thousand_instances_are_checked_within_1024_descriptors() {
    let _turn = alone();
    let checks = Arc::<AtomicU16>::default();
    let port = backend_at_every_address(checks.clone());
    let mut file = "services:\n".to_owned();
    let mut routes = "routes:\n".to_owned();
    for service in 0..20 {
        let uris: Vec<_> = (1..=50)
            .map(|host| format!("http://127.1.{service}.{host}:{port}"))
            .collect();
        file += &format!(
            "  s{service}: {{{}, health: {{path: /health, interval: 1h, timeout: 20s}}}}\n",
            instances(&uris)
        );
        routes += &format!("- {{uri: 'lb://s{service}', predicates: [Path=/{service}]}}\n");
    }
    let gateway = Gateway::start_with(|directory, command| {
        std::fs::write(
            directory.join("gateway.yaml"),
            Gateway::file(&(file + &routes)),
        )
        .unwrap();
        *command = std::process::Command::new("prlimit");
        command
            .arg("--nofile=1024")
            .arg(binary())
            .arg("run")
            .current_dir(directory);
        command
            .stdout(std::process::Stdio::null())
            .stderr(std::fs::File::create(directory.join("log")).unwrap());
    });
    until("every instance is checked", || {
        checks.load(Ordering::Relaxed) == 1000
    });
    let descriptors = std::fs::read_dir(format!("/proc/{}/fd", gateway.pid().as_raw_nonzero()))
        .unwrap()
        .count();
    assert!(descriptors < 250, "{descriptors}");
    assert_eq!(gateway.statuses("/7", 50), [200; 50]);
    assert_eq!(gateway.metric("tidegate_service_ejections_total", &[]), 0.0);
}
