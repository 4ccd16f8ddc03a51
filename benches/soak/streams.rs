//! Slow uploads and WebSockets, which stay open across reloads and faults.

use std::net::{TcpListener, TcpStream};
use std::time::Duration;

use tungstenite::WebSocket;

use crate::common::Report;
use crate::support::{Gateway, TIMEOUT};

const PIECES: usize = 16;
const PAUSE: Duration = Duration::from_millis(200);
/// With the pauses, that is longer than a turn.
const MESSAGES: usize = 70;

/// Starts a server that sends each message back, and returns its URL.
pub fn echo_sockets() -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("ws://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            std::thread::spawn(move || echo(tungstenite::accept(stream).ok()?));
        }
    });
    url
}

fn echo(mut socket: WebSocket<TcpStream>) -> Option<()> {
    loop {
        let message = socket.read().ok()?;
        socket.send(message).ok()?;
    }
}

/// Every other one is chunked, and the client of every fifth leaves half way.
pub fn upload(node: &Gateway, round: usize) -> anyhow::Result<()> {
    let pieces: Vec<_> = (0..PIECES)
        .map(|number| format!("{round:08}{number:08}").repeat(128))
        .collect();
    let body = pieces.concat();
    let is_chunked = round.is_multiple_of(2);
    let framing = if is_chunked {
        "Transfer-Encoding: chunked".to_owned()
    } else {
        format!("Content-Length: {}", body.len())
    };
    let mut connection = node.connect();
    connection.begin("POST /upload", &[&framing], "");
    for (number, piece) in pieces.iter().enumerate() {
        if round % 5 == 4 && number == PIECES / 2 {
            return Ok(());
        }
        std::thread::sleep(PAUSE);
        if is_chunked {
            connection.send(format!("{:x}\r\n{piece}\r\n", piece.len()));
        } else {
            connection.send(piece);
        }
    }
    if is_chunked {
        connection.send("0\r\n\r\n");
    }
    let response = connection.try_read().unwrap_or_default();
    anyhow::ensure!(response.text() == body, "it got {}", response.status);
    Ok(())
}

/// Every other one ends without a closing handshake.
pub fn converse(node: &Gateway, round: usize) -> anyhow::Result<()> {
    let stream = TcpStream::connect(("127.0.0.1", node.port))?;
    stream.set_read_timeout(Some(TIMEOUT))?;
    let (mut socket, _) = tungstenite::client("ws://gateway.test/socket", stream)?;
    for number in 0..MESSAGES {
        let text = format!("{round} {number} ").repeat(1 + number * number);
        socket.send(text.clone().into())?;
        anyhow::ensure!(
            socket.read()?.into_text()? == text,
            "message {number} changed"
        );
        std::thread::sleep(PAUSE);
    }
    if round.is_multiple_of(2) {
        socket.close(None)?;
    }
    Ok(())
}

pub fn check(report: &mut Report, what: &str, outcomes: &[anyhow::Result<()>]) {
    let faults: Vec<_> = (outcomes.iter())
        .filter_map(|outcome| outcome.as_ref().err().map(ToString::to_string))
        .collect();
    report.check_none(
        &faults,
        format!(
            "the gateways cut or changed none of {} {what}",
            outcomes.len()
        ),
    );
}
