//! Which answers may be stored, for how long, and how a stored one is given out (RFC 9111).

use std::time::Duration;

use bytes::Bytes;
use http::{HeaderName, StatusCode, header};
use jiff::Timestamp;
use jiff::fmt::rfc2822::DateTimeParser;

use crate::message::memory::{Buffer, Purpose};
use crate::message::{Body, Failure, Headers, Response, headers};

const LARGEST_BODY: usize = 1 << 20;
/// A body that takes longer is a stream, and is passed on as it comes.
const LONGEST_BODY_WAIT: Duration = Duration::from_millis(500);

pub struct Answer {
    status: StatusCode,
    head: Headers,
    body: Bytes,
    /// Those of `Cache-Control` that stay as they are, each with a comma after it.
    directives: String,
    pub lifetime: Duration,
    /// Shorter where `s-maxage` gives the gateway longer than `max-age` gives clients.
    clients_lifetime: Duration,
}

impl Answer {
    /// Takes the body of a response that may be stored, and leaves any other as good as untouched.
    pub async fn take(response: &mut Response, longest: Duration) -> Result<Option<Self>, Failure> {
        let head = &response.headers;
        let age = headers::items(head, &header::AGE).next().and_then(headers::seconds).unwrap_or_default();
        let left = |given: Option<Duration>| given.unwrap_or(longest).min(longest).saturating_sub(age);
        let for_clients = seconds_of(head, "max-age").or_else(|| until_expiry(head));
        let lifetime = left(seconds_of(head, "s-maxage").or(for_clients));
        let is_storable = matches!(response.status, StatusCode::OK | StatusCode::MOVED_PERMANENTLY)
            && !lifetime.is_zero()
            && !headers::has_directive(head, &["private", "no-store", "no-cache"])
            && !head.contains_key(header::SET_COOKIE)
            && !headers::items(head, &header::VARY).any(|name| name == b"*")
            && headers::media_type(head) != "text/event-stream"
            && response.body.length().is_none_or(|length| length <= LARGEST_BODY as u64);
        let whole = if is_storable { gather(&mut response.body).await? } else { None };
        let Some(body) = whole else { return Ok(None) };
        let dropped = [header::CACHE_CONTROL, header::PRAGMA, header::EXPIRES, header::AGE, headers::X_REQUEST_ID];
        let lines = head.iter().filter(|(name, _)| !dropped.iter().any(|own| *name == own));
        let directives = headers::directives(head).filter(|directive| !directive.is_any(&["max-age", "s-maxage"]));
        Ok(Some(Self {
            status: response.status,
            head: lines.collect(),
            body,
            directives: directives.map(|directive| format!("{}, ", String::from_utf8_lossy(directive.0))).collect(),
            lifetime,
            clients_lifetime: left(for_clients).min(lifetime),
        }))
    }

    pub fn response(&self, age: Duration) -> Response {
        let (mut headers, left) = (self.head.clone(), self.clients_lifetime.saturating_sub(age).as_secs());
        headers.insert(header::CACHE_CONTROL, headers::text_value(&format!("{}max-age={left}", self.directives)));
        Response { status: self.status, headers, body: self.body.clone().into() }
    }

    pub fn bytes(&self) -> usize {
        2 * self.head.size() + 512 + self.directives.len() + self.body.len()
    }
}

/// The request headers that an answer varies by.
pub fn varies_by(head: &Headers) -> Vec<HeaderName> {
    let vary = headers::items(head, &header::VARY);
    let mut names: Vec<_> = vary.filter_map(|name| HeaderName::from_bytes(name).ok()).collect();
    if head.contains_key(header::CONTENT_ENCODING) && !names.contains(&header::ACCEPT_ENCODING) {
        names.push(header::ACCEPT_ENCODING);
    }
    names
}

/// One that cannot be read counts as zero.
fn seconds_of(head: &Headers, name: &str) -> Option<Duration> {
    let named = headers::directives(head).filter(|directive| directive.is_any(&[name]));
    named.map(|directive| directive.seconds().unwrap_or_default()).min()
}

/// An `Expires` that is no date, such as `0`, is in the past.
fn until_expiry(head: &Headers) -> Option<Duration> {
    let time = |name| DateTimeParser::new().parse_timestamp(head.get(name)?.as_bytes()).ok();
    let left =
        || time(header::EXPIRES)?.duration_since(time(header::DATE).unwrap_or_else(Timestamp::now)).try_into().ok();
    head.contains_key(header::EXPIRES).then(|| left().unwrap_or_default())
}

/// The whole body if it is small, prompt and has no trailers. If not, it is left as good as unread.
async fn gather(body: &mut Body) -> Result<Option<Bytes>, Failure> {
    let max_length = body.length().unwrap_or(LARGEST_BODY as u64);
    let mut start = Buffer::new(Purpose::Optional);
    let mut unkept = None;
    let read = async {
        while let Some(chunk) = body.next_chunk().await? {
            if start.len() + chunk.len() > LARGEST_BODY || !start.push(&chunk, max_length) {
                unkept = Some(chunk);
                break;
            }
        }
        Ok(())
    };
    tokio::time::timeout(LONGEST_BODY_WAIT, read).await.unwrap_or(Ok(()))?;
    if body.is_spent() && unkept.is_none() {
        // From here on it counts against the cache's own size.
        return Ok(Some(Bytes::copy_from_slice(start.as_ref())));
    }
    body.put_back_all([start.freeze()].into_iter().chain(unkept).collect());
    Ok(None)
}
