//! TLS, HTTP/2, gRPC, WebSocket and server-sent events, with real clients.

use futures_util::StreamExt;
use tonic_health::ServingStatus;
use tonic_health::pb::{HealthCheckRequest, health_client::HealthClient};
use tonic_reflection::pb::v1::{
    ServerReflectionRequest, server_reflection_client::ServerReflectionClient,
    server_reflection_request::MessageRequest,
};

use crate::support::*;

/// Writes `NAME.crt` and `NAME.key` for each host, and returns their directory.
fn certificates(hosts: &[&str]) -> tempfile::TempDir {
    let files = tempfile::tempdir().unwrap();
    for host in hosts {
        issue(files.path(), host);
    }
    files
}

fn issue(directory: &std::path::Path, host: &str) {
    let issued = rcgen::generate_simple_self_signed([host.to_owned()]).unwrap();
    std::fs::write(
        directory.join(format!("{host}.key")),
        issued.signing_key.serialize_pem(),
    )
    .unwrap();
    std::fs::write(directory.join(format!("{host}.crt")), issued.cert.pem()).unwrap();
}

fn pem(files: &tempfile::TempDir, host: &str) -> String {
    format!(
        "certificate: {0}/{host}.crt, certificate-private-key: {0}/{host}.key",
        files.path().display()
    )
}

#[test]
fn certificates_are_picked_by_name_and_reloaded() {
    let files = certificates(&["a.test", "b.test"]);
    let plain = free_port();
    let backend = Backend::obedient();
    tool(
        files.path(),
        "openssl",
        "pkcs12 -export -in b.test.crt -inkey b.test.key -out b.p12 -passout pass:hunter2",
    );
    let store = format!(
        "{{key-store: {}/b.p12, key-store-password: hunter2}}",
        files.path().display()
    );
    let gateway = Gateway::start(&format!(
        "server: {{plain-port: {plain}, ssl: {{{}, certificates: [{store}]}}}}\n{}",
        pem(&files, "a.test"),
        route(&backend, "")
    ));
    let get = |host: &str, version: &str| {
        let place = format!("{host}:{}", gateway.port);
        tool(
            files.path(),
            "curl",
            &format!(
                "-s --noproxy * {version} --cacert {host}.crt --resolve {place}:127.0.0.1 -w %{{http_version}} https://{place}/"
            ),
        )
    };
    assert_eq!(
        [get("a.test", "--http1.1"), get("b.test", "--http2")],
        ["upstream1.1", "upstream2"]
    );
    assert_eq!(backend.last().header("x-forwarded-proto"), "https");
    assert_eq!(Connection::to(plain).get("/").status, 200);
    issue(files.path(), "a.test");
    until("the new certificate is served", || {
        get("a.test", "--http2") == "upstream2"
    });
}

#[test]
fn an_https_upstream_is_verified_and_may_ask_for_a_certificate() {
    let files = certificates(&["localhost", "client"]);
    let backend = Backend::obedient();
    let at = files.path().display();
    let inner = Gateway::start(&format!(
        "server.ssl: {{{}, client-auth: need, trust-certificate: {at}/client.crt}}\n{}",
        pem(&files, "localhost"),
        route(&backend, "")
    ));
    let outer = Gateway::start("routes: []");
    let trust = format!("trusted-x509-certificates: [{at}/localhost.crt]");
    let identity = pem(&files, "client");
    for (host, settings, status) in [
        ("localhost", format!("ssl: {{{trust}, {identity}}}"), 200),
        (
            "localhost",
            format!("ssl: {{{trust}, {identity}}}, http2: true"),
            200,
        ),
        ("localhost", format!("ssl: {{{identity}}}"), 502),
        ("localhost", format!("ssl: {{{trust}}}"), 502),
        ("127.0.0.1", format!("ssl: {{{trust}, {identity}}}"), 502),
        (
            "127.0.0.1",
            format!("ssl: {{use-insecure-trust-manager: true, {identity}}}"),
            200,
        ),
    ] {
        outer.reload(&format!(
            "httpclient: {{{settings}}}\n{}",
            route(format!("https://{host}:{}", inner.port), "")
        ));
        assert_eq!(outer.statuses("/", 2), [status; 2], "{host} {settings}");
    }
    outer.await_log("invalid peer certificate");
}

