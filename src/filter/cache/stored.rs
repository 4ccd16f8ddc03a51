//! Which responses may be stored, for how long, and how a stored one is given out (RFC 9111).

use std::time::Duration;

use http::{HeaderName, HeaderValue, StatusCode, header};
use jiff::Timestamp;
use jiff::fmt::rfc2822::{DateTimeParser, DateTimePrinter};

use crate::message::memory::{Cached, Purpose};
use crate::message::{Body, Collector, Failure, Headers, Response, headers};

const MAX_BODY_SIZE: usize = 1 << 20;
/// A body that takes longer is a stream, and is passed on as it comes.
const BODY_TIMEOUT: Duration = Duration::from_millis(500);

/// The headers that a 304 repeats (RFC 9110, section 15.4.5).
const ON_NOT_MODIFIED: [HeaderName; 7] = [
    header::AGE,
    header::CACHE_CONTROL,
    header::CONTENT_LOCATION,
    header::DATE,
    header::ETAG,
    header::LAST_MODIFIED,
    header::VARY,
];

pub struct StoredResponse {
    status: StatusCode,
    head: Headers,
    body: Cached,
    pub is_public: bool,
    /// How old it was when it came.
    initial_age: Duration,
    /// From when it came.
    pub lifetime: Duration,
}

impl StoredResponse {
    /// Takes the body of a response that may be stored, and leaves any other as good as untouched.
    pub async fn take(
        response: &mut Response,
        max_lifetime: Duration,
    ) -> Result<Option<Self>, Failure> {
        let head = &response.headers;
        let initial_age = headers::items(head, &header::AGE)
            .next()
            .and_then(headers::seconds)
            .unwrap_or_default();
        let for_clients = seconds_of(head, "max-age").or_else(|| until_expiry(head));
        let for_us = seconds_of(head, "s-maxage")
            .or(for_clients)
            .unwrap_or(max_lifetime)
            .min(max_lifetime);
        let lifetime = for_us.saturating_sub(initial_age);
        if lifetime.is_zero() || !is_storable(response) {
            return Ok(None);
        }
        let Some(body) = collect_if_small(&mut response.body).await? else {
            return Ok(None);
        };
        let is_public = is_public(head);
        let mut ours = format!(
            "max-age={}",
            for_clients.unwrap_or(for_us).min(for_us).as_secs()
        );
        // A lifetime that only the gateway gave is for browsers. A cache in front does not keep callers apart as we do.
        if !is_public && for_clients.is_none() {
            ours.push_str(", s-maxage=0");
        } else if headers::has_directive(head, &["s-maxage"]) {
            ours.push_str(&format!(", s-maxage={}", for_us.as_secs()));
        }
        let mut stored = stored_head(head);
        stored.insert(header::CACHE_CONTROL, cache_control(head, &ours));
        Ok(Some(Self {
            status: response.status,
            head: stored,
            body,
            is_public,
            initial_age,
            lifetime,
        }))
    }

    /// Tells the caches that follow, a browser's own too, to keep apart the requests that this one does.
    pub fn vary_also_by(&mut self, names: &[HeaderName]) {
        let known = varies_by(&self.head);
        let added: Vec<_> = names
            .iter()
            .filter(|name| !known.contains(name))
            .map(HeaderName::as_str)
            .collect();
        if !added.is_empty() {
            self.head
                .append(header::VARY, headers::text_value(&added.join(", ")));
        }
    }

    /// `stored_for` is `None` for the request that fetched it.
    pub fn response(&self, stored_for: Option<Duration>) -> Response {
        let mut headers = self.head.clone();
        if stored_for.is_some() || !self.initial_age.is_zero() {
            let age = self.initial_age + stored_for.unwrap_or_default();
            headers.insert(header::AGE, HeaderValue::from(age.as_secs()));
        }
        Response {
            status: self.status,
            headers,
            body: self.body.bytes().clone().into(),
        }
    }

    /// A 304 if the client has this response already.
    pub fn hit(&self, request: &Headers, stored_for: Duration) -> Response {
        let mut response = self.response(Some(stored_for));
        if self.status == StatusCode::OK && self.is_known_to(request) {
            response
                .headers
                .remove_matching(|name| !ON_NOT_MODIFIED.iter().any(|kept| name == kept));
            response.status = StatusCode::NOT_MODIFIED;
            response.body = Body::default();
        }
        response
    }

    /// RFC 9111, section 4.3.2.
    fn is_known_to(&self, request: &Headers) -> bool {
        if request.contains_key(header::IF_NONE_MATCH) {
            let own = self
                .head
                .get(header::ETAG)
                .map(|tag| without_weakness(tag.as_bytes()));
            return headers::items(request, &header::IF_NONE_MATCH)
                .any(|tag| tag == b"*" || Some(without_weakness(tag)) == own);
        }
        let Some(since) = time_of(request, header::IF_MODIFIED_SINCE) else {
            return false;
        };
        let modified = time_of(&self.head, header::LAST_MODIFIED)
            .or_else(|| time_of(&self.head, header::DATE));
        modified.is_some_and(|modified| modified <= since)
    }

