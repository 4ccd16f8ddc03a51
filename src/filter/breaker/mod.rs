//! `CircuitBreaker`, with Resilience4j's settings under `resilience4j.*` or as arguments.
//!
//! ```yaml
//! - name: CircuitBreaker
//!   args: {fallbackUri: "forward:/fallback", consecutiveFailures: 5, timeoutDuration: 2s}
//! ```

mod settings;

use std::sync::Arc;
use std::time::{Duration, Instant};

use http::StatusCode;

pub use self::settings::BreakerContext;
use self::settings::{DEFAULT_FAILURE_RATE, read_settings, read_time_limit};
use super::fallback::Forward;
use super::retry::replay_size;
use super::{BuildContext, BuiltFilter, FilterFactory, Role};
use crate::breaker::{Breaker, BreakerSettings, Permit, run_within};
use crate::config::{Section, Shortcut};
use crate::message::{
    Around, BoxFuture, Failure, Judge, Next, Outcome, Replay, Request, UploadTimer, Verdict,
    headers,
};
use crate::upstream::Outbound;

pub const CIRCUIT_BREAKER: FilterFactory = FilterFactory {
    name: "CircuitBreaker",
    summary: "[Stops calling](protection.md#circuitbreaker) an upstream that fails.",
    example: "CircuitBreaker=users",
    role: Role::Ordinary,
    shortcut: Shortcut::InOrder(&["name"]),
    build,
};

fn build(args: &Section, context: &BuildContext) -> Option<BuiltFilter> {
    let breakers = context.load_state::<BreakerContext>();
    let name = args.or("name", context.route.id.clone());
    args.describe_default("name", "the route's id");
    let mut settings = read_settings(args, breakers.settings.get(&name));
    // A breaker that counts failures in a row must not trip on scattered ones, unless it is told to.
    if settings.failure_rate.is_none() && settings.consecutive_failures.is_none() {
        settings.failure_rate = Some(DEFAULT_FAILURE_RATE);
    }
    let mut used = breakers.used.borrow_mut();
    let (first, line) = used
        .entry(name.clone())
        .or_insert_with(|| (settings.clone(), args.line_of("name")));
    if *first != settings {
        let hint = format!(
            "put them under `resilience4j.circuitbreaker.instances.{name}`, or use another `name`"
        );
        args.error(
            "name",
            format!("the breaker `{name}` has other settings on line {line}"),
        )
        .hint(hint);
    }
    let statuses: Option<Vec<StatusCode>> = args.optional("statusCodes");
    let filter = BreakerFilter {
        breaker: context.file.protection.fleet.breaker(&name),
        policy: Arc::new(BreakerPolicy {
            settings,
            counts_server_errors: statuses.is_none() && !context.route.under_spring,
            statuses: statuses.unwrap_or_default(),
        }),
        time_limit: read_time_limit(args, breakers.time_limits.get(&name)),
        passes_listed_statuses: args.or("resumeWithoutError", false),
        fallback: context.forward(args, "fallbackUri"),
        replay_size: replay_size(args),
    };
    let live = context.file.protection.live.as_ref();
    let live = live.and_then(|live| live.protection.breakers.get(&name));
    let wait = live.and_then(|live| live.would_refuse(&filter.policy.settings, Instant::now()));
    match wait {
        None => BuiltFilter::around(filter),
        Some(wait) => BuiltFilter::around(OpenBreaker {
            filter,
            wait,
            outbound: context.file.dialer.outbound.clone(),
        }),
    }
}

/// In a dry run, a breaker that is open in the running gateway.
struct OpenBreaker {
    filter: BreakerFilter,
    wait: Duration,
    outbound: Outbound,
}

impl Around for OpenBreaker {
    fn call<'a>(&'a self, request: &'a mut Request, next: Next<'a>) -> BoxFuture<'a, Outcome> {
        let name = &self.filter.breaker.name;
        self.outbound
            .note(|| format!("The circuit breaker {name} is open."));
        Box::pin(self.filter.refuse(self.wait, request, next))
    }
}

