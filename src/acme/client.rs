//! Lets instant-acme call through the gateway's own HTTP client.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use instant_acme::{BodyWrapper, BytesResponse, Error};

use crate::config::FromText;
use crate::message::{BoxFuture, Failure};
use crate::upstream::{CallSettings, Endpoint, HttpClient};

const MAX_RESPONSE_SIZE: usize = 1 << 20;
const TIMEOUT: Duration = Duration::from_secs(30);

pub struct Client(Arc<HttpClient>);

impl Client {
    pub fn new(caller: CallSettings) -> Self {
        Self(Arc::new(HttpClient::new(caller)))
    }
}

impl instant_acme::HttpClient for Client {
    fn request(
        &self,
        request: http::Request<BodyWrapper<Bytes>>,
    ) -> BoxFuture<'static, Result<BytesResponse, Error>> {
        let client = self.0.clone();
        Box::pin(async move {
            let answer = tokio::time::timeout(TIMEOUT, call(&client, request)).await;
            answer.unwrap_or_else(|_| Err(failed(Failure::UpstreamTimeout)))
        })
    }
}

fn failed(failure: Failure) -> Error {
    Error::Other(format!("the call to the issuer failed: {failure}").into())
}

async fn call(
    client: &HttpClient,
    request: http::Request<BodyWrapper<Bytes>>,
) -> Result<BytesResponse, Error> {
    let (head, body) = request.into_parts();
    let endpoint = Endpoint::parse(&head.uri.to_string()).ok();
    let endpoint = endpoint
        .filter(|endpoint| endpoint.address.is_tls)
        .ok_or_else(|| Error::Other("the issuer names a URL that is not https".into()))?;
    let Ok(body) = body.collect().await;
    let sent = client.request(
        head.method,
        &endpoint,
        head.headers.iter().collect(),
        body.to_bytes().into(),
    );
    let mut response = sent.await.map_err(failed)?;
    let body = response
        .body
        .collect(MAX_RESPONSE_SIZE)
        .await
        .map_err(failed)?;

    let mut answer = http::Response::new(Full::new(body));
    *answer.status_mut() = response.status;
    *answer.headers_mut() = response.headers.to_map();
    Ok(answer.into())
}
