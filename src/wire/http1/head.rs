//! Reads the heads of requests and responses, and refuses any that two servers could read in different ways.
//!
//! It does no I/O. httparse finds the lines, and what they mean for the connection is decided here.

use std::mem::MaybeUninit;

use http::{HeaderValue, Method, StatusCode, header};

use crate::message::{Failure, FailureCause, Headers, PathAndQuery, headers};
use crate::wire::framing::{self, Framing};

const MAX_HEADERS: usize = 256;

/// A head, and how many bytes it took. `None` while it is not whole.
pub type Parsed<Head> = Result<Option<(Head, usize)>, Failure>;

pub struct RequestHead {
    pub method: Method,
    pub target: PathAndQuery,
    pub host: Option<HeaderValue>,
    /// Without `Host`, `Expect` and those that describe the connection.
    pub headers: Headers,
    pub is_http_11: bool,
    pub keeps_alive: bool,
    pub expects_continue: bool,
    pub wants_websocket: bool,
    pub framing: Framing,
    /// Why it cannot be served. Nothing after it on the connection can be trusted then.
    pub flaw: Option<Failure>,
}

impl RequestHead {
    /// Stands in for one that could not be read at all.
    pub fn unreadable(flaw: Failure) -> Self {
        Self {
            flaw: Some(flaw),
            ..Self::new(Method::GET, Headers::default(), true)
        }
    }

    fn new(method: Method, headers: Headers, is_http_11: bool) -> Self {
        Self {
            method,
            target: PathAndQuery::root(),
            host: None,
            headers,
            is_http_11,
            keeps_alive: false,
            expects_continue: false,
            wants_websocket: false,
            framing: Framing::Length(0),
            flaw: None,
        }
    }

    pub fn parse(input: &[u8], max_size: usize) -> Parsed<Self> {
        let mut lines = [const { MaybeUninit::uninit() }; MAX_HEADERS];
        let mut request = httparse::Request::new(&mut []);
        let size = match request
            .parse_with_uninit_headers(&input[..input.len().min(max_size)], &mut lines)
        {
            Ok(httparse::Status::Complete(size)) => size,
            Ok(httparse::Status::Partial) if input.len() < max_size => return Ok(None),
            Ok(httparse::Status::Partial) | Err(httparse::Error::TooManyHeaders) => {
                return Err(Failure::HeadTooLarge);
            }
            Err(_) => return Err(Failure::MalformedRequest),
        };
        let method = request
            .method
            .unwrap_or_default()
            .parse()
            .map_err(|_| Failure::MalformedRequest)?;
        let headers = Headers::from_head(&input[..size], request.headers);
        let mut head = Self::new(method, headers, request.version == Some(1));
        head.flaw = head.interpret(request.path.unwrap_or_default()).err();
        Ok(Some((head, size)))
    }

    fn interpret(&mut self, target: &str) -> Result<(), Failure> {
        if self.headers.get_all(header::HOST).nth(1).is_some() {
            return Err(Failure::MalformedRequest);
        }
        self.host = self.headers.take(header::HOST);
        self.read_target(target)?;
        let has_sound_host = self
            .host
            .as_ref()
            .map(|host| headers::is_sound_host(host.as_bytes()));
        if !has_sound_host.unwrap_or(!self.is_http_11) {
            return Err(Failure::BadHost);
        }
        self.read_expectation()?;
        self.framing = match Framing::of(&self.headers)? {
            Framing::Chunked if !self.is_http_11 => return Err(Failure::MalformedRequest),
            Framing::Chunked if self.headers.contains_key(header::CONTENT_LENGTH) => {
                return Err(Failure::AmbiguousFraming);
            }
            Framing::Unstated => Framing::Length(0),
            stated => stated,
        };
        self.wants_websocket = self.method == Method::GET
            && self.is_http_11
            && self.framing == Framing::Length(0)
            && framing::names_websocket(&self.headers);
        self.keeps_alive =
            framing::remove_hop_by_hop(&mut self.headers).keeps_alive(self.is_http_11);
        if self.wants_websocket {
            framing::write_upgrade(&mut self.headers);
        }
        Ok(())
    }

