//! The `errors` setting: an operator's own body, and perhaps status, for the gateway's errors.
//!
//! A body is compiled to pieces when the file is loaded. `{code: "{status}", msg: "no {path}"}` becomes the JSON
//! `{"code":`, the value of `status`, the JSON `,"msg":"no `, the text of `path`, and the JSON `"}`.

use std::sync::Arc;

use http::{HeaderValue, StatusCode};
use serde_json::Value;

use super::{Context, ErrorBody};

const USUAL_BODY_SIZE: usize = 256;

#[derive(Default)]
pub struct ErrorFormat {
    /// `None` keeps the standard body.
    pub body: Option<Vec<JsonPiece>>,
    /// `None` keeps the real status.
    pub status: Option<StatusCode>,
}

pub enum JsonPiece {
    /// Copied as it is.
    Json(String),
    /// A whole value, so a number stays one.
    Value(ErrorVariable),
    /// A part of a string.
    Text(ErrorVariable),
}

#[derive(Clone, Copy)]
pub enum ErrorVariable {
    Status,
    Reason,
    Message,
    Path,
    RequestId,
    Timestamp,
    RetryAfter,
}

impl ErrorVariable {
    pub const ALL: [(&str, Self); 7] = [
        ("status", Self::Status),
        ("reason", Self::Reason),
        ("message", Self::Message),
        ("path", Self::Path),
        ("requestId", Self::RequestId),
        ("timestamp", Self::Timestamp),
        ("retryAfter", Self::RetryAfter),
    ];

    pub fn named(name: &str) -> Option<Self> {
        let (_, variable) = Self::ALL.into_iter().find(|(known, _)| *known == name)?;
        Some(variable)
    }

    fn value(self, error: &ErrorBody, retry_after: Option<u64>) -> Value {
        match self {
            Self::Status => error.status.into(),
            Self::Reason => error.reason.as_ref().into(),
            Self::Message if !error.message.is_empty() => error.message.into(),
            Self::Message if !error.error.is_empty() => error.error.into(),
            // A limiter may be given a status that has no name.
            Self::Message => error.reason.as_ref().into(),
            Self::Path => error.path.into(),
            Self::RequestId => error.request_id.into(),
            Self::Timestamp => error.timestamp.as_str().into(),
            Self::RetryAfter => retry_after.into(),
        }
    }
}

impl ErrorFormat {
    pub const CONTENT_TYPE: HeaderValue = HeaderValue::from_static("application/json");

    /// The body for an error. `retry_after` is in seconds.
    pub fn render(&self, error: &ErrorBody, retry_after: Option<u64>) -> String {
        let Some(pieces) = &self.body else {
            return serde_json::to_string(error).unwrap_or_default();
        };
        let mut json = String::with_capacity(USUAL_BODY_SIZE);
        for piece in pieces {
            match piece {
                JsonPiece::Json(text) => json += text,
                JsonPiece::Value(variable) => {
                    json += &variable.value(error, retry_after).to_string()
                }
                JsonPiece::Text(variable) => match variable.value(error, retry_after) {
                    Value::Null => {}
                    Value::String(text) => json += &escape_json(&text),
                    number => json += &number.to_string(),
                },
            }
        }
        json
    }
}

/// Text as it stands between the quotes of a JSON string.
pub fn escape_json(text: &str) -> String {
    let quoted = Value::from(text).to_string();
    quoted[1..quoted.len() - 1].to_owned()
}

/// In a request's state: the format of the first route that it reached and that has one.
pub struct RouteErrorFormat(pub Arc<ErrorFormat>);

/// In a request's state: the response is an error of one of the gateway's own APIs. Unlike a [`super::Failure`] it
/// passes the route's filters as a response, so this is how it is told from an upstream's.
pub struct ApiFailure {
    pub status: StatusCode,
    pub message: String,
}

impl ApiFailure {
    pub fn body<'a>(&'a self, ctx: &'a Context) -> ErrorBody<'a> {
        ErrorBody::explaining(self.status, &self.message, ctx.original_uri.path(), &ctx.id)
    }
}
