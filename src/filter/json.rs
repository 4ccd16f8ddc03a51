//! `RemoveJsonAttributesResponseBody=password, true`. It hides data, so a response that it cannot read is not passed on.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{StatusCode, header};
use tokio::sync::Semaphore;

use super::json_text::{skip, take_name, take_value};
use super::{BuiltFilter, FilterFactory, Role};
use crate::config::Shortcut;
use crate::message::memory::{Purpose, Reservation};
use crate::message::{Around, BoxFuture, Failure, FailureCause, Next, Outcome, Request, headers};

const MAX_BODY_SIZE: usize = 8 << 20;
const MAX_DEPTH: u8 = 64;
/// A larger body is edited on another thread, so that the worker's other requests go on.
const MAX_EDITED_IN_PLACE: usize = 64 << 10;
const FORM_FEED: u8 = 0x0c;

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
        let cleaned = self
            .copy_document(json)
            .ok_or(Failure::UpstreamBroke(FailureCause::BadResponse))?;
        Ok(reservation.attach(cleaned.into_bytes()))
    }

    /// `None` if it is not valid JSON.
    fn copy_document(&self, json: &[u8]) -> Option<String> {
        // Rust counts it as space, and JSON allows it nowhere.
        if json.contains(&FORM_FEED) {
            return None;
        }
        let mut rest = str::from_utf8(json).ok()?.trim_ascii();
        let mut out = String::with_capacity(json.len());
        self.copy(&mut rest, &mut out, 0, true)?;
        rest.is_empty().then_some(out)
    }

    /// Checks one value and moves it to `out`, in one pass. Values stay as written, so no number loses digits.
    fn copy(&self, rest: &mut &str, out: &mut String, depth: u8, is_searched: bool) -> Option<()> {
        let (open, close) = match rest.as_bytes().first() {
            _ if depth > MAX_DEPTH => return None,
            Some(b'{') if is_searched => ('{', '}'),
            Some(b'[') if is_searched => ('[', ']'),
            _ => return take_value(rest).map(|value| out.push_str(value)),
        };
        skip(rest, open);
        out.push(open);
        let start = out.len();
        let mut has_more = !rest.starts_with(close);
        while has_more {
            let before = out.len();
            if before > start {
                out.push(',');
            }
            if open == '[' {
                // An array's items are on the level of the array.
                self.copy(rest, out, depth + 1, true)?;
            } else if !self.copy_member(rest, out, depth + 1)? {
                out.truncate(before);
            }
            has_more = skip(rest, ',');
        }
        out.push(close);
        skip(rest, close).then_some(())
    }

    /// Returns whether the member is kept.
    fn copy_member(&self, rest: &mut &str, out: &mut String, depth: u8) -> Option<bool> {
        let (written, name) = take_name(rest)?;
        if self.names.iter().any(|removed| *removed == name) {
            take_value(rest)?;
            return Some(false);
        }
        out.push_str(written);
        out.push(':');
        self.copy(rest, out, depth, self.is_recursive)?;
        Some(true)
    }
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

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed, TestRunner};
    use serde_json::Value;

    use super::*;

    fn without_a(value: &mut Value) {
        match value {
            Value::Array(items) => items.iter_mut().for_each(without_a),
            Value::Object(members) => {
                members.remove("a");
                members.values_mut().for_each(without_a);
            }
            _ => {}
        }
    }

    #[test]
    fn it_agrees_with_a_whole_parse_on_documents_with_and_without_a_typo() {
        let fields = Fields {
            names: vec!["a".to_owned()],
            is_recursive: true,
        };
        let document =
            r#" {"a": 1, "b" : [ {"\u0061":[], "é":"\""}, 20, {} ], "c":{"b":null,"a":"x"}} "#;
        let config = Config {
            cases: 3000,
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..Config::default()
        };
        let cases = (0..document.len(), 0..3_usize, r#"[\[\]{},:" \n\\a1]{0,2}"#);
        let result = TestRunner::new(config).run(&cases, |(at, cut, typo)| {
            let (before, after) = document.as_bytes().split_at(at);
            let text = [before, typo.as_bytes(), &after[cut.min(after.len())..]].concat();
            let mut expected = serde_json::from_slice::<Value>(&text).ok();
            expected.iter_mut().for_each(without_a);
            let cleaned = fields.copy_document(&text);
            let cleaned = cleaned.map(|json| serde_json::from_str::<Value>(&json).unwrap());
            prop_assert_eq!(cleaned, expected, "{}", String::from_utf8_lossy(&text));
            Ok(())
        });
        result.unwrap();
    }
}
