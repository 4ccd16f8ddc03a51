//! `llm-tokens`.

use serde_json::json;

use super::model::{events, model, with_breaks};
use super::*;

const CHAT: &str = "/v1/chat/completions";
const LIMIT: u64 = 1_000_000;
const RESERVING: &str = "{from: llm-tokens, reserve: 500}";
const STREAMED: &str = r#"{"messages":[],"stream":true}"#;

fn post(gateway: &Gateway, path: &str, headers: &[&str], body: &str) -> Connection {
    let mut connection = gateway.connect();
    connection.begin(&format!("POST {path}"), headers, body);
    connection
}

#[test]
fn each_api_is_charged_its_usage_whole_or_streamed_however_it_is_cut() {
    let backend = model(&Gate::default());
    let gateway = Gateway::start(&budget(&backend, LIMIT, RESERVING, ALONE));
    let mut expected = LIMIT;
    for (path, cost) in [
        (CHAT, 16),
        ("/v1/completions", 16),
        ("/v1/responses", 16),
        ("/v1/messages", 316),
        ("/v1/embeddings", 11),
    ] {
        let is_long = path == "/v1/responses" || path == "/v1/embeddings";
        let cuts = if is_long {
            [61, 997, 1 << 20]
        } else {
            [1, 7, 1 << 20]
        };
        for (cut, breaks) in cuts
            .into_iter()
            .flat_map(|cut| ["lf", "crlf", "cr"].map(|breaks| (cut, breaks)))
        {
            for is_streamed in [false, path != "/v1/embeddings"] {
                let body = json!({"stream": is_streamed}).to_string();
                let headers = [
                    &*format!("Cut: {cut}"),
                    &format!("Break: {breaks}"),
                    "Accept-Encoding: gzip",
                ];
                let response = post(&gateway, path, &headers, &body).read();
                expected -= cost;
                assert_eq!(left(&gateway), expected, "{path} {headers:?} {body}");
                assert_eq!(backend.last().header("accept-encoding"), "identity");
                if is_streamed {
                    assert_eq!(
                        response.text(),
                        with_breaks(&events(path, false).concat(), breaks)
                    );
                }
                if !(is_streamed && path.ends_with("completions")) {
                    assert_eq!(backend.last().text(), body);
                }
            }
        }
    }
    let charged = gateway.metric("tidegate_limiter_cost_total", &["llm-tokens", "budget"]);
    assert_eq!(charged, (LIMIT - expected) as f64);
}

