//! HTTP/1.1 between a client, the gateway and an upstream.

use std::io::{Read, Write, copy, repeat, sink};
use std::sync::LazyLock;

use crate::support::*;

fn proxy_to(backend: &Backend) -> Gateway {
    Gateway::start(&route(backend, ""))
}

fn mirror() -> Backend {
    Backend::new(|request, connection| {
        _ = connection.answer(200, &format!("{} {}", request.target(), request.text()))
    })
}

#[test]
fn pipelined_requests_are_answered_in_order_and_bodies_are_never_read_as_requests() {
    let backend = mirror();
    let gateway = proxy_to(&backend);
    let hidden = "GET /hidden HTTP/1.1\r\nHost: a\r\n\r\n";
    let mut client = gateway.connect();
    client.send(format!(
        "POST /1 HTTP/1.1\r\nHost: a\r\nContent-Length: {}\r\n\r\n{hidden}\
         POST /2 HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nab\r\n1;x=y\r\nc\r\n0\r\nTrailing: 1\r\n\r\n\
         GET /3 HTTP/1.1\r\nHost: a\r\n\r\n",
        hidden.len()
    ));
    assert_eq!(
        [(); 3].map(|()| client.read().text()),
        [format!("/1 {hidden}"), "/2 abc".into(), "/3 ".into()]
    );
    assert_eq!(client.get("/4").text(), "/4 ");
    assert_eq!(backend.seen().len(), 4);
}

#[test]
fn the_body_of_a_refused_request_is_skipped_or_ends_the_connection() {
    let gateway = Gateway::start(&route("no://op", "Respond=403"));
    let mut client = gateway.connect();
    assert_eq!(
        client
            .begin("POST /", &[], "GET /hidden HTTP/1.1\r\n\r\n")
            .read()
            .header("connection"),
        "keep-alive"
    );
    let unfinished = client
        .begin("POST /", &["Content-Length: 1000000"], "part")
        .read();
    assert_eq!(
        (unfinished.status, unfinished.header("connection")),
        (403, "close".into())
    );
    assert!(client.is_closed());
}

#[test]
fn chunk_framing_that_arrives_alone_does_not_end_the_body() {
    let backend = Backend::manual();
    let gateway = proxy_to(&backend);
    let mut client = gateway.connect();
    client.begin("POST /", &["Transfer-Encoding: chunked"], "2\r\nab");
    let mut upstream = backend.accept();
    upstream.read_head().unwrap();
    upstream.send("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nxy");
    client.read_head().unwrap();
    assert_eq!(
        (upstream.read_chunk().unwrap(), client.read_chunk().unwrap()),
        (b"ab".into(), b"xy".into())
    );
    // Each side's framing is sent with data going the other way, whose arrival shows that the gateway has run.
    client.send("\r\n1");
    assert_eq!(
        (
            upstream.send("\r\n1\r\nz\r\n1"),
            client.read_chunk().unwrap()
        )
            .1,
        b"z"
    );
    assert_eq!(
        (
            client.send("\r\nc\r\n0\r\n\r\n"),
            upstream.read_chunk().unwrap()
        )
            .1,
        b"c"
    );
    assert_eq!(
        (
            upstream.send("\r\n!\r\n0\r\n\r\n"),
            client.read_chunk().unwrap()
        )
            .1,
        b"!"
    );
    assert_eq!(
        (upstream.read_chunk().unwrap(), client.read_chunk().unwrap()),
        (vec![], vec![])
    );
}

const BLOCK: u64 = 1 << 16;

/// Noise that starts at another place for each number, so that a lost, repeated or swapped piece shows.
fn block(number: u64) -> &'static [u8] {
    static NOISE: LazyLock<Vec<u8>> = LazyLock::new(|| {
        (0..BLOCK)
            .flat_map(|word| xxhash_rust::xxh3::xxh3_64(&word.to_le_bytes()).to_le_bytes())
            .collect()
    });
    &NOISE[number as usize * 7..][..BLOCK as usize]
}

