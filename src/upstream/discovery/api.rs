//! Calls a registry over HTTP, within a time and a size, and moves on to its next server when one fails.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use base64::Engine;
use bytes::Bytes;
use http::{HeaderValue, Method, StatusCode, header};
use serde::de::DeserializeOwned;
use url::Url;

use crate::config::{FromText, Timeouts};
use crate::message::memory::Purpose;
use crate::message::{Failure, Headers, Request, headers, path};
use crate::upstream::{Address, Caller, Dialer, HttpClient};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_RESPONSE_SIZE: usize = 32 << 20;
pub const NONSENSE: &str = "its answer is not the JSON that was expected";

#[derive(Clone, Hash)]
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
pub struct Question {
    /// After the server's own path.
    pub target: String,
    pub headers: Headers,
    /// With one, it is a POST.
    pub form: Option<String>,
    /// How long the registry has been asked to hold its answer back.
    pub wait: Duration,
}

impl Question {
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

pub struct Reply {
    pub status: StatusCode,
    pub headers: Headers,
    body: Bytes,
    server: usize,
}

pub struct Api {
    servers: Vec<Server>,
    current: AtomicUsize,
    client: HttpClient,
}

impl Api {
    pub fn new(servers: Vec<Server>, dialer: &Arc<Dialer>) -> Self {
        let timeouts = Timeouts {
            connect: CONNECT_TIMEOUT,
            response: None,
        };
        let client = HttpClient::new(Caller {
            dialer: dialer.clone(),
            timeouts,
            uses_http2: false,
        });
        Self {
            servers,
            current: AtomicUsize::new(0),
            client,
        }
    }

    pub async fn ask(&self, question: &Question) -> Result<Reply, String> {
        let first = self.current.load(Relaxed);
        let mut last = Err("it has no address".to_owned());
        for server in (first..self.servers.len()).chain(0..first) {
            let reply = tokio::time::timeout(
                question.wait + ANSWER_TIMEOUT,
                self.ask_one(server, question),
            )
            .await;
            last = reply
                .unwrap_or(Err(Failure::UpstreamTimeout))
                .map_err(|failure| explain(failure).to_owned());
            if last
                .as_ref()
                .is_ok_and(|reply| !reply.status.is_server_error())
            {
                self.current.store(server, Relaxed);
                break;
            }
        }
        last
    }

    async fn ask_one(&self, server: usize, question: &Question) -> Result<Reply, Failure> {
        let Server {
            address,
            path,
            authorization,
        } = &self.servers[server];
        let target = format!("{path}{}", question.target)
            .parse()
            .map_err(|_| Failure::BadPath)?;
        let mut request = Request::of_our_own(Method::GET, target, question.headers.clone());
        request
            .headers
            .insert(header::ACCEPT, HeaderValue::from_static("application/json"));
        request.headers.extend(
            authorization
                .clone()
                .map(|value| (header::AUTHORIZATION, value)),
        );
        if let Some(form) = &question.form {
            request.headers.insert(
                header::CONTENT_TYPE,
                HeaderValue::from_static("application/x-www-form-urlencoded"),
            );
            (request.method, request.body) = (Method::POST, form.clone().into());
        }
        let mut response = self.client.call(address, &mut request).await?;
        let body = response
            .body
            .collect_for(Purpose::OwnCall, MAX_RESPONSE_SIZE)
            .await?;
        Ok(Reply {
            status: response.status,
            headers: response.headers,
            body,
            server,
        })
    }

    /// The JSON of a 200. After anything else, the next question goes to another server.
    pub async fn read<T: DeserializeOwned + Send + 'static>(
        &self,
        reply: Reply,
    ) -> Result<T, String> {
        let Reply {
            status,
            body,
            server,
            ..
        } = reply;
        let parsed = match status {
            StatusCode::OK => {
                let parsing =
                    tokio::task::spawn_blocking(move || serde_json::from_slice(&body).ok());
                parsing
                    .await
                    .ok()
                    .flatten()
                    .ok_or_else(|| NONSENSE.to_owned())
            }
            _ => Err(format!("it answered {status}")),
        };
        parsed.inspect_err(|_| {
            self.current
                .store((server + 1) % self.servers.len(), Relaxed)
        })
    }
}

fn explain(failure: Failure) -> &'static str {
    match failure {
        Failure::UpstreamUnreachable | Failure::ConnectTimeout => "it cannot be reached",
        Failure::UpstreamTimeout => "it did not answer in time",
        Failure::BodyTooLarge => "its answer is too large",
        _ => "its answer broke off, or is not HTTP",
    }
}

/// Registries write metadata as strings, but let other values and `null` through.
pub fn metadata(map: Option<serde_json::Map<String, serde_json::Value>>) -> super::Metadata {
    let text = |value| crate::message::Principal::text_of(&value).into_owned();
    map.into_iter()
        .flatten()
        .filter(|(_, value)| !value.is_null())
        .map(|(name, value)| (name, text(value)))
        .collect()
}
