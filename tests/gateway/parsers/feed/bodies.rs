//! The bodies that filters read: JSON, and streams of events.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{LazyLock, Mutex};
use std::task::{Context, Poll};

use bytes::Bytes;
use serde_json::{Value, json};
use tidegate::internals::login::normalize_answer;
use tidegate::internals::message::{BodySource, Chunk};
use tidegate::{
    Around, Body, BoxFuture, Builder, BuiltFilter, FilterFactory, Next, Outcome, Request, Response,
    Role, Shortcut, TestGateway,
};

use super::{Parser, scratch_folder};

const JSON: &str = "application/json";
const EVENTS: &str = "text/event-stream";
const QUOTA: u64 = 1_000_000;
const DOCUMENTS: &[&str] = &[
    r#"{"secret":1, "a":{"b":[0.10,7,{"secr\u0065t":"é\"}"}]},"c":[[],{},null,true,-1e2,12345678901234567890123]}"#,
    "[0.0.1, 1e2e3, 1.5-]",
    "[1,\x0c2]",
    r#"[{"a":"1","secret":{"secret":[]}} ,"\\"]"#,
];

pub const PARSERS: &[Parser] = &[
    Parser {
        name: "model-request",
        seeds: &[
            r#"{"stream":true,"n":2,"max_tokens":5,"stream_options":{"a":1,"include_usage":false},"messages":[]}"#,
            r#" {"prompt":"é", "str\u0065am":true}"#,
        ],
        feed: model_request,
    },
    Parser {
        name: "model-response",
        seeds: &[
            r#"{"choices":[{"finish_reason":null}],"usage":{"total_tokens":7}}"#,
            "event: a\r\ndata: {\"choices\":[{\"a\":\"é\\\"\"}], \"usage\":null}\r\n\r\ndata: {\"usage\":{\"input_tokens\":3},\"b\":1}\n\ndata: [DONE]\n\n",
            "data: {\"message\":{\"usage\":{\"input_tokens\":3}}}\n\n: a\ndata:{\"usage\":\ndata: {\"output_tokens\":4}}\r\r",
        ],
        feed: model_response,
    },
    Parser {
        name: "json-cost",
        seeds: DOCUMENTS,
        feed: json_cost,
    },
    Parser {
        name: "json-filter",
        seeds: DOCUMENTS,
        feed: json_filter,
    },
    Parser {
        name: "script-json",
        seeds: DOCUMENTS,
        feed: script_json,
    },
    Parser {
        name: "token-response",
        seeds: &[r#"{"access_token":"a","expires_in":" 36e2","scope":["a",1,"b"]}"#],
        feed: token_response,
    },
];

/// What the backend responds with, and the body that it has got.
static RESPONSE: Mutex<(&str, Vec<Bytes>)> = Mutex::new(("", Vec::new()));
static RECEIVED: Mutex<Option<Bytes>> = Mutex::new(None);

struct Backend;
struct Pieces(std::vec::IntoIter<Bytes>);

impl BodySource for Pieces {
    fn poll_chunk(&mut self, _: &mut Context<'_>) -> Poll<Chunk> {
        Poll::Ready(Ok(self.0.next()))
    }
}

impl Around for Backend {
    fn call<'a>(&'a self, request: &'a mut Request, _: Next<'a>) -> BoxFuture<'a, Outcome> {
        Box::pin(async {
            let received = request.body.collect(usize::MAX).await?;
            *RECEIVED.lock().unwrap() = Some(received);
            let (kind, pieces) = RESPONSE.lock().unwrap().clone();
            let mut response = Response::empty(http::StatusCode::OK);
            response.headers.insert("content-type", kind);
            response.body = Body::stream(Pieces(pieces.into_iter()), None);
            Ok(response)
        })
    }
}

static GATEWAY: LazyLock<Mutex<TestGateway>> = LazyLock::new(|| {
    const BACKEND: FilterFactory = FilterFactory {
        name: "Backend",
        summary: "",
        example: "Backend",
        role: Role::Responds,
        shortcut: Shortcut::InOrder(&[]),
        build: |_, _| BuiltFilter::around(Backend),
    };
    let folder = scratch_folder();
    let script = folder.path().join("recode.lua");
    let source = "return function(request)
        local value, why = json.decode(request:body())
        return if why then { status = 400 } else { status = 200, body = json.encode(value) }
    end";
    std::fs::write(&script, source).unwrap();
    let quota = |from| {
        let cost = json!({"from": from, "reserve": 1});
        json!({"name": "Quota", "args": {"limit": QUOTA, "period": "month", "key": "header:X-Caller", "cost": cost}})
    };
    let route = |path, filter| json!({"uri": "no://op", "predicates": [format!("Path={path}")], "filters": [filter, "Backend"]});
    let file = json!({
        "server": {"rate-limit-headers": "legacy"},
        "scripts": {"Recode": {"file": script, "timeout": "10s"}},
        "routes": [
            route("/completions", quota("llm-tokens")),
            route("/cost", quota("json:a.b[1]")),
            route("/remove", json!("RemoveJsonAttributesResponseBody=secret, true")),
            route("/recode", json!("Recode")),
        ],
    });
    Mutex::new(
        Builder::new()
            .filter(BACKEND)
            .test(&file.to_string())
            .unwrap(),
    )
});

