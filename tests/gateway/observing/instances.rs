//! The log, the metrics, `tail` and the API all name a failing instance and each cause.

use std::net::Shutdown;
use std::time::Duration;

use serde_json::json;

use super::*;

/// Each path, and the cause that it ends in.
const FAULTS: [(&str, &str); 4] = [
    ("/reset", "connection_reset"),
    ("/stall", "response_timeout"),
    ("/garbage", "bad_response"),
    ("/cut", "body_cut"),
];

fn faulty_backend() -> Backend {
    Backend::new(|request, connection| match request.target() {
        "/reset" => {
            let socket = socket2::SockRef::from(connection.0.get_ref());
            socket.set_linger(Some(Duration::ZERO)).unwrap();
            socket.shutdown(Shutdown::Read).unwrap();
        }
        "/stall" => {}
        "/garbage" => {
            connection.send("garbage\r\n\r\n");
        }
        "/cut" => {
            connection.send("HTTP/1.1 200 OK\r\nContent-Length: 1000\r\n\r\nabc");
            connection.0.get_ref().shutdown(Shutdown::Write).unwrap();
        }
        _ => {
            connection.answer(500, "oops");
        }
    })
}

/// A POST is never sent twice. Returns its line of the log.
fn post(gateway: &Gateway, path: &str, id: &str) -> Value {
    let mut client = gateway.connect();
    let headers = [&*format!("X-Request-Id: {id}"), "X-Api-Key: planted-key"];
    client.begin(&format!("POST {path}"), &headers, "");
    gateway.logged(|line| line["requestId"] == id)
}

#[test]
fn one_instance_of_three_is_named_with_each_of_its_faults() {
    let bad = faulty_backend();
    let good = [Backend::saying("ok"), Backend::saying("ok")];
    let file = service(
        &[&good[0], &bad, &good[1]],
        "{name: ApiKey, args: {keys: [{name: ann, key: planted-key}]}}",
    );
    let gateway = Gateway::start(&format!("httpclient.response-timeout: 2s\n{file}"));
    assert_eq!(instance(&gateway, &bad)["health"], "unconfirmed");
    assert_eq!(instance(&gateway, &bad)["latencyMs"], Value::Null);

    for (path, cause) in FAULTS.into_iter().chain([("/error", "")]) {
        let lines = [0, 1, 2].map(|turn| post(&gateway, path, &format!("{}-{turn}", &path[1..])));
        let (failed, served): (Vec<_>, Vec<_>) = lines
            .iter()
            .partition(|line| line["upstream"] == bad.to_string());
        assert_eq!((failed.len(), served.len()), (1, 2), "{lines:?}");
        assert!(served.iter().all(|line| line["cause"].is_null()));
        let line = failed[0];
        assert_eq!(line["cause"].as_str().unwrap_or_default(), cause, "{line}");
        assert_eq!(
            (&line["principal"], &line["attempts"]),
            (&json!("ann"), &json!(1))
        );
        let took = line["upstreamMs"].as_f64().unwrap();
        assert!(took <= line["durationMs"].as_f64().unwrap());
        assert!(path != "/stall" || took >= 1900.0, "{line}");
    }

    let status = instance(&gateway, &bad);
    let tail = gateway.command(&["tail", "--failed", "--no-follow"]).text;
    let listed = gateway.command(&["services"]).text;
    let row = listed.lines().find(|row| row.contains(&bad.to_string()));
    assert_eq!(tail.lines().count(), 5, "{tail}");
    for ((path, cause), line) in FAULTS.into_iter().zip(tail.lines()) {
        let labels = [&*label(&bad), &format!("cause=\"{cause}\"")];
        assert_eq!(
            gateway.metric("tidegate_instance_failures_total", &labels),
            1.0
        );
        assert_eq!(status["causes"][cause], 1);
        assert!(row.unwrap().contains(&format!("{cause} 1")), "{listed}");
        for words in [path, &format!("upstream={bad} "), &format!("cause={cause}")] {
            assert!(line.contains(words), "{line}");
        }
    }
    assert!(tail.lines().last().unwrap().contains(" 500 POST /error "));
    assert_eq!(status["health"], "failing");
    let counts = |backend: &Backend| {
        [
            "requests_total",
            "failures_total",
            "5xx_total",
            "latency_seconds_count",
        ]
        .map(|name| gateway.metric(&format!("tidegate_instance_{name}"), &[&label(backend)]))
    };
    assert_eq!(counts(&bad), [5.0, 4.0, 1.0, 3.0]);
    let waited = gateway.metric("tidegate_instance_latency_seconds_sum", &[&label(&bad)]);
    assert!(waited >= 1.9, "the stall is missing from {waited} s");
    assert_eq!(counts(&good[1]), [5.0, 0.0, 0.0, 5.0]);
    let traffic = &gateway.admin("GET /api/overview", "").json()["traffic"];
    assert_eq!([&traffic["requests"], &traffic["errors"]], [15, 5]);

    gateway.reload(&service(&[&good[0], &good[1]], ""));
    assert!(
        !gateway
            .admin("GET /metrics", "")
            .text()
            .contains(&label(&bad))
    );
    assert_eq!(counts(&good[1])[0], 5.0);
}

