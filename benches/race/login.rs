//! Requests with a login session, beside the same requests on an open route.

use std::sync::LazyLock;

use anyhow::Result;

use crate::contender::{Running, tidegate};
use crate::races::{REDIS, Race, one_route};
use crate::support::{Browser, Provider};

static PROVIDER: LazyLock<Provider> = LazyLock::new(Provider::start);

pub fn races(upstream: u16) -> [Race; 2] {
    [race::<2000>(upstream), race::<20_000>(upstream)]
}

fn race<const SESSIONS: usize>(upstream: u16) -> Race {
    let login = PROVIDER.filter("");
    let signed_in = |name: &str, filters: &str, store: &str| {
        let mut contender = tidegate(&(one_route(upstream, filters) + store)).named(name);
        contender.prepare = |running| sign_in(running, SESSIONS);
        contender
    };
    let mut plain = tidegate(&(one_route(upstream, "") + REDIS)).named("No filter");
    plain.prepare = |running| {
        let line = format!("Cookie: an-upstreams-own-session={}", "a".repeat(43));
        write_cookies(running, vec![line; SESSIONS])
    };
    let contenders = vec![
        plain,
        signed_in("Login, on Redis", &login, REDIS),
        signed_in(
            "Login and TokenRelay, on Redis",
            &format!("{login}, TokenRelay"),
            REDIS,
        ),
        signed_in("Login, on SQLite", &login, ""),
    ];
    Race::new(
        &format!("A request with one of {SESSIONS} login sessions"),
        contenders,
    )
}

fn sign_in(running: &Running, sessions: usize) -> Result<()> {
    let cookie_line = |number| {
        PROVIDER.state().user = format!("user-{number}");
        PROVIDER.state().sid = format!("session-{number}");
        Browser::signed_in(running.port, &PROVIDER).cookie_line()
    };
    write_cookies(running, (0..sessions).map(cookie_line).collect())
}

/// Each request of the load gets one of these lines.
fn write_cookies(running: &Running, lines: Vec<String>) -> Result<()> {
    Ok(std::fs::write(
        running.server.directory.path().join("header-lines"),
        lines.join("\n"),
    )?)
}
