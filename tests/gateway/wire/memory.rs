//! Memory and descriptors have a total, whatever clients do.

use std::io::Write;

use futures_util::future::join_all;

use super::{connect_http2, head, in_time, read_all};
use crate::support::*;

const MIB: usize = 1 << 20;
const BUFFERED: &str = "tidegate_buffer_memory_bytes";

fn with_budget(budget: &str, uri: impl std::fmt::Display, filters: &str) -> Gateway {
    Gateway::start(&format!(
        "server.max-buffer-memory: {budget}\n{}",
        route(uri, filters)
    ))
}

/// Reads a request's head and `length` bytes of its body.
fn receive(backend: &Backend, length: usize) -> Connection {
    let mut upstream = backend.accept();
    upstream.read_head().unwrap();
    let mut body = std::io::Read::take(&mut upstream.0, length as u64);
    assert_eq!(
        std::io::copy(&mut body, &mut std::io::sink()).unwrap(),
        length as u64
    );
    upstream
}

/// Sends all of a 1 MiB body but its last byte, and waits until the upstream has that.
fn unfinished_upload(gateway: &Gateway, backend: &Backend) -> [Connection; 2] {
    let mut client = gateway.connect();
    std::thread::scope(|scope| {
        let upstream = scope.spawn(|| receive(backend, MIB - 1));
        client.begin(
            "PUT /",
            &[&format!("Content-Length: {MIB}")],
            vec![1; MIB - 1],
        );
        [client, upstream.join().unwrap()]
    })
}

#[tokio::test]
async fn unfinished_http2_uploads_are_kept_for_a_retry_only_within_the_budget() {
    let backend = Backend::manual();
    let gateway = with_budget("8MB", &backend, "'Retry=1, BAD_GATEWAY, POST'");
    let before = gateway.resident_mib("VmRSS:");
    let mut client = connect_http2(gateway.port).await;
    let length = MIB.to_string();
    let mut streams = Vec::new();
    for _ in 0..100 {
        let (answer, mut upload) = client
            .send_request(head("POST", "/", &[("content-length", &length)]), false)
            .unwrap();
        upload.send_data(vec![1; MIB - 1].into(), false).unwrap();
        streams.push((answer, upload));
    }
    let receive_all = move || {
        std::thread::scope(|scope| {
            let readers: Vec<_> = (0..100)
                .map(|_| scope.spawn(|| receive(&backend, MIB - 1)))
                .collect();
            readers
                .into_iter()
                .map(|reader| reader.join().unwrap())
                .collect::<Vec<_>>()
        })
    };
    let mut upstreams = tokio::task::spawn_blocking(receive_all).await.unwrap();
    let grown = gateway.resident_mib("VmHWM:") - before;
    assert!(grown < 40, "{grown} MiB");
    for upstream in &mut upstreams {
        upstream.answer(200, "");
    }
    let answers = in_time(join_all(streams.iter_mut().map(|(answer, _)| answer))).await;
    assert!(
        answers
            .iter()
            .all(|answer| answer.as_ref().unwrap().status() == 200)
    );
}

#[test]
fn a_slow_upload_costs_tens_of_kilobytes() {
    let backend = Backend::manual();
    let gateway = Gateway::start(&route(&backend, ""));
    let _first = unfinished_upload(&gateway, &backend);
    let before = gateway.resident_mib("VmRSS:");
    let uploads: Vec<_> = (0..200)
        .map(|_| unfinished_upload(&gateway, &backend))
        .collect();
    let each = (gateway.resident_mib("VmRSS:").saturating_sub(before) << 10) / uploads.len() as u64;
    assert!(each < 60, "{each} KiB each");
}

