//! The JSON of every error that the gateway answers with.

use std::borrow::Cow;
use std::cell::RefCell;

use compact_str::CompactString;
use http::{HeaderValue, StatusCode};
use serde::Serialize;

use super::Failure;

#[derive(Serialize, utoipa::ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct ErrorBody<'a> {
    #[schema(value_type = String)]
    pub(super) timestamp: CompactString,
    pub(super) path: &'a str,
    pub(super) status: u16,
    pub(super) error: &'a str,
    pub(super) reason: Cow<'a, str>,
    pub(super) request_id: &'a str,
    #[serde(skip_serializing_if = "str::is_empty")]
    pub(super) message: &'a str,
}

impl<'a> ErrorBody<'a> {
    pub fn of(failure: Failure, path: &'a str, id: &'a HeaderValue) -> Self {
        Self::new(failure.status(), failure.reason().into(), "", path, id)
    }

    /// For the APIs, which say what to change.
    pub fn explaining(
        status: StatusCode,
        message: &'a str,
        path: &'a str,
        id: &'a HeaderValue,
    ) -> Self {
        Self::new(
            status,
            status
                .canonical_reason()
                .unwrap_or_default()
                .to_lowercase()
                .replace(' ', "_")
                .into(),
            message,
            path,
            id,
        )
    }

    fn new(
        status: StatusCode,
        reason: Cow<'a, str>,
        message: &'a str,
        path: &'a str,
        id: &'a HeaderValue,
    ) -> Self {
        let error = status.canonical_reason().unwrap_or_default();
        let request_id = id.to_str().unwrap_or_default();
        Self {
            timestamp: timestamp(),
            path,
            status: status.as_u16(),
            error,
            reason,
            request_id,
            message,
        }
    }
}

/// The current time in RFC 3339, to the millisecond.
pub fn timestamp() -> CompactString {
    thread_local! {
        /// A busy thread asks many times in one millisecond.
        static LAST: RefCell<(i64, CompactString)> = RefCell::default();
    }
    let now = jiff::Timestamp::now();
    LAST.with_borrow_mut(|(millisecond, text)| {
        if *millisecond != now.as_millisecond() {
            *millisecond = now.as_millisecond();
            *text = compact_str::format_compact!("{now:.3}");
        }
        text.clone()
    })
}
