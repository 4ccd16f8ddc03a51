//! Calls a registry over HTTP, within a time and a size, and moves on to its next server when one fails.

mod consul;
mod nacos;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use base64::Engine;
use bytes::Bytes;
use http::{HeaderValue, Method, StatusCode, header};
use serde::de::DeserializeOwned;
use url::Url;

pub use self::consul::{ConsulClient, ConsulSettings};
pub use self::nacos::{NacosClient, NacosPaths, NacosSettings};
use super::address::Address;
use super::call::{CallSettings, Dialer, HttpClient};
use crate::config::{FromText, Section, Timeouts};
use crate::message::memory::Purpose;
use crate::message::{Failure, Headers, Request, headers, path};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_RESPONSE_SIZE: usize = 32 << 20;
pub const UNEXPECTED_JSON: &str = "its answer is not the JSON that was expected";

#[derive(Clone, Hash, PartialEq)]
pub struct Server {
    pub address: Address,
    /// With no final slash.
    pub path: String,
    /// From a name and a password in the URL.
    authorization: Option<HeaderValue>,
}

impl FromText for Server {
    const EXPECTED: &str = "a URL such as http://registry:8761/eureka";
    const IS_SECRET: bool = true;

    fn parse(text: &str) -> Result<Self, Option<String>> {
        let mut url = Url::parse(text.trim()).map_err(|error| Some(error.to_string()))?;
        let credentials = format!("{}:{}", url.username(), url.password().unwrap_or_default());
        let basic = base64::engine::general_purpose::STANDARD.encode(&*path::decode(&credentials));
        url.set_username("")
            .and_then(|()| url.set_password(None))
            .map_err(|()| None)?;
        Ok(Self {
            address: Address::parse(url.as_str())?,
            path: url.path().trim_end_matches('/').to_owned(),
            authorization: (credentials != ":")
                .then(|| headers::text_value(&format!("Basic {basic}"))),
        })
    }
}

#[derive(Default)]
pub struct ApiRequest {
    /// After the server's own path.
    pub target: String,
    pub headers: Headers,
    /// With one, it is a POST.
    pub form: Option<String>,
    /// How long the registry has been asked to hold its answer back.
    pub wait: Duration,
}

impl ApiRequest {
    /// Parameters with no value are left out.
    pub fn new<'a>(path: &str, parameters: impl IntoIterator<Item = (&'a str, &'a str)>) -> Self {
        let given = parameters
            .into_iter()
            .filter(|(_, value)| !value.is_empty());
        let query = form_urlencoded::Serializer::new(String::new())
            .extend_pairs(given)
            .finish();
        Self {
            target: path::with_query(path, Some(&*query).filter(|query| !query.is_empty())),
            ..Self::default()
        }
    }
}

pub struct ApiResponse {
    pub status: StatusCode,
    pub headers: Headers,
    pub body: Bytes,
    /// Which of the client's servers gave it.
    server: usize,
}

/// Its errors are shown and logged, so they hold neither credentials nor text from a response.
pub struct ApiClient {
    /// How long one server may take, before the next is tried.
    pub response_timeout: Duration,
    servers: Vec<Server>,
    current: AtomicUsize,
    client: HttpClient,
}

impl ApiClient {
    pub fn new(servers: Vec<Server>, dialer: &Arc<Dialer>) -> Self {
        let timeouts = Timeouts {
            connect: CONNECT_TIMEOUT,
            response: None,
        };
        let client = HttpClient::new(CallSettings {
            dialer: dialer.clone(),
            timeouts,
            uses_http2: false,
        });
        Self {
            servers,
            current: AtomicUsize::new(0),
            client,
            response_timeout: RESPONSE_TIMEOUT,
        }
    }

    /// Tries each server once, from the one that last worked, until one answers with no 5xx.
    pub async fn send(&self, request: &ApiRequest) -> Result<ApiResponse, String> {
        let first = self.current.load(Relaxed);
        let timeout = request.wait + self.response_timeout;
        let mut last = Err("it has no address");
        for server in (first..self.servers.len()).chain(0..first) {
            let sent = tokio::time::timeout(timeout, self.send_to(server, request)).await;
            last = sent
                .unwrap_or(Err(Failure::UpstreamTimeout))
                .map_err(describe);
            if let Ok(response) = &last
                && !response.status.is_server_error()
            {
                self.current.store(server, Relaxed);
                break;
            }
        }
        last.map_err(str::to_owned)
    }

    async fn send_to(&self, server: usize, given: &ApiRequest) -> Result<ApiResponse, Failure> {
        let Server {
            address,
            path,
            authorization,
        } = &self.servers[server];
        let target = format!("{path}{}", given.target)
            .parse()
            .map_err(|_| Failure::BadPath)?;
        let mut request = Request::for_own_call(Method::GET, target, given.headers.clone());
        request
            .headers
            .insert_if_absent("Accept", "application/json");
        if let Some(authorization) = authorization {
            request.headers.append(header::AUTHORIZATION, authorization);
        }
        if let Some(form) = &given.form {
            request
                .headers
                .insert(header::CONTENT_TYPE, "application/x-www-form-urlencoded");
            request.method = Method::POST;
            request.body = form.clone().into();
        }
        let mut response = self.client.call(address, &mut request).await?;
        let body = response
            .body
            .collect_for(Purpose::OwnCall, MAX_RESPONSE_SIZE)
            .await?;
        Ok(ApiResponse {
            status: response.status,
            headers: response.headers,
            body,
            server,
        })
    }

    /// The JSON of a 200. After anything else, the next request goes to another server.
    pub async fn json<T: DeserializeOwned + Send + 'static>(
        &self,
        response: ApiResponse,
    ) -> Result<T, String> {
        let next_server = (response.server + 1) % self.servers.len();
        let parsed = parse_json(response).await;
        if parsed.is_err() {
            self.current.store(next_server, Relaxed);
        }
        parsed
    }
}

async fn parse_json<T: DeserializeOwned + Send + 'static>(
    response: ApiResponse,
) -> Result<T, String> {
    if response.status != StatusCode::OK {
        return Err(format!("it answered {}", response.status));
    }
    // A whole registry takes a while to parse.
    let parsing = tokio::task::spawn_blocking(move || serde_json::from_slice(&response.body));
    match parsing.await {
        Ok(Ok(value)) => Ok(value),
        _ => Err(UNEXPECTED_JSON.to_owned()),
    }
}

/// Spring files leave keys blank that they do not use.
pub fn non_blank(section: &Section, key: &str) -> Option<String> {
    section
        .optional::<String>(key)
        .filter(|text| !text.trim().is_empty())
}

fn describe(failure: Failure) -> &'static str {
    match failure {
        Failure::UpstreamUnreachable(_) | Failure::ConnectTimeout => "it cannot be reached",
        Failure::UpstreamTimeout => "it did not answer in time",
        Failure::BodyTooLarge => "its answer is too large",
        _ => "its answer broke off, or is not HTTP",
    }
}
