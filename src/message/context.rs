//! What the gateway knows about a request besides its head and body.

use std::borrow::Cow;
use std::net::{IpAddr, SocketAddr};
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use http::{HeaderName, HeaderValue, StatusCode};
use smallvec::SmallVec;

use super::{
    Attempts, Body, Failure, Headers, Key, PathAndQuery, RegexBudget, RequestState, Variable,
    headers,
};

/// What the gateway knows about a request besides its head and body.
pub struct Context {
    pub(crate) peer: Arc<Peer>,
    /// The caller's address: the peer's, or the one that trusted proxies report.
    pub client_ip: IpAddr,
    /// The `X-Request-Id`.
    pub id: HeaderValue,
    /// When the head arrived.
    pub started: Instant,
    /// The target before any filter changed it.
    pub original_uri: PathAndQuery,
    /// The target that the last `forward:` was routed by.
    pub(crate) forwarded_uri: Option<PathAndQuery>,
    /// The client's `Host`. It is kept out of the headers, where a `Host` is the one for the upstream.
    pub(crate) host: Option<HeaderValue>,
    /// What the `Path` and `Host` patterns captured. [`Self::variable`] finds one by name.
    pub variables: Vec<Variable>,
    pub(crate) regex_budget: RegexBudget,
    pub(crate) principal: Option<Arc<Principal>>,
    /// Ids of the upstream instances that this request has been sent to.
    pub(crate) tried: SmallVec<[u64; 2]>,
    pub(crate) attempts: Attempts,
    /// What filters keep with the request.
    pub state: RequestState,
    /// Under a time limit: true while that drops a call because the upstream took too long.
    pub(crate) overdue: Option<Arc<AtomicBool>>,
    pub(crate) forwards: u8,
    /// Why a fallback is serving this request.
    pub(crate) fallback_cause: Option<Failure>,
    /// The tightest limit that the request has met.
    pub(crate) allowance: Option<Allowance>,
    pub(crate) refusal: Option<Refusal>,
    /// Headers for the response, even when it is a failure.
    pub(crate) answer_headers: Vec<(HeaderName, HeaderValue)>,
    pub(crate) client: Option<Arc<dyn ClientHandle>>,
    /// The response is for this caller alone, so no cache in front may keep it.
    pub(crate) is_private: bool,
    pub(crate) is_grpc: bool,
    /// The caller's `grpc-timeout`, once the header has been changed to the time that is left.
    pub(crate) grpc_timeout: Option<Duration>,
    /// For a WebSocket handshake: what the client sends once it has been accepted.
    pub(crate) tunnel: Option<Box<Body>>,
}

impl Context {
    pub(crate) fn new(
        peer: Arc<Peer>,
        original_uri: PathAndQuery,
        host: Option<HeaderValue>,
    ) -> Self {
        Self {
            client_ip: peer.address.ip(),
            peer,
            id: HeaderValue::from_static(""),
            started: Instant::now(),
            original_uri,
            host,
            variables: Vec::new(),
            regex_budget: RegexBudget::default(),
            principal: None,
            tried: SmallVec::new(),
            attempts: Attempts::default(),
            state: RequestState::default(),
            overdue: None,
            forwards: 0,
            fallback_cause: None,
            allowance: None,
            refusal: None,
            answer_headers: Vec::new(),
            client: None,
            forwarded_uri: None,
            is_private: false,
            is_grpc: false,
            grpc_timeout: None,
            tunnel: None,
        }
    }

    /// The path that the present route matched, whatever its filters have made of it.
    pub(crate) fn routed_path(&self) -> &str {
        self.forwarded_uri
            .as_ref()
            .unwrap_or(&self.original_uri)
            .path()
    }

    /// What a `Path` or `Host` pattern captured under that name. After a `forward:`, the latest capture counts.
    pub fn variable(&self, name: &str) -> Option<&Variable> {
        self.variables
            .iter()
            .rfind(|variable| variable.name == name)
    }

    /// The caller, once a filter has authenticated it.
    pub fn principal(&self) -> Option<&Principal> {
        self.principal.as_deref()
    }

    /// Says who the caller is, for later filters, keys such as `principal`, the cache and the access log.
    pub fn set_principal(&mut self, principal: impl Into<Arc<Principal>>) {
        self.principal = Some(principal.into());
        self.is_private = true;
    }

    /// Sets a header on the response, even if that turns out to be one of the gateway's own errors.
    pub fn set_response_header(&mut self, name: HeaderName, value: HeaderValue) {
        self.answer_headers.push((name, value));
    }

