//! `spring.cloud.sentinel.scg.fallback`: the response to a request that a rule refuses.

use bytes::Bytes;
use http::{HeaderValue, StatusCode, header};

use super::NAME_PREFIX;
use crate::config::Section;
use crate::message::{Around, BoxFuture, Failure, Next, Outcome, Request, Response};
use crate::upstream::registry_api::non_blank;

#[derive(Clone)]
pub enum BlockResponse {
    Fixed {
        status: StatusCode,
        content_type: HeaderValue,
        body: Bytes,
    },
    Redirect(HeaderValue),
}

impl BlockResponse {
    /// As in Spring, a mode without its body or its URL leaves the usual response.
    pub fn read(fallback: &Section) -> Option<Self> {
        match non_blank(fallback, "mode")?.as_str() {
            "response" => Some(Self::Fixed {
                body: non_blank(fallback, "response-body")?.into(),
                status: fallback.or("response-status", StatusCode::TOO_MANY_REQUESTS),
                content_type: fallback
                    .or("content-type", HeaderValue::from_static("application/json")),
            }),
            "redirect" => {
                non_blank(fallback, "redirect")?;
                fallback.optional("redirect").map(Self::Redirect)
            }
            _ => {
                fallback.error("mode", "`mode` must be `response` or `redirect`");
                None
            }
        }
    }

    fn response(&self) -> Response {
        match self {
            Self::Fixed {
                status,
                content_type,
                body,
            } => Response::with_body(*status, content_type.clone(), body.clone()),
            Self::Redirect(location) => {
                let mut response = Response::empty(StatusCode::TEMPORARY_REDIRECT);
                response.headers.insert(header::LOCATION, location);
                response
            }
        }
    }
}

impl Around for BlockResponse {
    fn call<'a>(&'a self, request: &'a mut Request, next: Next<'a>) -> BoxFuture<'a, Outcome> {
        Box::pin(async move {
            let outcome = next.run(request).await;
            let refusal = request.ctx.refusal.as_ref();
            let is_ours =
                refusal.is_some_and(|refusal| refusal.label.name.starts_with(NAME_PREFIX));
            match outcome {
                Err(Failure::RateLimited(_)) if is_ours => Ok(self.response()),
                other => other,
            }
        })
    }
}