#[test]
fn the_usage_is_asked_for_in_the_clients_own_words_and_shown_only_if_the_client_asked() {
    let backend = model(&Gate::default());
    let per_minute = "{name: TokenBucket, args: {rate: 9000/min, cost: llm-tokens}}";
    let gateway = Gateway::start(&budget(&backend, LIMIT, RESERVING, ["", per_minute]));
    let asking = r#""stream_options":{"include_usage":true}"#;
    let cases = [
        (
            CHAT,
            r#" {"seed":12345678901234567890123, "stream":true}"#.to_owned(),
            format!(r#" {{{asking},"seed":12345678901234567890123, "stream":true}}"#),
        ),
        (
            CHAT,
            r#"{"stream":true,"stream_options":null}"#.to_owned(),
            format!(r#"{{"stream":true,{asking}}}"#),
        ),
        (
            CHAT,
            format!(
                r#"{{{asking},"stream":true,"stream_\u006fptions":{{"include_usage":false}}}}"#
            ),
            format!(r#"{{{asking},"stream":true,{asking}}}"#),
        ),
        (
            "/ask",
            STREAMED.to_owned(),
            format!(r#"{{{asking},"messages":[],"stream":true}}"#),
        ),
    ];
    for (path, sent, received) in &cases {
        let response = post(&gateway, path, &[], sent).read();
        assert_eq!(backend.last().text(), *received);
        assert_eq!(response.text(), events(CHAT, false).concat());
    }
    let own = format!(r#"{{"stream":true,{asking}}}"#);
    let response = post(&gateway, CHAT, &[], &own).read();
    assert_eq!(
        (backend.last().text(), response.text()),
        (own, events(CHAT, true).concat())
    );
    post(
        &gateway,
        CHAT,
        &[],
        r#"{"stream":true,"stream_options":{"include_obfuscation":false}}"#,
    )
    .read();
    assert_eq!(
        backend.last().json()["stream_options"],
        json!({"include_obfuscation": false, "include_usage": true})
    );
    assert_eq!(left(&gateway), LIMIT - 6 * 16);
    assert_eq!(
        gateway.metric("tidegate_limiter_cost_total", &["limiter=\"api\""]),
        6.0 * 16.0
    );

    // Lenient servers find a stream in each of these.
    for unclear in [
        "\u{feff}{\"stream\":true}",
        r#"{"seed":NaN,"stream":true}"#,
        r#"{"stream":true,"\ud800":1,"stream_options":null}"#,
        r#"{"Stream":true}"#,
    ] {
        assert_eq!(
            post(&gateway, CHAT, &[], unclear).read().status,
            400,
            "{unclear}"
        );
    }
    let multipart = ["Content-Type: multipart/form-data; boundary=x"];
    for options in ["false", r#"{"include_usage":true,"Include_Usage":false}"#] {
        let body = format!(r#"{{"stream":true,"stream_options":{options}}}"#);
        post(&gateway, CHAT, &multipart, &body).read();
        assert_eq!(
            backend.last().text(),
            format!(r#"{{"stream":true,{asking}}}"#)
        );
    }
    assert_eq!(left(&gateway), LIMIT - 8 * 16);

    post(
        &gateway,
        "/ask",
        &["Anthropic-Version: 2023-06-01"],
        STREAMED,
    )
    .read();
    assert_eq!(backend.last().text(), STREAMED);
}

#[test]
fn events_pass_at_once_and_a_client_that_leaves_pays_the_reserve_or_what_was_seen() {
    let backend = Backend::manual();
    let gateway = Gateway::start(&budget(
        &backend,
        LIMIT,
        "{from: llm-tokens, reserve: 50}",
        ALONE,
    ));
    let chat = events(CHAT, true);
    let long = vec![chat[0].clone(); 70];
    let messages = events("/v1/messages", false);
    let mut expected = LIMIT;
    // The last two have had their whole usage. The request counts as 10 tokens.
    let cases: [(&str, &[String], u64); 6] = [
        (CHAT, &[], 50),
        (CHAT, &chat[..1], 50),
        (CHAT, &long, 10 + 70),
        ("/v1/messages", &messages[..2], 311 + 2),
        ("/v1/messages", &messages, 316),
        (CHAT, &chat, 16),
    ];
    for (number, (path, sent, cost)) in cases.into_iter().enumerate() {
        let id = format!("leaver-{number}");
        let mut client = post(&gateway, path, &[&format!("X-Request-Id: {id}")], STREAMED);
        let mut upstream = backend.take_request();
        if !sent.is_empty() {
            upstream.send(STREAM_HEAD);
            client.read_head().unwrap();
        }
        for event in sent {
            upstream.send(chunk(event));
            if !event.contains(r#""choices":[]"#) {
                let shown = event.replace(r#","usage":null"#, "");
                assert_eq!(
                    String::from_utf8(client.read_chunk().unwrap()).unwrap(),
                    shown
                );
            }
        }
        drop(client);
        expected -= cost;
        assert_eq!(logged_cost(&gateway, &id), cost, "{id}");
        assert_eq!(left(&gateway), expected);
    }
}

#[test]
fn a_stream_that_breaks_and_an_answer_with_no_usage_pay_the_reserve_and_a_failed_call_nothing() {
    let backend = Backend::manual();
    let per_minute = "{name: TokenBucket, args: {name: budget, rate: 90000/min, cost: llm-tokens}}";
    let gateway = Gateway::start(&budget(&backend, LIMIT, RESERVING, [per_minute, ""]));
    let whole = |status: &str, more: &str, body: &str| {
        format!(
            "HTTP/1.1 {status}\r\n{more}Connection: close\r\nContent-Length: {}\r\n\r\n{body}",
            body.len()
        )
        .into_bytes()
    };
    let mut expected = LIMIT;
    for (answer, cost) in [
        (Vec::new(), 0),
        (
            [STREAM_HEAD.as_bytes(), &chunk(&events(CHAT, true)[0])].concat(),
            500,
        ),
        (whole("200 OK", "", r#"{"usage":null}"#), 500),
        (whole("200 OK", "", r#"{"usage":{"total_tokens":-3}}"#), 500),
        (whole("200 OK", "", "}]\"{[:,"), 500),
        (
            whole(
                "200 OK",
                "Content-Encoding: gzip\r\n",
                r#"{"usage":{"total_tokens":3}}"#,
            ),
            500,
        ),
        (whole("400 Bad Request", "", r#"{"error":{}}"#), 0),
        (whole("529 Overloaded", "", r#"{"type":"error"}"#), 0),
        (
            whole("500 Failed", "", r#"{"usage":{"total_tokens":3}}"#),
            3,
        ),
        (whole("200 OK", "", r#"{"usage":{"total_tokens":0}}"#), 0),
    ] {
        let id = blake3::hash(&answer).to_hex()[..16].to_owned();
        let mut client = post(&gateway, CHAT, &[&format!("X-Request-Id: {id}")], STREAMED);
        backend.take_request().send(&answer);
        client.try_read();
        expected -= cost;
        // The bucket's estimate is another, and the quota speaks for the request.
        assert_eq!(logged_cost(&gateway, &id), cost);
        let charged = gateway.metric("tidegate_limiter_cost_total", &["Quota", "llm-tokens"]);
        assert_eq!(charged, (LIMIT - expected) as f64);
        assert_eq!(
            left(&gateway),
            expected,
            "{}",
            String::from_utf8_lossy(&answer)
        );
    }
}

#[test]
fn with_no_reserve_the_requests_size_and_maximum_are_reserved() {
    let backend = Backend::saying("no usage");
    let gateway = Gateway::start(&budget(
        &backend,
        LIMIT,
        "{from: llm-tokens, max-request-size: 400KB}",
        ALONE,
    ));
    let picture = format!(
        r#"{{"max_tokens":1,"url":"data:image/png;base64,{}"}}"#,
        "iVBO/w0+".repeat(40_000)
    );
    let mut expected = LIMIT;
    for (path, body, reserve) in [
        (CHAT, r#"{"max_tokens":100}"#, 6 + 100),
        (CHAT, r#"{"max_completion_tokens":100,"n":3}"#, 12 + 300),
        ("/v1/responses", r#"{"max_output_tokens":70}"#, 8 + 70),
        (CHAT, r#"{"max_tokens":-1}"#, 6 + 1024),
        ("/v1/embeddings", r#"{"input":"a b c"}"#, 6),
        (CHAT, &picture, 16 + 2000 + 1),
        ("/other", "not JSON", 3),
        ("/v1/models", "", 1),
    ] {
        assert_eq!(post(&gateway, path, &[], body).read().status, 200);
        expected -= reserve;
        assert_eq!(left(&gateway), expected, "{body:.50}");
    }
    let [hopeless, large] = [r#"{"max_tokens":1e300,"n":1e300}"#, &" ".repeat(500 << 10)]
        .map(|body| post(&gateway, CHAT, &[], body).read());
    assert_eq!([hopeless.status, large.status], [429, 413]);
    assert_eq!(hopeless.header("retry-after"), "");
    assert_eq!(hopeless.header("x-should-retry"), "false");
    assert_eq!(left(&gateway), expected);
}

#[test]
fn a_refused_callers_fallback_shows_no_usage_and_a_fixed_reserve_refuses_before_the_body_is_read() {
    let backend = model(&Gate::default());
    let yaml = format!(
        "routes:
- {{id: cheap, uri: '{backend}', predicates: [Path=/cheap]}}
- {{id: estimated, uri: '{backend}', predicates: [Path={CHAT}], filters: [{{name: Quota, args: {{limit: 5, period: month, cost: llm-tokens, fallbackUri: 'forward:/cheap'}}}}]}}
- {{id: fixed, uri: '{backend}', predicates: [Path=/fixed], filters: [{{name: Quota, args: {{limit: 500, period: month, cost: {RESERVING}}}}}]}}"
    );
    let gateway = Gateway::start(&yaml);
    let response = post(&gateway, CHAT, &[], STREAMED).read();
    assert_eq!(backend.last().target(), "/cheap");
    assert_eq!(response.text(), events(CHAT, false).concat());

    assert_eq!(post(&gateway, "/fixed", &[], STREAMED).read().status, 200);
    assert_eq!(
        post(&gateway, "/fixed", &["Content-Length: 9000"], "{")
            .read()
            .status,
        429
    );
}
