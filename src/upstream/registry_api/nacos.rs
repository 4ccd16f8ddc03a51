//! Nacos's HTTP API, for discovery and configuration alike: its login, and version 1 or 3 of its paths.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use http::{HeaderValue, StatusCode, header};
use serde::Deserialize;
use tokio::sync::Mutex;

use super::{ApiClient, ApiRequest, ApiResponse, Server, non_blank};
use crate::config::{FromText, Section};
use crate::message::headers;
use crate::upstream::call::Dialer;

/// Nacos locks out those who log in too often.
const MIN_LOGIN_INTERVAL: Duration = Duration::from_secs(5);
const DEFAULT_PORT: u16 = 8848;
const DEFAULT_CONTEXT_PATH: &str = "/nacos";

/// One call's path in each version of the API.
#[derive(Clone, Copy)]
pub struct NacosPaths {
    pub v1: &'static str,
    pub v3: &'static str,
}

const LOGIN: NacosPaths = NacosPaths {
    v1: "/v1/auth/users/login",
    v3: "/v3/auth/user/login",
};

#[derive(Clone, Hash, PartialEq)]
pub struct NacosSettings {
    pub servers: Vec<Server>,
    /// The name and the password, as a form.
    login: Option<String>,
}

struct ServerAddr(Server);

impl FromText for ServerAddr {
    const EXPECTED: &str = "an address such as 127.0.0.1:8848";
    const IS_SECRET: bool = true;

    fn parse(text: &str) -> Result<Self, Option<String>> {
        let has_port = headers::split_port(text).1.is_some();
        let url = if text.contains("://") {
            text.to_owned()
        } else if has_port || text.contains('/') {
            format!("http://{text}")
        } else {
            format!("http://{text}:{DEFAULT_PORT}")
        };
        Server::parse(&url).map(Self)
    }
}

impl NacosSettings {
    /// `nacos` is `spring.cloud.nacos`, and `own` is its `discovery` or `config`, whose keys come first.
    pub fn read(own: &Section, nacos: &Section) -> Self {
        for key in ["endpoint", "access-key"] {
            if non_blank(own, key).is_some() {
                own.error(key, format!("`{key}` is not supported"))
                    .hint("use `server-addr`, `username` and `password`");
            }
        }
        let addresses = own
            .optional("server-addr")
            .or_else(|| nacos.optional("server-addr"))
            .unwrap_or_else(|| Vec::from_iter(ServerAddr::parse("127.0.0.1")));
        let context_path =
            non_blank(own, "context-path").unwrap_or(DEFAULT_CONTEXT_PATH.to_owned());
        let mut servers = Vec::new();
        for ServerAddr(mut server) in addresses {
            if server.path.is_empty() {
                let path = format!("/{}", context_path.trim().trim_start_matches('/'));
                server.path = path.trim_end_matches('/').to_owned();
            }
            servers.push(server);
        }
        let text = |key| non_blank(own, key).or_else(|| non_blank(nacos, key));
        let username = text("username");
        let password = text("password").unwrap_or_default();
        let login = username.map(|username| {
            form_urlencoded::Serializer::new(String::new())
                .append_pair("username", &username)
                .append_pair("password", &password)
                .finish()
        });
        Self { servers, login }
    }
}

pub struct NacosClient {
    pub api: ApiClient,
    login: Option<String>,
    is_version_3: AtomicBool,
    session: Mutex<Option<Session>>,
}

/// The outcome of the last login.
struct Session {
    started: Instant,
    lifetime: Duration,
    authorization: Result<HeaderValue, String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Token {
    access_token: String,
    token_ttl: u32,
}

impl NacosClient {
    pub fn new(settings: NacosSettings, dialer: &Arc<Dialer>) -> Self {
        Self {
            api: ApiClient::new(settings.servers, dialer),
            login: settings.login,
            is_version_3: AtomicBool::new(false),
            session: Mutex::default(),
        }
    }

    /// Whether the server does not have this version of a call, for calls that never answer 404 otherwise.
    pub fn lacks_endpoint(response: &ApiResponse) -> bool {
        matches!(
            response.status,
            StatusCode::NOT_FOUND | StatusCode::GONE | StatusCode::NOT_IMPLEMENTED
        )
    }

    /// Logs in if need be. `is_missing` says whether a response calls for the other version of the API.
    pub async fn get(
        &self,
        paths: NacosPaths,
        parameters: &[(&str, &str)],
        is_missing: fn(&ApiResponse) -> bool,
    ) -> Result<ApiResponse, String> {
        // A server that needs no login may refuse one, so the request is sent in any case.
        let authorization = match &self.login {
            Some(form) => Some(self.authorization(form).await),
            None => None,
        };
        let request_for = |path: &str| {
            let mut request = ApiRequest::new(path, parameters.iter().copied());
            if let Some(Ok(value)) = &authorization {
                request.headers.insert(header::AUTHORIZATION, value);
            }
            request
        };
        let response = self.send(paths, request_for, is_missing).await?;
        let is_refused = matches!(
            response.status,
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN
        );
        if is_refused && let Some(authorization) = authorization {
            if let Some(session) = &mut *self.session.lock().await {
                session.lifetime = MIN_LOGIN_INTERVAL;
            }
            authorization.map_err(|error| format!("the login failed: {error}"))?;
        }
        Ok(response)
    }

    /// Sends in the version that last worked, and in the other if the server does not have that.
    async fn send(
        &self,
        paths: NacosPaths,
        request_for: impl Fn(&str) -> ApiRequest,
        is_missing: fn(&ApiResponse) -> bool,
    ) -> Result<ApiResponse, String> {
        let was_version_3 = self.is_version_3.load(Relaxed);
        let [first, second] = if was_version_3 {
            [paths.v3, paths.v1]
        } else {
            [paths.v1, paths.v3]
        };
        let response = self.api.send(&request_for(first)).await?;
        if !is_missing(&response) {
            return Ok(response);
        }
        let response = self.api.send(&request_for(second)).await?;
        if !is_missing(&response) {
            self.is_version_3.store(!was_version_3, Relaxed);
        }
        Ok(response)
    }

    async fn authorization(&self, form: &str) -> Result<HeaderValue, String> {
        let mut session = self.session.lock().await;
        if let Some(session) = &*session
            && session.started.elapsed() < session.lifetime
        {
            return session.authorization.clone();
        }
        let token = self.log_in(form).await;
        let ttl = token.as_ref().map_or(0, |token| token.token_ttl);
        let authorization =
            token.map(|token| headers::text_value(&format!("Bearer {}", token.access_token)));
        *session = Some(Session {
            started: Instant::now(),
            // Half, so that no request is sent with a token that is about to expire.
            lifetime: (Duration::from_secs(ttl.into()) / 2).max(MIN_LOGIN_INTERVAL),
            authorization: authorization.clone(),
        });
        authorization
    }

    async fn log_in(&self, form: &str) -> Result<Token, String> {
        let request_for = |path: &str| ApiRequest {
            form: Some(form.to_owned()),
            ..ApiRequest::new(path, [])
        };
        let response = self.send(LOGIN, request_for, Self::lacks_endpoint).await?;
        self.api.json(response).await
    }
}
