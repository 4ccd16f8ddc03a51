//! The OpenID provider: its metadata, its keys, and calls to it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Context;
use arc_swap::ArcSwapOption;
use oauth2::{AsyncHttpClient, HttpRequest, HttpResponse};
use serde_json::Value;
use tokio::sync::Mutex;
use url::Url;

use super::grant::normalize_answer;
use super::registration::ProviderSettings;
use crate::auth::{Verifier, discovery};
use crate::config::FromText;
use crate::message::memory::Purpose;
use crate::message::{BoxFuture, Failure};
use crate::telemetry::OutageLog;
use crate::upstream::{CallSettings, Endpoint, HttpClient};

pub const CALL_TIMEOUT: Duration = Duration::from_secs(5);
/// A provider that is slow may still spend a single-use refresh token, so its answer is worth a long wait.
const TOKEN_TIMEOUT: Duration = Duration::from_secs(30);
/// However many logins start, the provider is asked no more often than this whether it is up.
const CHECK_INTERVAL: Duration = Duration::from_secs(1);
const MAX_RESPONSE_SIZE: usize = 128 << 10;

/// Its text is for the log, and holds no token and no code.
#[derive(Debug, thiserror::Error)]
pub enum LoginError {
    /// A later try may succeed.
    #[error("{0}")]
    Unavailable(String),
    /// The provider does not know the client's id and secret.
    #[error(
        "the provider refused the client; check `client-id`, `client-secret` and `client-authentication-method`"
    )]
    BadClient,
    #[error("{0}")]
    Refused(String),
}

impl LoginError {
    pub fn refused(why: impl Into<String>) -> Self {
        Self::Refused(why.into())
    }

    pub fn failure(&self) -> Failure {
        match self {
            Self::Unavailable(_) | Self::BadClient => Failure::ProviderUnavailable,
            Self::Refused(_) => Failure::LoginFailed,
        }
    }
}

pub struct Metadata {
    pub authorization: Url,
    pub token: Url,
    pub user_info: Option<Url>,
    pub end_session: Option<Url>,
    /// It names itself in each authorization response (RFC 9207).
    pub sends_issuer: bool,
    /// It takes the client's secret only in the body.
    pub wants_secret_posted: bool,
    pub verifier: Arc<Verifier>,
    keys: Url,
}

pub struct Provider {
    settings: ProviderSettings,
    caller: CallSettings,
    http: HttpClient,
    metadata: ArcSwapOption<Metadata>,
    /// When the last check ended. Held during one, so that requests share it.
    last_check: Arc<Mutex<Option<Instant>>>,
    outage: OutageLog,
}

impl Provider {
    pub fn new(settings: ProviderSettings, mut caller: CallSettings) -> Self {
        // The file's is for upstreams. Each call here has a limit of its own.
        let for_keys = caller.clone();
        caller.timeouts.response = None;
        Self {
            settings,
            http: HttpClient::new(caller),
            caller: for_keys,
            metadata: ArcSwapOption::empty(),
            last_check: Arc::default(),
            outage: OutageLog::default(),
        }
    }

    /// The metadata, however old.
    pub async fn metadata(self: &Arc<Self>) -> Result<Arc<Metadata>, LoginError> {
        match self.metadata.load_full() {
            Some(metadata) => Ok(metadata),
            None => self.check().await,
        }
    }

    /// The metadata, if the provider has just answered. A browser that is sent to one that is down learns nothing.
    pub async fn check(self: &Arc<Self>) -> Result<Arc<Metadata>, LoginError> {
        let mut last_check = self.last_check.clone().lock_owned().await;
        if last_check.is_none_or(|ended| ended.elapsed() >= CHECK_INTERVAL) {
            let provider = self.clone();
            // In a task of its own, so that it ends and is counted even if the client leaves.
            let update = tokio::spawn(async move {
                provider.update().await;
                *last_check = Some(Instant::now());
            });
            update.await.ok();
        }
        let metadata = self
            .metadata
            .load_full()
            .filter(|_| !self.outage.is_failing());
        metadata.ok_or_else(|| {
            LoginError::Unavailable("the provider's metadata is out of reach".to_owned())
        })
    }

