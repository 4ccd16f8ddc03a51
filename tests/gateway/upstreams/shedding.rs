//! `AdaptiveLimit` in front of a real backend. Its simulation has the figures; here the test itself sends and answers
//! each call, so an overload is one at any speed.

use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;

use super::*;

const STEP: Duration = Duration::from_millis(10);
const CHUNKED: &str =
    "POST /work HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n7\r\npayload\r\n0\r\n\r\n";
const PLAIN: &str = "GET /work HTTP/1.1\r\nHost: a\r\n\r\n";

/// A gateway in front of a backend whose calls to `/work` each wait until the test lets the oldest go.
struct Rig {
    gateway: Gateway,
    queue: Receiver<Sender<()>>,
}

impl Rig {
    /// With `sends_head_first`, only the end of an answer's body waits.
    fn start(sends_head_first: bool) -> Self {
        let (enqueue, queue) = mpsc::channel();
        let backend = Backend::new(move |request, connection| {
            let head = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\n[\r\n";
            connection.send(if sends_head_first { head } else { "" });
            if request.target() == "/work" {
                let (release, turn) = mpsc::channel::<()>();
                enqueue.send(release).ok();
                turn.recv().ok();
            }
            connection.send(format!(
                "{}2\r\nok\r\n0\r\n\r\n",
                if sends_head_first { "" } else { head }
            ));
        });
        // A busy machine is no part of these tests.
        let filter = "{name: AdaptiveLimit, args: {cpu-threshold: 100%, memory-threshold: 100%}}";
        Self {
            gateway: Gateway::start(&route(&backend, filter)),
            queue,
        }
    }

    fn shed(&self) -> f64 {
        self.gateway
            .metric("tidegate_limiter_decisions_total", &["\"shed\""])
    }

    /// Sends five requests for each that is answered, until some are shed. The queue is then let go.
    fn overload(&self, request: &str) {
        let mut clients = Vec::new();
        for step in 0.. {
            assert!(step < 800, "nothing was shed");
            for _ in 0..5 {
                let mut client = self.gateway.connect();
                client.send(request);
                clients.push(client);
            }
            std::thread::sleep(STEP);
            self.queue.try_recv().ok();
            if step % 10 == 9 && self.shed() > 0.0 {
                break;
            }
        }
        drop(clients);
        while self.queue.try_recv().is_ok() {}
    }
}

#[test]
fn an_overload_is_shed_however_its_requests_and_answers_are_framed() {
    let _turn = alone();
    let large = format!(
        "POST /work HTTP/1.1\r\nHost: a\r\nContent-Length: 70000\r\n\r\n{}",
        "x".repeat(70_000)
    );
    for (request, sends_head_first) in [(CHUNKED, false), (&large, false), (PLAIN, true)] {
        let rig = Rig::start(sends_head_first);
        rig.overload(request);
        rig.gateway
            .await_log("adaptive limit `api` is shedding: requests are queueing at the upstream");
    }
}

#[test]
fn shedding_ends_while_uploads_are_still_in_flight() {
    let _turn = alone();
    let rig = Rig::start(false);
    rig.gateway.statuses("/", 50);
    let mut uploads: Vec<_> = (0..100).map(|_| rig.gateway.connect()).collect();
    for upload in &mut uploads {
        upload.begin("POST /upload", &["Content-Length: 9"], "half");
    }
    rig.overload(PLAIN);
    until("requests pass again", || {
        rig.gateway.statuses("/", 5) == [200; 5]
    });
    rig.gateway
        .await_log("adaptive limit `api` has stopped shedding, after ");
    assert_eq!(
        rig.gateway.metric("tidegate_adaptive", &["\"limit\""]),
        100_000.0
    );
    assert!(
        uploads
            .iter_mut()
            .all(|upload| upload.send("-more").read().status == 200)
    );
}

#[test]
fn an_endpoint_that_hangs_is_shed_and_the_others_go_on() {
    let backend = Gate::default().backend();
    let filters = "{name: AdaptiveLimit, args: {cpu-threshold: 100%, memory-threshold: 100%}}";
    let gateway = Gateway::start(&format!(
        "routes:
- {{id: slow, uri: '{backend}', predicates: [Path=/hold/**], metadata: {{response-timeout: 500}}, filters: [{filters}]}}
- {{id: rest, uri: '{backend}', predicates: [Path=/**], filters: [{filters}]}}",
        filters = filters.replace("args: {", "args: {name: api, ")
    ));
    let mut hanging = Vec::new();
    until("the hanging endpoint is shed", || {
        for _ in 0..2 {
            let target = format!("GET /hold/{}", hanging.len());
            let mut client = gateway.connect();
            client.begin(&target, &[], "");
            hanging.push(client);
        }
        assert_eq!(gateway.statuses("/", 3), [200; 3]);
        let told = gateway.admin("POST /api/explain", r#"{"url": "/hold/0"}"#);
        let overview = gateway.admin("GET /api/overview", "").json();
        told.text().contains("The adaptive limit api is shedding")
            && told.json()["status"].is_null()
            && overview["adaptive"]["api"]["shedding"] == 1.0
    });
    gateway.await_log("adaptive limit `api` is shedding: the calls to an endpoint are timing out");
    assert_eq!(gateway.statuses("/", 50), [200; 50]);
}

#[test]
fn a_fallback_for_what_is_shed_says_when_to_come_back() {
    let backend = Gate::default().backend();
    let gateway = Gateway::start(&format!(
        "routes:
- {{uri: 'no://op', predicates: [Path=/busy]}}
- {{uri: '{backend}', predicates: [Path=/**], filters: [{{name: AdaptiveLimit, args: {{ceiling: 1, fallbackUri: 'forward:/busy'}}}}]}}"
    ));
    let mut holder = gateway.connect();
    holder.begin("GET /hold", &[], "");
    until("the place is taken", || backend.seen().len() == 1);
    let served = gateway.get("/");
    assert_eq!(
        (served.status, served.header("retry-after")),
        (200, "1".into())
    );
}
