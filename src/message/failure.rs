//! Every way in which the gateway itself can fail a request.

use std::fmt;

use http::StatusCode;

/// Why the gateway itself fails a request. It gives the status, the `reason` in the error body, the access log field and
/// the metric label.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Failure {
    /// 400: the request makes no sense.
    MalformedRequest,
    /// 400: the length of the body can be read in two ways.
    AmbiguousFraming,
    /// 400: `Host` is missing or malformed.
    BadHost,
    /// 400: the path is malformed, or could lead out of its route.
    BadPath,
    /// 400: the body is malformed.
    BadBody,
    /// 431: the head is over its limit.
    HeadTooLarge,
    /// 413: the body is over its limit.
    BodyTooLarge,
    /// 408: the client stopped sending.
    ClientTimeout,
    /// The client left. It is logged as 499.
    ClientGone,
    /// 405: the method is not served.
    MethodNotAllowed,
    /// 417: `Expect` asks for something unknown.
    ExpectationFailed,
    /// A regular expression gave up, on the request's text or on the response's.
    RegexLimit(StatusCode),
    /// 404: no route matches.
    NoRoute,
    /// The shared routes are not known yet, or the request's own does not compile on this gateway.
    RouteUnavailable,
    /// 508: the request was forwarded too often.
    ForwardLoop,
    /// 404: there is no such short link.
    UnknownLink,
    /// 410: the short link no longer redirects.
    LinkGone,
    /// 503: the database is out of reach.
    DatabaseUnavailable,
    /// 503: no ID could be issued.
    NoId,
    /// A script raised an error, or ran out of time or memory.
    ScriptFailed,
    /// 401: the credentials are missing or wrong.
    Unauthenticated,
    /// 403: the caller may not do this.
    Forbidden,
    /// 503: the credentials could not be checked.
    AuthUnavailable,
    /// 400: a browser has come back from the login provider, and cannot be signed in.
    LoginFailed,
    /// 503: the login provider is needed, and cannot be used.
    ProviderUnavailable,
    /// 403: the CORS rules refuse the request.
    CorsDenied,
    /// 403: another site made a browser send this write with our cookies.
    CrossSite,
    /// 403: the caller's address is not allowed.
    IpDenied,
    /// 403: the caller is banned.
    Banned,
    /// The request lacks a limiter's key.
    NoKey(StatusCode),
    /// A limit is used up.
    RateLimited(StatusCode),
    /// 503: a limiter cannot decide, and is set to refuse.
    LimiterUnavailable,
    /// 503: the request was shed, or there is no memory for its body.
    Overloaded,
    /// 503: a circuit breaker is open.
    BreakerOpen,
    /// 400: the request has no key that picks a shard.
    BadShardKey,
    /// 503: the service has no instance to call.
    NoInstance,
    /// No connection could be opened.
    UpstreamUnreachable(FailureCause),
    /// 504: connecting to the upstream took too long.
    ConnectTimeout,
    /// The upstream had a connection, and gave no whole response.
    UpstreamBroke(FailureCause),
    /// The upstream reset an HTTP/2 stream, with this error code.
    UpstreamReset(u32),
    /// 504: the upstream took too long.
    UpstreamTimeout,
    /// The call ended at the deadline that the caller gave in `grpc-timeout`.
    DeadlineExceeded,
    /// A gRPC call failed at an upstream that is not known to speak HTTP/2.
    NotGrpc,
    /// The upstream answered with a status that a circuit breaker lists as a failure.
    UpstreamStatus(StatusCode),
}

/// What went wrong in a call to an upstream. It is for operators: the client is told only the `reason`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum FailureCause {
    /// The upstream's name has no address.
    Dns,
    /// Nothing listens on the port.
    ConnectionRefused,
    /// Connecting failed in another way, as when there is no route to the host.
    ConnectFailed,
    /// Connecting took too long.
    ConnectTimeout,
    /// The TLS handshake failed.
    Tls,
    /// The connection was reset before the response's head was whole.
    ConnectionReset,
    /// The upstream closed the connection before the response's head was whole.
    ConnectionClosed,
    /// The upstream reset an HTTP/2 stream.
    StreamReset,
    /// The upstream turned an HTTP/2 stream away unread, and it could not be sent again.
    StreamRefused,
    /// The response took too long.
    ResponseTimeout,
    /// The response is not valid HTTP, or not what its headers say.
    BadResponse,
    /// The response is larger than a filter can hold.
    ResponseTooLarge,
    /// The response's body ended early.
    BodyCut,
    /// The gateway itself failed while it handled the response.
    Internal,
}

