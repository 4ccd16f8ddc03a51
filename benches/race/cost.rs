//! A model's stream whose tokens are charged, beside the same stream passed on unread.
//!
//! Its events arrive together, so that reading them weighs more than it does when each has a write of its own.

use anyhow::Result;
use serde_json::{Value, json};

use crate::contender::{Running, tidegate};
use crate::races::{REDIS, Race, one_route};

const TOKENS: usize = 100;
const REQUEST: &str = r#"{"model":"small","stream":true,"max_tokens":200,"messages":[{"role":"user","content":"Write a haiku about tides."}]}"#;

pub fn race(upstream: &Running) -> Result<Race> {
    std::fs::write(
        upstream.server.directory.path().join("completions"),
        stream(),
    )?;
    let quota = "{name: Quota, args: {limit: 1000000000000, period: month, key: 'header:X-Api-Key', cost: llm-tokens}}";
    let contenders = vec![
        tidegate(&one_route(upstream.port, "")).named("Not charged"),
        tidegate(&one_route(upstream.port, quota)).named("Charged in memory"),
        tidegate(&(one_route(upstream.port, quota) + REDIS)).named("Charged in Redis"),
    ];
    Ok(Race {
        path: "/events/completions",
        json: REQUEST,
        keys: 100,
        ..Race::new(&format!("A costed stream of {TOKENS} tokens"), contenders)
    })
}

fn stream() -> String {
    let event = |choices: Value, usage: Value| {
        let data = json!({"id": "chatcmpl-0123456789abcdef", "object": "chat.completion.chunk", "created": 1_798_761_540,
            "model": "small", "choices": choices, "usage": usage});
        format!("data: {data}\n\n")
    };
    let choices = json!([{"index": 0, "delta": {"content": " tide"}, "logprobs": null, "finish_reason": null}]);
    let usage =
        json!({"prompt_tokens": 20, "completion_tokens": TOKENS, "total_tokens": 20 + TOKENS});
    event(choices, Value::Null).repeat(TOKENS) + &event(json!([]), usage) + "data: [DONE]\n\n"
}
