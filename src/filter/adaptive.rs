//! `AdaptiveLimit`: sheds load by the upstream's latency and the gateway's CPU and memory. It needs no arguments.

use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use super::fallback::Forward;
use super::limit::{self, BUCKET, Draft};
use super::{Kind, Part, Site};
use crate::config::{Percent, Section, Shortcut};
use crate::limit::Protection;
use crate::limit::adaptive::{Adaptive, AdaptiveSettings, Bounds, Ending, Thresholds};
use crate::message::{
    Around, BoxFuture, Failure, Filter, KeySpec, LimitLabel, Next, Outcome, Refusal, Request, headers,
};
use crate::telemetry::Counters;

pub const ADAPTIVE_LIMIT: Kind =
    Kind { name: "AdaptiveLimit", shortcut: Shortcut::InOrder(&["rate", "burst", "key"]), build };

fn build(args: &Section, site: &Site) -> Option<Part> {
    let (bounds, thresholds) = (Bounds::default(), Thresholds::default());
    let amount = |key, default| args.optional(key).map_or(default, |amount: NonZeroU32| amount.get().into());
    let ceiling = amount("ceiling", bounds.ceiling);
    let bounds = Bounds {
        floor: amount("floor", bounds.floor.min(ceiling)),
        ceiling,
        latency_target: args.optional("latency-target").map(|target: Duration| target.as_secs_f64()),
    };
    if bounds.floor > bounds.ceiling {
        args.error("floor", "`floor` is above `ceiling`");
    }
    let thresholds = Thresholds {
        cpu: args.or("cpu-threshold", Percent(thresholds.cpu)).0,
        memory: args.or("memory-threshold", Percent(thresholds.memory)).0,
    };
    let (name, dry_run) = (args.or("name", site.route.id.clone()), args.or("dry-run", false));
    let protection = site.file.protection.clone();
    let adaptive = protection.adaptive.named(&name);
    let shedder = Filter::around(Shedder {
        settings: AdaptiveSettings { bounds, thresholds, priority: site.route.priority },
        adaptive: adaptive.clone(),
        key: site.key(args, "key").unwrap_or_else(|| site.resolve_client(KeySpec::client())),
        label: limit::label(&name, "adaptive".to_owned(), "", dry_run),
        decisions: protection.decision_counters(&name),
        fallback: site.forward(args, "fallbackUri"),
        dry_run,
        protection,
    });
    if !["rate", "burst", "grace", "overrides", "ban"].iter().any(|key| args.has(key)) {
        args.node("rate");
        return Some(Part::Ready(shedder));
    }
    let mut draft = Draft::read(&BUCKET, args, site)?;
    draft.adaptive = Some(adaptive);
    Some(Part::Limiter(Box::new(draft), Some(shedder)))
}

struct Shedder {
    settings: AdaptiveSettings,
    adaptive: Arc<Adaptive>,
    /// Only names who was shed.
    key: KeySpec,
    label: Arc<LimitLabel>,
    decisions: Arc<Counters>,
    fallback: Option<Forward>,
    dry_run: bool,
    protection: Arc<Protection>,
}

/// A call that is counted as in flight until this is dropped.
struct Call<'a> {
    shedder: &'a Shedder,
    started: f64,
    ending: Ending,
}

impl Drop for Call<'_> {
    fn drop(&mut self) {
        self.shedder.adaptive.finish(self.started, self.ending, self.shedder.seconds());
    }
}

impl Shedder {
    fn seconds(&self) -> f64 {
        self.protection.limits.now().steady / 1e6
    }

    async fn shed(&self, request: &mut Request, next: Next<'_>) -> Outcome {
        let key = self.key.or_address(request);
        self.decisions.with(&[if self.dry_run { "would_shed" } else { "shed" }, "memory"]).inc();
        self.protection.history.record(&self.label, &key);
        request.ctx.refusal = Some(Refusal { key, label: self.label.clone(), store: "memory", dry_run: self.dry_run });
        match &self.fallback {
            _ if self.dry_run => next.run(request).await,
            Some(fallback) => fallback.fall_back(Failure::Overloaded, request, next.router).await,
            None => {
                request.ctx.answer_headers.push(headers::retry_after(Duration::from_secs(1)));
                Err(Failure::Overloaded)
            }
        }
    }
}

impl Around for Shedder {
    fn call<'a>(&'a self, request: &'a mut Request, next: Next<'a>) -> BoxFuture<'a, Outcome> {
        Box::pin(async move {
            let started = self.seconds();
            if !self.adaptive.admit(self.settings, started) {
                return self.shed(request, next).await;
            }
            // The time of a large upload is the client's, not the upstream's.
            let is_timed = request.body.length().is_some_and(|length| length <= 64 << 10);
            let mut call =
                Call { shedder: self, started, ending: if is_timed { Ending::Abandoned } else { Ending::Failed } };
            let outcome = next.run(request).await;
            // A breaker further on may have hidden the failure behind its fallback.
            let failure = outcome.as_ref().err().copied().or(request.ctx.fallback_cause);
            call.ending = match (&outcome, failure) {
                (_, Some(failure)) if failure.is_timeout() => Ending::TimedOut,
                (Ok(response), _) if response.status == http::StatusCode::GATEWAY_TIMEOUT => Ending::TimedOut,
                (Ok(response), None)
                    if is_timed && !response.status.is_server_error() && !request.ctx.tried.is_empty() =>
                {
                    Ending::Answered
                }
                _ => Ending::Failed,
            };
            outcome
        })
    }
}
