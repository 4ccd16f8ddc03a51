//! Bodies in both directions: their framing, their size, and their breaking.

use std::io::{Read, Write, copy, repeat, sink};
use std::sync::LazyLock;

use super::*;

fn echo() -> Backend {
    Backend::new(|request, connection| {
        connection.answer(200, &format!("{} {}", request.target(), request.text()));
    })
}

#[test]
fn pipelined_requests_are_answered_in_order_and_bodies_are_never_read_as_requests() {
    let backend = echo();
    let gateway = proxy_to(&backend);
    let hidden = "GET /hidden HTTP/1.1\r\nHost: a\r\n\r\n";
    let mut client = gateway.connect();
    client.send(format!(
        "POST /1 HTTP/1.1\r\nHost: a\r\nContent-Length: {}\r\n\r\n{hidden}\
         POST /2 HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nab\r\n1;x=y\r\nc\r\n0\r\nTrailing: 1\r\n\r\n\
         GET /3 HTTP/1.1\r\nHost: a\r\n\r\n",
        hidden.len()
    ));
    assert_eq!(
        [(); 3].map(|()| client.read().text()),
        [format!("/1 {hidden}"), "/2 abc".into(), "/3 ".into()]
    );
    assert_eq!(client.get("/4").text(), "/4 ");
    assert_eq!(backend.seen().len(), 4);
}

#[test]
fn the_body_of_a_refused_request_is_skipped_or_ends_the_connection() {
    let gateway = Gateway::start(&route("no://op", "Respond=403"));
    let mut client = gateway.connect();
    assert_eq!(
        client
            .begin("POST /", &[], "GET /hidden HTTP/1.1\r\n\r\n")
            .read()
            .header("connection"),
        "keep-alive"
    );
    let unfinished = client
        .begin("POST /", &["Content-Length: 1000000"], "part")
        .read();
    assert_eq!(unfinished.status, 403);
    assert_eq!(unfinished.header("connection"), "close");
    assert!(client.is_closed());
}

#[test]
fn chunk_framing_that_arrives_alone_does_not_end_the_body() {
    let backend = Backend::manual();
    let gateway = proxy_to(&backend);
    let mut client = gateway.connect();
    client.begin("POST /", &["Transfer-Encoding: chunked"], "2\r\nab");
    let mut upstream = backend.accept();
    upstream.read_head().unwrap();
    upstream.send("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nxy");
    client.read_head().unwrap();
    assert_eq!(upstream.read_chunk().unwrap(), b"ab");
    assert_eq!(client.read_chunk().unwrap(), b"xy");
    // Each side's framing is sent with data going the other way, whose arrival shows that the gateway has run.
    client.send("\r\n1");
    upstream.send("\r\n1\r\nz\r\n1");
    assert_eq!(client.read_chunk().unwrap(), b"z");
    client.send("\r\nc\r\n0\r\n\r\n");
    assert_eq!(upstream.read_chunk().unwrap(), b"c");
    upstream.send("\r\n!\r\n0\r\n\r\n");
    assert_eq!(client.read_chunk().unwrap(), b"!");
    assert_eq!(upstream.read_chunk().unwrap(), b"");
    assert_eq!(client.read_chunk().unwrap(), b"");
}

const BLOCK: u64 = 1 << 16;

/// Noise that starts at another place for each number, so that a lost, repeated or swapped piece shows.
fn block(number: u64) -> &'static [u8] {
    static NOISE: LazyLock<Vec<u8>> = LazyLock::new(|| {
        (0..BLOCK)
            .flat_map(|word| xxhash_rust::xxh3::xxh3_64(&word.to_le_bytes()).to_le_bytes())
            .collect()
    });
    &NOISE[number as usize * 7..][..BLOCK as usize]
}

