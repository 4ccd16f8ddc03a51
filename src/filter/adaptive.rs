//! `AdaptiveLimit`: sheds load by the upstream's latency and the gateway's CPU and memory. It needs no arguments.

use std::sync::Arc;
use std::task::{Poll, ready};
use std::time::Duration;

use http::StatusCode;

use super::fallback::Forward;
use super::limit::{self, BUCKET, Draft};
use super::{BuildContext, BuiltFilter, FilterFactory, Role};
use crate::config::{Percent, Section, Shortcut};
use crate::message::{
    Around, BoxFuture, Edit, Failure, Filter, Judge, KeySpec, LimitLabel, Next, Outcome, Refusal,
    Request, Response, UploadTimer, Verdict, headers,
};
use crate::protection::Protection;
use crate::shedding::{
    Adaptive, AdaptiveSettings, Bounds, CallEnding, Endpoint, InFlightCall, ShedDecision,
    Thresholds,
};
use crate::telemetry::Counters;
use crate::upstream::Outbound;

pub const ADAPTIVE_LIMIT: FilterFactory = FilterFactory {
    name: "AdaptiveLimit",
    summary: "[Sheds load](protection.md#adaptivelimit) by latency, CPU and memory.",
    example: "AdaptiveLimit",
    role: Role::Ordinary,
    shortcut: Shortcut::InOrder(&["rate", "burst", "key"]),
    build,
};

/// This much fits in a socket's buffer, so how fast the client reads has no part in the time that it takes.
const MAX_TIMED_BODY: usize = 64 << 10;

fn build(args: &Section, context: &BuildContext) -> Option<BuiltFilter> {
    let bounds = Bounds::default();
    let thresholds = Thresholds::default();
    let amount = |key, default: f64| f64::from(args.count_or(key, default as u32));
    let ceiling = amount("ceiling", bounds.ceiling);
    let bounds = Bounds {
        floor: amount("floor", bounds.floor.min(ceiling)),
        ceiling,
        latency_target: args
            .optional("latency-target")
            .map(|target: Duration| target.as_secs_f64()),
    };
    if bounds.floor > bounds.ceiling {
        args.error("floor", "`floor` is above `ceiling`");
    }
    let thresholds = Thresholds {
        cpu: args.or("cpu-threshold", Percent(thresholds.cpu)).0,
        memory: args.or("memory-threshold", Percent(thresholds.memory)).0,
    };
    let name = args.or("name", context.route.id.clone());
    args.describe_default("name", "the route's id");
    let dry_run = args.or("dry-run", false);
    let protection = context.file.protection.clone();
    let adaptive = protection.adaptive.named(&name);
    let mut shedder = Filter::around(Shedder {
        settings: AdaptiveSettings {
            bounds,
            thresholds,
            priority: context.route.priority,
            dry_run,
        },
        adaptive: adaptive.clone(),
        key: context
            .key(args, "key")
            .unwrap_or_else(|| context.resolve_client(KeySpec::client())),
        label: limit::label(&name, "adaptive".to_owned(), "", dry_run),
        decisions: protection.decision_counters(&name),
        fallback: context.forward(args, "fallbackUri"),
        protection,
    });
    let live = context.file.protection.live.as_ref();
    if !dry_run && live.is_some_and(|live| live.protection.adaptive.is_shedding(&name)) {
        let outbound = context.file.dialer.outbound.clone();
        shedder = Filter::edit(SheddingNow { name, outbound });
    }
    let rate_keys = ["rate", "burst", "grace", "overrides", "ban"];
    if !rate_keys.iter().any(|key| args.has(key)) {
        // Reading it makes it a known argument, for the reference and for "did you mean".
        args.node("rate");
        return Some(BuiltFilter::ready(shedder));
    }
    let mut draft = Draft::read(&BUCKET, args, context)?;
    draft.adaptive = Some(adaptive);
    Some(BuiltFilter::limiter(draft, Some(shedder)))
}

/// In a dry run, a limit that is shedding in the running gateway. Which requests it sheds cannot be foretold.
struct SheddingNow {
    name: String,
    outbound: Outbound,
}

impl Edit for SheddingNow {
    fn request(&self, _: &mut Request) -> Result<(), Failure> {
        let name = &self.name;
        self.outbound
            .allows(|| format!("The adaptive limit {name} is shedding, and may answer 503."));
        Ok(())
    }
}

struct Shedder {
    settings: AdaptiveSettings,
    adaptive: Arc<Adaptive>,
    /// Only names who was shed.
    key: KeySpec,
    label: Arc<LimitLabel>,
    decisions: Arc<Counters>,
    fallback: Option<Forward>,
    protection: Arc<Protection>,
}

