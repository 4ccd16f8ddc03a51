//! One line a request, as JSON or in the combined format, on standard output or in a file.

use std::borrow::Cow;
use std::io::Write;
use std::net::IpAddr;
use std::os::unix::fs::OpenOptionsExt;
use std::sync::LazyLock;

use compact_str::CompactString;
use http::{HeaderValue, StatusCode, header};
use serde::Serialize;

use super::sink::Sink;
use crate::message::{Context, Failure, FailureCause, Request, Value, path};

static SINK: LazyLock<Sink> = LazyLock::new(|| Sink::new(std::io::stdout()));

/// How a request ended.
pub struct Ending {
    pub status: StatusCode,
    pub failure: Option<Failure>,
    /// Of the response body.
    pub bytes: u64,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Line<'a> {
    time: CompactString,
    request_id: &'a str,
    client: IpAddr,
    method: &'a str,
    host: &'a str,
    path: Cow<'a, str>,
    /// Only the names, since values may be secret.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    query: Vec<&'a str>,
    #[serde(skip_serializing_if = "str::is_empty")]
    route: &'a str,
    status: u16,
    bytes: u64,
    duration_ms: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    cause: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    fallback: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    refused: Option<Refused<'a>>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Refused<'a> {
    key: &'a str,
    limiter: &'a str,
    limit: &'a str,
    store: &'a str,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    dry_run: bool,
}

fn query_names(ctx: &Context) -> impl Iterator<Item = &str> {
    ctx.original_uri
        .query()
        .unwrap_or_default()
        .split('&')
        .filter_map(|pair| Some(pair.split_once('=')?.0))
}

pub fn write_json(request: &Request, route: &str, ending: &Ending) {
    let ctx = &request.ctx;
    let failure = ending.failure.or(ctx.fallback_cause);
    let line = Line {
        time: crate::message::timestamp(),
        request_id: ctx.id.to_str().unwrap_or_default(),
        client: ctx.client_ip,
        method: request.method.as_str(),
        host: ctx.host_and_port().0,
        path: path::for_logs(ctx.original_uri.path()),
        query: query_names(ctx).collect(),
        route,
        status: ending.status.as_u16(),
        bytes: ending.bytes,
        duration_ms: ctx.started.elapsed().as_micros() as f64 / 1000.0,
        reason: ending.failure.map(Failure::reason),
        cause: failure.and_then(Failure::cause).map(FailureCause::name),
        fallback: ctx.fallback_cause.map(Failure::reason),
        refused: ctx.refusal.as_ref().map(|refusal| Refused {
            key: &refusal.key,
            limiter: &refusal.label.name,
            limit: &refusal.label.limit,
            store: refusal.store,
            dry_run: refusal.dry_run,
        }),
    };
    let mut json = Vec::with_capacity(384);
    if serde_json::to_writer(&mut json, &line).is_ok() {
        SINK.line(json);
    }
}

/// What the combined format needs of a head, before filters change it.
pub struct Visitor {
    referrer: Option<HeaderValue>,
    user_agent: Option<HeaderValue>,
}

impl Visitor {
    pub fn of(request: &Request) -> Self {
        let value = |name| request.headers.get(name).map(Value::to_owned);
        Self {
            referrer: value(header::REFERER),
            user_agent: value(header::USER_AGENT),
        }
    }

    /// Without its query, fragment and path parameters.
    fn referrer(&self) -> Option<&[u8]> {
        let url = self.referrer.as_ref()?.as_bytes();
        url.split(|byte| b"?#;".contains(byte)).next()
    }
}

/// So that a client's text can end neither its field nor the line.
fn push_escaped(line: &mut Vec<u8>, text: &[u8]) {
    let is_plain = |byte: &u8| matches!(byte, b' '..=b'~') && !b"\"\\".contains(byte);
    if text.iter().all(is_plain) {
        line.extend_from_slice(text);
    } else {
        line.extend(text.escape_ascii());
    }
}

/// Query values are left out here too, and so is the referrer's query.
pub fn write_combined(request: &Request, visitor: &Visitor, protocol: &str, ending: &Ending) {
    let ctx = &request.ctx;
    let mut line = Vec::with_capacity(320);
    let user = match &ctx.principal {
        Some(principal) => path::encode_segment(&principal.name).to_string(),
        None => "-".to_owned(),
    };
    let time = jiff::Timestamp::now().strftime("%d/%b/%Y:%H:%M:%S +0000");
    write!(
        line,
        "{} - {user} [{time}] \"{} ",
        ctx.client_ip, request.method
    )
    .ok();
    push_escaped(
        &mut line,
        path::for_logs(ctx.original_uri.path()).as_bytes(),
    );
    for (position, name) in query_names(ctx).enumerate() {
        line.push(if position == 0 { b'?' } else { b'&' });
        push_escaped(&mut line, name.as_bytes());
        line.push(b'=');
    }
    let status = ending.status.as_str();
    write!(line, " {protocol}\" {status} {} \"", ending.bytes).ok();
    push_escaped(&mut line, visitor.referrer().unwrap_or(b"-"));
    line.extend(b"\" \"");
    let user_agent = visitor.user_agent.as_ref().map(HeaderValue::as_bytes);
    push_escaped(&mut line, user_agent.unwrap_or(b"-"));
    line.push(b'"');
    SINK.line(line);
}

/// Also for opening it again, once it has been moved away.
pub fn open(path: &std::path::Path) -> std::io::Result<()> {
    SINK.switch(
        std::fs::File::options()
            .create(true)
            .append(true)
            .mode(0o640)
            .open(path)?,
    )
}

pub fn flush() {
    SINK.flush();
}