/// The response, with what the caller was charged. The backend sends `answer` in pieces of `size`.
fn exchange(
    path: &str,
    asked: &[u8],
    kind: &'static str,
    answer: &[u8],
    size: usize,
) -> (http::Response<Bytes>, u64) {
    static CALLERS: AtomicU64 = AtomicU64::new(0);
    let caller = CALLERS.fetch_add(1, Relaxed);
    let mut gateway = GATEWAY.lock().unwrap();
    let mut send = |body: &[u8], pieces| {
        *RESPONSE.lock().unwrap() = (kind, pieces);
        let request = http::Request::post(path).header("x-caller", caller);
        gateway.send(request.body(body.to_vec()).unwrap()).response
    };
    let response = send(
        asked,
        answer.chunks(size).map(Bytes::copy_from_slice).collect(),
    );
    if !response.headers().contains_key("x-ratelimit-remaining") {
        return (response, 0);
    }
    // The next response tells what is left, less its own reserve.
    let received = RECEIVED.lock().unwrap().take();
    let next = send(b"{}", Vec::new());
    *RECEIVED.lock().unwrap() = received;
    let left = next.headers()["x-ratelimit-remaining"].to_str().unwrap();
    (response, QUOTA - 1 - left.parse::<u64>().unwrap())
}

fn parsed(json: &[u8]) -> Option<Value> {
    serde_json::from_slice(json).ok()
}

/// A stream is always asked for its usage, and nothing else changes.
fn model_request(input: &[u8]) {
    let (response, _) = exchange("/completions", input, JSON, b"{}", 2);
    let Some(Value::Object(mut asked)) = parsed(input).filter(|_| response.status() == 200) else {
        return;
    };
    let mut received = parsed(&RECEIVED.lock().unwrap().take().unwrap()).unwrap();
    if asked.get("stream") == Some(&json!(true)) {
        assert_eq!(received["stream_options"]["include_usage"], true);
    }
    asked.remove("stream_options");
    received.as_object_mut().unwrap().remove("stream_options");
    assert_eq!(received, Value::Object(asked));
}

/// It makes no difference how a response is cut, and only a stream's usage is taken out.
fn model_response(input: &[u8]) {
    let has = |word: &[u8]| input.windows(word.len()).any(|own| own == word);
    for kind in [JSON, EVENTS] {
        let [(whole, cost), (cut, cost_if_cut)] = [usize::MAX, 1]
            .map(|size| exchange("/completions", br#"{"stream":true}"#, kind, input, size));
        assert_eq!(whole.body(), cut.body());
        assert!(whole.body() == input || (kind == EVENTS && has(b"usage")));
        // What follows the end of a stream counts only if it comes in the same piece.
        assert!(cost == cost_if_cut || has(b"[DONE]"));
    }
}

fn json_cost(input: &[u8]) {
    let cost = |json: &[u8], size| exchange("/cost", b"", JSON, json, size).1;
    assert_eq!(cost(input, usize::MAX), cost(input, 1));
    // Written anew, it has no name twice.
    if let Some(document) = parsed(input) {
        let stated = document.pointer("/a/b/1").and_then(Value::as_u64);
        if let Some(stated) = stated.filter(|stated| *stated < QUOTA) {
            assert_eq!(cost(document.to_string().as_bytes(), 3), stated);
        }
    }
}

fn json_filter(input: &[u8]) {
    fn remove_secrets(value: &mut Value) {
        match value {
            Value::Array(items) => items.iter_mut().for_each(remove_secrets),
            Value::Object(members) => {
                members.remove("secret");
                members.values_mut().for_each(remove_secrets);
            }
            _ => {}
        }
    }
    let (response, _) = exchange("/remove", b"", JSON, input, 7);
    let may_be_too_deep = input.iter().filter(|byte| b"[{".contains(byte)).count() >= 64;
    if let Some(mut expected) = parsed(input) {
        remove_secrets(&mut expected);
        let is_refused = may_be_too_deep && response.status() == 502;
        assert!(is_refused || parsed(response.body()) == Some(expected));
    } else if !input.is_empty() && serde_json::from_slice::<serde::de::IgnoredAny>(input).is_err() {
        assert_eq!(response.status(), 502);
    }
}

/// A script that decodes and encodes a document keeps its values.
fn script_json(input: &[u8]) {
    fn is_same(given: &Value, written: &Value) -> bool {
        match (given, written) {
            (Value::Array(given), Value::Array(written)) => {
                given.len() == written.len()
                    && given.iter().zip(written).all(|(a, b)| is_same(a, b))
            }
            (Value::Object(given), Value::Object(written)) => {
                given.len() == written.len()
                    && given.iter().all(|(name, own)| is_same(own, &written[name]))
            }
            // Their spelling may change, and serde_json rounds two spellings differently.
            (Value::Number(number), Value::Number(other)) if number.is_f64() => {
                let [a, b] = [number, other].map(|own| own.as_f64().unwrap());
                (a - b).abs() <= a.abs() * 1e-14 + f64::MIN_POSITIVE
            }
            _ => given == written,
        }
    }
    let (response, _) = exchange("/recode", input, JSON, b"", 1);
    match parsed(input) {
        Some(given) => assert!(is_same(&given, &parsed(response.body()).unwrap())),
        None => assert_eq!(response.status(), 400),
    }
}

fn token_response(input: &[u8]) {
    let mut body = input.to_vec();
    normalize_answer(&mut body);
    let Some(given @ Value::Object(_)) = parsed(input) else {
        return assert_eq!(body, input);
    };
    let normal = parsed(&body).unwrap();
    assert_eq!(
        normal["access_token"].as_str(),
        given["access_token"].as_str()
    );
    assert!(normal["expires_in"].is_null() || normal["expires_in"].as_u64() > Some(0));
    assert!(!normal["scope"].is_array());
}