impl Shedder {
    async fn shed(&self, request: &mut Request, next: Next<'_>) -> Outcome {
        let dry_run = self.settings.dry_run;
        let key = self.key.or_address(request);
        let decision = if dry_run { "would_shed" } else { "shed" };
        self.decisions.with(&[decision, "memory"]).inc();
        self.protection.history.record(&self.label, &key);
        request.ctx.refusal = Some(Refusal {
            key,
            label: self.label.clone(),
            store: "memory",
            dry_run,
        });
        if dry_run {
            return next.run(request).await;
        }
        request
            .ctx
            .answer_headers
            .push(headers::retry_after(Duration::from_secs(1)));
        match &self.fallback {
            Some(fallback) => {
                fallback
                    .fall_back(Failure::Overloaded, request, next.router)
                    .await
            }
            None => Err(Failure::Overloaded),
        }
    }
}

impl Around for Shedder {
    fn call<'a>(&'a self, request: &'a mut Request, next: Next<'a>) -> BoxFuture<'a, Outcome> {
        Box::pin(async move {
            let endpoint = Endpoint::of(request.method.as_str(), request.path());
            match self.adaptive.admit(self.settings, endpoint).await {
                ShedDecision::Admit(call) => run_timed(call, request, next).await,
                ShedDecision::Shed => Box::pin(self.shed(request, next)).await,
                ShedDecision::Ignore => Box::pin(next.run(request)).await,
            }
        })
    }
}

async fn run_timed(call: InFlightCall, request: &mut Request, next: Next<'_>) -> Outcome {
    let judge = Judge::of(request);
    let upload = UploadTimer::attach(&mut request.body);
    let calls_before = request.ctx.tried.len();
    let cause_before = request.ctx.fallback_cause;
    let mut outcome = next.run(request).await;
    let verdict = match request.ctx.fallback_cause {
        // A breaker further on has hidden the failure behind its fallback.
        Some(failure) if Some(failure) != cause_before => Verdict::Failed(failure),
        _ => judge.at_head(&outcome),
    };
    let ending = match (verdict, &mut outcome) {
        (Verdict::Answered(status), Ok(response))
            if is_served(status) && request.ctx.tried.len() > calls_before =>
        {
            end_with_body(call, upload, response, request.ctx.is_grpc);
            return outcome;
        }
        (Verdict::Answered(status), _) if status == StatusCode::GATEWAY_TIMEOUT => {
            CallEnding::TimedOut
        }
        (Verdict::Failed(failure), _) if failure.status() == StatusCode::GATEWAY_TIMEOUT => {
            CallEnding::TimedOut
        }
        (Verdict::Unknown, _) if judge.deadline_has_passed() => CallEnding::Abandoned,
        _ => CallEnding::Other,
    };
    call.end(ending);
    outcome
}

/// An upstream's own refusals and errors are quick however full it is.
fn is_served(status: StatusCode) -> bool {
    !status.is_server_error() && status != StatusCode::TOO_MANY_REQUESTS
}

/// A head that states no length may have been sent before the work was done, and so may the start of its body. Such
/// a call is timed to its end, or for a stream of messages or events, to the first of them.
fn end_with_body(
    call: InFlightCall,
    upload: Option<UploadTimer>,
    response: &mut Response,
    is_grpc: bool,
) {
    let uploading = move || {
        upload
            .as_ref()
            .map_or(Duration::ZERO, UploadTimer::finished_waits)
    };
    if !response.may_still_fail() || response.body.length().is_some() || response.body.has_arrived()
    {
        call.answered(uploading());
        return;
    }
    let is_stream = is_grpc || headers::media_type(&response.headers) == "text/event-stream";
    let mut awaited = if is_stream { 1 } else { MAX_TIMED_BODY };
    let mut call = Some(call);
    response.body.pipe(None, move |body, cx| {
        let chunk = ready!(body.poll_chunk(cx));
        if let Ok(Some(bytes)) = &chunk {
            awaited = awaited.saturating_sub(bytes.len());
        }
        let is_over = awaited == 0 || !matches!(chunk, Ok(Some(_)));
        match (call.take_if(|_| is_over), &chunk) {
            (None, _) => {}
            (Some(call), Ok(Some(_))) => call.answered(uploading()),
            // A gRPC call that ends with no message has most likely failed.
            (Some(call), Ok(None)) if !is_grpc => call.answered(uploading()),
            (Some(call), _) => call.end(CallEnding::Other),
        }
        Poll::Ready(chunk)
    });
}
