//! Requests that mostly match a route, and the backend's answers to them.

use super::Dice;
use super::predicates::{Conditions, End};
use crate::oracle::corpus::Request;

/// No segment is empty or a dot (rows `dot-segments` and `ambiguous-path`).
pub const SEGMENTS: &[&str] = &[
    "a",
    "b",
    "7",
    "x",
    "v2",
    "api",
    "users",
    "a.b",
    "a-b_c~",
    "A",
    "a%20b",
    "a+b",
    "%41",
    "%7e",
    "a%2Fb",
    "a%3Fb",
    "a%23b",
    "a%25b",
    "a%2520",
    "a%3Bb",
    "a;k=v",
    "a;k",
    "a,b",
    "a=b&c",
    "a:b@c",
    "(a)!*'",
    "$1",
    "%7Ba%7D",
    "%22a%22",
    "...",
    ".a",
    "%C3%A9",
    "%e6%bd%ae",
];

pub const WORDS: &[&str] = &["1", "gold", "a-b", "a.b", ""];

/// None has a raw `[`, or `=` in a value (row `double-escape`).
const PARAMETERS: &[&str] = &[
    "q=1",
    "q=2",
    "q",
    "q=",
    "r=a+b",
    "r=a%20b",
    "r=a%2Bb",
    "r=%C3%A9",
    "r=a%26b%3Dc",
    "r=/a?b",
    "r=a,b;c:d",
    "r=%25",
    "Q=1",
    "a.b=1",
    "a%5B%5D=1",
    "new=0",
    "p",
    "p=%D9%A3",
    "p=7%0A",
    "",
];

/// A name has one spelling in a request (row `two-spellings`).
const HEADERS: &[&str] = &[
    "X-A: 1",
    "X-A: a, b",
    "X-A:",
    "X-B: 1",
    "X-B: 1",
    "X-B: k=v; \"a, b\"",
    "X-B:",
    "X-C: a  b",
    "X-C: a\tb",
];

const REQUEST_HEADERS: &[&str] = &[
    "Accept: application/json",
    "Accept-Encoding: gzip, br",
    "User-Agent: test/1",
    "Authorization: Bearer x",
    "Cookie: other=1",
    "If-None-Match: \"a\"",
    "Keep-Alive: timeout=5",
    "Proxy-Authorization: Basic eDp5",
    "Connection: keep-alive, X-Hop | X-Hop: 1",
    "X-Application-Context: a",
];

const RESPONSE_HEADERS: &[&str] = &[
    "Location: http://inner.test:81/v2/a?b=1",
    "Location: https://inner.test/a",
    "Location: http://inner.test/v2",
    "Location: /v2/a",
    "Set-Cookie: a=1; Path=/ | Set-Cookie: b=2",
    "Content-Type: text/plain",
    "X-Frame-Options: SAMEORIGIN",
    "Cache-Control: no-store",
    "Keep-Alive: timeout=5",
    "Connection: X-Hop | X-Hop: 1",
];

/// None has the request's host (row `own-origin`).
const ORIGINS: &[&str] = &[
    "https://app.example.com",
    "https://other.shop.test",
    "http://ports.test:81",
    "https://other.test",
];

pub fn generate(dice: &mut Dice, aim: &Conditions, has_preflights: bool) -> Request {
    let path = path(dice, aim);
    // CORS is set for these paths only (row `preflight-without-cors`).
    let has_cors = path.starts_with("/open/") || path.starts_with("/shared/");
    if has_preflights && has_cors && dice.one_in(2) {
        return preflight(dice, &path);
    }
    let method = if aim.methods.is_empty() || dice.one_in(6) {
        dice.pick(&[
            "GET", "GET", "GET", "POST", "PUT", "DELETE", "PATCH", "HEAD",
        ])
    } else {
        dice.pick(aim.methods)
    };
    let mut parts = vec![format!("{method} {path}{}", query(dice, aim))];
    parts.extend(headers(dice, aim));
    if matches!(method, "POST" | "PUT" | "PATCH") {
        parts.push(
            dice.pick(&[
                "| plain",
                "Transfer-Encoding: chunked | | in chunks",
                "Content-Type: application/x-www-form-urlencoded | | p=7&q=a+b&r",
                "Content-Length: 0",
            ])
            .to_owned(),
        );
    }
    let answers = (0..2).map(|_| answer(dice)).collect();
    Request::new(&parts.join(" | "), answers)
}