struct BreakerFilter {
    breaker: Arc<Breaker>,
    policy: Arc<BreakerPolicy>,
    time_limit: Option<Duration>,
    passes_listed_statuses: bool,
    fallback: Option<Forward>,
    replay_size: usize,
}

/// What a call is measured by. An answer that is still streaming keeps it.
struct BreakerPolicy {
    settings: BreakerSettings,
    statuses: Vec<StatusCode>,
    counts_server_errors: bool,
}

impl BreakerPolicy {
    /// The failure that takes the place of the answer.
    fn fault(&self, verdict: Verdict) -> Option<Failure> {
        match verdict {
            Verdict::Failed(failure) => Some(failure),
            Verdict::Answered(status) if self.statuses.contains(&status) => {
                Some(Failure::UpstreamStatus(status))
            }
            _ => None,
        }
    }

    /// The failure that counts against the breaker, even if the answer still reaches the client.
    fn counted_failure(&self, verdict: Verdict) -> Option<Failure> {
        match verdict {
            Verdict::Answered(status) if self.counts_server_errors && status.is_server_error() => {
                Some(Failure::UpstreamStatus(status))
            }
            _ => self.fault(verdict),
        }
    }

    fn report(&self, permit: Permit, verdict: Verdict, took: Duration, now: Instant) {
        if verdict != Verdict::Unknown {
            permit.report(&self.settings, self.counted_failure(verdict), took, now);
        }
    }
}

impl BreakerFilter {
    async fn refuse(&self, wait: Duration, request: &mut Request, next: Next<'_>) -> Outcome {
        if let Some(fallback) = &self.fallback {
            return fallback
                .fall_back(Failure::BreakerOpen, request, next.router)
                .await;
        }
        request.ctx.answer_headers.push(headers::retry_after(wait));
        Err(Failure::BreakerOpen)
    }
}

impl Around for BreakerFilter {
    fn call<'a>(&'a self, request: &'a mut Request, next: Next<'a>) -> BoxFuture<'a, Outcome> {
        Box::pin(async move {
            let started = Instant::now();
            let upload = UploadTimer::attach(&mut request.body);
            let permit = match self
                .breaker
                .admit(&self.policy.settings, upload.as_ref(), started)
            {
                Ok(permit) => permit,
                Err(wait) => return self.refuse(wait, request, next).await,
            };
            let judge = Judge::of(request);
            let fallback = self
                .fallback
                .as_ref()
                .map(|fallback| (fallback, Replay::record(request, self.replay_size)));
            let was_refused = request.ctx.was_refused();
            let mut outcome = match self.time_limit {
                Some(limit) => run_within(limit, upload.as_ref(), request, next).await,
                None => next.run(request).await,
            };
            let verdict = match &outcome {
                // A limiter's fallback says nothing about this route's upstream.
                _ if request.ctx.was_refused() != was_refused => Verdict::Unknown,
                Err(Failure::BreakerOpen) => Verdict::Failed(Failure::BreakerOpen),
                outcome => judge.at_head(outcome),
            };
            let now = Instant::now();
            let uploading = upload.map_or(Duration::ZERO, |upload| upload.waited(now));
            let took = (now - started).saturating_sub(uploading);
            let is_good_so_far =
                verdict != Verdict::Unknown && self.policy.counted_failure(verdict).is_none();
            match &mut outcome {
                Ok(response) if is_good_so_far && response.may_still_fail() => {
                    permit.note_head(took, now);
                    let policy = self.policy.clone();
                    judge.at_end(response, move |verdict| {
                        policy.report(permit, verdict, took, Instant::now())
                    });
                }
                _ => self.policy.report(permit, verdict, took, now),
            }
            let Some(fault) = self.policy.fault(verdict) else {
                return outcome;
            };
            match fallback {
                Some((fallback, replay)) if replay.rewind(request) => {
                    drop(outcome);
                    fallback.fall_back(fault, request, next.router).await
                }
                // A gRPC client gets an error either way, and the upstream's own says more.
                _ if self.passes_listed_statuses || request.ctx.is_grpc => outcome,
                _ => Err(fault),
            }
        })
    }
}
