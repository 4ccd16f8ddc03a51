//! Health, breakers and Retry agree on what a failed call is.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, Request, Response};

use super::*;

const BREAKER: &str = "{name: CircuitBreaker, args: {consecutiveFailures: 3}}";
const RETRY: &str = "{name: Retry, args: {retries: 1, methods: POST}}";

/// A gateway whose service and breaker both give up on `instance` after three failures in a row.
fn watching(instance: impl Display) -> Gateway {
    let services = format!(
        "services.api: {{instances: ['{instance}'], health: {{failures: 3, ejection: 1h}}}}\n"
    );
    Gateway::start(&(services + &route("lb://api", BREAKER)))
}

/// Whether the instance is ejected, its failures, and the breaker's state.
fn judgement(gateway: &Gateway) -> String {
    gateway.await_metric("tidegate_service_in_flight", 0.0);
    let breaker = gateway.admin("GET /api/breakers/api", "").json();
    let is_ejected = each(gateway, "health")[0] == "ejected";
    format!(
        "{} {} {}",
        if is_ejected { "ejected" } else { "serving" },
        each(gateway, "failures")[0],
        breaker["state"]
    )
    .replace('"', "")
}

/// Starts an answer of 1,000 bytes, and returns the client's and the upstream's connection once its head is through.
fn begin_answer(gateway: &Gateway, backend: &Backend) -> (Connection, Message, Connection) {
    let mut client = gateway.connect();
    client.begin("GET /", &[], "");
    let mut upstream = backend.take_request();
    upstream.send("HTTP/1.1 200 OK\r\nContent-Length: 1000\r\n\r\nabc");
    let head = client.read_head().unwrap();
    (client, head, upstream)
}

#[test]
fn a_cut_body_counts_against_the_instance_and_the_breaker() {
    let backend = Backend::manual();
    let gateway = watching(&backend);
    for _ in 0..3 {
        let (mut client, head, upstream) = begin_answer(&gateway, &backend);
        drop(upstream);
        assert!(client.read_body(head).is_none());
    }
    assert_eq!(judgement(&gateway), "ejected 3 open");
}

#[test]
fn a_client_that_leaves_during_the_body_counts_against_neither() {
    let backend = Backend::manual();
    let gateway = watching(&backend);
    for _ in 0..3 {
        let (client, _, mut upstream) = begin_answer(&gateway, &backend);
        drop(client);
        assert!(upstream.is_closed());
    }
    assert_eq!(judgement(&gateway), "serving 0 closed");
}

/// A gRPC upstream that ends each call as its path says: `/head/CODE`, `/trailers/CODE`, `/bare/0` for no status, or with a reset, before the
/// head at `/reset/MS` or after it at `/cut/MS`.
struct Grpc {
    uri: String,
    calls: Arc<AtomicUsize>,
    runtime: tokio::runtime::Runtime,
}

impl Grpc {
    fn start() -> Self {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .unwrap();
        let listener = runtime
            .block_on(tokio::net::TcpListener::bind("127.0.0.1:0"))
            .unwrap();
        let uri = format!("http://{}", listener.local_addr().unwrap());
        let calls = Arc::<AtomicUsize>::default();
        let counted = calls.clone();
        runtime.spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                tokio::spawn(Self::serve(socket, counted.clone()));
            }
        });
        Self {
            uri,
            calls,
            runtime,
        }
    }

    async fn serve(socket: tokio::net::TcpStream, calls: Arc<AtomicUsize>) {
        let mut connection = h2::server::handshake(socket).await.unwrap();
        while let Some(Ok((request, mut respond))) = connection.accept().await {
            calls.fetch_add(1, Ordering::Relaxed);
            if request.uri().path() == "/timeout" {
                let head = Response::builder().header("grpc-status", 14);
                let head = head.header("grpc-message", &request.headers()["grpc-timeout"]);
                respond.send_response(head.body(()).unwrap(), true).unwrap();
                continue;
            }
            tokio::spawn(Self::answer(request.uri().path().to_owned(), respond));
        }
    }

    async fn answer(path: String, mut respond: h2::server::SendResponse<Bytes>) {
        let (ending, number) = path[1..].split_once('/').unwrap();
        let number: u64 = number.parse().unwrap();
        let head = Response::builder().header("content-type", "application/grpc");
        if ending == "head" {
            respond
                .send_response(head.header("grpc-status", number).body(()).unwrap(), true)
                .unwrap();
        } else if ending == "reset" {
            tokio::time::sleep(Duration::from_millis(number)).await;
            respond.send_reset(h2::Reason::CANCEL);
        } else {
            let mut stream = respond
                .send_response(head.body(()).unwrap(), false)
                .unwrap();
            stream
                .send_data(Bytes::from_static(&[0; 5]), false)
                .unwrap();
            if ending == "bare" {
                stream.send_data(Bytes::new(), true).unwrap();
            } else if ending == "trailers" {
                let trailers =
                    HeaderMap::from_iter([("grpc-status".parse().unwrap(), number.into())]);
                stream.send_trailers(trailers).unwrap();
            } else {
                tokio::time::sleep(Duration::from_millis(number)).await;
                stream.send_reset(h2::Reason::CANCEL);
            }
        }
    }

    /// Makes a call through the gateway, and returns its `grpc-status` if it got one. At `/timeout` it fails, and
    /// returns the `grpc-timeout` that the upstream saw.
    fn call(&self, gateway: &Gateway, path: &str, timeout: &str) -> Option<String> {
        self.runtime.block_on(async {
            let socket = tokio::net::TcpStream::connect(("127.0.0.1", gateway.port))
                .await
                .unwrap();
            let (mut client, connection) = h2::client::handshake(socket).await.unwrap();
            tokio::spawn(connection);
            let head = Request::post(format!("http://gateway.test{path}"))
                .header("content-type", "application/grpc")
                .header("grpc-timeout", timeout);
            let (answer, _) = client.send_request(head.body(()).unwrap(), true).unwrap();
            let (head, mut body) = answer.await.ok()?.into_parts();
            while let Some(chunk) = body.data().await {
                chunk.ok()?;
            }
            let fields = body.trailers().await.ok()?.unwrap_or(head.headers);
            let name = if path == "/timeout" {
                "grpc-message"
            } else {
                "grpc-status"
            };
            Some(fields.get(name)?.to_str().unwrap().to_owned())
        })
    }

    /// What health and the breaker make of three such calls, after a good one.
    fn judgement_of(&self, path: &str, timeout: &str) -> String {
        let gateway = watching(&self.uri);
        assert_eq!(self.call(&gateway, "/trailers/0", "1H").unwrap(), "0");
        for _ in 0..3 {
            self.call(&gateway, path, timeout);
        }
        judgement(&gateway)
    }
}

