//! The protocols in detail, and the memory and descriptors that they take.

mod compression;
mod cors;
mod framing;
mod grpc;
mod http1;
mod http2;
mod listeners;
mod memory;
mod sign_in;

use bytes::Bytes;
use h2::client::SendRequest;
use h2::server::SendResponse;
use tokio::net::{TcpListener, TcpStream};

use crate::support::*;

async fn connect_http2(port: u16) -> SendRequest<Bytes> {
    let socket = TcpStream::connect(("127.0.0.1", port)).await.unwrap();
    socket.set_nodelay(true).unwrap();
    let (requests, connection) = h2::client::Builder::new()
        .data_frame_budget(usize::MAX)
        .handshake(socket)
        .await
        .unwrap();
    tokio::spawn(connection);
    requests
}

fn head(method: &str, path: &str, headers: &[(&str, &str)]) -> http::Request<()> {
    let request = http::Request::builder()
        .method(method)
        .uri(format!("http://gateway.test{path}"));
    headers
        .iter()
        .fold(request, |request, (name, value)| {
            request.header(*name, *value)
        })
        .body(())
        .unwrap()
}

/// The body, and the trailers.
async fn read_all(mut body: h2::RecvStream) -> Result<(Vec<u8>, http::HeaderMap), h2::Error> {
    let mut whole = Vec::new();
    while let Some(piece) = body.data().await.transpose()? {
        body.flow_control().release_capacity(piece.len())?;
        whole.extend(piece);
    }
    Ok((whole, body.trailers().await?.unwrap_or_default()))
}

async fn in_time<T>(work: impl Future<Output = T>) -> T {
    tokio::time::timeout(TIMEOUT, work)
        .await
        .expect("it took too long")
}

/// An HTTP/2 upstream whose calls the test takes and answers itself.
struct Http2Backend {
    url: String,
    calls: tokio::sync::mpsc::UnboundedReceiver<Call>,
}

struct Call {
    request: http::Request<h2::RecvStream>,
    respond: SendResponse<Bytes>,
    /// The task of the connection that it came on.
    connection: tokio::task::AbortHandle,
}

impl Http2Backend {
    async fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let (sender, calls) = tokio::sync::mpsc::unbounded_channel();
        tokio::spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                let sender = sender.clone();
                let (give_handle, handle) =
                    tokio::sync::oneshot::channel::<tokio::task::AbortHandle>();
                let task = tokio::spawn(async move {
                    let handle = handle.await.unwrap();
                    socket.set_nodelay(true).unwrap();
                    let mut options = h2::server::Builder::new();
                    let mut connection = options
                        .max_pending_accept_reset_streams(10_000)
                        .handshake(socket)
                        .await
                        .unwrap();
                    while let Some(Ok((request, respond))) = connection.accept().await {
                        sender
                            .send(Call {
                                request,
                                respond,
                                connection: handle.clone(),
                            })
                            .ok();
                    }
                });
                give_handle.send(task.abort_handle()).unwrap();
            }
        });
        Self { url, calls }
    }

    async fn take(&mut self) -> Call {
        in_time(self.calls.recv()).await.unwrap()
    }
}
