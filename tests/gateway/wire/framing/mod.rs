//! Generated and mutated messages, read by our codec, by Pingora and by hyper.

mod check;
mod oracles;
mod ours;

use std::cell::Cell;

use http::Method;
use proptest::prelude::*;
use proptest::sample::{Index, select};

use crate::parsers::seeded;

const REQUEST_LINES: &[&str] = &[
    "POST / HTTP/1.1",
    "POST / HTTP/1.1",
    "GET /a?b=c HTTP/1.1",
    "PUT http://b/c HTTP/1.1",
    "HEAD /é HTTP/1.1",
    "POST / HTTP/1.0",
    "\r\nDELETE /#x HTTP/1.1",
];
const STATUS_LINES: &[&str] = &[
    "HTTP/1.1 200 OK",
    "HTTP/1.1 200 OK",
    "HTTP/1.1 404",
    "HTTP/1.0 200 OK",
    "HTTP/1.1 204 No Content",
    "HTTP/1.1 304 Not Modified",
    "HTTP/1.1 103 Early Hints\r\nContent-Length: 3\r\n\r\nHTTP/1.1 200 OK",
];
const HARMLESS_LINES: &[&str] = &[
    "X-A: 1",
    "x-a:\t2 ",
    "X-Empty:",
    "X-Bare: 1\nX-B: 2",
    "Connection: keep-alive",
    "Connection: content-length, transfer-encoding, x-a",
    "Expect: 100-continue",
    "Trailer: x-t",
    "Upgrade: h2c",
];
const TRICKY_LINES: &[&str] = &[
    "Content-Length: 0",
    "Content-Length: 3",
    "Content-Length: 03",
    "Content-Length: +3",
    "Content-Length: 3, 3",
    "Content-Length: 18446744073709551619",
    "Content-Length : 3",
    "Content_Length: 3",
    "Transfer-Encoding: chunked",
    "Transfer-Encoding: chunked, identity",
    "Transfer-Encoding: ,chunked",
    "Transfer-Encoding:\r\n chunked",
    "X-C: a\rTransfer-Encoding: chunked",
    "Connection: close",
    "Upgrade: websocket",
    "Host: b",
];
const BODIES: &[&str] = &[
    "",
    "abc",
    "0\r\n\r\n",
    "GET /hidden HTTP/1.1\r\nHost: a\r\n\r\n",
];
const EXTENSIONS: &[&str] = &[
    "",
    "",
    "",
    "",
    ";a=b",
    ";a=\"b;\\\"\"",
    " ",
    ";a\nb",
    "\t;a",
];
const TRAILERS: &[&str] = &["", "", "Digest: x\r\n", "Content-Length: 3\r\n", "X-T: 1\n"];

/// The line that frames a body, and the body.
fn framed_body() -> impl Strategy<Value = (String, String)> {
    let chunk = (select(&BODIES[1..]), select(EXTENSIONS))
        .prop_map(|(data, extension)| format!("{:X}{extension}\r\n{data}\r\n", data.len()));
    let chunked = (
        prop::collection::vec(chunk, 0..3),
        select(TRAILERS),
        select(&["chunked", "Chunked "][..]),
    )
        .prop_map(|(chunks, trailers, coding)| {
            (
                format!("Transfer-Encoding: {coding}\r\n"),
                format!("{}0\r\n{trailers}\r\n", chunks.concat()),
            )
        });
    let sized = select(BODIES).prop_map(|data| {
        (
            format!("Content-Length: {}\r\n", data.len()),
            data.to_owned(),
        )
    });
    prop_oneof![3 => chunked, 2 => sized, 1 => Just(Default::default())]
}

fn message(first_lines: &'static [&'static str]) -> impl Strategy<Value = String> {
    let line = prop_oneof![4 => select(HARMLESS_LINES), 1 => select(TRICKY_LINES)];
    (
        select(first_lines),
        prop::collection::vec(line, 0..3),
        framed_body(),
    )
        .prop_map(|(first, lines, (framing, body))| {
            let lines: String = lines.iter().map(|line| format!("{line}\r\n")).collect();
            format!("{first}\r\nHost: a\r\n{lines}{framing}\r\n{body}")
        })
}

/// Half of them have a byte or two changed.
fn mutated(messages: impl Strategy<Value = String>) -> impl Strategy<Value = Vec<u8>> {
    let edit = (
        any::<Index>(),
        0..2_usize,
        prop::option::of(select(&b"\r\n \t:;,0f\0\x0b\x85"[..])),
    );
    let edits = prop_oneof![Just(Vec::new()), prop::collection::vec(edit, 1..3)];
    (messages, edits).prop_map(|(text, edits)| {
        let mut bytes = text.into_bytes();
        for (at, removed, added) in edits {
            let at = at.index(bytes.len());
            bytes.splice(at..at + removed, added);
        }
        bytes
    })
}

#[test]
fn requests_that_we_pass_on_have_one_reading() {
    let passed_on = Cell::new(0);
    let connection =
        prop::collection::vec(message(REQUEST_LINES), 1..3).prop_map(|requests| requests.concat());
    let check = |input: Vec<u8>| {
        passed_on.set(passed_on.get() + check::requests(&input));
        Ok(())
    };
    seeded(600).run(&mutated(connection), check).unwrap();
    assert!(passed_on.get() > 250, "{}", passed_on.get());
}

#[test]
fn responses_that_we_pass_on_have_one_reading() {
    let passed_on = Cell::new(0);
    let check = |(input, is_head): (Vec<u8>, bool)| {
        let method = if is_head { Method::HEAD } else { Method::GET };
        passed_on.set(passed_on.get() + usize::from(check::response(&input, &method)));
        Ok(())
    };
    seeded(600)
        .run(
            &(mutated(message(STATUS_LINES)), prop::bool::weighted(0.15)),
            check,
        )
        .unwrap();
    assert!(passed_on.get() > 250, "{}", passed_on.get());
}