#[test]
fn a_gibibyte_is_echoed_both_ways_at_once_in_constant_memory() {
    const SIZE: u64 = 1 << 30;
    let _turn = alone();
    let backend = Backend::manual();
    let gateway = proxy_to(&backend);
    // Most of that is the debug build's code.
    let before = gateway.resident_mib("VmRSS:");
    let mut client = gateway.connect();
    client.begin("POST /", &[&format!("Content-Length: {SIZE}")], "");
    let mut upload = client.0.get_ref().try_clone().unwrap();
    let mut upstream = backend.accept();
    std::thread::spawn(move || {
        (0..SIZE / BLOCK).try_for_each(|number| upload.write_all(block(number)))
    });
    std::thread::spawn(move || {
        upstream.read_head();
        let mut download = upstream
            .send(format!("HTTP/1.1 200 OK\r\nContent-Length: {SIZE}\r\n\r\n"))
            .0
            .get_ref()
            .try_clone()
            .unwrap();
        copy(&mut upstream.0.take(SIZE), &mut download)
    });
    client.read_head().unwrap();
    let mut echoed = vec![0; BLOCK as usize];
    for number in 0..SIZE / BLOCK {
        client.0.read_exact(&mut echoed).unwrap();
        assert!(echoed == block(number), "block {number} differs");
    }
    let grown = gateway.resident_mib("VmHWM:") - before;
    assert!(grown < 16, "{grown} MiB more than {before}");
}

#[test]
fn the_upload_goes_on_while_the_client_is_not_reading() {
    const SIZE: u64 = 32 << 20;
    let backend = Backend::manual();
    let gateway = proxy_to(&backend);
    let mut client = gateway.connect();
    client.begin("POST /", &[&format!("Content-Length: {SIZE}")], "");
    let mut upstream = backend.accept();
    upstream.read_head();
    let mut download = upstream
        .send(format!("HTTP/1.1 200 OK\r\nContent-Length: {SIZE}\r\n\r\n"))
        .0
        .get_ref()
        .try_clone()
        .unwrap();
    std::thread::spawn(move || copy(&mut repeat(1).take(SIZE), &mut download));
    let received =
        std::thread::spawn(move || copy(&mut upstream.0.take(SIZE), &mut sink()).unwrap());
    client.send(vec![2; SIZE as usize]);
    assert_eq!(received.join().unwrap(), SIZE);
    assert_eq!(client.read().body.len() as u64, SIZE);
}

#[test]
fn an_http_10_client_gets_no_chunks_and_a_reset_if_the_upstream_breaks() {
    let backend = Backend::manual();
    let gateway = proxy_to(&backend);
    for (ending, expected) in [("0\r\n\r\n", Some("ab".to_owned())), ("", None)] {
        let mut client = gateway.connect();
        client.send("GET / HTTP/1.0\r\n\r\n");
        let mut upstream = backend.take_request();
        upstream.send(
            "HTTP/1.1 200 OK\r\nConnection: close\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nab\r\n",
        );
        let head = client.read_head().unwrap();
        assert_eq!(head.header("transfer-encoding"), "");
        upstream.send(ending);
        drop(upstream);
        assert_eq!(client.read_body(head).map(|answer| answer.text()), expected);
    }
}

#[test]
fn a_response_body_that_breaks_never_looks_complete_to_the_client() {
    let backend = Backend::manual();
    let gateway = proxy_to(&backend);
    for start in [
        "Content-Length: 9\r\n\r\nab",
        "Transfer-Encoding: chunked\r\n\r\n2\r\nab\r\n",
    ] {
        let mut client = gateway.connect();
        client.begin("GET /", &[], "");
        let mut upstream = backend.take_request();
        upstream.send(format!("HTTP/1.1 200 OK\r\n{start}"));
        let head = client.read_head().unwrap();
        drop(upstream);
        assert!(client.read_body(head).is_none(), "{start}");
    }
}

#[test]
fn a_request_body_that_breaks_never_looks_complete_to_the_upstream() {
    let backend = Backend::manual();
    let gateway = proxy_to(&backend);
    let mut client = gateway.connect();
    client.begin("POST /", &["Transfer-Encoding: chunked"], "2\r\nab\r\n");
    let mut upstream = backend.accept();
    assert_eq!(
        client.send("not a size\r\n").read().failure(),
        "400 bad_body"
    );
    assert!(client.is_closed() && upstream.try_read().is_none());
}
