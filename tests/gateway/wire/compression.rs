//! `server.compression`, and what any change to a body does to its head.

use std::io::Read;

use crate::support::*;

const DIGESTS: &str =
    "Content-Digest: sha-256=:a:\r\nRepr-Digest: sha-256=:a:\r\nContent-MD5: a\r\n";

fn text() -> String {
    format!("\"{}\"", "tide ".repeat(100_000))
}

fn backend() -> Backend {
    Backend::new(|request, connection| {
        let head = format!(
            "Content-Type: application/json\r\nETag: \"1\"\r\n{DIGESTS}Content-Length: {}",
            text().len()
        );
        if !request.header("if-none-match").is_empty() {
            connection.send("HTTP/1.1 304 \r\nETag: \"1\"\r\n\r\n");
        } else if request.first_line.starts_with("HEAD") {
            connection.send(format!("HTTP/1.1 200 OK\r\n{head}\r\n\r\n"));
        } else {
            connection.send(format!("HTTP/1.1 200 OK\r\n{head}\r\n\r\n{}", text()));
        }
    })
}

fn compressing(backend: &Backend) -> Gateway {
    Gateway::start(&format!(
        "server.compression.enabled: true\n{}",
        route(backend, "")
    ))
}

fn decoder<'a>(coding: &str, bytes: &'a [u8]) -> Box<dyn Read + 'a> {
    match coding {
        "gzip" => Box::new(flate2::read::GzDecoder::new(bytes)),
        "br" => Box::new(brotli::Decompressor::new(bytes, 4096)),
        "zstd" => Box::new(zstd::Decoder::new(bytes).unwrap()),
        _ => Box::new(bytes),
    }
}

#[test]
fn an_answer_comes_in_the_coding_that_the_client_prefers() {
    let backend = backend();
    let gateway = compressing(&backend);
    for (accepted, coding) in [
        ("gzip", "gzip"),
        ("gzip, deflate, br", "br"),
        ("gzip, br, ZSTD", "zstd"),
        ("br;q=0.4, gzip;q=0.5", "gzip"),
        ("gzip;q=0, deflate", ""),
        ("*", "gzip"),
        ("identity, gzip;q=0.1", ""),
    ] {
        let answer = gateway.get_with("/", &[&format!("Accept-Encoding: {accepted}")]);
        assert_eq!(answer.header("content-encoding"), coding, "{accepted}");
        assert!(
            std::io::read_to_string(decoder(coding, &answer.body)).unwrap() == text(),
            "{accepted}"
        );
        assert_eq!(answer.body.len() < 50_000, !coding.is_empty());
    }
}

#[test]
fn no_coding_holds_a_stream_back() {
    let backend = Backend::manual();
    let gateway = compressing(&backend);
    for coding in ["gzip", "br", "zstd"] {
        let mut client = gateway.connect();
        client.begin("GET /", &[&format!("Accept-Encoding: {coding}")], "");
        let mut upstream = backend.take_request();
        upstream.send("HTTP/1.1 200 OK\r\nContent-Type: text/plain\r\n\r\nfirst");
        client.read_head().unwrap();
        let mut arrived = Vec::new();
        let mut start = [0; 5];
        while decoder(coding, &arrived).read_exact(&mut start).is_err() {
            arrived.extend(client.read_chunk().unwrap());
        }
        assert_eq!(&start, b"first");
    }
}

#[test]
fn a_head_and_a_304_say_what_the_200_says() {
    let backend = backend();
    let gateway = compressing(&backend);
    let described = |method: &str, condition: &str| {
        let head = gateway
            .connect()
            .begin(method, &["Accept-Encoding: gzip", condition], "")
            .read_head()
            .unwrap();
        ["vary", "etag", "content-length"].map(|name| head.header(name))
    };
    let whole = described("GET /", "X-A: 1");
    assert_eq!(whole, ["Accept-Encoding", "W/\"1\"", ""]);
    assert_eq!(described("HEAD /", "X-A: 1"), whole);
    assert_eq!(described("GET /", "If-None-Match: W/\"1\""), whole);
    assert_eq!(described("GET /", "If-None-Match: \"1\"")[1], "\"1\"");
}

#[test]
fn a_body_that_is_changed_loses_its_digests() {
    let backend = backend();
    let digests = |gateway: Gateway| {
        let answer = gateway.get_with("/", &["Accept-Encoding: gzip"]);
        ["content-digest", "repr-digest", "content-md5"]
            .map(|name| answer.header(name))
            .concat()
    };
    assert_eq!(digests(compressing(&backend)), "");
    assert_eq!(
        digests(Gateway::start(&route(
            &backend,
            "RemoveJsonAttributesResponseBody=a"
        ))),
        ""
    );
    assert_ne!(digests(Gateway::start(&route(&backend, ""))), "");
}

#[test]
fn with_no_memory_for_a_compressor_the_answer_goes_out_as_it_is() {
    let backend = backend();
    let gateway = Gateway::start(&format!(
        "server: {{compression.enabled: true, max-buffer-memory: 1MB}}\n{}",
        route(&backend, "")
    ));
    let answer = gateway.get_with("/", &["Accept-Encoding: gzip"]);
    assert!(answer.text() == text() && answer.header("etag") == "\"1\"");
}