#[test]
fn a_stalled_reader_costs_tens_of_kilobytes() {
    const READERS: usize = 150;
    let backend = Backend::manual();
    let gateway = with_budget("16MB", &backend, "");
    let before = gateway.resident_mib("VmRSS:");
    let stall = |_| {
        // A small window fills sooner, so the test moves less.
        let socket =
            socket2::Socket::new(socket2::Domain::IPV4, socket2::Type::STREAM, None).unwrap();
        socket.set_recv_buffer_size(4096).unwrap();
        socket.set_tcp_mss(1000).unwrap();
        socket
            .connect(&std::net::SocketAddr::from(([127, 0, 0, 1], gateway.port)).into())
            .unwrap();
        let mut client = Connection::over(socket.into());
        client.begin("GET /", &[], "");
        let mut upstream = backend.take_request();
        upstream.send("HTTP/1.1 200 OK\r\nContent-Length: 1000000000\r\n\r\n");
        upstream.0.get_ref().set_nonblocking(true).unwrap();
        [client, upstream]
    };
    let mut pairs: Vec<_> = (0..READERS).map(stall).collect();
    let piece = vec![0; 256 << 10];
    until("every download is stuck", || {
        let moved = pairs
            .iter_mut()
            .filter_map(|[_, upstream]| upstream.0.get_mut().write(&piece).ok())
            .count();
        moved == 0
    });
    let each = (gateway.resident_mib("VmRSS:").saturating_sub(before) << 10) / READERS as u64;
    assert!(each < 90, "{each} KiB each");
}

#[test]
fn a_filter_that_needs_a_whole_body_is_refused_past_the_budget() {
    let backend = Backend::saying("");
    let gateway = with_budget("1MB", &backend, "CacheRequestBody");
    let mut holder = gateway.connect();
    holder.begin("POST /", &["Content-Length: 700001"], vec![1; 700_000]);
    until("the body is held", || {
        gateway.metric(BUFFERED, &[]) >= 700_000.0
    });
    assert_eq!(
        gateway
            .connect()
            .begin("POST /", &[], vec![1; 700_000])
            .read()
            .failure(),
        "503 overloaded"
    );
    assert_eq!(holder.send("1").read().status, 200);
    gateway.await_metric(BUFFERED, 0.0);
    assert_eq!(
        gateway
            .connect()
            .begin("POST /", &[], vec![1; 700_000])
            .read()
            .status,
        200
    );
}

#[test]
fn copies_for_retries_leave_room_for_a_filter_that_needs_a_whole_body() {
    let slow = Backend::manual();
    let other = Backend::saying("");
    let routes = route(&slow, "'Retry=1, BAD_GATEWAY, PUT'").replace("Path=/**", "Method=PUT")
        + &format!(
            "- {{id: whole, uri: '{other}', predicates: [Method=POST], filters: [CacheRequestBody]}}"
        );
    let gateway = Gateway::start(&format!("server.max-buffer-memory: 4MB\n{routes}"));
    let _uploads: Vec<_> = (0..6).map(|_| unfinished_upload(&gateway, &slow)).collect();
    assert_eq!(
        gateway
            .connect()
            .begin("POST /", &[], vec![1; MIB])
            .read()
            .status,
        200
    );
}

#[test]
fn memory_is_given_back_after_a_burst() {
    let backend = Backend::manual();
    let gateway = Gateway::start(&route(&backend, "'Retry=1, BAD_GATEWAY, PUT'"));
    let before = gateway.resident_mib("VmRSS:");
    let uploads: Vec<_> = (0..80)
        .map(|_| unfinished_upload(&gateway, &backend))
        .collect();
    assert!(gateway.resident_mib("VmRSS:") > before + 60);
    drop(uploads);
    until("the memory is back", || {
        gateway.resident_mib("VmRSS:") < before + 20
    });
}

