//! The corners of HTTP/2, on both sides.

use std::collections::HashSet;
use std::io::{Read, Write};
use std::time::Duration;

use futures_util::future::join_all;
use h2::Reason;

use super::{Http2Backend, connect_http2, head, in_time, read_all};
use crate::support::*;

fn over_http2(backend: &Http2Backend) -> Gateway {
    Gateway::start(&format!(
        "server.workers: 1\nhttpclient.http2: true\n{}",
        route(&backend.url, "")
    ))
}

const DATA: u8 = 0;
const HEADERS: u8 = 1;
const SETTINGS: u8 = 4;
const WINDOW_UPDATE: u8 = 8;
const END_STREAM: u8 = 1;
const END_HEADERS: u8 = 4;

fn frame(kind: u8, flags: u8, stream: u32, payload: &[u8]) -> Vec<u8> {
    let length = u32::try_from(payload.len()).unwrap().to_be_bytes();
    [&length[1..], &[kind, flags], &stream.to_be_bytes(), payload].concat()
}

/// The end of the body waits in the system's buffers. Were the socket closed then, the client's next frame would reset it.
#[test]
fn a_slow_download_outlasts_a_stop() {
    const SIZE: usize = 3 << 20;
    const LARGE_WINDOW: [u8; 4] = (32u32 << 20).to_be_bytes();
    const INITIAL_WINDOW_SIZE: [u8; 2] = [0, 4];
    const GET_ROOT: &[u8] = b"\x82\x86\x84\x01\x01a";
    let backend = Backend::new(|_, connection| _ = connection.answer(200, &"x".repeat(SIZE)));
    let mut gateway = Gateway::start(&route(&backend, ""));
    let mut client = std::net::TcpStream::connect(("127.0.0.1", gateway.port)).unwrap();
    let opening = [
        b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n".to_vec(),
        frame(
            SETTINGS,
            0,
            0,
            &[&INITIAL_WINDOW_SIZE[..], &LARGE_WINDOW].concat(),
        ),
        frame(WINDOW_UPDATE, 0, 0, &LARGE_WINDOW),
        frame(HEADERS, END_STREAM | END_HEADERS, 1, GET_ROOT),
    ];
    client.write_all(&opening.concat()).unwrap();
    let mut received = 0;
    while received < SIZE {
        let mut header = [0; 9];
        client.read_exact(&mut header).unwrap();
        let length = u32::from_be_bytes([0, header[0], header[1], header[2]]);
        client.read_exact(&mut vec![0; length as usize]).unwrap();
        if header[3] != DATA {
            continue;
        }
        if received == 0 {
            gateway.signal(rustix::process::Signal::TERM);
        }
        received += length as usize;
        client
            .write_all(&frame(WINDOW_UPDATE, 0, 0, &length.to_be_bytes()))
            .unwrap();
        // Two megabytes a second.
        std::thread::sleep(Duration::from_micros(u64::from(length) / 2));
    }
    drop(client);
    assert!(gateway.exit_code() == Some(0) && !gateway.log().contains("cutting"));
}

#[tokio::test]
async fn a_client_that_keeps_cancelling_is_refused_new_streams_and_keeps_its_open_one() {
    let mut backend = Http2Backend::start().await;
    let gateway = over_http2(&backend);
    let mut client = connect_http2(gateway.port).await;
    let (healthy, _) = client.send_request(head("GET", "/", &[]), true).unwrap();
    let mut healthy_call = backend.take().await;
    let mut cancelled = 0;
    let refusal = 'flood: loop {
        let mut streams: Vec<_> = (0..50)
            .map(|_| client.send_request(head("GET", "/", &[]), true).unwrap())
            .collect();
        let mut calls = Vec::new();
        while calls.len() < streams.len() {
            tokio::select! {
                call = backend.take() => calls.push(call),
                refused = &mut streams[49].0 => break 'flood refused.unwrap_err().reason(),
            }
        }
        for (_, stream) in &mut streams {
            stream.send_reset(Reason::CANCEL);
        }
        for call in &mut calls {
            std::future::poll_fn(|cx| call.respond.poll_reset(cx))
                .await
                .unwrap();
        }
        cancelled += streams.len();
        assert!(cancelled < 20_000);
    };
    assert!(
        refusal == Some(Reason::REFUSED_STREAM) && cancelled >= 1000,
        "{refusal:?} after {cancelled}"
    );
    healthy_call
        .respond
        .send_response(http::Response::new(()), true)
        .unwrap();
    assert_eq!(in_time(healthy).await.unwrap().status(), 200);
}