#[test]
fn failures_add_up_whichever_workers_meet_them() {
    let backend = Backend::new(|request, connection| {
        connection.answer(request.target()[1..].parse().unwrap(), "");
    });
    let file = format!("server.workers: 8\n{}", service(&[&backend], ""));
    let gateway = Gateway::start(&file);
    for status in [500, 200].repeat(3) {
        assert_eq!(gateway.get(&format!("/{status}")).status, status);
    }
    gateway.await_metric("tidegate_request_duration_seconds_count", 6.0);
    assert_eq!(instance(&gateway, &backend)["health"], "failing");
}

#[test]
fn a_failure_that_another_attempt_makes_up_for_is_still_named() {
    let dead = format!("http://127.0.0.1:{}", free_port());
    let good = Backend::saying("ok");
    let gateway = Gateway::start(&service(&[&dead, &good], ""));
    assert_eq!(gateway.statuses("/", 2), [200; 2]);
    let line = gateway.logged(|line| line["attempts"] == 2);
    assert_eq!(line["upstream"], good.to_string());
    assert_eq!(line["cause"], Value::Null);
    let earlier = &line["earlierAttempts"][0];
    assert_eq!(
        [&earlier["upstream"], &earlier["cause"]],
        [&*dead, "connection_refused"]
    );
    let arguments = ["tail", "--failed", "--no-follow", "--upstream", &dead];
    let wanted = format!("after={dead}(connection_refused)");
    until("it is among the failures", || {
        gateway.command(&arguments).text.contains(&wanted)
    });

    gateway.admin("DELETE /api/services/api", "");
    assert_ne!(instance(&gateway, &dead)["health"], "healthy");
}

#[test]
fn a_call_that_is_sent_again_on_a_new_connection_counts_as_two() {
    let backend = Backend::manual();
    let gateway = Gateway::start(&service(&[&backend], ""));
    let mut client = gateway.connect();
    client.begin("GET /first", &[], "");
    let mut pooled = backend.take_request();
    pooled.answer(200, "ok");
    client.read();
    client.begin("GET /second", &[], "");
    pooled.read();
    drop(pooled);
    backend.take_request().answer(200, "ok");
    let line = gateway.logged(|line| line["path"] == "/second");
    assert_eq!([&line["status"], &line["attempts"]], [200, 2]);
    assert_eq!(line["earlierAttempts"][0]["cause"], "connection_closed");
    let status = instance(&gateway, &backend);
    let counts = [
        &status["requests"],
        &status["causes"]["connection_closed"],
        &status["failures"],
    ];
    assert_eq!(counts, [3, 1, 0]);
}

