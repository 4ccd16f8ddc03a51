//! `RequestId=snowflake, X-Order-Id`: stamps an ID on the request.

use std::sync::Arc;

use http::HeaderName;

use super::cache::KnownHeaders;
use super::header::Writable;
use super::{BuiltFilter, FilterFactory, Role};
use crate::config::Shortcut;
use crate::ids::{self, Ids};
use crate::message::headers::{self, X_REQUEST_ID};
use crate::message::{Around, BoxFuture, Failure, Next, Outcome, Request};

pub const REQUEST_ID: FilterFactory = FilterFactory {
    name: "RequestId",
    summary: "[Stamps an ID](ids.md#stamping-requests) on the request.",
    example: "RequestId=snowflake, X-Order-Id",
    role: Role::Ordinary,
    shortcut: Shortcut::InOrder(&["kind", "header", "key"]),
    build: |args, context| {
        let kind = args.or("kind", ids::IdKind::Uuid7);
        let Writable(header) = args.or("header", Writable(X_REQUEST_ID));
        let key = args.or("key", "request".to_owned());
        if let Err(error) = ids::check_key(&key) {
            args.error("key", error.to_string());
            return None;
        }
        context
            .route_build_state::<KnownHeaders>()
            .borrow_mut()
            .ignored
            .push(header.clone());
        BuiltFilter::around(RequestId {
            ids: context.file.ids.clone(),
            kind,
            header,
            key,
        })
    },
};

struct RequestId {
    /// `None` in a dry run, which must use up no ID.
    ids: Option<Arc<Ids>>,
    kind: ids::IdKind,
    header: HeaderName,
    key: String,
}

impl Around for RequestId {
    fn call<'a>(&'a self, request: &'a mut Request, next: Next<'a>) -> BoxFuture<'a, Outcome> {
        Box::pin(async move {
            let id = match &self.ids {
                Some(ids) => headers::text_value(
                    &ids.issue(self.kind, &self.key, 1)
                        .await
                        .map_err(|_| Failure::NoId)?,
                ),
                None => headers::text_value("(a new ID)"),
            };
            if self.header == X_REQUEST_ID {
                request.ctx.id = id.clone();
            }
            request.headers.insert(&self.header, id);
            next.run(request).await
        })
    }
}