    /// Names the caller's own upstream connections, once one of them may be signed in as the caller. A proxy in front
    /// may carry many callers on one connection, so their addresses count too.
    pub(crate) fn private_pool(&self) -> Option<u64> {
        let sign_in = self.peer.sign_in.get()?;
        Some(ahash::RandomState::with_seed(0).hash_one((sign_in, self.client_ip)))
    }

    /// Whether a limiter has turned the request away, even if a fallback then served it.
    pub(crate) fn was_refused(&self) -> bool {
        self.refusal
            .as_ref()
            .is_some_and(|refusal| !refusal.dry_run)
    }

    /// The client's `Host` in one spelling: lower case, with no port and no final dot.
    pub fn host_name(&self) -> Cow<'_, str> {
        let name = self.host_and_port().0.trim_end_matches('.');
        if name.bytes().any(|byte| byte.is_ascii_uppercase()) {
            name.to_ascii_lowercase().into()
        } else {
            name.into()
        }
    }

    /// The client's `Host`, as a name and a port.
    pub(crate) fn host_and_port(&self) -> (&str, Option<&str>) {
        headers::split_port(
            self.host
                .as_ref()
                .and_then(|host| host.to_str().ok())
                .unwrap_or_default(),
        )
    }
}

/// The other end of a client connection, with the header values that all its requests share.
pub struct Peer {
    pub address: SocketAddr,
    pub ip_header: HeaderValue,
    pub is_tls: bool,
    /// A balancer did not say whose connection this is, so `address` is its own and vouches for nothing.
    pub is_anonymous: bool,
    /// A random number, from the first request whose credentials sign in a whole connection.
    sign_in: OnceLock<u64>,
}

impl Peer {
    pub fn new(address: SocketAddr, is_tls: bool) -> Self {
        let address = SocketAddr::new(address.ip().to_canonical(), address.port());
        let ip_header = headers::text_value(&compact_str::format_compact!("{}", address.ip()));
        Self {
            address,
            is_tls,
            ip_header,
            is_anonymous: false,
            sign_in: OnceLock::new(),
        }
    }

    /// From now on it shares no upstream connection and no cached response.
    pub fn note_sign_in(&self) {
        self.sign_in.get_or_init(rand::random);
    }
}

/// An authenticated caller.
pub struct Principal {
    /// Its subject, user name or key name.
    pub name: String,
    /// What else is known of it.
    pub claims: serde_json::Map<String, serde_json::Value>,
}

impl Principal {
    /// A caller with no claims.
    pub fn named(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            claims: serde_json::Map::new(),
        }
    }

    /// A claim as text. Dots lead into nested claims, unless a claim has that very name.
    pub fn claim(&self, name: &str) -> Option<Cow<'_, str>> {
        self.claim_value(name).map(Self::text_of)
    }

    pub(crate) fn claim_value(&self, name: &str) -> Option<&serde_json::Value> {
        let nested = || {
            let mut steps = name.split('.');
            let outer = self.claims.get(steps.next()?)?;
            steps.try_fold(outer, |value, step| value.get(step))
        };
        self.claims
            .get(name)
            .or_else(nested)
            .filter(|value| !value.is_null())
    }

    /// A list reads as its items with commas between them.
    pub(crate) fn text_of(value: &serde_json::Value) -> Cow<'_, str> {
        match value {
            serde_json::Value::String(text) => text.into(),
            serde_json::Value::Array(items) => items
                .iter()
                .map(Self::text_of)
                .collect::<Vec<_>>()
                .join(",")
                .into(),
            other => other.to_string().into(),
        }
    }
}

/// In a request's state: `Set-Cookie` lines that the client must get, even with one of the gateway's own errors.
pub struct RenewedCookies(pub Vec<HeaderValue>);

/// What a call may do to the client's connection before it has the response.
pub trait ClientHandle: Send + Sync {
    /// Passes a 1xx response on.
    fn send_interim(&self, status: StatusCode, headers: Headers);

    /// Lifts the stall timeout from the request's body.
    fn allow_silence(&self) {}
}

/// How a limit is named in headers and logs.
#[derive(Debug)]
pub struct LimitLabel {
    pub name: String,
    /// The limit in words, such as `100/s, burst 200`.
    pub limit: String,
    /// The name as a structured-field string.
    pub quoted_name: String,
    pub policy_header: HeaderValue,
    /// The `q` in that.
    pub quota: u64,
}

/// What is left of one limit.
pub struct Allowance {
    pub label: Arc<LimitLabel>,
    pub remaining: u64,
    /// The time until there is more.
    pub reset: Duration,
}

/// Who was refused, and by what.
pub struct Refusal {
    pub key: Key,
    pub label: Arc<LimitLabel>,
    pub store: &'static str,
    /// The limiter is on trial, so the request went on.
    pub dry_run: bool,
}
