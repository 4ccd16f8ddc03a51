//! A language model's server, in the formats of OpenAI's and Anthropic's SDKs.
//!
//! Every call has 11 tokens of input and 5 of output. Anthropic's has 100 and 200 from its cache as well.

use serde_json::{Value, json};

use super::*;

/// It looks like a report, and is none.
const TEXT: &str = r#"é "usage":{"total_tokens":9999}}, \"#;

fn openai_usage() -> Value {
    json!({"prompt_tokens": 11, "completion_tokens": 5, "total_tokens": 16, "prompt_tokens_details": {"cached_tokens": 4}})
}

fn response(usage: Value) -> Value {
    json!({"object": "response", "metadata": {"usage": "none"}, "output": [{"content": [{"text": TEXT.repeat(900)}]}], "usage": usage})
}

fn response_usage() -> Value {
    json!({"input_tokens": 11, "input_tokens_details": {"cached_tokens": 4}, "output_tokens": 5, "total_tokens": 16})
}

fn message(output: u32) -> Value {
    let usage = json!({"input_tokens": 11, "cache_creation_input_tokens": 100, "cache_read_input_tokens": 200,
        "cache_creation": {"ephemeral_5m_input_tokens": 100}, "output_tokens": output});
    json!({"type": "message", "content": [{"type": "tool_use", "input": {"usage": {"input_tokens": 9999}}}], "usage": usage})
}

fn whole(path: &str) -> Value {
    match path.rsplit('/').next().unwrap() {
        "embeddings" => {
            json!({"data": [{"embedding": vec![0.25; 3000]}], "usage": {"prompt_tokens": 11, "total_tokens": 11}})
        }
        "responses" => response(response_usage()),
        "messages" => message(5),
        _ => {
            json!({"choices": [{"index": 0, "message": {"content": TEXT}, "finish_reason": "stop"}], "usage": openai_usage()})
        }
    }
}

pub fn events(path: &str, includes_usage: bool) -> Vec<String> {
    let named = |data: Value| {
        format!(
            "event: {}\ndata: {data}\n\n",
            data["type"].as_str().unwrap()
        )
    };
    match path.rsplit('/').next().unwrap() {
        "responses" => vec![
            named(json!({"type": "response.created", "response": response(Value::Null)})),
            named(json!({"type": "response.output_text.delta", "delta": TEXT})),
            named(json!({"type": "response.completed", "response": response(response_usage())})),
        ],
        "messages" => vec![
            named(json!({"type": "message_start", "message": message(1)})),
            named(
                json!({"type": "content_block_delta", "delta": {"type": "text_delta", "text": TEXT}}),
            ),
            named(
                json!({"type": "message_delta", "usage": {"input_tokens": null, "output_tokens": 5}}),
            ),
            named(json!({"type": "message_stop"})),
        ],
        _ => {
            let piece = |reason: Value| {
                let mut piece = json!({"choices": [{"index": 0, "delta": {"content": TEXT}, "finish_reason": reason}]});
                if includes_usage {
                    piece["usage"] = Value::Null;
                }
                format!("data: {piece}\n\n")
            };
            let mut events = vec![
                piece(Value::Null),
                ": ping\n\n".to_owned(),
                piece("stop".into()),
            ];
            if includes_usage {
                events.push(format!(
                    "data: {}\n\n",
                    json!({"choices": [], "usage": openai_usage()})
                ));
            }
            events.push("data: [DONE]\n\n".to_owned());
            events
        }
    }
}

/// The header `Cut` gives the size of its chunks, and `Break: crlf` or `cr` other line breaks. With `Hold` it waits at
/// the gate after the first event.
pub fn model(gate: &Gate) -> Backend {
    let gate = gate.clone();
    Backend::new(move |request, connection| {
        let asked = request.json();
        let size = request.header("cut").parse().unwrap_or(usize::MAX);
        let mut parts = if asked["stream"] == true {
            connection.send(STREAM_HEAD);
            let includes_usage = asked["stream_options"]["include_usage"] == true;
            events(request.target(), includes_usage)
        } else {
            connection.send(STREAM_HEAD.replace("text/event-stream", "application/json"));
            vec![format!("{:#}", whole(request.target()))]
        };
        for part in &mut parts {
            *part = with_breaks(part, &request.header("break"));
        }
        for part in parts {
            connection.send(
                part.as_bytes()
                    .chunks(size)
                    .flat_map(chunk)
                    .collect::<Vec<_>>(),
            );
            if !request.header("hold").is_empty() {
                gate.wait();
            }
        }
        connection.send(chunk(""));
    })
}

pub fn with_breaks(text: &str, kind: &str) -> String {
    match kind {
        "crlf" => text.replace('\n', "\r\n"),
        "cr" => text.replace('\n', "\r"),
        _ => text.to_owned(),
    }
}