impl FailureCause {
    /// As the access log has it, such as `connection_reset`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Dns => "dns",
            Self::ConnectionRefused => "connection_refused",
            Self::ConnectFailed => "connect_failed",
            Self::ConnectTimeout => "connect_timeout",
            Self::Tls => "tls",
            Self::ConnectionReset => "connection_reset",
            Self::ConnectionClosed => "connection_closed",
            Self::StreamReset => "stream_reset",
            Self::StreamRefused => "stream_refused",
            Self::ResponseTimeout => "response_timeout",
            Self::BadResponse => "bad_response",
            Self::ResponseTooLarge => "response_too_large",
            Self::BodyCut => "body_cut",
            Self::Internal => "internal",
        }
    }
}

/// The reason, and the cause where that says more: `upstream_broke (body_cut)`.
impl fmt::Display for Failure {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self.cause() {
            Some(cause) if !self.is_timeout() => {
                write!(out, "{} ({})", self.reason(), cause.name())
            }
            _ => out.write_str(self.reason()),
        }
    }
}

/// nginx's status for a client that left. It is only ever logged.
const CLIENT_CLOSED: StatusCode = match StatusCode::from_u16(499) {
    Ok(status) => status,
    Err(_) => StatusCode::BAD_REQUEST,
};

impl Failure {
    /// One of each way in which a limiter turns a request away.
    pub(crate) const REFUSALS: [Self; 5] = [
        Self::RateLimited(StatusCode::TOO_MANY_REQUESTS),
        Self::LimiterUnavailable,
        Self::Overloaded,
        Self::Banned,
        Self::NoKey(StatusCode::FORBIDDEN),
    ];

    /// The status of the response.
    pub fn status(self) -> StatusCode {
        self.describe().0
    }

