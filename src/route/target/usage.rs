//! `usage://self`

use std::sync::Arc;
use std::time::Duration;

use http::{HeaderValue, Method, StatusCode, header};
use serde::Serialize;

use super::api::calling_out;
use super::{TargetContext, TargetFactory};
use crate::api_error::ApiError;
use crate::config::Section;
use crate::filter::limit::{LimitState, Limiters};
use crate::limit::algorithm::AlgorithmKind;
use crate::message::{BoxFuture, Failure, Outcome, Principal, Request, Response, Router, Target};
use crate::store::DatabaseError;
use crate::usage::report::ReportError;
use crate::usage::{NotCounted, OwnReport, Usage};

const READ_TIMEOUT: Duration = Duration::from_secs(5);

pub const USAGE: TargetFactory = TargetFactory {
    schemes: &["usage"],
    summary: "Tells callers [their own usage](consumers.md#telling-callers-their-usage), and what is left of their limits.",
    examples: &["usage://self"],
    build,
};

fn build(args: &Section, context: &TargetContext) -> Option<Box<dyn Target>> {
    let name = context.name().unwrap_or_default();
    if name != "self" {
        args.error("uri", format!("`usage://{name}` is not a target"))
            .hint("use `usage://self`");
        return None;
    }
    if !context.is_authenticated {
        args.report()
            .warning(
                context.build.route.line,
                "no filter of this route says who is calling, so `usage://self` answers 401",
            )
            .hint("add `ApiKey`, or another authentication filter");
    }
    let target = OwnUsage {
        usage: context.runtime.usage.clone(),
        limiters: context.build.file.limiters.clone(),
    };
    Some(calling_out(target, context))
}

struct OwnUsage {
    usage: Arc<Usage>,
    limiters: Arc<Limiters>,
}

#[derive(Serialize)]
struct Answer<'a> {
    consumer: &'a str,
    plan: Option<String>,
    /// Left out where usage is not counted.
    #[serde(flatten)]
    usage: Option<OwnReport>,
    limits: Vec<OwnLimit>,
}

/// The part of a limit's state that is the caller's business. What is not known or not counted is null.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct OwnLimit {
    name: String,
    kind: AlgorithmKind,
    limit: String,
    capacity: Option<u64>,
    remaining: Option<u64>,
    reset_seconds: Option<u64>,
}

impl From<LimitState> for OwnLimit {
    fn from(state: LimitState) -> Self {
        Self {
            // While Redis is down, only this gateway's share is known.
            remaining: state.remaining.filter(|_| state.is_known()),
            name: state.limiter.into(),
            kind: state.kind,
            limit: state.limit,
            capacity: state.capacity,
            reset_seconds: state.reset_seconds,
        }
    }
}

impl OwnUsage {
    async fn answer(&self, principal: Arc<Principal>) -> Result<Response, ApiError> {
        let usage = self.usage_of(&principal).await?;
        let limits = self.limiters.of_principal(principal.clone()).await;
        let answer = Answer {
            limits: limits.into_iter().map(OwnLimit::from).collect(),
            consumer: &principal.name,
            plan: principal.claim("plan").map(Into::into),
            usage,
        };
        Ok(Response::json(StatusCode::OK, &answer))
    }

    /// `None` where no wait would bring the figures.
    async fn usage_of(&self, principal: &Principal) -> Result<Option<OwnReport>, ApiError> {
        if !self.usage.is_enabled() {
            return Ok(None);
        }
        let reading = tokio::time::timeout(READ_TIMEOUT, self.usage.own_report(&principal.name));
        match reading.await {
            Ok(Ok(report)) => Ok(Some(report)),
            Ok(Err(
                ReportError::NotCounted | ReportError::Database(DatabaseError::NotSharedWithFleet),
            )) => Ok(None),
            // The state of the database is the operator's business.
            _ => Err(ApiError::unavailable("usage cannot be read at the moment")),
        }
    }
}

impl Target for OwnUsage {
    fn call<'a>(&'a self, request: &'a mut Request, _: &'a dyn Router) -> BoxFuture<'a, Outcome> {
        Box::pin(async move {
            let ctx = &mut request.ctx;
            // Asking for the bill must not add to it.
            ctx.state.insert(NotCounted);
            let principal = ctx.principal.clone().ok_or(Failure::Unauthenticated)?;
            if !matches!(request.method, Method::GET | Method::HEAD) {
                ctx.set_response_header(header::ALLOW, HeaderValue::from_static("GET, HEAD"));
                return Err(Failure::MethodNotAllowed);
            }
            let answered = self.answer(principal).await;
            let mut response = answered.unwrap_or_else(|error| error.in_public(ctx));
            response
                .headers
                .insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
            Ok(response)
        })
    }
}
