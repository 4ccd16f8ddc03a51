//! The corners of RFC 9112.

use std::io::Read;
use std::net::Shutdown;

use crate::support::*;

const CHUNKED: &str = "Transfer-Encoding: chunked";
/// Each lacks a size, or has a line that does not end in CRLF.
const BAD_CHUNKS: [&str; 5] = [
    "1\r\nx\r\n\r\n\r\n",
    "1\nx\r\n0\r\n\r\n",
    "1\r\nx\n0\r\n\r\n",
    "1;a\nb\r\nx\r\n0\r\n\r\n",
    "1\r\nx\r\n0\r\n\n",
];

#[test]
fn a_request_with_bad_chunks_is_refused() {
    let backend = Backend::saying("reached");
    let gateway = Gateway::start(&route(&backend, ""));
    for body in BAD_CHUNKS {
        assert_eq!(
            gateway
                .connect()
                .begin("POST /", &[CHUNKED], body)
                .read()
                .failure(),
            "400 bad_body",
            "{body:?}"
        );
    }
    assert!(backend.seen().is_empty());
}

#[test]
fn a_response_with_bad_chunks_is_broken_and_not_cached() {
    let backend = Backend::new(|request, connection| {
        let body = BAD_CHUNKS[request.target()[1..].parse::<usize>().unwrap()];
        connection.send(format!("HTTP/1.1 200 OK\r\n{CHUNKED}\r\n\r\n{body}"));
    });
    let gateway = Gateway::start(&route(&backend, "LocalResponseCache"));
    for number in (0..BAD_CHUNKS.len()).flat_map(|number| [number; 2]) {
        assert_eq!(
            gateway.get(&format!("/{number}")).failure(),
            "502 upstream_broke",
            "{number}"
        );
    }
}

#[test]
fn header_names_keep_their_case() {
    let backend =
        Backend::new(|_, connection| _ = connection.send("HTTP/1.1 204 \r\nX-ReplyTo: a\r\n\r\n"));
    let gateway = Gateway::start(&route(&backend, "'AddRequestHeader=X-APIKey, b'"));
    let answer = gateway.get_with("/", &["SOAPAction: c"]);
    let has = |message: &Message, name: &str| message.headers.iter().any(|(own, _)| own == name);
    assert!(
        has(&backend.last(), "SOAPAction")
            && has(&backend.last(), "X-APIKey")
            && has(&answer, "X-ReplyTo")
    );
}

#[test]
fn a_line_end_after_a_body_does_not_begin_a_request() {
    let gateway = Gateway::start(&format!(
        "server: {{header-timeout: 50ms, idle-timeout: 1s}}\n{}",
        route("no://op", "")
    ));
    let mut client = gateway.connect();
    assert_eq!(
        client
            .begin("POST /", &["Content-Length: 1"], "x\r\n")
            .read()
            .status,
        200
    );
    assert!(client.is_closed());
}

#[test]
fn close_counts_on_any_line_of_connection() {
    let gateway = Gateway::start(&route("no://op", ""));
    let mut client = gateway.connect();
    let answer = client
        .begin(
            "GET /",
            &["Connection: keep-alive", "Connection: close"],
            "",
        )
        .read();
    assert_eq!(answer.header("connection"), "close");
    assert!(client.is_closed());
}

#[test]
fn an_http_10_client_is_told_of_the_close_that_ends_its_answer() {
    let backend = Backend::new(|_, connection| {
        _ = connection.send(format!("HTTP/1.1 200 OK\r\n{CHUNKED}\r\n\r\n"))
    });
    let gateway = Gateway::start(&route(&backend, ""));
    let head = gateway
        .connect()
        .send("GET / HTTP/1.0\r\nConnection: keep-alive\r\n\r\n")
        .read_head()
        .unwrap();
    assert_eq!(head.header("connection"), "close");
}

#[test]
fn the_host_of_an_absolute_target_wins() {
    let backend = Backend::saying("");
    let gateway = Gateway::start(&route(&backend, "").replace("Path=/**", "Host=target.test"));
    assert_eq!(
        gateway
            .get_with("http://target.test?a", &["Host: other.test"])
            .status,
        200
    );
    assert_eq!(
        [
            backend.last().target(),
            &backend.last().header("x-forwarded-host")
        ],
        ["/?a", "target.test"]
    );
    assert_eq!(
        gateway
            .get_with("http://other.test/", &["Host: target.test"])
            .status,
        404
    );
}

#[test]
fn options_for_the_whole_server_is_answered() {
    let gateway = Gateway::start("routes: []");
    let mut client = gateway.connect();
    assert_eq!(client.begin("OPTIONS *", &[], "").read().status, 200);
    assert_eq!(client.get("*").failure(), "400 bad_path");
}

#[test]
fn a_space_in_the_target_is_refused() {
    let gateway = Gateway::start(&route("no://op", ""));
    assert_eq!(gateway.get("/a b").failure(), "400 malformed_request");
}

