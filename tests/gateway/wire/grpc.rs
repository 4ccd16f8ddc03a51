//! A gRPC client sees through the gateway what it would see without it.

use h2::Reason;

use super::{Call, Http2Backend, connect_http2, head, in_time, read_all};
use crate::support::*;

const GRPC: (&str, &str) = ("content-type", "application/grpc");

fn begin_answer(call: &mut Call) -> h2::SendStream<bytes::Bytes> {
    let head = http::Response::builder()
        .header(GRPC.0, GRPC.1)
        .body(())
        .unwrap();
    call.respond.send_response(head, false).unwrap()
}

/// From the head or the trailers.
async fn status_of(answer: http::Response<h2::RecvStream>) -> String {
    let (head, body) = answer.into_parts();
    let (_, trailers) = in_time(read_all(body)).await.unwrap();
    head.headers
        .get("grpc-status")
        .or(trailers.get("grpc-status"))
        .unwrap()
        .to_str()
        .unwrap()
        .to_owned()
}

#[tokio::test]
async fn calls_that_pass_their_deadlines_harm_no_other_call() {
    let mut backend = Http2Backend::start().await;
    let gateway = Gateway::start(&route(&backend.url, ""));
    let mut client = connect_http2(gateway.port).await;
    let (healthy, _) = client
        .send_request(head("POST", "/", &[GRPC]), true)
        .unwrap();
    let mut healthy_call = backend.take().await;
    for _ in 0..20 {
        let hurried = || head("POST", "/", &[GRPC, ("grpc-timeout", "10m")]);
        let mut streams: Vec<_> = (0..90)
            .map(|_| client.send_request(hurried(), true).unwrap())
            .collect();
        let mut calls = Vec::new();
        for _ in &streams {
            calls.push(backend.take().await);
        }
        // The deadline that the calls have named.
        tokio::time::sleep(std::time::Duration::from_millis(10)).await;
        for (_, stream) in &mut streams {
            stream.send_reset(Reason::CANCEL);
        }
    }
    healthy_call
        .respond
        .send_response(http::Response::new(()), true)
        .unwrap();
    assert_eq!(in_time(healthy).await.unwrap().status(), 200);
}

#[tokio::test]
async fn a_calls_own_deadline_outranks_the_response_timeout() {
    let mut backend = Http2Backend::start().await;
    let gateway = Gateway::start(&format!(
        "httpclient.response-timeout: 200ms\n{}",
        route(&backend.url, "")
    ));
    let mut client = connect_http2(gateway.port).await;
    let (patient, _) = client
        .send_request(head("POST", "/", &[GRPC, ("grpc-timeout", "1M")]), true)
        .unwrap();
    let mut patient_call = backend.take().await;
    let (later, _) = client
        .send_request(head("POST", "/", &[GRPC]), true)
        .unwrap();
    assert_eq!(status_of(in_time(later).await.unwrap()).await, "4");
    let _stream = begin_answer(&mut patient_call);
    assert!(
        !in_time(patient)
            .await
            .unwrap()
            .headers()
            .contains_key("grpc-status")
    );
}

#[tokio::test]
async fn a_stream_that_breaks_ends_with_the_status_that_its_cause_stands_for() {
    let mut backend = Http2Backend::start().await;
    let gateway = Gateway::start(&route(&backend.url, ""));
    let mut client = connect_http2(gateway.port).await;
    // CANCELLED, INTERNAL and UNAVAILABLE.
    for (reset, status) in [
        (Some(Reason::CANCEL), "1"),
        (Some(Reason::INTERNAL_ERROR), "13"),
        (None, "14"),
    ] {
        let (answer, _) = client
            .send_request(head("POST", "/", &[GRPC]), true)
            .unwrap();
        let mut call = backend.take().await;
        let mut stream = begin_answer(&mut call);
        let answer = in_time(answer).await.unwrap();
        match reset {
            Some(reason) => stream.send_reset(reason),
            None => call.connection.abort(),
        }
        assert_eq!(status_of(answer).await, status, "{reset:?}");
    }
}

#[tokio::test]
async fn a_cancel_before_the_head_is_reported_as_cancelled() {
    let mut backend = Http2Backend::start().await;
    let gateway = Gateway::start(&route(&backend.url, ""));
    let (answer, _) = connect_http2(gateway.port)
        .await
        .send_request(head("POST", "/", &[GRPC]), true)
        .unwrap();
    backend.take().await.respond.send_reset(Reason::CANCEL);
    assert_eq!(status_of(in_time(answer).await.unwrap()).await, "1");
}

#[tokio::test]
async fn the_content_type_alone_does_not_lift_the_stall_timeout() {
    let silent = Backend::manual();
    for filter in ["", "CacheRequestBody"] {
        let gateway = Gateway::start(&format!(
            "server.stall-timeout: 200ms\n{}",
            route(&silent, filter)
        ));
        let mut client = connect_http2(gateway.port).await;
        let (answer, _upload) = client
            .send_request(head("POST", "/", &[GRPC]), false)
            .unwrap();
        assert_eq!(
            in_time(answer).await.unwrap().headers()["grpc-message"],
            "client_timeout"
        );
        assert_eq!(gateway.logged(|_| true)["status"], 408);
    }
}

#[tokio::test]
async fn a_call_to_a_real_grpc_upstream_may_be_silent_for_long() {
    let mut backend = Http2Backend::start().await;
    let routes = route(&backend.url, "").replace("Path=/**", "Method=POST")
        + "- {id: other, uri: 'no://op', predicates: [Method=PUT], filters: [CacheRequestBody]}";
    let gateway = Gateway::start(&format!("server.stall-timeout: 1s\n{routes}"));
    let mut client = connect_http2(gateway.port).await;
    let (_answer, mut upload) = client
        .send_request(head("POST", "/", &[GRPC]), false)
        .unwrap();
    let call = backend.take().await;
    // An ordinary upload that began later has timed out by now.
    let (later, _later_upload) = client.send_request(head("PUT", "/", &[]), false).unwrap();
    assert_eq!(in_time(later).await.unwrap().status(), 408);
    upload.send_data("late".into(), true).unwrap();
    assert_eq!(read_all(call.request.into_body()).await.unwrap().0, b"late");
}
