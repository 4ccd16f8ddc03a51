//! `RemoveJsonAttributesResponseBody=password, true`. It hides data, so a response that it cannot read is not passed on.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{StatusCode, header};
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::sync::Semaphore;

use super::{BuiltFilter, FilterFactory, Role};
use crate::config::Shortcut;
use crate::message::memory::{Purpose, Reservation};
use crate::message::{Around, BoxFuture, Failure, FailureCause, Next, Outcome, Request, headers};

const MAX_BODY_SIZE: usize = 8 << 20;
const MAX_DEPTH: u8 = 64;
/// A larger body is edited on another thread, so that the worker's other requests go on.
const MAX_EDITED_IN_PLACE: usize = 64 << 10;

/// Large bodies take turns, which leaves the cores to the workers.
static LARGE_EDITS: Semaphore = Semaphore::const_new(2);

pub const REMOVE_JSON_ATTRIBUTES: FilterFactory = FilterFactory {
    name: "RemoveJsonAttributesResponseBody",
    summary: "Removes keys from a JSON answer. One that is malformed, over 8 MiB or over 64 levels deep is a 502.",
    example: "RemoveJsonAttributesResponseBody=password, true",
    role: Role::Ordinary,
    shortcut: Shortcut::List {
        name: "fieldList",
        flag: Some("deleteRecursively"),
    },
    build: |args, context| {
        let is_recursive = args.or("deleteRecursively", false);
        let fields = Arc::new(Fields {
            names: args.required("fieldList")?,
            is_recursive,
        });
        BuiltFilter::around(RemoveFields {
            fields,
            timeout: context.route.timeouts.response,
        })
    },
};

struct RemoveFields {
    fields: Arc<Fields>,
    /// For the whole body, since the client has nothing until then.
    timeout: Option<Duration>,
}

struct Fields {
    names: Vec<String>,
    is_recursive: bool,
}

impl Fields {
    async fn remove_from(self: &Arc<Self>, json: Bytes) -> Result<Bytes, Failure> {
        if json.len() <= MAX_EDITED_IN_PLACE {
            return self.clean(&json);
        }
        let turn = LARGE_EDITS.acquire().await;
        let fields = self.clone();
        let edit = tokio::task::spawn_blocking(move || {
            let _turn = turn;
            fields.clean(&json)
        });
        edit.await.unwrap_or(Err(Failure::Overloaded))
    }

    fn clean(&self, json: &[u8]) -> Result<Bytes, Failure> {
        let reservation =
            Reservation::new(Purpose::WholeBody, json.len()).ok_or(Failure::Overloaded)?;
        let mut rest = serde_json::from_slice::<&RawValue>(json)
            .map_err(|_| Failure::UpstreamBroke(FailureCause::BadResponse))?
            .get();
        let mut out = String::with_capacity(json.len());
        self.copy(&mut rest, &mut out, 0, true)
            .ok_or(Failure::UpstreamBroke(FailureCause::BadResponse))?;
        Ok(reservation.attach(out.into_bytes()))
    }

    /// Moves one value of valid JSON to `out`, in one pass. Values stay as written, so no number loses digits.
    fn copy(&self, rest: &mut &str, out: &mut String, depth: u8, is_searched: bool) -> Option<()> {
        let (open, close) = match rest.as_bytes().first() {
            _ if depth > MAX_DEPTH => return None,
            Some(b'{') if is_searched => ('{', '}'),
            Some(b'[') if is_searched => ('[', ']'),
            _ => return take_value(rest).map(|value| out.push_str(value)),
        };
        skip(rest, open);
        out.push(open);
        let mut separator = "";
        while !skip(rest, close) {
            skip(rest, ',');
            let name = if open == '{' {
                Some(take_value(rest)?)
            } else {
                None
            };
            skip(rest, ':');
            if let Some(name) = name
                && self.names.contains(&serde_json::from_str(name).ok()?)
            {
                take_value(rest)?;
                continue;
            }
            out.push_str(std::mem::replace(&mut separator, ","));
            out.extend(name.into_iter().flat_map(|name| [name, ":"]));
            // An array's items are on the level of the array.
            self.copy(rest, out, depth + 1, self.is_recursive || name.is_none())?;
        }
        out.push(close);
        Some(())
    }
}

/// Passes over `sign` if it is next, and over the space around it.
pub(super) fn skip(rest: &mut &str, sign: char) -> bool {
    *rest = rest.trim_ascii_start();
    rest.strip_prefix(sign)
        .map(|after| *rest = after.trim_ascii_start())
        .is_some()
}

pub(super) fn take_value<'a>(rest: &mut &'a str) -> Option<&'a str> {
    let value = <&RawValue>::deserialize(&mut serde_json::Deserializer::from_str(rest))
        .ok()?
        .get();
    *rest = rest.get(value.len()..)?;
    Some(value)
}

impl Around for RemoveFields {
    fn call<'a>(&'a self, request: &'a mut Request, next: Next<'a>) -> BoxFuture<'a, Outcome> {
        Box::pin(async move {
            // A compressed or partial answer could not be read.
            request
                .headers
                .remove_matching(|name| name == header::ACCEPT_ENCODING || name == header::RANGE);
            let mut response = next.run(request).await?;
            let kind = headers::media_type(&response.headers);
            if (kind != "application/json" && !kind.ends_with("+json"))
                || response.status == StatusCode::SWITCHING_PROTOCOLS
            {
                return Ok(response);
            }
            headers::forget_body(&mut response.headers);
            response.headers.remove(header::ETAG);
            let whole = tokio::time::timeout(
                self.timeout.unwrap_or(Duration::MAX),
                response.body.collect(MAX_BODY_SIZE),
            );
            let json = match whole.await.map_err(|_| Failure::UpstreamTimeout)? {
                Err(Failure::BodyTooLarge) => {
                    return Err(Failure::UpstreamBroke(FailureCause::ResponseTooLarge));
                }
                whole => whole?,
            };
            if !json.is_empty() {
                response.body.put_back(self.fields.remove_from(json).await?);
                response.body.drop_checksum_trailers();
            }
            Ok(response)
        })
    }
}
