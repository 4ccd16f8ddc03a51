//! A span for each attempt, and a collector that takes none.

use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::trace::v1::Span;
use prost::Message as _;
use rustix::process::Signal;

use super::*;

fn exported(collector: &Backend) -> Vec<Span> {
    let mut spans = Vec::new();
    for export in collector.seen() {
        let request = ExportTraceServiceRequest::decode(&export.body[..]).unwrap();
        let resources = request.resource_spans.into_iter();
        spans.extend(
            resources
                .flat_map(|each| each.scope_spans)
                .flat_map(|each| each.spans),
        );
    }
    spans
}

fn attribute(span: &Span, key: &str) -> String {
    let found = span.attributes.iter().find(|each| each.key == key);
    format!("{:?}", found.map(|each| &each.value))
}

#[test]
fn each_attempt_has_a_span_which_is_its_upstreams_parent() {
    let collector = Backend::saying("");
    let dead = free_port();
    let backend = Backend::obedient();
    let file = service(&[&format!("http://127.0.0.1:{dead}"), &backend], "");
    let mut gateway = Gateway::start(&format!(
        "tracing: {{endpoint: '{collector}', sample: 1}}\n{file}"
    ));
    let headers = ["traceparent: 00-not-a-trace-01", "tracestate: a=1"];
    assert_eq!(gateway.get_with("/", &headers).status, 200);
    assert_eq!(backend.last().header("tracestate"), "");
    gateway.signal(Signal::TERM);
    gateway.exit_code();

    let [failed, served, request] = &exported(&collector)[..] else {
        panic!("{:?}", exported(&collector))
    };
    assert_eq!(
        [&failed.parent_span_id, &served.parent_span_id],
        [&request.span_id; 2]
    );
    assert!(attribute(failed, "error.type").contains("connection_refused"));
    assert!(attribute(failed, "server.port").contains(&dead.to_string()));
    assert!(attribute(served, "server.port").contains(&backend.port.to_string()));
    assert!(attribute(served, "http.response.status_code").contains("200"));
    assert_eq!(attribute(served, "error.type"), "None");
    assert!(
        backend
            .last()
            .header("traceparent")
            .contains(&hex::encode(&served.span_id))
    );
}

#[test]
fn a_collector_that_takes_no_spans_is_logged_and_counted() {
    let missing = Backend::obedient();
    for (endpoint, why) in [
        (format!("{missing}/hunter2/404"), "status code: 404"),
        (format!("http://127.0.0.1:{}", free_port()), "network error"),
    ] {
        let file = format!(
            "tracing: {{endpoint: '{endpoint}', sample: 1}}\n{}",
            route("no://op", "")
        );
        let gateway = Gateway::start_with(|directory, command| {
            std::fs::write(directory.join("gateway.yaml"), Gateway::file(&file)).unwrap();
            command.env("OTEL_BSP_SCHEDULE_DELAY", "50");
        });
        gateway.get("/");
        gateway.await_log("takes no spans");
        assert_eq!(gateway.metric("tidegate_spans_total", &["failed"]), 1.0);
        assert!(
            gateway.log().contains(why) && !gateway.log().contains("hunter2"),
            "{}",
            gateway.log()
        );
    }
}