#[test]
fn a_failing_grpc_status_counts_in_the_head_and_in_the_trailers() {
    let grpc = Grpc::start();
    for path in ["/head/14", "/trailers/14", "/head/4", "/reset/0", "/bare/0"] {
        assert_eq!(grpc.judgement_of(path, "1H"), "ejected 3 open", "{path}");
    }
}

#[test]
fn a_failed_grpc_call_is_logged_with_its_status_and_is_among_the_latest_failures() {
    let grpc = Grpc::start();
    let gateway = Gateway::start(&route(&grpc.uri, ""));
    for (ending, code) in [("trailers", 0), ("head", 5), ("head", 14), ("trailers", 13)] {
        let path = format!("/{ending}/{code}");
        grpc.call(&gateway, &path, "1H");
        let line = gateway.logged(|line| line["path"] == path);
        assert_eq!([&line["status"], &line["grpcStatus"]], [200, code]);
    }
    let tail = gateway.command(&["tail", "--failed", "--no-follow"]).text;
    assert_eq!(tail.lines().count(), 2, "{tail}");
    assert!(tail.contains("grpcStatus=14") && tail.contains("grpcStatus=13"));
    let overview = gateway.admin("GET /api/overview", "").json();
    assert_eq!(overview["traffic"]["errors"], 2);
}

#[test]
fn a_grpc_status_that_blames_the_caller_is_no_failure() {
    let grpc = Grpc::start();
    for path in ["/head/5", "/trailers/3", "/head/12", "/head/1"] {
        assert_eq!(grpc.judgement_of(path, "1H"), "serving 0 closed", "{path}");
    }
}

#[test]
fn an_upstream_that_gives_up_at_the_callers_deadline_is_not_at_fault() {
    let grpc = Grpc::start();
    for (path, timeout) in [("/reset/30", "30m"), ("/cut/30", "30m"), ("/head/4", "1n")] {
        assert_eq!(
            grpc.judgement_of(path, timeout),
            "serving 0 closed",
            "{path}"
        );
    }
}

#[test]
fn retry_resends_a_grpc_call_that_failed_but_not_one_that_the_caller_ended() {
    let grpc = Grpc::start();
    let gateway = Gateway::start(&route(&grpc.uri, RETRY));
    let attempts = |path, timeout| {
        let status = grpc.call(&gateway, path, timeout).unwrap();
        (status, grpc.calls.swap(0, Ordering::Relaxed))
    };
    assert_eq!(attempts("/head/14", "1H"), ("14".into(), 2));
    assert_eq!(attempts("/head/5", "1H"), ("5".into(), 1));
    assert_eq!(attempts("/reset/300", "300m").0, "4");
    assert_eq!(gateway.metric("tidegate_retries_total", &["retried"]), 1.0);
}

#[test]
fn a_retry_gets_the_time_that_is_left_and_does_not_wait_past_the_deadline() {
    let grpc = Grpc::start();
    let retry = |backoff| {
        format!(
            "{{name: Retry, args: {{retries: 1, methods: POST, backoff.firstBackoff: {backoff}}}}}"
        )
    };
    let gateway = Gateway::start(&route(&grpc.uri, &retry("100ms")));
    let left = grpc.call(&gateway, "/timeout", "100S").unwrap();
    assert!(
        (50_000..=99_900).contains(&left.strip_suffix('m').unwrap().parse().unwrap()),
        "{left}"
    );
    gateway.reload(&route(&grpc.uri, &retry("200s")));
    assert_eq!(grpc.call(&gateway, "/timeout", "100S").unwrap(), "100S");
}
