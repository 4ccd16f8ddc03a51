//! `Respond=503, try again shortly`: a fixed answer, in place of the rest of the chain.

use bytes::Bytes;
use http::{HeaderValue, StatusCode};

use super::{BuiltFilter, FilterFactory, Role};
use crate::config::Shortcut;
use crate::message::{Around, BoxFuture, Next, Outcome, Request, Response, headers};

pub const RESPOND: FilterFactory = FilterFactory {
    name: "Respond",
    summary: "Answers in place of the rest of the route.",
    example: "Respond=503, try again shortly",
    role: Role::Responds,
    shortcut: Shortcut::InOrder(&["status", "body", "contentType"]),
    build: |args, _| {
        BuiltFilter::around(Respond {
            status: args.or("status", StatusCode::OK),
            body: args.or("body", String::new()).into(),
            content_type: headers::text_value(
                &args.or("contentType", "text/plain; charset=utf-8".to_owned()),
            ),
        })
    },
};

struct Respond {
    status: StatusCode,
    body: Bytes,
    content_type: HeaderValue,
}

impl Around for Respond {
    fn call<'a>(&'a self, _: &'a mut Request, _: Next<'a>) -> BoxFuture<'a, Outcome> {
        Box::pin(async {
            Ok(Response::with_body(
                self.status,
                self.content_type.clone(),
                self.body.clone(),
            ))
        })
    }
}