#[test]
fn a_gibibyte_is_echoed_both_ways_at_once_in_constant_memory() {
    const SIZE: u64 = 1 << 30;
    let _turn = alone();
    let backend = Backend::manual();
    let gateway = proxy_to(&backend);
    let mut client = gateway.connect();
    client.begin("POST /", &[&format!("Content-Length: {SIZE}")], "");
    let mut upload = client.0.get_ref().try_clone().unwrap();
    let mut upstream = backend.accept();
    std::thread::spawn(move || {
        (0..SIZE / BLOCK).try_for_each(|number| upload.write_all(block(number)))
    });
    std::thread::spawn(move || {
        upstream.read_head();
        let mut download = upstream
            .send(format!("HTTP/1.1 200 OK\r\nContent-Length: {SIZE}\r\n\r\n"))
            .0
            .get_ref()
            .try_clone()
            .unwrap();
        copy(&mut upstream.0.take(SIZE), &mut download)
    });
    client.read_head().unwrap();
    let mut echoed = vec![0; BLOCK as usize];
    for number in 0..SIZE / BLOCK {
        client.0.read_exact(&mut echoed).unwrap();
        assert!(echoed == block(number), "block {number} differs");
    }
    assert!(
        gateway.resident_mib("VmHWM:") < 50,
        "{} MiB",
        gateway.resident_mib("VmHWM:")
    );
}

#[test]
fn the_upload_goes_on_while_the_client_is_not_reading() {
    const SIZE: u64 = 32 << 20;
    let backend = Backend::manual();
    let gateway = proxy_to(&backend);
    let mut client = gateway.connect();
    client.begin("POST /", &[&format!("Content-Length: {SIZE}")], "");
    let mut upstream = backend.accept();
    upstream.read_head();
    let mut download = upstream
        .send(format!("HTTP/1.1 200 OK\r\nContent-Length: {SIZE}\r\n\r\n"))
        .0
        .get_ref()
        .try_clone()
        .unwrap();
    std::thread::spawn(move || copy(&mut repeat(1).take(SIZE), &mut download));
    let received =
        std::thread::spawn(move || copy(&mut upstream.0.take(SIZE), &mut sink()).unwrap());
    client.send(vec![2; SIZE as usize]);
    assert_eq!(
        (received.join().unwrap(), client.read().body.len() as u64),
        (SIZE, SIZE)
    );
}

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
fn answers_without_a_body_keep_their_headers_and_the_connection() {
    let backend = Backend::new(|request, connection| {
        let length = if request.target() == "/204" {
            ""
        } else {
            "Content-Length: 42\r\n"
        };
        connection.send(format!(
            "HTTP/1.1 {} X\r\n{length}\r\n",
            &request.target()[1..]
        ));
    });
    let gateway = proxy_to(&backend);
    let mut client = gateway.connect();
    for (request, length) in [
        ("HEAD /200", "42"),
        ("GET /304", "42"),
        ("GET /204", ""),
        ("HEAD /200", "42"),
    ] {
        let head = client.begin(request, &[], "").read_head().unwrap();
        assert_eq!(
            (
                head.header("content-length"),
                head.header("transfer-encoding")
            ),
            (length.into(), String::new()),
            "{request}"
        );
    }
    assert_eq!(
        client
            .begin("HEAD /a/..;/", &[], "")
            .read_head()
            .unwrap()
            .status,
        400
    );
    assert_eq!(client.get("/204").status, 204);
}

#[test]
fn continue_is_sent_only_when_the_body_is_wanted_and_early_hints_pass() {
    let backend = Backend::new(|_, connection| {
        _ = connection
            .send("HTTP/1.1 103 Early Hints\r\nLink: </a.css>\r\n\r\n")
            .answer(200, "done")
    });
    let gateway = Gateway::start(&route(&backend, "TokenBucket=2/h"));
    let mut client = gateway.connect();
    assert_eq!(
        client
            .begin("PUT /", &["Expect: 100-continue", "Content-Length: 2"], "")
            .read()
            .status,
        100
    );
    assert_eq!(client.send("hi").read().header("link"), "</a.css>");
    assert_eq!(
        (
            client.read().text(),
            backend.last().text(),
            backend.last().header("expect")
        ),
        ("done".into(), "hi".into(), String::new())
    );
    assert_eq!(
        gateway
            .connect()
            .send("GET / HTTP/1.0\r\n\r\n")
            .read()
            .status,
        200
    );
    assert_eq!(
        client
            .begin("PUT /", &["Expect: 100-continue", "Content-Length: 2"], "")
            .read()
            .status,
        429
    );
    assert!(client.is_closed());
}

