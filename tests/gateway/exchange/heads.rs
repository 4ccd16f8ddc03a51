//! Heads that are changed, refused or answered with an error.

use super::*;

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
        assert_eq!(head.header("content-length"), length, "{request}");
        assert_eq!(head.header("transfer-encoding"), "", "{request}");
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
        connection
            .send("HTTP/1.1 103 Early Hints\r\nLink: </a.css>\r\n\r\n")
            .answer(200, "done");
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
    assert_eq!(client.read().text(), "done");
    assert_eq!(backend.last().text(), "hi");
    assert_eq!(backend.last().header("expect"), "");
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
}

#[test]
fn a_target_in_absolute_form_reaches_the_upstream_as_a_path() {
    let backend = Backend::saying("reached");
    let gateway = proxy_to(&backend);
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
            connection.send("HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\n\r\n");
        }
        "/coded" => {
            connection.send("HTTP/1.1 200 OK\r\nTransfer-Encoding: gzip, chunked\r\n\r\n0\r\n\r\n");
        }
        "/chatter" => {
            connection.send("HTTP/1.1 100 Continue\r\n\r\n".repeat(10_000));
        }
        "/junk" => {
            connection.send("SSH-2.0-OpenSSH\r\n");
        }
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
        assert_eq!(answer.failure(), failure);
        assert_eq!(answer.json()["path"], path);
        assert_eq!(answer.json()["requestId"], answer.header("x-request-id"));
        assert!(
            !answer.text().contains("127.0.0.1") && answer.json().as_object().unwrap().len() == 6
        );
    }
}