#[test]
fn http2_carries_load_and_large_bodies_on_both_sides_and_drains() {
    let backend = Backend::new(|request, connection| {
        connection.answer(200, &request.text());
    });
    let inner = Gateway::start(&route(&backend, ""));
    let mut outer = Gateway::start(&format!(
        "httpclient.http2: true\n{}",
        route(format!("http://127.0.0.1:{}", inner.port), "")
    ));
    let url = format!("http://127.0.0.1:{}/", outer.port);
    let body = "0123456789".repeat(500_000);
    let report = tool(
        outer.directory.path(),
        "h2load",
        &format!("-n 1000 -c 2 -m 20 {url}"),
    );
    assert!(report.contains("1000 2xx"), "{report}");
    std::fs::write(outer.path("body"), &body).unwrap();
    assert!(
        tool(
            outer.directory.path(),
            "curl",
            &format!(
                "-s --noproxy * --http2-prior-knowledge -H Cookie:a=1 -H Cookie:b=2 --data-binary @body {url}"
            )
        ) == body
    );
    assert_eq!(backend.last().header("cookie"), "a=1; b=2");
    outer.signal(rustix::process::Signal::TERM);
    assert!(outer.exit_code() == Some(0) && !outer.log().contains("cutting"));
}

#[tokio::test]
async fn grpc_streams_both_ways_with_trailers_and_our_refusals_are_statuses() {
    let (reporter, health) = tonic_health::server::health_reporter();
    let reflection = tonic_reflection::server::Builder::configure()
        .build_v1()
        .unwrap();
    let incoming = tonic::transport::server::TcpIncoming::bind(([127, 0, 0, 1], 0).into()).unwrap();
    let gateway = Gateway::start(&route(
        format!("http://{}", incoming.local_addr().unwrap()),
        "TokenBucket=4/day",
    ));
    tokio::spawn(
        tonic::transport::Server::builder()
            .add_service(health)
            .add_service(reflection)
            .serve_with_incoming(incoming),
    );
    let channel =
        tonic::transport::Endpoint::try_from(format!("http://127.0.0.1:{}", gateway.port))
            .unwrap()
            .connect()
            .await
            .unwrap();
    let mut client = HealthClient::new(channel.clone());
    let ask = |name: &str| HealthCheckRequest {
        service: name.to_owned(),
    };
    assert_eq!(client.check(ask("")).await.unwrap().into_inner().status, 1);
    assert_eq!(
        client.check(ask("unknown")).await.unwrap_err().code(),
        tonic::Code::NotFound
    );
    let mut changes = client.watch(ask("")).await.unwrap().into_inner();
    assert_eq!(changes.message().await.unwrap().unwrap().status, 1);
    gateway.reload(&std::fs::read_to_string(gateway.path("gateway.yaml")).unwrap());
    reporter
        .set_service_status("", ServingStatus::NotServing)
        .await;
    assert_eq!(changes.message().await.unwrap().unwrap().status, 2);

    let (questions, mut queue) = tokio::sync::mpsc::unbounded_channel();
    let sent = futures_util::stream::poll_fn(move |cx| queue.poll_recv(cx)).map(|host| {
        ServerReflectionRequest {
            host,
            message_request: Some(MessageRequest::ListServices(String::new())),
        }
    });
    let mut answers = ServerReflectionClient::new(channel)
        .server_reflection_info(sent)
        .await
        .unwrap()
        .into_inner();
    for host in ["a", "b"] {
        questions.send(host.to_owned()).unwrap();
        assert_eq!(answers.message().await.unwrap().unwrap().valid_host, host);
    }
    drop(questions);
    assert_eq!(
        answers
            .trailers()
            .await
            .unwrap()
            .unwrap()
            .get("grpc-status")
            .unwrap(),
        "0"
    );
    assert_eq!(
        client.check(ask("")).await.unwrap_err().code(),
        tonic::Code::ResourceExhausted
    );
}

#[test]
fn a_websocket_outlives_the_timeouts_and_holds_its_slot_until_it_closes() {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let routes = route(
        format!("ws://{}", listener.local_addr().unwrap()),
        "ConcurrencyLimit=1, Retry=1",
    )
    .replace("Path=/**", "'Header=Upgrade, websocket'");
    let gateway = Gateway::start(&format!(
        "server: {{stall-timeout: 300ms, header-timeout: 600ms}}\n{routes}"
    ));
    std::thread::spawn(move || {
        for mut socket in listener
            .incoming()
            .map(|stream| tungstenite::accept(stream.unwrap()).unwrap())
        {
            while socket
                .read()
                .and_then(|message| socket.send(message))
                .is_ok()
            {}
        }
    });
    let url = format!("ws://127.0.0.1:{}/", gateway.port);
    let (mut socket, _) = tungstenite::connect(&url).unwrap();
    assert_eq!(gateway.connect().send("GET /").read().status, 408);
    for text in ["hello".to_owned(), "x".repeat(3 << 20)] {
        socket.send(text.clone().into()).unwrap();
        assert!(socket.read().unwrap().into_text().unwrap() == text);
    }
    assert!(tungstenite::connect(&url).is_err());
    drop(socket);
    until("the slot is free", || tungstenite::connect(&url).is_ok());
}

