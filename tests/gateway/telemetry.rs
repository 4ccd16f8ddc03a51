//! Traces, and the access log in a file.

use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use prost::Message as _;
use rustix::process::Signal;

use crate::support::*;

const TRACE: &str = "4bf92f3577b34da6a3ce929d0e0e4736";
const PARENT: &str = "00f067aa0ba902b7";

#[test]
fn trace_context_passes_through_and_sampled_spans_are_exported() {
    let backend = Backend::obedient();
    let collector = Backend::saying("");
    let send = |gateway: &Gateway, flags: &str| {
        gateway.get_with(
            "/a;session=hunter2/500?key=hunter2",
            &[
                &format!("traceparent: 00-{TRACE}-{PARENT}-{flags}"),
                "tracestate: a=1, b=2",
            ],
        );
        assert_eq!(backend.last().header("tracestate"), "a=1, b=2");
        backend.last().header("traceparent")
    };
    assert_eq!(
        send(&Gateway::start(&route(&backend, "")), "01"),
        format!("00-{TRACE}-{PARENT}-01")
    );

    let tracing = format!(
        "tracing: {{endpoint: '{collector}', sample: 0, service-name: edge, headers: {{x-team: blue}}}}\n"
    );
    let mut gateway = Gateway::start(&(tracing + &route(&backend, "")));
    let [sampled, unsampled] = ["01", "00"].map(|flags| send(&gateway, flags));
    gateway.get("/");
    assert!(
        [unsampled, backend.last().header("traceparent")]
            .iter()
            .all(|parent| parent.len() == 55 && parent.ends_with("-00"))
    );
    gateway.signal(Signal::TERM);
    gateway.exit_code();
    let export = collector.last();
    let resources = ExportTraceServiceRequest::decode(&export.body[..])
        .unwrap()
        .resource_spans;
    let [attempt, span] = &resources[0].scope_spans[0].spans[..] else {
        panic!("{resources:?}")
    };
    assert_eq!(export.target(), "/v1/traces");
    assert_eq!(export.header("x-team"), "blue");
    assert_eq!(span.name, "GET api");
    assert_eq!(
        sampled,
        format!(
            "00-{}-{}-01",
            hex::encode(&span.trace_id),
            hex::encode(&attempt.span_id)
        )
    );
    assert_eq!(attempt.parent_span_id, span.span_id);
    assert_eq!(hex::encode(&span.parent_span_id), PARENT);
    assert!(
        export.text().contains("edge")
            && export.text().contains("http.response.status_code")
            && !export.text().contains("hunter2")
    );
}

#[test]
fn the_access_log_goes_to_a_file_in_the_combined_format_and_is_reopened_on_a_signal() {
    let backend = Backend::saying("four");
    let gateway = Gateway::start(&format!(
        "access-log: {{file: requests.log, format: combined}}\n{}",
        route(&backend, "")
    ));
    let read = |name: &str| std::fs::read_to_string(gateway.path(name)).unwrap_or_default();
    gateway.get_with(
        "/a?key=hunter2&b=1",
        &[
            "Referer: https://news.example/a?key=hunter2",
            "User-Agent: say \"hi\"\tthere",
        ],
    );
    until("it is logged", || read("requests.log").ends_with('\n'));
    let line = read("requests.log");
    let (start, rest) = line.split_once(" +0000] ").unwrap();
    assert!(
        jiff::civil::DateTime::strptime("127.0.0.1 - - [%d/%b/%Y:%H:%M:%S", start).is_ok(),
        "{line}"
    );
    assert_eq!(
        rest,
        "\"GET /a?key=&b= HTTP/1.1\" 200 4 \"https://news.example/a\" \"say \\\"hi\\\"\\tthere\"\n"
    );

    std::fs::rename(gateway.path("requests.log"), gateway.path("old.log")).unwrap();
    gateway.signal(Signal::USR1);
    until("it has a new file", || {
        gateway.get("/next").status == 200 && read("requests.log").contains("/next")
    });
    assert!(read("old.log").starts_with(&line) && read("access").is_empty());
    std::fs::write(
        gateway.path("bad.yaml"),
        Gateway::file("routes: []\naccess-log.file: no/such/folder"),
    )
    .unwrap();
    assert!(
        run(gateway.directory.path(), &["run", "-c", "bad.yaml"])
            .text
            .contains("set by `access-log.file`")
    );
}
