//! A model's stream whose tokens are charged, beside nginx+Lua and beside the same stream passed on unread.
//!
//! Its events arrive together, so that reading them weighs more than it does when each has a write of its own.

use anyhow::Result;
use serde_json::{Value, json};

use crate::contender::{Running, nginx_lua, tidegate};
use crate::protocols::LARGE_BUFFERS;
use crate::races::{PROXY, REDIS, Race, one_route, pool};

const REQUEST: &str = r#"{"model":"small","stream":true,"max_tokens":2000,"messages":[{"role":"user","content":"Write a haiku about tides."}]}"#;
const QUOTA: &str = "{name: Quota, args: {limit: 1000000000000, period: month, key: 'header:X-Api-Key', cost: llm-tokens}}";
const HOOKS: &str = "access_by_lua_block { require('nginx_gateway').reserve_tokens() } \
    body_filter_by_lua_block { require('nginx_gateway').settle_tokens() }";

pub fn races(upstream: &Running) -> Result<[Race; 2]> {
    Ok([
        race(upstream, "/events/short", 100)?,
        race(upstream, "/events/long", 1000)?,
    ])
}

fn race(upstream: &Running, path: &'static str, tokens: usize) -> Result<Race> {
    upstream.serve(path, stream(tokens).as_bytes())?;
    let contenders = vec![
        nginx_lua(
            &format!("{} lua_shared_dict tokens 1m;", pool(upstream.port)),
            &format!("{LARGE_BUFFERS} location / {{ {HOOKS} {PROXY} }}"),
        ),
        tidegate(&one_route(upstream.port, "")).named("Not charged"),
        tidegate(&one_route(upstream.port, QUOTA)).named("Charged in memory"),
        tidegate(&(one_route(upstream.port, QUOTA) + REDIS)).named("Charged in Redis"),
    ];
    Ok(Race {
        path,
        json: REQUEST,
        keys: 100,
        ..Race::new(&format!("A costed stream of {tokens} tokens"), contenders)
    })
}

fn stream(tokens: usize) -> String {
    let event = |choices: Value, usage: Value| {
        let data = json!({"id": "chatcmpl-0123456789abcdef", "object": "chat.completion.chunk", "created": 1_798_761_540,
            "model": "small", "choices": choices, "usage": usage});
        format!("data: {data}\n\n")
    };
    let choices = json!([{"index": 0, "delta": {"content": " tide"}, "logprobs": null, "finish_reason": null}]);
    let usage =
        json!({"prompt_tokens": 20, "completion_tokens": tokens, "total_tokens": 20 + tokens});
    event(choices, Value::Null).repeat(tokens) + &event(json!([]), usage) + "data: [DONE]\n\n"
}