#[test]
fn events_pass_one_by_one_through_the_cache_and_compression() {
    let backend = Backend::manual();
    let gateway = Gateway::start(&format!(
        "server.compression.enabled: true\n{}",
        route(&backend, "LocalResponseCache")
    ));
    let mut client = gateway.connect();
    client.begin("GET /", &["Accept-Encoding: gzip"], "");
    let mut upstream = backend.take_request();
    upstream.send("HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n\r\n");
    client.read_head().unwrap();
    for event in ["data: 1\n\n", "data: 2\n\n"] {
        upstream.send(event);
        assert_eq!(client.read_chunk().unwrap(), event.as_bytes());
    }
}

async fn trailers_of(mut body: h2::RecvStream) -> http::HeaderMap {
    while body.data().await.is_some() {}
    body.trailers().await.unwrap().unwrap_or_default()
}

/// An HTTP/2 upstream that ends each answer with a checksum, and with the names of the request's trailers.
async fn echo_trailers(listener: tokio::net::TcpListener) {
    while let Ok((socket, _)) = listener.accept().await {
        tokio::spawn(async move {
            let mut connection = h2::server::handshake(socket).await.unwrap();
            while let Some(Ok((request, mut respond))) = connection.accept().await {
                tokio::spawn(async move {
                    let seen = trailers_of(request.into_body()).await;
                    let renamed = seen.keys().map(|name| {
                        (
                            http::HeaderName::try_from(format!("seen-{name}")).unwrap(),
                            1.into(),
                        )
                    });
                    let mut trailers: http::HeaderMap = renamed.collect();
                    // The answer is compressed on its way, so this one must not arrive.
                    trailers.insert("content-digest", 1.into());
                    trailers.insert("x-end", 1.into());
                    let head = http::Response::builder()
                        .header("content-type", "application/json")
                        .body(())
                        .unwrap();
                    let mut stream = respond.send_response(head, false).unwrap();
                    stream.send_data("{}".into(), false).unwrap();
                    stream.send_trailers(trailers).unwrap();
                });
            }
        });
    }
}

#[tokio::test]
async fn trailers_pass_every_filter_and_those_of_a_request_hold_only_checksums() {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let shadow = Backend::obedient();
    let upstream = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(echo_trailers(listener));
    let gateway = Gateway::start("routes: []");
    let mirror = format!("Mirror={shadow}");
    for filter in [
        "",
        "RequestSize=1KB",
        "CacheRequestBody",
        "Retry=1",
        &mirror,
        "LocalResponseCache",
        "RemoveJsonAttributesResponseBody=a",
    ] {
        gateway.reload(&format!(
            "httpclient.http2: true\nserver.compression.enabled: true\n{}",
            route(&upstream, filter)
        ));
        let socket = tokio::net::TcpStream::connect(("127.0.0.1", gateway.port))
            .await
            .unwrap();
        let (mut client, connection) = h2::client::handshake(socket).await.unwrap();
        tokio::spawn(connection);
        for (method, names) in [
            ("POST", &["seen-content-digest", "x-end"][..]),
            ("GET", &["x-end"]),
            ("GET", &["x-end"]),
        ] {
            let head = http::Request::builder()
                .method(method)
                .uri("http://gateway.test/")
                .header("accept-encoding", "gzip");
            client = client.ready().await.unwrap();
            let (answer, mut stream) = client
                .send_request(head.body(()).unwrap(), method == "GET")
                .unwrap();
            if method == "POST" {
                let sent = [
                    "content-digest",
                    "x-user",
                    "x-forwarded-for",
                    "authorization",
                ];
                stream.send_data("body".into(), false).unwrap();
                stream
                    .send_trailers(
                        sent.map(|name| (http::HeaderName::from_static(name), 1.into()))
                            .into_iter()
                            .collect(),
                    )
                    .unwrap();
            }
            let trailers = trailers_of(answer.await.unwrap().into_body()).await;
            let mut seen: Vec<_> = trailers.keys().map(http::HeaderName::as_str).collect();
            seen.sort_unstable();
            assert_eq!(seen, names, "{method} {filter}");
        }
    }
}
