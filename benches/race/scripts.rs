//! Lua scripts as filters, beside nginx+Lua doing the same.

use anyhow::Result;

use crate::contender::{Contender, Running, nginx_lua, tidegate};
use crate::races::{PROXY, REDIS, Race, one_route, pool};

const SESSIONS: u32 = 10_000;
const SCRIPTS: &str = "scripts: {Headers: headers.lua, Session: session.lua}\n";

pub fn races(upstream: u16) -> Vec<Race> {
    vec![headers(upstream), session(upstream), unscripted(upstream)]
}

fn theirs(upstream: u16, hooks: &str) -> Contender {
    nginx_lua(
        &pool(upstream),
        &format!("location / {{ {hooks} {PROXY} }}"),
    )
}

fn ours(upstream: u16, filter: &str) -> Contender {
    tidegate(&(one_route(upstream, filter) + SCRIPTS + REDIS))
}

fn headers(upstream: u16) -> Race {
    let hooks = "access_by_lua_block { require('nginx_gateway').tag_request() } \
        header_filter_by_lua_block { require('nginx_gateway').tag_response() }";
    let contenders = vec![theirs(upstream, hooks), ours(upstream, "Headers")];
    Race {
        keys: SESSIONS,
        ..Race::new("A script that edits headers", contenders)
    }
}

fn session(upstream: u16) -> Race {
    let hooks = "access_by_lua_block { require('nginx_gateway').require_session(@REDIS@) }";
    let mut contenders = vec![theirs(upstream, hooks), ours(upstream, "Session")];
    for contender in &mut contenders {
        contender.prepare = store_sessions;
    }
    Race {
        keys: SESSIONS,
        ..Race::new("A script that looks a session up in Redis", contenders)
    }
}

fn store_sessions(running: &Running) -> Result<()> {
    let session = |number| (format!("session:key-{number}"), format!("user-{number}"));
    running.fill_redis((0..SESSIONS).map(session).collect())
}

fn unscripted(upstream: u16) -> Race {
    let scripted_route = "{uri: 'no://op', predicates: [Path=/other], filters: [Headers, Session]}";
    let routes = one_route(upstream, "").replacen('[', &format!("[{scripted_route}, "), 1);
    let contenders = vec![
        tidegate(&(one_route(upstream, "") + REDIS)).named("No scripts in the file"),
        tidegate(&(routes + SCRIPTS + REDIS)).named("Scripts on another route"),
    ];
    Race::new("A route with no script", contenders)
}