fn preflight(dice: &mut Dice, path: &str) -> Request {
    let origin = dice.pick(ORIGINS);
    let method = dice.pick(&["GET", "PUT", "DELETE"]);
    let mut send =
        format!("OPTIONS {path} | Origin: {origin} | Access-Control-Request-Method: {method}");
    if dice.one_in(2) {
        let names = dice.pick(&["x-a", "X-A,content-type", "x-z", "x-z, x-a"]);
        send += &format!(" | Access-Control-Request-Headers: {names}");
    }
    Request::new(&send, Vec::new())
}

fn path(dice: &mut Dice, aim: &Conditions) -> String {
    let mut segments: Vec<_> = aim
        .segments
        .iter()
        .map(|candidates| candidate(dice, candidates))
        .collect();
    let further = if aim.open_end.is_some() {
        dice.up_to(3)
    } else {
        usize::from(dice.one_in(15))
    };
    for _ in 0..further {
        let at = if aim.open_end == Some(End::Front) {
            0
        } else {
            segments.len()
        };
        segments.insert(at, dice.pick(SEGMENTS));
    }
    if dice.one_in(20) {
        segments.pop();
    }
    if dice.one_in(10) {
        segments.push("");
    }
    format!("/{}", segments.join("/"))
}

/// The first candidate always matches, and is favoured so that requests get past several predicates.
fn candidate(dice: &mut Dice, candidates: &[&'static str]) -> &'static str {
    if candidates != SEGMENTS && dice.one_in(2) {
        candidates[0]
    } else {
        dice.pick(candidates)
    }
}

fn query(dice: &mut Dice, aim: &Conditions) -> String {
    let mut pairs: Vec<_> = (0..dice.up_to(3))
        .map(|_| dice.pick(PARAMETERS).to_owned())
        .collect();
    if !aim.parameter.is_empty() {
        let pair = format!("p={}", candidate(dice, aim.parameter));
        pairs.insert(dice.up_to(pairs.len()), pair);
    }
    if dice.one_in(5) {
        for pair in &mut pairs {
            if let Some(rest) = pair.strip_prefix('p') {
                *pair = format!("%70{rest}");
            }
        }
    }
    if pairs.is_empty() {
        String::new()
    } else {
        format!("?{}", pairs.join("&"))
    }
}

fn headers(dice: &mut Dice, aim: &Conditions) -> Vec<String> {
    let mut lines = Vec::new();
    if !aim.hosts.is_empty() {
        lines.push(format!("Host: {}", candidate(dice, aim.hosts)));
    }
    for _ in 0..dice.up_to(3) {
        lines.push(dice.pick(HEADERS).to_owned());
    }
    if dice.one_in(2) {
        lines.push(dice.pick(REQUEST_HEADERS).to_owned());
    }
    if dice.one_in(5) {
        lines.push(format!("Origin: {}", dice.pick(ORIGINS)));
    } else if dice.one_in(20) {
        lines.push("Origin: http://gateway.test".to_owned());
    }
    if !aim.header.is_empty() {
        let line = dice.pick(&[
            "X-A: @",
            "X-A: z,@",
            "X-A: @ , z",
            "X-A: \"@\"",
            "X-A: \"z,@\"",
        ]);
        lines.push(line.replace('@', candidate(dice, aim.header)));
    }
    if !aim.cookie.is_empty() {
        let line = dice.pick(&["c=@", "a=1; c=@", "c=@;b=2", "c=z; c=@", "c=\"@\"", "C=@"]);
        lines.push(format!(
            "Cookie: {}",
            line.replace('@', candidate(dice, aim.cookie))
        ));
    }
    lines
}

fn answer(dice: &mut Dice) -> String {
    let mut parts = vec![dice.pick(&["200", "200", "200", "201", "302", "404", "500", "503"])];
    for _ in 0..dice.up_to(3) {
        parts.push(dice.pick(HEADERS));
    }
    if dice.one_in(2) {
        parts.push(dice.pick(RESPONSE_HEADERS));
    }
    parts.push(dice.pick(&["| ok", "| é", "Transfer-Encoding: chunked | | in chunks"]));
    parts.join(" | ")
}
