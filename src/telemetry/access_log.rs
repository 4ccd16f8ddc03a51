//! One line a request, as JSON or in the combined format, on standard output or in a file.

use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::sync::LazyLock;

use http::{HeaderValue, header};

use super::line::{Ending, Line, query_names};
use super::sink::Sink;
use crate::message::{Request, Value, path};

static SINK: LazyLock<Sink> = LazyLock::new(|| Sink::new(std::io::stdout()));

pub fn write_json(line: &Line) {
    SINK.line(line.to_json());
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
