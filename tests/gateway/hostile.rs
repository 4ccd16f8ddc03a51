//! What one client, or one dying upstream, must not be able to do to the others.

use rustix::process::{Resource, Rlimit, prlimit};

use crate::support::*;

fn over_http2<T>(
    gateway: &Gateway,
    talk: impl AsyncFnOnce(h2::client::SendRequest<bytes::Bytes>) -> T,
) -> T {
    tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .unwrap()
        .block_on(async {
            let (requests, connection) = h2::client::handshake(
                tokio::net::TcpStream::connect(("127.0.0.1", gateway.port))
                    .await
                    .unwrap(),
            )
            .await
            .unwrap();
            tokio::spawn(connection);
            talk(requests).await
        })
}

fn guarded_service(backend: &Backend) -> Gateway {
    let breaker = "{name: CircuitBreaker, args: {consecutiveFailures: 2}}";
    Gateway::start(&format!(
        "services: {{api: {{instances: ['{backend}']}}}}\n{}",
        route("lb://api", breaker)
    ))
}

#[track_caller]
fn assert_unblamed(gateway: &Gateway) {
    assert_eq!(gateway.get("/").status, 200);
    assert_eq!(gateway.metric("tidegate_service_ejections_total", &[]), 0.0);
}

#[test]
fn a_grpc_content_type_neither_opens_the_breaker_of_an_http1_upstream_nor_ejects_it() {
    let backend = Backend::saying("");
    let gateway = guarded_service(&backend);
    over_http2(&gateway, async |mut requests| {
        for _ in 0..8 {
            let call = http::Request::post("http://gateway.test/")
                .header("content-type", "application/grpc")
                .body(())
                .unwrap();
            assert_eq!(
                requests
                    .send_request(call, true)
                    .unwrap()
                    .0
                    .await
                    .unwrap()
                    .headers()["grpc-message"],
                "not_grpc"
            );
        }
    });
    assert_unblamed(&gateway);
}

#[test]
fn a_lack_of_descriptors_is_not_held_against_the_upstream() {
    let backend = Backend::saying("");
    let gateway = guarded_service(&backend);
    let mut client = gateway.connect();
    let before = rustix::process::getrlimit(Resource::Nofile);
    gateway.await_metric("tidegate_connections", 1.0);
    prlimit(
        Some(gateway.pid()),
        Resource::Nofile,
        Rlimit {
            current: Some(3),
            ..before
        },
    )
    .unwrap();
    assert!((0..8).all(|_| client.get("/").failure() == "503 overloaded"));
    prlimit(Some(gateway.pid()), Resource::Nofile, before).unwrap();
    assert_unblamed(&gateway);
}

#[test]
fn neither_an_escaped_slash_nor_a_malformed_port_leads_past_a_protected_route() {
    let gateway = Gateway::start(
        "routes:
- {uri: 'no://op', predicates: [Host=admin.test], filters: [IpFilter=10.0.0.0/8]}
- {uri: 'no://op', predicates: ['Path=/projects/{name}']}
- {uri: 'no://op', predicates: ['Path=/admin/**,/projects/**'], filters: [IpFilter=10.0.0.0/8]}
- {uri: 'no://op', predicates: [Path=/**]}",
    );
    assert_eq!(
        [
            "/admin/x",
            "/admin%2Fx",
            "/admin%5cx",
            "/open%2Fx",
            "/projects/a%2Fb"
        ]
        .map(|path| gateway.get(path).status),
        [403, 400, 400, 200, 400]
    );
    let hosts = [
        "admin.test:80",
        "admin.test:x",
        "admin.test:80:80",
        "[admin.test]",
        "[::1]:80",
    ];
    assert_eq!(
        hosts.map(|host| gateway.get_with("/", &[&format!("Host: {host}")]).status),
        [403, 400, 400, 400, 200]
    );
}

#[test]
fn a_write_that_reached_an_instance_before_it_died_is_not_sent_to_another() {
    let dying = Backend::manual();
    let other = Backend::saying("");
    let instances = format!("[{{uri: '{dying}', weight: 1000}}, '{other}']");
    let gateway = Gateway::start(&format!(
        "services: {{api: {{instances: {instances}}}}}\n{}",
        route("lb://api", "")
    ));
    let mut client = gateway.connect();
    client.begin("GET /", &[], "");
    let mut pooled = dying.take_request();
    pooled.answer(200, "");
    client.read();
    client.begin("PUT /", &[], "change");
    pooled.read();
    drop((dying, pooled));
    assert_eq!(
        (client.read().failure(), other.seen().len()),
        ("502 upstream_broke".into(), 0)
    );
}

#[test]
fn a_long_head_is_read_like_a_short_one() {
    let backend = Backend::new(|request, connection| _ = connection.answer(200, &request.text()));
    let gateway = Gateway::start(&route(&backend, ""));
    let many: String = (0..40)
        .map(|n| format!("X-Attribute-{n}: value-{n}\r\n"))
        .collect();
    let mut client = gateway.connect();
    client.send(format!(
        "POST /one HTTP/1.1\r\nX-Twice: a\r\n{many}Host: h\nX-Empty:\r\nContent-Length: 4\r\nX-Twice: b\r\n\
         Connection: x-attribute-1\r\n\r\nbodyPOST /two HTTP/1.1\r\nHost: h\r\nContent-Length: 3\r\n\r\nend"
    ));
    assert_eq!(
        [client.read().text(), client.read().text()],
        ["body", "end"]
    );
    let seen = backend.seen();
    let lines = [
        "x-twice",
        "x-attribute-39",
        "x-attribute-1",
        "x-forwarded-host",
    ];
    assert_eq!(
        lines.map(|name| seen[0].header(name)),
        ["a|b", "value-39", "", "h"]
    );
    assert_eq!(seen[1].header("x-twice"), "");
    for flaw in [
        "Host: other",
        "Content-Length: 1\r\nContent-Length: 2",
        "Content-Length: 1\r\nTransfer-Encoding: chunked",
        " folded",
    ] {
        let request = format!("POST / HTTP/1.1\r\nHost: h\r\n{many}{flaw}\r\n\r\n");
        assert_eq!(gateway.connect().send(request).read().status, 400, "{flaw}");
    }
}