#[tokio::test]
async fn json_answers_are_edited_within_the_budget() {
    let json = format!(r#"{{"password":1,"text":"{}"}}"#, "x".repeat(4 * MIB));
    let backend = Backend::new(move |_, connection| {
        connection.send(format!(
            "HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: {}\r\n\r\n",
            json.len()
        ));
        connection.send(&json);
    });
    let gateway = with_budget(
        "24MB",
        &backend,
        "RemoveJsonAttributesResponseBody=password",
    );
    let before = gateway.resident_mib("VmRSS:");
    let mut client = connect_http2(gateway.port).await;
    let answers = (0..50).map(|_| client.send_request(head("GET", "/", &[]), true).unwrap().0);
    let answers = in_time(join_all(answers)).await;
    let grown = gateway.resident_mib("VmHWM:") - before;
    assert!(grown < 80, "{grown} MiB");
    let (served, refused): (Vec<_>, Vec<_>) = answers
        .into_iter()
        .flatten()
        .partition(|answer| answer.status() == 200);
    assert!(!served.is_empty() && served.len() + refused.len() == 50);
    assert!(refused.iter().all(|answer| answer.status() == 503));
    drop(refused);
    for body in join_all(
        served
            .into_iter()
            .map(|answer| read_all(answer.into_body())),
    )
    .await
    {
        assert!(body.unwrap().0.starts_with(br#"{"text":"x"#));
    }
}

#[tokio::test]
async fn an_edited_answer_holds_its_concurrency_slot_until_it_is_sent() {
    let json = format!(r#"{{"text":"{}"}}"#, "x".repeat(MIB));
    let backend = Backend::new(move |_, connection| {
        connection.send(format!(
            "HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: {}\r\n\r\n{json}",
            json.len()
        ));
    });
    let gateway = Gateway::start(&route(
        &backend,
        "RemoveJsonAttributesResponseBody=a, ConcurrencyLimit=1",
    ));
    let mut client = connect_http2(gateway.port).await;
    let unread = in_time(client.send_request(head("GET", "/", &[]), true).unwrap().0)
        .await
        .unwrap();
    assert_eq!(gateway.get("/").status, 429);
    read_all(unread.into_body()).await.unwrap();
    until("the slot is free", || gateway.get("/").status == 200);
}

#[tokio::test]
async fn answers_that_readers_hold_after_their_eviction_count_against_the_budget() {
    let backend = Backend::new(|_, connection| _ = connection.answer(200, &"x".repeat(MIB)));
    let gateway = with_budget("8MB", &backend, "'LocalResponseCache=5m, 8MB'");
    let before = gateway.resident_mib("VmRSS:");
    let mut client = connect_http2(gateway.port).await;
    let mut unread = Vec::new();
    for number in 0..80 {
        let (answer, _) = client
            .send_request(head("GET", &format!("/{number}"), &[]), true)
            .unwrap();
        unread.push(in_time(answer).await.unwrap());
    }
    let grown = gateway.resident_mib("VmRSS:") - before;
    assert!(grown < 45, "{grown} MiB");
}

#[test]
fn a_stream_keeps_no_other_route_of_its_table_alive() {
    let backend = Backend::manual();
    let with_route = |id: &str| {
        route(&backend, "").replace("Path=/**", "Path=/stream")
            + &format!("- {{id: {id}, uri: 'no://op', predicates: [Path=/other]}}")
    };
    let gateway = Gateway::start(&with_route("old"));
    gateway.get("/other");
    let mut client = gateway.connect();
    client.begin("GET /stream", &[], "");
    let mut upstream = backend.take_request();
    upstream.send("HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n\r\n");
    client.read_head().unwrap();
    let requests_of_old = || gateway.metric("tidegate_requests_total", &["route=\"old\""]);
    until("the request is counted", || requests_of_old() == 1.0);
    // A route's series go when the route does.
    gateway.reload(&with_route("new"));
    until("the old route is gone", || requests_of_old() == 0.0);
    upstream.send("data: 1\n\n");
    assert_eq!(client.read_chunk().unwrap(), b"data: 1\n\n");
}

#[test]
fn the_admin_port_answers_when_clients_have_taken_all_descriptors() {
    let backend = Backend::manual();
    let file = Gateway::file(&format!(
        "server.max-connections: 1000\n{}",
        route(&backend, "")
    ));
    let gateway = Gateway::start_with(|directory, command| {
        std::fs::write(directory.join("gateway.yaml"), file).unwrap();
        let output = |name| std::fs::File::create(directory.join(name)).unwrap();
        *command = std::process::Command::new("prlimit");
        command
            .arg("--nofile=200")
            .arg(binary())
            .arg("run")
            .current_dir(directory);
        command.stdout(output("access")).stderr(output("log"));
    });
    let mut clients = Vec::new();
    while gateway.metric("tidegate_connections_refused_total", &[]) == 0.0 {
        let mut client = gateway.connect();
        client.begin("GET /", &[], "");
        clients.push(client);
    }
    assert_eq!(gateway.admin("GET /actuator/health", "").status, 200);
    assert!(!gateway.log().contains("Too many open files"));
}
