//! HTTP/1 by hand, so that tests can send and see exact bytes.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;

use super::TIMEOUT;

/// A request or a response.
#[derive(Clone, Debug, Default)]
pub struct Message {
    pub first_line: String,
    pub status: u16,
    pub headers: Vec<(String, String)>,
    pub body: Vec<u8>,
}

impl Message {
    /// Every line of that name, joined by `|`.
    pub fn header(&self, name: &str) -> String {
        self.headers
            .iter()
            .filter(|(own, _)| own.eq_ignore_ascii_case(name))
            .map(|(_, value)| value.as_str())
            .collect::<Vec<_>>()
            .join("|")
    }

    pub fn target(&self) -> &str {
        self.first_line.split(' ').nth(1).unwrap()
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }

    #[track_caller]
    pub fn json(&self) -> serde_json::Value {
        serde_json::from_slice(&self.body)
            .unwrap_or_else(|_| panic!("{} is not JSON: {}", self.first_line, self.text()))
    }

    /// The status and the error body's reason.
    #[track_caller]
    pub fn failure(&self) -> String {
        format!(
            "{} {}",
            self.status,
            self.json()["reason"].as_str().unwrap()
        )
    }
}

pub struct Connection(pub BufReader<TcpStream>);

impl Connection {
    pub fn to(port: u16) -> Self {
        Self::over(TcpStream::connect(("127.0.0.1", port)).unwrap())
    }

    pub fn over(stream: TcpStream) -> Self {
        stream.set_nodelay(true).unwrap();
        stream.set_read_timeout(Some(TIMEOUT)).unwrap();
        Self(BufReader::new(stream))
    }

    /// Writing to a peer that has gone is not an error here: the next read shows it.
    pub fn send(&mut self, bytes: impl AsRef<[u8]>) -> &mut Self {
        self.0.get_mut().write_all(bytes.as_ref()).ok();
        self
    }

    /// Sends a request. Each header is a whole line, and `Host` and `Content-Length` are added if they are missing.
    pub fn begin(
        &mut self,
        method_and_target: &str,
        headers: &[&str],
        body: impl AsRef<[u8]>,
    ) -> &mut Self {
        let mut head = format!("{method_and_target} HTTP/1.1\r\n");
        let body = body.as_ref();
        for line in headers {
            head += &format!("{line}\r\n");
        }
        if !head.contains("\nHost:") {
            head += "Host: gateway.test\r\n";
        }
        if !body.is_empty()
            && !head.contains("\nContent-Length:")
            && !head.contains("\nTransfer-Encoding:")
        {
            head += &format!("Content-Length: {}\r\n", body.len());
        }
        self.send([head.as_bytes(), b"\r\n", body].concat())
    }

    #[track_caller]
    pub fn get(&mut self, target: &str) -> Message {
        self.begin(&format!("GET {target}"), &[], "").read()
    }

    fn line(&mut self) -> Option<String> {
        let mut line = Vec::new();
        self.0
            .read_until(b'\n', &mut line)
            .ok()
            .filter(|_| line.ends_with(b"\n"))?;
        Some(String::from_utf8_lossy(line.trim_ascii_end()).into_owned())
    }

    pub fn read_head(&mut self) -> Option<Message> {
        let first_line = self.line()?;
        let status = first_line
            .strip_prefix("HTTP/1.1 ")
            .map_or(0, |rest| rest[..3].parse().unwrap());
        let mut headers = Vec::new();
        while let Some((name, value)) = self.line()?.split_once(':') {
            headers.push((name.to_owned(), value.trim().to_owned()));
        }
        Some(Message {
            first_line,
            status,
            headers,
            body: Vec::new(),
        })
    }

    /// The next chunk of a chunked body. The last is empty.
    pub fn read_chunk(&mut self) -> Option<Vec<u8>> {
        let mut chunk = vec![0; usize::from_str_radix(&self.line()?, 16).unwrap()];
        self.0.read_exact(&mut chunk).ok()?;
        self.line().map(|_| chunk)
    }

    /// `None` if the body is cut short.
    pub fn read_body(&mut self, mut message: Message) -> Option<Message> {
        if message.header("transfer-encoding") == "chunked" {
            while let chunk @ [_, ..] = &*self.read_chunk()? {
                message.body.extend(chunk);
            }
        } else if let Ok(length) = message.header("content-length").parse() {
            message.body.resize(length, 0);
            self.0.read_exact(&mut message.body).ok()?;
        } else if message.status >= 200 && ![204, 304].contains(&message.status) {
            self.0.read_to_end(&mut message.body).ok()?;
        }
        Some(message)
    }

    pub fn try_read(&mut self) -> Option<Message> {
        let head = self.read_head()?;
        self.read_body(head)
    }

    #[track_caller]
    pub fn read(&mut self) -> Message {
        self.try_read()
            .expect("the connection ended before a whole message")
    }

    /// Waits for the other side to close, and says whether it did so without sending more.
    pub fn is_closed(&mut self) -> bool {
        self.0.read(&mut [0]).map_or_else(
            |error| error.kind() == std::io::ErrorKind::ConnectionReset,
            |read| read == 0,
        )
    }

    pub fn answer(&mut self, status: u16, body: &str) -> &mut Self {
        self.send(format!(
            "HTTP/1.1 {status} Scripted\r\nContent-Length: {}\r\n\r\n{body}",
            body.len()
        ))
    }
}