    /// An estimate. The head counts twice, for its index and its spare room.
    pub fn memory_used(&self) -> usize {
        const OVERHEAD: usize = 512;
        OVERHEAD + 2 * self.head.size() + self.body.bytes().len()
    }
}

/// Whether the upstream has declared a response fit for all callers.
pub fn is_public(head: &Headers) -> bool {
    headers::has_directive(head, &["public"])
        || seconds_of(head, "s-maxage").is_some_and(|lifetime| !lifetime.is_zero())
}

fn is_storable(response: &Response) -> bool {
    let head = &response.headers;
    let may_fit = response
        .body
        .length()
        .is_none_or(|length| length <= MAX_BODY_SIZE as u64);
    may_fit
        && matches!(
            response.status,
            StatusCode::OK | StatusCode::MOVED_PERMANENTLY
        )
        && !headers::has_directive(head, &["private", "no-store", "no-cache"])
        && !head.contains_key(header::SET_COOKIE)
        && !headers::items(head, &header::VARY).any(|name| name == b"*")
        && headers::media_type(head) != "text/event-stream"
}

fn stored_head(head: &Headers) -> Headers {
    let dropped = [
        header::CACHE_CONTROL,
        header::PRAGMA,
        header::EXPIRES,
        header::AGE,
        headers::X_REQUEST_ID,
    ];
    let mut stored: Headers = head
        .iter()
        .filter(|(name, _)| !dropped.iter().any(|own| *name == own))
        .collect();
    if !stored.contains_key(header::DATE)
        && let Ok(now) = DateTimePrinter::new().timestamp_to_rfc9110_string(&Timestamp::now())
    {
        stored.insert(header::DATE, headers::text_value(&now));
    }
    stored
}

/// The upstream's directives with `ours` in the place of its lifetimes.
fn cache_control(head: &Headers, ours: &str) -> HeaderValue {
    let kept =
        headers::directives(head).filter(|directive| !directive.is_any(&["max-age", "s-maxage"]));
    let mut directives: Vec<_> = kept
        .map(|directive| String::from_utf8_lossy(directive.0))
        .collect();
    directives.push(ours.into());
    headers::text_value(&directives.join(", "))
}

fn without_weakness(tag: &[u8]) -> &[u8] {
    tag.strip_prefix(b"W/").unwrap_or(tag)
}

fn time_of(head: &Headers, name: HeaderName) -> Option<Timestamp> {
    DateTimeParser::new()
        .parse_timestamp(head.get(name)?.as_bytes())
        .ok()
}

/// The request headers that a response varies by.
pub fn varies_by(head: &Headers) -> Vec<HeaderName> {
    let vary = headers::items(head, &header::VARY);
    let mut names: Vec<_> = vary
        .filter_map(|name| HeaderName::from_bytes(name).ok())
        .collect();
    if head.contains_key(header::CONTENT_ENCODING) && !names.contains(&header::ACCEPT_ENCODING) {
        names.push(header::ACCEPT_ENCODING);
    }
    names
}

/// One that cannot be read counts as zero.
fn seconds_of(head: &Headers, name: &str) -> Option<Duration> {
    let named = headers::directives(head).filter(|directive| directive.is_any(&[name]));
    named
        .map(|directive| directive.seconds().unwrap_or_default())
        .min()
}

/// An `Expires` that is no date, such as `0`, is in the past.
fn until_expiry(head: &Headers) -> Option<Duration> {
    if !head.contains_key(header::EXPIRES) {
        return None;
    }
    let Some(expires) = time_of(head, header::EXPIRES) else {
        return Some(Duration::ZERO);
    };
    let date = time_of(head, header::DATE).unwrap_or_else(Timestamp::now);
    Some(expires.duration_since(date).try_into().unwrap_or_default())
}

/// The whole body if it is small, prompt and has no trailers. If not, it is left as good as unread.
async fn collect_if_small(body: &mut Body) -> Result<Option<Cached>, Failure> {
    let mut start = Collector::new(Purpose::Optional, MAX_BODY_SIZE, body.length());
    let mut unkept = None;
    let read = async {
        while let Some(chunk) = body.next_chunk().await? {
            if start.push(&chunk).is_err() {
                unkept = Some(chunk);
                break;
            }
        }
        Ok(())
    };
    tokio::time::timeout(BODY_TIMEOUT, read)
        .await
        .unwrap_or(Ok(()))?;
    if body.is_spent() && unkept.is_none() {
        return Ok(Some(Cached::new(start.as_bytes())));
    }
    body.put_back_all([start.finish()].into_iter().chain(unkept).collect());
    Ok(None)
}
