//! `RemoveJsonAttributesResponseBody=password, true`. It hides data, so an answer that it cannot read is not passed on.

use http::{StatusCode, header};
use indexmap::IndexMap;
use serde_json::value::{RawValue, to_raw_value};

use super::{Kind, Part};
use crate::config::Shortcut;
use crate::message::{Around, BoxFuture, Failure, Next, Outcome, Request, headers};

const LARGEST_BODY: usize = 8 << 20;
const DEEPEST: u8 = 64;

pub const REMOVE_JSON_ATTRIBUTES: Kind = Kind {
    name: "RemoveJsonAttributesResponseBody",
    shortcut: Shortcut::List { name: "fieldList", flag: Some("deleteRecursively") },
    build: |args, _| {
        let is_recursive = args.or("deleteRecursively", false);
        Part::around(RemoveFields { names: args.required("fieldList")?, is_recursive })
    },
};

struct RemoveFields {
    names: Vec<String>,
    is_recursive: bool,
}

impl RemoveFields {
    /// Values stay as they were written, so no number loses digits.
    fn clean(&self, value: &RawValue, depth: u8) -> Option<Box<RawValue>> {
        let is_wanted = depth == 0 || self.is_recursive;
        match value.get().as_bytes().first() {
            _ if depth > DEEPEST => None,
            Some(b'{') if is_wanted => {
                let fields = serde_json::from_str::<IndexMap<String, &RawValue>>(value.get()).ok()?.into_iter();
                let kept = fields
                    .filter(|(name, _)| !self.names.contains(name))
                    .map(|(name, value)| Some((name, self.clean(value, depth + 1)?)));
                to_raw_value(&kept.collect::<Option<IndexMap<_, _>>>()?).ok()
            }
            Some(b'[') if self.is_recursive => {
                let items = serde_json::from_str::<Vec<&RawValue>>(value.get()).ok()?.into_iter();
                to_raw_value(&items.map(|item| self.clean(item, depth + 1)).collect::<Option<Vec<_>>>()?).ok()
            }
            _ => Some(value.to_owned()),
        }
    }
}

impl Around for RemoveFields {
    fn call<'a>(&'a self, request: &'a mut Request, next: Next<'a>) -> BoxFuture<'a, Outcome> {
        Box::pin(async move {
            // A compressed or partial answer could not be read.
            headers::remove_matching(&mut request.headers, |name| {
                name == header::ACCEPT_ENCODING || name == header::RANGE
            });
            let mut response = next.run(request).await?;
            let kind = headers::media_type(&response.headers);
            if (kind != "application/json" && !kind.ends_with("+json"))
                || response.status == StatusCode::SWITCHING_PROTOCOLS
            {
                return Ok(response);
            }
            headers::remove_matching(&mut response.headers, |name| {
                name == header::CONTENT_LENGTH || name == header::ETAG
            });
            let bytes = response.body.collect(LARGEST_BODY).await.map_err(|_| Failure::UpstreamBroke)?;
            if !bytes.is_empty() {
                let cleaned = serde_json::from_slice(&bytes).ok().and_then(|value| self.clean(value, 0));
                response.body = String::from(Box::<str>::from(cleaned.ok_or(Failure::UpstreamBroke)?)).into();
            }
            Ok(response)
        })
    }
}