    /// The host in an absolute target wins over `Host` (RFC 9112, section 3.2.2).
    fn read_target(&mut self, target: &str) -> Result<(), Failure> {
        if self.method == Method::CONNECT {
            return Err(Failure::MethodNotAllowed);
        }
        if target.starts_with('/') || target == "*" {
            self.target = PathAndQuery::of_request(&self.method, target)?;
            return Ok(());
        }
        let (scheme, rest) = target.split_once("://").ok_or(Failure::BadPath)?;
        if !scheme.eq_ignore_ascii_case("http") && !scheme.eq_ignore_ascii_case("https") {
            return Err(Failure::BadPath);
        }
        let (authority, rest) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
        self.host = Some(authority.parse().map_err(|_| Failure::BadHost)?);
        self.target = format!("/{}", rest.strip_prefix('/').unwrap_or(rest)).parse()?;
        Ok(())
    }

    fn read_expectation(&mut self) -> Result<(), Failure> {
        if let Some(expectation) = self.headers.take(header::EXPECT)
            && self.is_http_11
        {
            if !expectation.as_bytes().eq_ignore_ascii_case(b"100-continue") {
                return Err(Failure::ExpectationFailed);
            }
            self.expects_continue = true;
        }
        Ok(())
    }
}

pub struct ResponseHead {
    pub status: StatusCode,
    /// Without those that describe the connection.
    pub headers: Headers,
    pub framing: Framing,
    pub keeps_alive: bool,
}

const BAD_RESPONSE: Failure = Failure::UpstreamBroke(FailureCause::BadResponse);

impl ResponseHead {
    /// `method` is the request's. Any fault is the upstream's.
    pub fn parse(input: &[u8], max_size: usize, method: &Method) -> Parsed<Self> {
        let within_limit = &input[..input.len().min(max_size)];
        let strict = Self::parse_lines(within_limit, method, false);
        match strict.or_else(|_| Self::parse_lines(within_limit, method, true)) {
            Ok(None) if input.len() >= max_size => Err(BAD_RESPONSE),
            parsed => parsed.map_err(|_| BAD_RESPONSE),
        }
    }

    /// A proxy mends folded lines and a space before the colon in a response (RFC 9112, sections 5.1 and 5.2).
    fn parse_lines(input: &[u8], method: &Method, is_irregular: bool) -> Parsed<Self> {
        let mut lines = [const { MaybeUninit::uninit() }; MAX_HEADERS];
        let mut response = httparse::Response::new(&mut []);
        let parsed = httparse::ParserConfig::default()
            .allow_obsolete_multiline_headers_in_responses(is_irregular)
            .allow_spaces_after_header_name_in_responses(is_irregular)
            .parse_response_with_uninit_headers(&mut response, input, &mut lines);
        let httparse::Status::Complete(size) = parsed.map_err(|_| BAD_RESPONSE)? else {
            return Ok(None);
        };
        let status =
            StatusCode::from_u16(response.code.unwrap_or_default()).map_err(|_| BAD_RESPONSE)?;
        let headers = if is_irregular {
            Headers::from_irregular_lines(response.headers)
        } else {
            Headers::from_head(&input[..size], response.headers)
        };
        let is_http_11 = response.version == Some(1);
        let head = Self::interpret(status, headers, is_http_11, method)?;
        Ok(Some((head, size)))
    }

    fn interpret(
        status: StatusCode,
        mut headers: Headers,
        is_http_11: bool,
        method: &Method,
    ) -> Result<Self, Failure> {
        let stated = Framing::of(&headers)?;
        let is_tunnel = status == StatusCode::SWITCHING_PROTOCOLS;
        if (stated == Framing::Chunked && !is_http_11)
            || (is_tunnel && !framing::names_websocket(&headers))
        {
            return Err(BAD_RESPONSE);
        }
        // The chunks decide, but what follows them is in doubt (RFC 9112, section 6.3).
        let is_in_doubt = stated == Framing::Chunked && headers.remove(header::CONTENT_LENGTH);
        if status.is_informational() {
            headers.remove(header::CONTENT_LENGTH);
        }
        let framing = if is_tunnel {
            Framing::Unstated
        } else if framing::has_no_body(method, status) {
            Framing::Length(0)
        } else {
            stated
        };
        let options = framing::remove_hop_by_hop(&mut headers);
        let keeps_alive =
            options.keeps_alive(is_http_11) && framing != Framing::Unstated && !is_in_doubt;
        Ok(Self {
            status,
            headers,
            framing,
            keeps_alive,
        })
    }
}