#[test]
fn quotes_and_angle_brackets_in_a_query_are_passed_on() {
    let backend = Backend::saying("");
    let gateway = Gateway::start(&route(&backend, "PrefixPath=/v1"));
    assert_eq!(gateway.get(r#"/?q={"a":"<b>"}"#).status, 200);
    assert_eq!(backend.last().target(), r#"/v1/?q={"a":"<b>"}"#);
}

#[test]
fn a_folded_line_of_a_response_becomes_one_line() {
    let backend = Backend::new(|_, connection| {
        _ = connection.send("HTTP/1.1 204 \r\nX-A: 1\r\n 2\r\nX-B : 3\r\n\r\n")
    });
    let answer = Gateway::start(&route(&backend, "")).get("/");
    assert_eq!([answer.header("x-a"), answer.header("x-b")], ["1   2", "3"]);
}

#[test]
fn an_upstreams_date_is_kept_and_a_missing_one_is_added() {
    const DATE: &str = "Sun, 06 Nov 1994 08:49:37 GMT";
    let backend = Backend::new(|request, connection| {
        let date = if request.target() == "/dated" {
            format!("Date: {DATE}\r\n")
        } else {
            String::new()
        };
        connection.send(format!("HTTP/1.1 204 \r\n{date}\r\n"));
    });
    let gateway = Gateway::start(&route(&backend, ""));
    assert_eq!(gateway.get("/dated").header("date"), DATE);
    assert!(gateway.get("/").header("date").ends_with(" GMT"));
}

/// The lines between a body's last chunk and its end.
fn trailers(connection: &mut Connection) -> String {
    let mut text = Vec::new();
    while !text.ends_with(b"\r\n\r\n") {
        let mut byte = [0];
        connection.0.read_exact(&mut byte).unwrap();
        text.extend(byte);
    }
    String::from_utf8(text)
        .unwrap()
        .split_once("\r\n0\r\n")
        .unwrap()
        .1
        .trim_end()
        .to_owned()
}

#[test]
fn trailers_pass_and_those_of_a_request_hold_only_checksums() {
    let backend = Backend::manual();
    let gateway = Gateway::start(&route(&backend, "Retry=1, CacheRequestBody"));
    let mut client = gateway.connect();
    client.begin(
        "POST /",
        &[CHUNKED],
        "1\r\nx\r\n0\r\nX-User: admin\r\nContent-Digest: d\r\n\r\n",
    );
    let mut upstream = backend.accept();
    upstream.read_head().unwrap();
    assert_eq!(trailers(&mut upstream), "Content-Digest: d");
    upstream.send(format!(
        "HTTP/1.1 200 OK\r\nTrailer: X-Sum\r\n{CHUNKED}\r\n\r\n1\r\ny\r\n0\r\nX-Sum: 1\r\n\r\n"
    ));
    assert_eq!(client.read_head().unwrap().header("trailer"), "X-Sum");
    assert_eq!(trailers(&mut client), "X-Sum: 1");
}

#[test]
fn a_client_that_closes_its_sending_side_is_answered_if_aborts_are_ignored() {
    let backend = Backend::manual();
    let gateway = Gateway::start(&format!(
        "server.ignore-client-abort: true\n{}",
        route(&backend, "")
    ));
    let mut client = gateway.connect();
    client
        .begin("POST /", &[], "order")
        .0
        .get_ref()
        .shutdown(Shutdown::Write)
        .unwrap();
    backend.take_request().answer(201, "made");
    assert_eq!(client.read().text(), "made");
    assert!(client.is_closed());
}

#[test]
fn what_a_client_sends_after_its_last_request_does_not_cut_the_answer() {
    const SIZE: usize = 200 << 10;
    let backend = Backend::new(|_, connection| _ = connection.answer(200, &"x".repeat(SIZE)));
    let gateway = Gateway::start(&route(&backend, ""));
    let mut client = gateway.connect();
    client.begin("GET /", &["Connection: close"], "");
    gateway.logged(|line| line["bytes"] == SIZE);
    assert_eq!(client.send("\r\n").read().body.len(), SIZE);
}

/// The client's and the upstream's end of a WebSocket.
fn tunnel(gateway: &Gateway, backend: &Backend) -> [Connection; 2] {
    let mut client = gateway.connect();
    client.begin("GET /", &["Connection: Upgrade", "Upgrade: websocket"], "");
    let mut upstream = backend.take_request();
    upstream.send("HTTP/1.1 101 \r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n");
    assert_eq!(client.read_head().unwrap().status, 101);
    [client, upstream]
}

#[test]
fn all_that_was_sent_into_a_websocket_before_a_close_arrives() {
    const SIZE: usize = 8 << 20;
    let backend = Backend::manual();
    let gateway = Gateway::start(&route(&backend, ""));
    for is_from_client in [true, false, true, false] {
        let [client, upstream] = tunnel(&gateway, &backend);
        let (mut sender, mut reader) = if is_from_client {
            (client, upstream)
        } else {
            (upstream, client)
        };
        let sending = std::thread::spawn(move || {
            sender
                .send(vec![7; SIZE])
                .0
                .get_ref()
                .shutdown(Shutdown::Write)
                .unwrap();
            sender.0.read_to_end(&mut Vec::new()).ok();
        });
        // The reader talks all the while, as with pongs. Input that is unread at a close makes it a reset.
        let mut received = 0;
        while let Ok(count @ 1..) = reader.0.read(&mut [0; 8192]) {
            received += count;
            reader.send("pong");
        }
        assert_eq!(received, SIZE, "from the client: {is_from_client}");
        drop(reader);
        sending.join().unwrap();
    }
}

#[test]
fn what_follows_a_handshake_is_not_passed_on_before_the_101() {
    let backend = Backend::new(|request, connection| _ = connection.answer(200, request.target()));
    let gateway = Gateway::start(&route(&backend, "").replace("Path=/**", "Path=/open"));
    let mut client = gateway.connect();
    client.send("GET /open HTTP/1.1\r\nHost: a\r\nUpgrade: websocket\r\n\r\nGET /hidden HTTP/1.1\r\nHost: a\r\n\r\n");
    assert_eq!([client.read().status, client.read().status], [200, 404]);
    assert_eq!(backend.seen().len(), 1);
}