    /// One word, such as `no_route`.
    pub fn reason(self) -> &'static str {
        self.describe().1
    }

    /// What went wrong, if a call to an upstream did.
    pub fn cause(self) -> Option<FailureCause> {
        match self {
            Self::UpstreamUnreachable(cause) | Self::UpstreamBroke(cause) => Some(cause),
            Self::UpstreamReset(_) => Some(FailureCause::StreamReset),
            Self::ConnectTimeout => Some(FailureCause::ConnectTimeout),
            Self::UpstreamTimeout => Some(FailureCause::ResponseTimeout),
            _ => None,
        }
    }

    pub(crate) fn is_timeout(self) -> bool {
        matches!(self, Self::ConnectTimeout | Self::UpstreamTimeout)
    }

    /// Whether an upstream that had the request gave no whole response.
    pub(crate) fn is_break(self) -> bool {
        matches!(self, Self::UpstreamBroke(_) | Self::UpstreamReset(_))
    }

    /// Whether the request can go elsewhere whatever its method, since no upstream has taken it.
    pub(crate) fn found_no_connection(self) -> bool {
        matches!(
            self,
            Self::UpstreamUnreachable(_) | Self::ConnectTimeout | Self::NoInstance
        )
    }

    /// Whether a limiter turned the request away.
    pub(crate) fn is_refusal(self) -> bool {
        Self::REFUSALS
            .iter()
            .any(|refusal| std::mem::discriminant(refusal) == std::mem::discriminant(&self))
    }

    /// Whether a limiter's `fallbackUri` may serve the request.
    pub(crate) fn can_fall_back(self) -> bool {
        matches!(
            self,
            Self::RateLimited(_) | Self::LimiterUnavailable | Self::Overloaded
        )
    }

    /// Whether a call to an upstream failed, as opposed to the client or the gateway's own rules.
    pub(crate) fn is_upstream_fault(self) -> bool {
        self.is_timeout()
            || self.is_break()
            || matches!(
                self,
                Self::NoInstance | Self::UpstreamUnreachable(_) | Self::UpstreamStatus(_)
            )
    }

    fn describe(self) -> (StatusCode, &'static str) {
        match self {
            Self::MalformedRequest => (StatusCode::BAD_REQUEST, "malformed_request"),
            Self::AmbiguousFraming => (StatusCode::BAD_REQUEST, "ambiguous_framing"),
            Self::BadHost => (StatusCode::BAD_REQUEST, "bad_host"),
            Self::BadPath => (StatusCode::BAD_REQUEST, "bad_path"),
            Self::BadBody => (StatusCode::BAD_REQUEST, "bad_body"),
            Self::HeadTooLarge => (
                StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE,
                "head_too_large",
            ),
            Self::BodyTooLarge => (StatusCode::PAYLOAD_TOO_LARGE, "body_too_large"),
            Self::ClientTimeout => (StatusCode::REQUEST_TIMEOUT, "client_timeout"),
            Self::ClientGone => (CLIENT_CLOSED, "client_gone"),
            Self::MethodNotAllowed => (StatusCode::METHOD_NOT_ALLOWED, "method_not_allowed"),
            Self::ExpectationFailed => (StatusCode::EXPECTATION_FAILED, "expectation_failed"),
            Self::RegexLimit(status) => (status, "regex_limit"),
            Self::RouteUnavailable => (StatusCode::SERVICE_UNAVAILABLE, "route_unavailable"),
            Self::NoRoute => (StatusCode::NOT_FOUND, "no_route"),
            Self::ForwardLoop => (StatusCode::LOOP_DETECTED, "forward_loop"),
            Self::UnknownLink => (StatusCode::NOT_FOUND, "unknown_link"),
            Self::LinkGone => (StatusCode::GONE, "link_gone"),
            Self::DatabaseUnavailable => (StatusCode::SERVICE_UNAVAILABLE, "database_unavailable"),
            Self::ScriptFailed => (StatusCode::INTERNAL_SERVER_ERROR, "script_failed"),
            Self::NoId => (StatusCode::SERVICE_UNAVAILABLE, "no_id"),
            Self::Unauthenticated => (StatusCode::UNAUTHORIZED, "unauthenticated"),
            Self::Forbidden => (StatusCode::FORBIDDEN, "forbidden"),
            Self::AuthUnavailable => (StatusCode::SERVICE_UNAVAILABLE, "auth_unavailable"),
            Self::LoginFailed => (StatusCode::BAD_REQUEST, "login_failed"),
            Self::ProviderUnavailable => (StatusCode::SERVICE_UNAVAILABLE, "provider_unavailable"),
            Self::CorsDenied => (StatusCode::FORBIDDEN, "cors_denied"),
            Self::CrossSite => (StatusCode::FORBIDDEN, "cross_site"),
            Self::IpDenied => (StatusCode::FORBIDDEN, "ip_denied"),
            Self::Banned => (StatusCode::FORBIDDEN, "banned"),
            Self::NoKey(status) => (status, "no_key"),
            Self::RateLimited(status) => (status, "rate_limited"),
            Self::LimiterUnavailable => (StatusCode::SERVICE_UNAVAILABLE, "limiter_unavailable"),
            Self::Overloaded => (StatusCode::SERVICE_UNAVAILABLE, "overloaded"),
            Self::BreakerOpen => (StatusCode::SERVICE_UNAVAILABLE, "breaker_open"),
            Self::BadShardKey => (StatusCode::BAD_REQUEST, "bad_shard_key"),
            Self::NoInstance => (StatusCode::SERVICE_UNAVAILABLE, "no_instance"),
            Self::UpstreamUnreachable(_) => (StatusCode::BAD_GATEWAY, "upstream_unreachable"),
            Self::ConnectTimeout => (StatusCode::GATEWAY_TIMEOUT, "connect_timeout"),
            Self::UpstreamBroke(_) | Self::UpstreamReset(_) => {
                (StatusCode::BAD_GATEWAY, "upstream_broke")
            }
            Self::UpstreamTimeout => (StatusCode::GATEWAY_TIMEOUT, "upstream_timeout"),
            Self::DeadlineExceeded => (StatusCode::GATEWAY_TIMEOUT, "deadline_exceeded"),
            Self::NotGrpc => (StatusCode::BAD_GATEWAY, "not_grpc"),
            Self::UpstreamStatus(status) => (status, "upstream_status"),
        }
    }
}