#[test]
fn an_http_10_client_gets_no_chunks_and_a_reset_if_the_upstream_breaks() {
    let backend = Backend::manual();
    let gateway = proxy_to(&backend);
    for (ending, expected) in [("0\r\n\r\n", Some("ab".to_owned())), ("", None)] {
        let mut client = gateway.connect();
        client.send("GET / HTTP/1.0\r\n\r\n");
        let mut upstream = backend.take_request();
        upstream.send(
            "HTTP/1.1 200 OK\r\nConnection: close\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nab\r\n",
        );
        let head = client.read_head().unwrap();
        assert_eq!(head.header("transfer-encoding"), "");
        upstream.send(ending);
        drop(upstream);
        assert_eq!(client.read_body(head).map(|answer| answer.text()), expected);
    }
}

#[test]
fn a_body_that_breaks_never_looks_complete_to_the_other_side() {
    let backend = Backend::manual();
    let gateway = proxy_to(&backend);
    for start in [
        "Content-Length: 9\r\n\r\nab",
        "Transfer-Encoding: chunked\r\n\r\n2\r\nab\r\n",
    ] {
        let mut client = gateway.connect();
        client.begin("GET /", &[], "");
        let mut upstream = backend.take_request();
        let head = (
            upstream.send(format!("HTTP/1.1 200 OK\r\n{start}")),
            client.read_head().unwrap(),
        )
            .1;
        drop(upstream);
        assert!(client.read_body(head).is_none(), "{start}");
    }
    let mut client = gateway.connect();
    client.begin("POST /", &["Transfer-Encoding: chunked"], "2\r\nab\r\n");
    let mut upstream = backend.accept();
    assert_eq!(
        client.send("not a size\r\n").read().failure(),
        "400 bad_body"
    );
    assert!(client.is_closed() && upstream.try_read().is_none());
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
    assert_eq!((pooled.answer(200, "1"), client.read().text()).1, "1");

    client.begin("PUT /2", &[], "body");
    assert_eq!(pooled.read().target(), "/2");
    drop(pooled);
    let mut fresh = backend.accept();
    assert_eq!(fresh.read().text(), "body");
    assert_eq!((fresh.answer(200, "2"), client.read().text()).1, "2");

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
fn hop_by_hop_headers_stop_here_and_cannot_remove_ours() {
    let backend = Backend::new(|_, connection| {
        connection.send("HTTP/1.1 200 OK\r\nConnection: x-inner\r\nX-Inner: 1\r\nKeep-Alive: timeout=9\r\nUpgrade: h2c\r\nContent-Length: 0\r\n\r\n");
    });
    let gateway = Gateway::start(&route(&backend, "'SetRequestHeader=X-Role, guest'"));
    let hops = [
        "Connection: upgrade, X-Private, X-Role, X-Forwarded-For, Content-Length, Host",
        "X-Private: 1",
        "Upgrade: websocket",
        "TE: trailers",
    ];
    let answer = gateway.connect().begin("POST /", &hops, "body").read();
    let seen = backend.last();
    assert_eq!(
        ["connection", "x-private", "upgrade", "te"]
            .map(|name| seen.header(name))
            .concat(),
        ""
    );
    assert_eq!(
        [
            seen.header("x-role"),
            seen.header("x-forwarded-for"),
            seen.text()
        ],
        ["guest", "127.0.0.1", "body"]
    );
    assert_eq!(seen.header("host"), format!("127.0.0.1:{}", backend.port));
    assert_eq!(
        ["x-inner", "keep-alive", "upgrade"]
            .map(|name| answer.header(name))
            .concat(),
        ""
    );
}

#[test]
fn requests_that_could_be_read_two_ways_are_refused_and_end_the_connection() {
    let backend = Backend::saying("reached");
    let gateway = proxy_to(&backend);
    let huge = format!("X-Big: {}\r\n", "a".repeat(40_000));
    let many = "X-N: 1\r\n".repeat(300);
    for (line, headers, failure) in [
        (
            "POST / HTTP/1.1",
            "Host: a\r\nContent-Length: 5\r\nTransfer-Encoding: chunked\r\n",
            "400 ambiguous_framing",
        ),
        (
            "POST / HTTP/1.1",
            "Host: a\r\nTransfer-Encoding: gzip, chunked\r\n",
            "400 ambiguous_framing",
        ),
        (
            "POST / HTTP/1.1",
            "Host: a\r\nTransfer-Encoding: chunked\r\nTransfer-Encoding: chunked\r\n",
            "400 ambiguous_framing",
        ),
        (
            "POST / HTTP/1.1",
            "Host: a\r\nTransfer-Encoding: identity\r\n",
            "400 malformed_request",
        ),
        (
            "POST / HTTP/1.1",
            "Host: a\r\nContent-Length: 5\r\nContent-Length: 6\r\n",
            "400 malformed_request",
        ),
        (
            "POST / HTTP/1.1",
            "Host: a\r\nContent-Length: +5\r\n",
            "400 malformed_request",
        ),
        (
            "POST / HTTP/1.1",
            "Host: a\r\nContent-Length : 5\r\n",
            "400 malformed_request",
        ),
        (
            "POST / HTTP/1.0",
            "Transfer-Encoding: chunked\r\n",
            "400 malformed_request",
        ),
        (
            "GET / HTTP/1.1",
            "Host: a\r\nHost: b\r\n",
            "400 malformed_request",
        ),
        ("GET http://a@b/ HTTP/1.1", "Host: a\r\n", "400 bad_host"),
        ("GET / HTTP/1.1", "", "400 bad_host"),
        ("GET / HTTP/1.1", "Host: a/b c\r\n", "400 bad_host"),
        ("GET admin HTTP/1.1", "Host: a\r\n", "400 bad_path"),
        (
            "CONNECT a:443 HTTP/1.1",
            "Host: a:443\r\n",
            "405 method_not_allowed",
        ),
        (
            "PUT / HTTP/1.1",
            "Host: a\r\nExpect: miracles\r\n",
            "417 expectation_failed",
        ),
        ("GET / HTTP/1.1", &huge, "431 head_too_large"),
        ("GET / HTTP/1.1", &many, "431 head_too_large"),
    ] {
        let mut client = gateway.connect();
        assert_eq!(
            client
                .send(format!("{line}\r\n{headers}\r\n0\r\n\r\n"))
                .read()
                .failure(),
            failure,
            "{line} {headers:.80}"
        );
        assert!(client.is_closed(), "{line} {headers:.80}");
    }
    assert_eq!(backend.seen().len(), 0);
    assert_eq!(
        gateway
            .connect()
            .send("GET http://a/x?y HTTP/1.1\r\nHost: a\r\n\r\n")
            .read()
            .status,
        200
    );
    assert_eq!(backend.last().target(), "/x?y");
}

#[test]
fn upstream_faults_have_the_documented_errors_with_no_address_in_them() {
    let backend = Backend::new(|request, connection| match request.target() {
        "/101" => {
            _ = connection.send("HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\n\r\n")
        }
        "/coded" => {
            _ = connection
                .send("HTTP/1.1 200 OK\r\nTransfer-Encoding: gzip, chunked\r\n\r\n0\r\n\r\n")
        }
        "/chatter" => _ = connection.send("HTTP/1.1 100 Continue\r\n\r\n".repeat(10_000)),
        "/junk" => _ = connection.send("SSH-2.0-OpenSSH\r\n"),
        _ => {}
    });
    let gateway = Gateway::start(&format!(
        "
        services: {{empty: {{instances: []}}}}
        routes:
        - {{id: dead, uri: 'http://127.0.0.1:{}', predicates: [Path=/dead]}}
        - {{id: empty, uri: 'lb://empty', predicates: [Path=/empty]}}
        - {{id: slow, uri: '{backend}', predicates: [Path=/slow], metadata: {{response-timeout: 50}}}}
        - {{id: odd, uri: '{backend}', predicates: ['Path=/101,/coded,/chatter,/junk']}}",
        free_port()
    ));
    let broken = ["/101", "/coded", "/chatter", "/junk"].map(|path| (path, "502 upstream_broke"));
    let others = [
        ("/dead", "502 upstream_unreachable"),
        ("/empty", "503 no_instance"),
        ("/slow", "504 upstream_timeout"),
        ("/none", "404 no_route"),
    ];
    for (path, failure) in broken.into_iter().chain(others) {
        let answer = gateway.get(&format!(
            "{path}{}",
            if path == "/none" { "?q=1" } else { "" }
        ));
        assert_eq!(
            (answer.failure(), &answer.json()["path"]),
            (failure.into(), &path.into())
        );
        assert_eq!(answer.json()["requestId"], answer.header("x-request-id"));
        assert!(
            !answer.text().contains("127.0.0.1") && answer.json().as_object().unwrap().len() == 6
        );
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
fn a_flood_of_connections_and_a_lack_of_descriptors_are_survived() {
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