#[tokio::test]
async fn a_large_upload_that_was_turned_away_is_sent_again() {
    const SIZE: usize = 100 << 10;
    let mut backend = Http2Backend::start().await;
    let gateway = over_http2(&backend);
    let mut client = connect_http2(gateway.port).await;
    let (answer, mut upload) = client.send_request(head("POST", "/", &[]), false).unwrap();
    upload.send_data(vec![1; SIZE].into(), true).unwrap();
    let mut first = backend.take().await;
    read_all(first.request.into_body()).await.unwrap();
    first.respond.send_reset(Reason::REFUSED_STREAM);
    let mut second = backend.take().await;
    assert_eq!(
        read_all(second.request.into_body()).await.unwrap().0.len(),
        SIZE
    );
    second
        .respond
        .send_response(http::Response::new(()), true)
        .unwrap();
    assert_eq!(in_time(answer).await.unwrap().status(), 200);
}

#[tokio::test]
async fn calls_that_arrive_together_share_one_new_connection() {
    let mut backend = Http2Backend::start().await;
    let gateway = over_http2(&backend);
    let mut client = connect_http2(gateway.port).await;
    let _streams: Vec<_> = (0..100)
        .map(|_| client.send_request(head("GET", "/", &[]), true).unwrap())
        .collect();
    let mut calls = Vec::new();
    for _ in 0..100 {
        calls.push(backend.take().await);
    }
    assert_eq!(
        calls
            .iter()
            .map(|call| call.connection.id())
            .collect::<HashSet<_>>()
            .len(),
        1
    );
}

#[test]
fn curl_gets_the_refusal_of_its_unfinished_upload() {
    let gateway = Gateway::start(&route("no://op", "Respond=401"));
    std::fs::write(gateway.path("body"), vec![b'x'; 300 << 10]).unwrap();
    let url = format!("http://127.0.0.1:{}/", gateway.port);
    let words = format!(
        "-s --noproxy * --http2-prior-knowledge --data-binary @body -w %{{http_code}},%{{exitcode}} {url}"
    );
    for _ in 0..5 {
        assert_eq!(tool(gateway.directory.path(), "curl", &words), "401,0");
    }
}

#[test]
fn a_preface_that_arrives_in_pieces_is_recognised() {
    let gateway = Gateway::start("server.workers: 1\nroutes: []");
    let mut client = gateway.connect();
    client.send("PR");
    // The one worker has read those two bytes by the time that it has served a later connection.
    gateway.get("/");
    let mut frame = [0; 9];
    client
        .send("I * HTTP/2.0\r\n\r\nSM\r\n\r\n")
        .0
        .read_exact(&mut frame)
        .unwrap();
    assert_eq!(frame[3], SETTINGS, "{}", frame.escape_ascii());
}

#[tokio::test]
async fn early_hints_pass_from_http2_to_http2() {
    let mut backend = Http2Backend::start().await;
    let gateway = over_http2(&backend);
    let (mut answer, _) = connect_http2(gateway.port)
        .await
        .send_request(head("GET", "/", &[]), true)
        .unwrap();
    let mut call = backend.take().await;
    let hints = http::Response::builder()
        .status(103)
        .header("link", "</a.css>")
        .body(())
        .unwrap();
    call.respond.send_informational(hints).unwrap();
    let hints = in_time(std::future::poll_fn(|cx| answer.poll_informational(cx)))
        .await
        .unwrap()
        .unwrap();
    assert_eq!(hints.headers()["link"], "</a.css>");
}

#[tokio::test]
async fn trailers_pass_from_http1_to_http2() {
    let backend = Backend::new(|_, connection| {
        connection.send("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n0\r\nX-Sum: 1\r\nConnection: x\r\n\r\n");
    });
    let gateway = Gateway::start(&route(&backend, ""));
    let (answer, _) = connect_http2(gateway.port)
        .await
        .send_request(head("GET", "/", &[]), true)
        .unwrap();
    let (_, trailers) = read_all(in_time(answer).await.unwrap().into_body())
        .await
        .unwrap();
    assert_eq!(
        (trailers.len(), trailers["x-sum"].as_bytes()),
        (1, &b"1"[..])
    );
}

