//! The request and the response.

use std::borrow::Cow;
use std::sync::Arc;

use http::{HeaderValue, Method, StatusCode, header};

use super::{Body, Context, Failure, Headers, PathAndQuery, Peer, Value, path};

/// A request on its way to the target. What a filter changes here is what the upstream gets.
pub struct Request {
    /// The method.
    pub method: Method,
    /// The path and query. Change them with [`Self::set_path`] and [`Self::set_query`].
    pub uri: PathAndQuery,
    /// The client's `Host` is not among them: see [`Context::host_name`].
    pub headers: Headers,
    /// It streams from the client, so it can be read once.
    pub body: Body,
    /// The caller, the captures of the route, and what filters keep with the request.
    pub ctx: Context,
}

impl Request {
    /// The failure for a method that is not among those `allowed`, which the answer then names.
    pub(crate) fn refuse_method(&mut self, allowed: &'static str) -> Failure {
        let allow = (header::ALLOW, HeaderValue::from_static(allowed));
        self.ctx.answer_headers.push(allow);
        Failure::MethodNotAllowed
    }

    /// A request with no body.
    #[doc(hidden)]
    pub fn new(peer: Arc<Peer>, method: Method, uri: PathAndQuery, mut headers: Headers) -> Self {
        let host = headers.take(header::HOST);
        Self::with_host(peer, method, uri, host, headers)
    }

    /// `headers` must not hold `Host`.
    #[doc(hidden)]
    pub fn with_host(
        peer: Arc<Peer>,
        method: Method,
        uri: PathAndQuery,
        host: Option<HeaderValue>,
        headers: Headers,
    ) -> Self {
        let ctx = Context::new(peer, uri.clone(), host);
        Self {
            method,
            uri,
            headers,
            body: Body::default(),
            ctx,
        }
    }

    /// One that the gateway makes for itself.
    pub(crate) fn of_our_own(method: Method, uri: PathAndQuery, headers: Headers) -> Self {
        Self::new(
            Arc::new(Peer::new(([0; 4], 0).into(), false)),
            method,
            uri,
            headers,
        )
    }

    /// One that the gateway sends to another server. Firewalls refuse those that have no `User-Agent`.
    pub(crate) fn for_own_call(method: Method, uri: PathAndQuery, mut headers: Headers) -> Self {
        headers.insert_if_absent(
            "User-Agent",
            concat!("tidegate/", env!("CARGO_PKG_VERSION")),
        );
        Self::of_our_own(method, uri, headers)
    }

    /// The same request from the same caller, with no body and no way back to the client.
    pub(crate) fn duplicate(&self) -> Self {
        let own = &self.ctx;
        let ctx = Context {
            client_ip: own.client_ip,
            id: own.id.clone(),
            variables: own.variables.clone(),
            principal: own.principal.clone(),
            is_grpc: own.is_grpc,
            ..Context::new(own.peer.clone(), own.original_uri.clone(), own.host.clone())
        };
        Self {
            method: self.method.clone(),
            uri: self.uri.clone(),
            headers: self.headers.clone(),
            body: Body::default(),
            ctx,
        }
    }

    /// The path, with its percent-escapes.
    pub fn path(&self) -> &str {
        self.uri.path()
    }

    /// Replaces the path and keeps the query. Dot segments are refused: they come from the client's text,
    /// and would lead out of the place that the route meant.
    pub fn set_path(&mut self, new_path: &str) -> Result<(), Failure> {
        if path::has_dot_segment(new_path) {
            return Err(Failure::BadPath);
        }
        let query = self.uri.query();
        let mut target = String::with_capacity(new_path.len() + 2 + query.map_or(0, str::len));
        if !new_path.starts_with('/') {
            target.push('/');
        }
        target.push_str(new_path);
        if let Cow::Owned(merged) = path::normalize(&target)? {
            target = merged;
        }
        if let Some(query) = query {
            target.push('?');
            target.push_str(query);
        }
        self.uri = target.parse()?;
        Ok(())
    }

    /// Replaces the query with escaped text. An empty one takes the `?` with it.
    pub fn set_query(&mut self, query: &str) -> Result<(), Failure> {
        let target = path::with_query(self.path(), Some(query).filter(|query| !query.is_empty()));
        self.uri = target.parse()?;
        Ok(())
    }

    /// The pairs of the query but for those of this name, byte for byte.
    pub(crate) fn query_without(&self, name: &str) -> Vec<&str> {
        let is_named =
            |pair: &str| form_urlencoded::parse(pair.as_bytes()).any(|(own, _)| own == name);
        let pairs = self.uri.query().unwrap_or_default().split_terminator('&');
        pairs.filter(|pair| !is_named(pair)).collect()
    }

    /// The method that a CORS preflight asks about.
    pub(crate) fn preflight_method(&self) -> Option<Method> {
        let is_preflight =
            self.method == Method::OPTIONS && self.headers.contains_key(header::ORIGIN);
        if !is_preflight {
            return None;
        }
        let asked = self.headers.get(header::ACCESS_CONTROL_REQUEST_METHOD)?;
        Method::from_bytes(asked.as_bytes()).ok()
    }

    /// The decoded values of a query parameter.
    pub fn query<'a>(&'a self, name: &'a str) -> impl Iterator<Item = Cow<'a, str>> {
        let pairs = form_urlencoded::parse(self.uri.query().unwrap_or_default().as_bytes());
        pairs
            .filter(move |(key, _)| key == name)
            .map(|(_, value)| value)
    }

    /// The values of a cookie, without their quotes.
    pub fn cookies<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a [u8]> {
        let lines = self.headers.get_all(header::COOKIE);
        lines
            .flat_map(|line| line.as_bytes().split(|&byte| byte == b';'))
            .filter_map(|pair| {
                let after_name = pair.trim_ascii().strip_prefix(name.as_bytes())?;
                let value = after_name.trim_ascii().strip_prefix(b"=")?.trim_ascii();
                match value {
                    [b'"', unquoted @ .., b'"'] => Some(unquoted),
                    _ => Some(value),
                }
            })
    }

    /// The lines of a header as the client sent them, `Host` included.
    pub(crate) fn header_lines<'a>(
        &'a self,
        name: &header::HeaderName,
    ) -> impl Iterator<Item = Value<'a>> + use<'a> {
        let host = self.ctx.host.as_ref().filter(|_| name == header::HOST);
        host.map(Value::from)
            .into_iter()
            .chain(self.headers.get_all(name))
    }
}

/// A response on its way to the client.
pub struct Response {
    /// The status.
    pub status: StatusCode,
    /// The gateway writes `Content-Length` and `Transfer-Encoding` from the body.
    pub headers: Headers,
    /// It streams from the upstream, so it can be read once.
    pub body: Body,
}

impl Response {
    /// A response with no body.
    pub fn empty(status: StatusCode) -> Self {
        Self {
            status,
            headers: Headers::with_room(),
            body: Body::default(),
        }
    }

    /// A response with this body and its `Content-Type`.
    pub fn with_body(status: StatusCode, content_type: HeaderValue, body: impl Into<Body>) -> Self {
        let mut response = Self {
            body: body.into(),
            ..Self::empty(status)
        };
        response.headers.append("Content-Type", content_type);
        response
    }

    /// A response whose body is `value` as JSON.
    pub fn json(status: StatusCode, value: &impl serde::Serialize) -> Self {
        let body = serde_json::to_vec(value).unwrap_or_default();
        Self::with_body(status, HeaderValue::from_static("application/json"), body)
    }
}
