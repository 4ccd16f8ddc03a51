//! Removing a key from a JSON response, beside nginx+Lua with cjson.

use anyhow::Result;
use serde_json::{Value, json};

use crate::contender::{Running, nginx_lua, tidegate};
use crate::protocols::LARGE_BUFFERS;
use crate::races::{PROXY, Race, one_route, pool};

const FILTER: &str = "'RemoveJsonAttributesResponseBody=password, true'";
const HOOKS: &str = "header_filter_by_lua_block { ngx.header.content_length = nil } \
    body_filter_by_lua_block { require('nginx_gateway').remove_passwords() }";

/// About 82 bytes for each.
pub fn users(count: u32) -> Vec<u8> {
    let user = |n: u32| {
        json!({
            "id": n * 7919,
            "name": format!("User {n}"),
            "email": format!("u{}@example.com", n * 104_729),
            "password": format!("{:x}", n.wrapping_mul(2_654_435_761)),
        })
    };
    Value::from_iter((0..count).map(user)).to_string().into()
}

pub fn races(upstream: &Running) -> Result<[Race; 2]> {
    let race = |size: &str, path| {
        let contenders = vec![
            nginx_lua(
                &pool(upstream.port),
                &format!("{LARGE_BUFFERS} location / {{ {HOOKS} {PROXY} }}"),
            ),
            tidegate(&one_route(upstream.port, "")).named("No filter"),
            tidegate(&one_route(upstream.port, FILTER)).named("RemoveJsonAttributesResponseBody"),
        ];
        Race {
            path,
            is_brief: true,
            ..Race::new(&format!("Editing {size} of JSON"), contenders)
        }
    };
    let large = "/files/more-users.json";
    upstream.serve(large, &users(1250))?;
    Ok([race("10 KiB", "/files/users.json"), race("100 KiB", large)])
}