    async fn update(&self) {
        let fetched = tokio::time::timeout(CALL_TIMEOUT, self.fetch())
            .await
            .context("no answer in time")
            .flatten();
        match fetched {
            Ok(metadata) => {
                self.metadata.store(Some(Arc::new(metadata)));
                self.outage.succeeded("the login provider answers again");
            }
            Err(error) => self.outage.failed(format_args!(
                "nobody can sign in, since the provider cannot be used: {error:#}"
            )),
        }
    }

    async fn fetch(&self) -> anyhow::Result<Metadata> {
        let settings = &self.settings;
        let document = match (&settings.issuer_uri, &settings.keys) {
            (Some(issuer), _) => discovery::metadata(&self.http, issuer).await?,
            // With no metadata, the keys show that it is up.
            (None, Some(keys)) => discovery::get_json(&self.http, keys.as_str())
                .await
                .map(|_| Value::Null)?,
            (None, None) => Value::Null,
        };
        let optional = |given: &Option<Url>, name: &str| match given {
            Some(url) => Ok(Some(url.clone())),
            None => discovery::url_in(&document, name),
        };
        let required = |given: &Option<Url>, name: &str| {
            optional(given, name)?.with_context(|| format!("its metadata has no {name}"))
        };
        let keys = required(&settings.keys, "jwks_uri")?;
        let methods = document["token_endpoint_auth_methods_supported"].as_array();
        let supports =
            |method: &str| methods.is_some_and(|methods| methods.contains(&method.into()));
        Ok(Metadata {
            authorization: required(&settings.authorization, "authorization_endpoint")?,
            token: required(&settings.token, "token_endpoint")?,
            user_info: optional(&settings.user_info, "userinfo_endpoint")?,
            end_session: optional(&settings.end_session, "end_session_endpoint")?,
            sends_issuer: document["authorization_response_iss_parameter_supported"] == true,
            wants_secret_posted: supports("client_secret_post") && !supports("client_secret_basic"),
            verifier: self.verifier_for(&keys),
            keys,
        })
    }

    fn verifier_for(&self, keys: &Url) -> Arc<Verifier> {
        match self.metadata.load_full() {
            Some(known) if known.keys == *keys => known.verifier.clone(),
            _ => Arc::new(Verifier::of_key_set(keys.as_str(), self.caller.clone())),
        }
    }

    /// It follows no redirect, which could take the client's secret elsewhere.
    pub async fn send(
        &self,
        request: HttpRequest,
        timeout: Duration,
    ) -> Result<HttpResponse, LoginError> {
        let (head, body) = request.into_parts();
        let endpoint = Endpoint::parse(&head.uri.to_string()).map_err(|_| {
            LoginError::Unavailable("one of the provider's URLs is malformed".to_owned())
        })?;
        let unavailable =
            |why: String| LoginError::Unavailable(format!("{}: {why}", endpoint.address));
        let call = async {
            let headers = head.headers.iter().collect();
            let mut response = self
                .http
                .request(head.method.clone(), &endpoint, headers, body.into())
                .await?;
            let body = response
                .body
                .collect_for(Purpose::OwnCall, MAX_RESPONSE_SIZE)
                .await?;
            Ok::<_, Failure>((response.status, body))
        };
        let (status, body) = tokio::time::timeout(timeout, call)
            .await
            .unwrap_or(Err(Failure::UpstreamTimeout))
            .map_err(|failure| unavailable(failure.to_string()))?;
        if status.is_server_error() || status == http::StatusCode::TOO_MANY_REQUESTS {
            return Err(unavailable(format!("it answered {status}")));
        }
        let mut response = HttpResponse::new(body.to_vec());
        *response.status_mut() = status;
        Ok(response)
    }
}

/// For calls to the token endpoint.
impl<'c> AsyncHttpClient<'c> for Provider {
    type Error = LoginError;
    type Future = BoxFuture<'c, Result<HttpResponse, LoginError>>;

    fn call(&'c self, request: HttpRequest) -> Self::Future {
        Box::pin(async move {
            let mut response = self.send(request, TOKEN_TIMEOUT).await?;
            normalize_answer(response.body_mut());
            Ok(response)
        })
    }
}