#[tokio::test]
async fn one_upload_that_is_stuck_does_not_hold_up_the_others() {
    let mut backend = Http2Backend::start().await;
    let gateway = over_http2(&backend);
    let mut client = connect_http2(gateway.port).await;
    let (_stuck_answer, mut stuck) = client.send_request(head("POST", "/", &[]), false).unwrap();
    stuck.send_data(vec![1; 4 << 20].into(), true).unwrap();
    let mut unread = backend.take().await;
    let first = unread.request.body_mut().data().await.unwrap().unwrap();
    assert!(!first.is_empty());
    // The test's HTTP/2 upstream has one small window for all its streams, so the next upload goes elsewhere.
    let other = Backend::new(|request, connection| {
        _ = connection.answer(200, &request.body.len().to_string())
    });
    gateway.reload(&route(&other, ""));
    let (answer, mut upload) = client.send_request(head("POST", "/", &[]), false).unwrap();
    upload.send_data(vec![2; 1 << 20].into(), true).unwrap();
    assert_eq!(
        read_all(in_time(answer).await.unwrap().into_body())
            .await
            .unwrap()
            .0,
        b"1048576"
    );
}

#[tokio::test]
async fn streams_count_against_max_connections() {
    let gate = Gate::default();
    let backend = gate.backend();
    let gateway = Gateway::start(&format!(
        "server.max-connections: 3\n{}",
        route(&backend, "")
    ));
    let mut client = connect_http2(gateway.port).await;
    let mut answers: Vec<_> = (0..100)
        .map(|_| {
            client
                .send_request(head("GET", "/hold", &[]), true)
                .unwrap()
                .0
        })
        .collect();
    let refused = in_time(join_all(answers.split_off(3))).await;
    assert!(
        refused
            .iter()
            .all(|answer| answer.as_ref().unwrap().status() == 503)
    );
    gate.open();
    assert!(
        in_time(join_all(answers))
            .await
            .iter()
            .all(|answer| answer.as_ref().unwrap().status() == 200)
    );
    assert_eq!(backend.seen().len(), 3);
}

/// Sends a window's worth of frames that nobody reads yet.
fn send_tiny_frames(stream: &mut h2::SendStream<bytes::Bytes>) -> usize {
    const FRAMES: usize = 30_000;
    for _ in 0..FRAMES {
        stream.send_data("ab".into(), false).unwrap();
    }
    2 * FRAMES
}

#[tokio::test]
async fn a_clients_tiny_frames_may_wait_for_their_upstream() {
    let gate = Gate::default();
    let check = gate.backend();
    let backend = Backend::new(|request, connection| _ = connection.answer(200, &request.text()));
    let gateway = Gateway::start(&route(
        &backend,
        &format!(
            "{{name: ForwardAuth, args: {{uri: '{check}/hold', timeout: 1m, except: [/other]}}}}"
        ),
    ));
    let mut client = connect_http2(gateway.port).await;
    let (answer, mut upload) = client.send_request(head("POST", "/", &[]), false).unwrap();
    let sent = send_tiny_frames(&mut upload);
    upload.send_data("".into(), true).unwrap();
    // h2 takes turns between streams, so this upload ends after those frames have left.
    let (later, mut later_upload) = client
        .send_request(head("POST", "/other", &[]), false)
        .unwrap();
    send_tiny_frames(&mut later_upload);
    later_upload.send_data("".into(), true).unwrap();
    assert_eq!(in_time(later).await.unwrap().status(), 200);
    gate.open();
    assert_eq!(
        read_all(in_time(answer).await.unwrap().into_body())
            .await
            .unwrap()
            .0
            .len(),
        sent
    );
}

#[tokio::test]
async fn an_upstreams_tiny_frames_for_a_stalled_client_harm_no_other_call() {
    let mut backend = Http2Backend::start().await;
    let gateway = over_http2(&backend);
    let socket = tokio::net::TcpStream::connect(("127.0.0.1", gateway.port))
        .await
        .unwrap();
    let (mut stalled, connection) = h2::client::Builder::new()
        .initial_window_size(0)
        .handshake::<_, bytes::Bytes>(socket)
        .await
        .unwrap();
    tokio::spawn(connection);
    let _unread = stalled.send_request(head("GET", "/", &[]), true).unwrap();
    let mut events = backend
        .take()
        .await
        .respond
        .send_response(http::Response::new(()), false)
        .unwrap();
    let (other, _) = connect_http2(gateway.port)
        .await
        .send_request(head("GET", "/", &[]), true)
        .unwrap();
    let mut other_call = backend.take().await;
    let sent = send_tiny_frames(&mut events);
    // h2 takes turns between streams, so this answer ends after those frames have left.
    let mut answer = other_call
        .respond
        .send_response(http::Response::new(()), false)
        .unwrap();
    send_tiny_frames(&mut answer);
    answer.send_data("".into(), true).unwrap();
    assert_eq!(
        read_all(in_time(other).await.unwrap().into_body())
            .await
            .unwrap()
            .0
            .len(),
        sent
    );
}
