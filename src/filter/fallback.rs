//! `forward:` as a target and as a `fallbackUri`, and `FallbackHeaders`, which tells the fallback why it was called.

use http::HeaderName;

use super::header::Writable;
use super::{BuildContext, BuiltFilter, FilterFactory, Role};
use crate::config::{FromText, Section, Shortcut};
use crate::message::{
    BoxFuture, Edit, Failure, Outcome, Request, Router, Target, Template, headers,
};

pub const FALLBACK_HEADERS: FilterFactory = FilterFactory {
    name: "FallbackHeaders",
    summary: "Tells a fallback why it was called.",
    example: "FallbackHeaders",
    role: Role::Ordinary,
    shortcut: Shortcut::InOrder(&[]),
    build: |args, _| {
        let name = |key, default| args.or(key, Writable(HeaderName::from_static(default))).0;
        BuiltFilter::edit(FallbackHeaders {
            types: [
                name(
                    "executionExceptionTypeHeaderName",
                    "execution-exception-type",
                ),
                name(
                    "rootCauseExceptionTypeHeaderName",
                    "root-cause-exception-type",
                ),
            ],
            messages: [
                name(
                    "executionExceptionMessageHeaderName",
                    "execution-exception-message",
                ),
                name(
                    "rootCauseExceptionMessageHeaderName",
                    "root-cause-exception-message",
                ),
            ],
        })
    },
};

pub struct ForwardUri(pub Template);

impl FromText for ForwardUri {
    const EXPECTED: &str = "a path on this gateway, such as forward:/fallback";

    fn parse(text: &str) -> Result<Self, Option<String>> {
        let (scheme, path) = text
            .trim()
            .split_once(':')
            .ok_or_else(|| Some("start it with `forward:`".to_owned()))?;
        if !scheme.eq_ignore_ascii_case("forward")
            || !path.starts_with('/')
            || path.contains(['?', '#'])
        {
            return Err(None);
        }
        Ok(Self(Template::for_path(&format!(
            "/{}",
            path.trim_start_matches('/')
        ))))
    }
}

/// Serves a request from the route that matches another path.
#[derive(Clone)]
pub struct Forward(pub Template);

impl BuildContext<'_> {
    /// Reads `key` as a `forward:`. A fixed path is noted, to be checked once all routes are known.
    pub(crate) fn forward(&self, args: &Section, key: &str) -> Option<Forward> {
        let ForwardUri(path) = args.optional(key)?;
        self.check_variables(path.holes(), args, key);
        if let Some(fixed) = path.constant() {
            self.file
                .forwards
                .borrow_mut()
                .push((args.line_of(key), fixed.to_owned()));
        }
        Some(Forward(path))
    }
}

impl Forward {
    pub async fn fall_back(
        &self,
        cause: Failure,
        request: &mut Request,
        router: &dyn Router,
    ) -> Outcome {
        request.ctx.fallback_cause = Some(cause);
        self.call(request, router).await
    }
}

impl Target for Forward {
    fn call<'a>(
        &'a self,
        request: &'a mut Request,
        router: &'a dyn Router,
    ) -> BoxFuture<'a, Outcome> {
        Box::pin(async move { router.forward(&self.0.path(&request.ctx), request).await })
    }
}

struct FallbackHeaders {
    types: [HeaderName; 2],
    messages: [HeaderName; 2],
}

impl Edit for FallbackHeaders {
    fn request(&self, request: &mut Request) -> Result<(), Failure> {
        // A client that calls the fallback route itself must not be able to make up a cause.
        request.headers.remove_matching(|name| {
            self.types
                .iter()
                .chain(&self.messages)
                .any(|own| name == own)
        });
        if let Some(cause) = request.ctx.fallback_cause {
            let message = headers::text_value(&cause.status().to_string());
            for name in &self.types {
                request.headers.append(name, cause.reason());
            }
            for name in &self.messages {
                request.headers.append(name, &message);
            }
        }
        Ok(())
    }
}