#[test]
fn a_stall_is_put_down_to_its_instance_whoever_ends_it() {
    let stalling = Backend::manual();
    let fallback = Backend::saying("sorry");
    let gateway = Gateway::start(&service(&[&stalling], ""));
    let calls = [(); 3].map(|()| {
        let mut client = gateway.connect();
        client.begin("GET /left", &[], "");
        (client, stalling.take_request())
    });
    let (clients, _calls): (Vec<_>, Vec<_>) = calls.into_iter().unzip();
    let arrived = std::time::Instant::now();
    until("it has been kept waiting", || {
        arrived.elapsed().as_secs() >= 1
    });
    drop(clients);
    let line = gateway.logged(|line| line["reason"] == "client_gone");
    assert_eq!(line["upstream"], stalling.to_string());
    until("the instance is called failing", || {
        let status = instance(&gateway, &stalling);
        status["abandoned"] == 3 && status["health"] == "failing"
    });
    until("it is among the failures", || {
        gateway.admin("GET /api/failures", "").json()[0]["path"] == "/left"
    });

    let breaker = "{name: CircuitBreaker, args: {name: slow, fallbackUri: 'forward:/sorry'}}";
    gateway.reload(&format!(
        "resilience4j.timelimiter.instances.slow.timeoutDuration: 200ms\n{}\
         - {{id: sorry, order: -1, uri: '{fallback}', predicates: [Path=/sorry]}}\n",
        service(&[&stalling], breaker)
    ));
    assert_eq!(gateway.get("/limited").text(), "sorry");
    let line = gateway.logged(|line| line["path"] == "/limited");
    let earlier = &line["earlierAttempts"][0];
    assert_eq!(earlier["upstream"], stalling.to_string());
    assert_eq!(earlier["cause"], "response_timeout");
    let status = instance(&gateway, &stalling);
    assert_eq!(
        [&status["abandoned"], &status["causes"]["response_timeout"]],
        [3, 1]
    );
}

#[test]
fn past_the_bound_on_series_the_failing_instances_are_those_that_stay() {
    let bad = faulty_backend();
    // These sort before the others, and with no weight they are never called.
    let idle = (1..=510).map(|port| format!("{{uri: 'http://127.0.0.1:{port}', weight: 0}}, "));
    let gateway = Gateway::start(&format!(
        "services.a: {{instances: [{}'{bad}']}}\n{}",
        idle.collect::<String>(),
        service(&[&bad], "")
    ));
    assert_eq!(gateway.get("/").status, 500);
    let text = gateway.admin("GET /metrics", "").text();
    assert_eq!(
        text.matches("\ntidegate_instance_requests_total{").count(),
        500
    );
    assert_eq!(gateway.metric("tidegate_instances_not_exported", &[]), 12.0);
    assert_eq!(
        gateway.metric("tidegate_instance_5xx_total", &["service=\"api\""]),
        1.0
    );
}

/// The finite bounds of the route `api`'s exported histogram.
fn exported_bounds(gateway: &Gateway) -> Vec<f64> {
    let start = "tidegate_request_duration_seconds_bucket{route=\"api\",le=\"";
    let metrics = gateway.admin("GET /metrics", "").text();
    metrics
        .lines()
        .filter_map(|line| line.strip_prefix(start)?.split_once('"'))
        .map(|(bound, _)| bound.parse::<f64>().unwrap())
        .filter(|bound| bound.is_finite())
        .collect()
}

fn assert_fine(bounds: &[f64]) {
    assert!(bounds[0] <= 0.001 && bounds[bounds.len() - 1] >= 60.0);
    let is_close = |pair: &[f64]| (1.0..1.1001).contains(&(pair[1] / pair[0]));
    assert!(bounds.windows(2).all(is_close), "{bounds:?}");
}

#[test]
fn totals_outlive_their_route_and_latency_has_fine_buckets() {
    let file = route("no://op", "");
    let gateway = Gateway::start(&file);
    gateway.statuses("/", 3);
    gateway.await_metric("tidegate_request_duration_seconds_count", 3.0);
    let metrics = gateway.admin("GET /metrics", "").text();
    let released = "0.0005 0.001 0.0025 0.005 0.01 0.025 0.05 0.1 0.25 0.5 1 2.5 10 60 +Inf";
    for bound in released.split(' ') {
        let series = format!("duration_seconds_bucket{{route=\"api\",le=\"{bound}\"}} ");
        assert!(metrics.contains(&series), "{series}");
    }

    let fine = exported_bounds(&gateway);
    assert_fine(&fine[1..]);

    let more =
        (0..200).map(|n| format!("- {{id: r{n}, uri: 'no://op', predicates: [Path=/{n}]}}\n"));
    gateway.reload(&format!("{file}{}", more.collect::<String>()));
    let coarse = exported_bounds(&gateway);
    assert_eq!((fine.len(), coarse.len()), (131, 17));

    gateway.reload(&file.replace("id: api", "id: renamed"));
    let overview = gateway.admin("GET /api/overview", "").json();
    assert_eq!(overview["traffic"]["requests"], 3);
    let bounds: Vec<f64> = serde_json::from_value(overview["latencyBounds"].clone()).unwrap();
    assert_fine(&bounds);
}
