//! Two other readers of HTTP/1: Pingora's sessions and hyper.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Mutex;

use http::{HeaderMap, Method};
use hyper::body::{Body, Incoming};
use hyper_util::rt::TokioIo;
use pingora::http::{RequestHeader, ResponseHeader};
use pingora::protocols::Stream;
use pingora::protocols::http::v1::{client, server};
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};

#[derive(Debug, PartialEq)]
pub struct Message {
    /// The method and the target, or the status.
    pub start: String,
    headers: Vec<(String, String)>,
    pub body: Vec<u8>,
}

impl Message {
    /// It leaves out the headers that a reader or a writer of framing may add or use up.
    pub fn new<'a>(
        start: String,
        headers: impl Iterator<Item = (String, &'a [u8])>,
        body: Vec<u8>,
    ) -> Self {
        let own = ["connection", "content-length", "date", "transfer-encoding"];
        let kept = headers.filter(|(name, _)| !own.contains(&name.as_str()));
        let mut headers: Vec<_> = kept
            .map(|(name, value)| (name, value.escape_ascii().to_string()))
            .collect();
        headers.sort_by(|one, other| one.0.cmp(&other.0));
        Self {
            start,
            headers,
            body,
        }
    }

    fn of_map(start: String, map: &HeaderMap, body: Vec<u8>) -> Self {
        Self::new(
            start,
            map.iter()
                .map(|(name, value)| (name.to_string(), value.as_bytes())),
            body,
        )
    }
}

/// Each is given the bytes, and the most that one read may return.
type RequestOracle = fn(&[u8], usize) -> Vec<Message>;
type ResponseOracle = fn(&[u8], usize, &Method) -> Option<Message>;

pub const FOR_REQUESTS: [(&str, RequestOracle); 2] = [
    ("Pingora", |bytes, size| {
        talk(bytes, size, false, pingora_requests)
    }),
    ("hyper", |bytes, size| {
        talk(bytes, size, false, hyper_requests)
    }),
];

pub const FOR_RESPONSES: [(&str, ResponseOracle); 2] = [
    ("Pingora", |bytes, size, method| {
        talk(bytes, size, true, async |stream| {
            pingora_response(stream, method).await
        })
    }),
    ("hyper", |bytes, size, method| {
        talk(bytes, size, true, async |stream| {
            hyper_response(stream, method).await
        })
    }),
];

/// Sends `bytes` to `read`, and drops what it writes. An answer waits until it has been asked for.
fn talk<T>(
    bytes: &[u8],
    piece_size: usize,
    is_answer: bool,
    read: impl AsyncFnOnce(DuplexStream) -> T,
) -> T {
    thread_local! {
        static RUNTIME: tokio::runtime::Runtime =
            tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    }
    let (near, far) = tokio::io::duplex(piece_size.min(1 << 20));
    let (mut from_reader, mut to_reader) = tokio::io::split(far);
    let other_side = async {
        let mut asked = Vec::new();
        while is_answer && !asked.ends_with(b"\r\n\r\n") {
            asked.push(from_reader.read_u8().await.unwrap());
        }
        let send = async {
            to_reader.write_all(bytes).await.ok();
            to_reader.shutdown().await.ok();
        };
        let _ = tokio::join!(send, from_reader.read_to_end(&mut asked));
    };
    RUNTIME.with(|runtime| runtime.block_on(async { tokio::join!(read(near), other_side).0 }))
}

async fn pingora_requests(stream: DuplexStream) -> Vec<Message> {
    let mut requests = Vec::new();
    let mut next: Option<(Stream, _)> = Some((Box::new(stream), None));
    while let Some((stream, pipelined)) = next {
        let mut session = server::HttpSession::new(stream);
        session.set_pipelining_enabled(true);
        if let Some(pipelined) = pipelined {
            session.set_pipelined_prefix(pipelined);
        }
        let Some(request) = pingora_request(&mut session).await else {
            break;
        };
        requests.push(request);
        let answer = ResponseHeader::build(204, None).unwrap();
        session
            .write_response_header(Box::new(answer))
            .await
            .unwrap();
        session.finish_body().await.unwrap();
        next = session
            .reuse()
            .await
            .ok()
            .flatten()
            .map(|reusable| reusable.into_parts());
    }
    requests
}

async fn pingora_request(session: &mut server::HttpSession) -> Option<Message> {
    session.read_request().await.ok()??;
    let mut body = Vec::new();
    while let Some(piece) = session.read_body_bytes().await.ok()? {
        body.extend(piece);
    }
    let head = session.req_header();
    let start = format!(
        "{} {}",
        head.method,
        String::from_utf8_lossy(head.raw_path())
    );
    Some(Message::of_map(start, &head.headers, body))
}

async fn pingora_response(stream: DuplexStream, method: &Method) -> Option<Message> {
    let mut session = client::HttpSession::new(Box::new(stream));
    let request = RequestHeader::build(method.clone(), b"/", None).unwrap();
    session
        .write_request_header(Box::new(request))
        .await
        .unwrap();
    while session
        .resp_header()
        .is_none_or(|head| head.status.is_informational())
    {
        session.read_response().await.ok()?;
    }
    let mut body = Vec::new();
    while let Some(piece) = session.read_body_bytes().await.ok()? {
        body.extend(piece);
    }
    let head = session.resp_header()?;
    Some(Message::of_map(
        head.status.as_str().to_owned(),
        &head.headers,
        body,
    ))
}

async fn hyper_body(mut body: Incoming) -> hyper::Result<Vec<u8>> {
    let mut whole = Vec::new();
    while let Some(frame) = poll_fn(|cx| Pin::new(&mut body).poll_frame(cx)).await {
        whole.extend(frame?.into_data().unwrap_or_default());
    }
    Ok(whole)
}

async fn hyper_requests(stream: DuplexStream) -> Vec<Message> {
    let requests = Mutex::new(Vec::new());
    let serve = hyper::service::service_fn(|request: http::Request<Incoming>| {
        let requests = &requests;
        async move {
            let (head, body) = request.into_parts();
            let request = Message::of_map(
                format!("{} {}", head.method, head.uri),
                &head.headers,
                hyper_body(body).await?,
            );
            requests.lock().unwrap().push(request);
            hyper::Result::Ok(http::Response::new(String::new()))
        }
    });
    let mut options = hyper::server::conn::http1::Builder::new();
    options
        .half_close(true)
        .max_headers(300)
        .serve_connection(TokioIo::new(stream), serve)
        .await
        .ok();
    requests.into_inner().unwrap()
}

async fn hyper_response(stream: DuplexStream, method: &Method) -> Option<Message> {
    let mut options = hyper::client::conn::http1::Builder::new();
    let (mut sender, connection) = options
        .max_headers(300)
        .handshake(TokioIo::new(stream))
        .await
        .unwrap();
    let call = async move {
        let request = http::Request::builder()
            .method(method)
            .body(String::new())
            .unwrap();
        let (head, body) = sender.send_request(request).await.ok()?.into_parts();
        Some(Message::of_map(
            head.status.as_str().to_owned(),
            &head.headers,
            hyper_body(body).await.ok()?,
        ))
    };
    tokio::join!(call, connection).0
}
