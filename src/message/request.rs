//! The request and the response.

use std::borrow::Cow;
use std::sync::Arc;

use http::{HeaderValue, Method, StatusCode, header};

use super::{Body, Context, Failure, Headers, PathAndQuery, Peer, Value, path};

pub struct Request {
    pub method: Method,
    pub uri: PathAndQuery,
    pub headers: Headers,
    pub body: Body,
    pub ctx: Context,
}

impl Request {
    /// A request with no body.
    pub fn new(peer: Arc<Peer>, method: Method, uri: PathAndQuery, mut headers: Headers) -> Self {
        let host = headers.take(header::HOST);
        Self::with_host(peer, method, uri, host, headers)
    }

    /// `headers` must not hold `Host`.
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
    pub fn of_our_own(method: Method, uri: PathAndQuery, headers: Headers) -> Self {
        Self::new(
            Arc::new(Peer::new(([0; 4], 0).into(), false)),
            method,
            uri,
            headers,
        )
    }

    /// The same request from the same caller, with no body and no way back to the client.
    pub fn duplicate(&self) -> Self {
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

    /// The method that a CORS preflight asks about.
    pub fn preflight_method(&self) -> Option<Method> {
        let is_preflight =
            self.method == Method::OPTIONS && self.headers.contains_key(header::ORIGIN);
        Method::from_bytes(
            is_preflight
                .then(|| self.headers.get(header::ACCESS_CONTROL_REQUEST_METHOD))??
                .as_bytes(),
        )
        .ok()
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
                let value = pair
                    .trim_ascii()
                    .strip_prefix(name.as_bytes())?
                    .trim_ascii()
                    .strip_prefix(b"=")?
                    .trim_ascii();
                Some(
                    value
                        .strip_prefix(b"\"")
                        .and_then(|inner| inner.strip_suffix(b"\""))
                        .unwrap_or(value),
                )
            })
    }

    /// The lines of a header as the client sent them, `Host` included.
    pub fn header_lines<'a>(
        &'a self,
        name: &header::HeaderName,
    ) -> impl Iterator<Item = Value<'a>> + use<'a> {
        let host = self.ctx.host.as_ref().filter(|_| name == header::HOST);
        host.map(Value::from)
            .into_iter()
            .chain(self.headers.get_all(name))
    }
}

pub struct Response {
    pub status: StatusCode,
    pub headers: Headers,
    pub body: Body,
}

impl Response {
    pub fn empty(status: StatusCode) -> Self {
        Self {
            status,
            headers: Headers::with_room(),
            body: Body::default(),
        }
    }

    pub fn with_body(status: StatusCode, content_type: HeaderValue, body: impl Into<Body>) -> Self {
        let mut response = Self {
            body: body.into(),
            ..Self::empty(status)
        };
        response.headers.append("Content-Type", content_type);
        response
    }

    pub fn json(status: StatusCode, value: &impl serde::Serialize) -> Self {
        let body = serde_json::to_vec(value).unwrap_or_default();
        Self::with_body(status, HeaderValue::from_static("application/json"), body)
    }
}
