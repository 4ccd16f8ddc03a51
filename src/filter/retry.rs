//! `Retry=3, BAD_GATEWAY, GET`: runs the rest of the chain again, within a budget.

use std::sync::Arc;
use std::time::{Duration, Instant};

use http::{Method, StatusCode};

use super::{BuildContext, BuiltFilter, FilterFactory, Role};
use crate::config::{FromText, Percent, Section, Shortcut, Size, choice, choice_name};
use crate::message::{
    Around, BoxFuture, Delivery, Failure, Judge, Next, Outcome, Replay, Request, Resend, Verdict,
    may_resend,
};
use crate::retry_budget::RetryBudget;
use crate::telemetry::RouteMeter;

pub const RETRY: FilterFactory = FilterFactory {
    name: "Retry",
    summary: "[Tries again](protection.md#retry).",
    example: "Retry=2",
    role: Role::Ordinary,
    shortcut: Shortcut::InOrder(&[
        "retries",
        "statuses",
        "methods",
        "backoff.firstBackoff",
        "backoff.maxBackoff",
        "backoff.factor",
        "backoff.basedOnPreviousValue",
        "jitter.randomFactor",
        "timeout",
    ]),
    build: |args, context| BuiltFilter::around(Retry::read(args, context)),
};

/// How much of a body Retry and CircuitBreaker keep, to send it again.
pub fn replay_size(args: &Section) -> usize {
    args.or("maxReplaySize", Size(1 << 20)).0
}

struct Retry {
    retries: u32,
    statuses: Vec<StatusCode>,
    series: Vec<Series>,
    methods: Vec<Method>,
    exceptions: Vec<Exception>,
    backoff: Option<Backoff>,
    jitter: f64,
    timeout: Option<Duration>,
    replay_size: usize,
    /// Retries as a share of requests.
    share: f64,
    budget: Arc<RetryBudget>,
    meter: Arc<RouteMeter>,
}

struct Backoff {
    first: Duration,
    max_delay: Duration,
    factor: f64,
}

/// The first digit of a status.
#[derive(Clone, Copy, PartialEq)]
struct Series(u16);

const SERIES: &[(&str, u16)] = &[
    ("INFORMATIONAL", 1),
    ("SUCCESSFUL", 2),
    ("REDIRECTION", 3),
    ("CLIENT_ERROR", 4),
    ("SERVER_ERROR", 5),
];

impl FromText for Series {
    const EXPECTED: &str = "a series of statuses such as SERVER_ERROR";

    fn parse(text: &str) -> Result<Self, Option<String>> {
        choice(text, SERIES).map(Self)
    }

    fn to_text(&self) -> Option<String> {
        choice_name(&self.0, SERIES)
    }
}

/// The Java exceptions that Spring files list, by what they stand for.
#[derive(Clone, Copy, PartialEq)]
enum Exception {
    Any,
    Io,
    Connect,
    Broke,
    Timeout,
}

const EXCEPTIONS: &[(&str, Exception)] = &[
    ("Throwable", Exception::Any),
    ("Exception", Exception::Any),
    ("IOException", Exception::Io),
    ("SocketException", Exception::Io),
    ("ConnectException", Exception::Connect),
    ("ConnectTimeoutException", Exception::Connect),
    ("UnknownHostException", Exception::Connect),
    ("PrematureCloseException", Exception::Broke),
    ("TimeoutException", Exception::Timeout),
    ("ReadTimeoutException", Exception::Timeout),
    ("SocketTimeoutException", Exception::Timeout),
];

impl FromText for Exception {
    const EXPECTED: &str = "an exception such as java.io.IOException";

    fn parse(text: &str) -> Result<Self, Option<String>> {
        choice(text.rsplit('.').next().unwrap_or(text), EXCEPTIONS)
    }

    fn to_text(&self) -> Option<String> {
        choice_name(self, EXCEPTIONS)
    }
}

impl Exception {
    fn covers(self, failure: Failure) -> bool {
        match failure {
            Failure::UpstreamUnreachable(_) | Failure::ConnectTimeout => {
                matches!(self, Self::Any | Self::Io | Self::Connect)
            }
            _ if failure.is_break() => matches!(self, Self::Any | Self::Io | Self::Broke),
            Failure::UpstreamTimeout => matches!(self, Self::Any | Self::Timeout),
            _ => false,
        }
    }
}

impl Retry {
    fn read(args: &Section, context: &BuildContext) -> Self {
        // Spring sets it to the route's own id.
        args.optional::<String>("routeId");
        let backoff = args.section("backoff");
        // Both of Spring's ways to grow the wait give first x factor^(n-1).
        backoff.optional::<bool>("basedOnPreviousValue");
        let jitter = args.section("jitter").or("randomFactor", 0.0);
        if jitter > 1.0 {
            args.error("jitter", "`jitter.randomFactor` must be from 0 to 1");
        }
        let waits = Backoff {
            first: backoff.or("firstBackoff", Duration::from_millis(5)),
            max_delay: backoff.or("maxBackoff", Duration::from_hours(1)),
            factor: backoff.or("factor", 2.0),
        };
        let mut series = args.or("series", vec![Series(5)]);
        // As in Spring, `series:` with nothing after it leaves only `statuses`.
        if args.mentions("series") && !args.has("series") {
            series.clear();
        }
        Self {
            retries: args.count_or("retries", 3),
            statuses: args.or("statuses", Vec::new()),
            series,
            methods: args.or("methods", vec![Method::GET]),
            exceptions: args.or("exceptions", vec![Exception::Any]),
            backoff: backoff.is_present().then_some(waits),
            jitter,
            timeout: args.optional("timeout"),
            replay_size: replay_size(args),
            share: args.or("budget", Percent(0.2)).0,
            budget: context
                .file
                .protection
                .retry_budgets
                .get_or_insert_with(context.route.id.clone(), RetryBudget::default),
            meter: context.meter.clone(),
        }
    }

    /// Whether the settings list this way to fail.
    fn covers(&self, verdict: Verdict) -> bool {
        match verdict {
            Verdict::Answered(status) | Verdict::Failed(Failure::UpstreamStatus(status)) => {
                self.statuses.contains(&status)
                    || self.series.contains(&Series(status.as_u16() / 100))
            }
            Verdict::Failed(failure) => self
                .exceptions
                .iter()
                .any(|exception| exception.covers(failure)),
            Verdict::Unknown => false,
        }
    }

    fn wait_before(&self, retry: u32) -> Duration {
        let Some(backoff) = &self.backoff else {
            return Duration::ZERO;
        };
        let max_delay = backoff.max_delay.as_secs_f64();
        let plain =
            (backoff.first.as_secs_f64() * backoff.factor.powf(retry.into())).min(max_delay);
        Duration::from_secs_f64(
            (plain * (1.0 + self.jitter * rand::random_range(-1.0..=1.0))).min(max_delay),
        )
    }
}

impl Around for Retry {
    fn call<'a>(&'a self, request: &'a mut Request, next: Next<'a>) -> BoxFuture<'a, Outcome> {
        Box::pin(async move {
            let began = Instant::now();
            let method = request.method.clone();
            let is_listed = self.methods.contains(&method);
            let judge = Judge::of(request);
            // This route may be the fallback of a limiter that has refused the request.
            let was_refused = request.ctx.was_refused();
            // A request that is not listed is sent again only if none of it left, so none of its body is kept.
            let replay = Replay::record(request, if is_listed { self.replay_size } else { 0 });
            self.budget.deposit(self.share);
            let mut retry = 0;
            loop {
                let outcome = next.run(request).await;
                let wants_another = retry < self.retries
                    && request.ctx.was_refused() == was_refused
                    && self.covers(judge.at_head(&outcome))
                    && may_resend(
                        &method,
                        Delivery::after(&outcome),
                        Resend::Retry { is_listed },
                    );
                if !wants_another {
                    return outcome;
                }
                let wait = self.wait_before(retry);
                let is_late = self
                    .timeout
                    .is_some_and(|timeout| began.elapsed() + wait > timeout);
                let obstacle = if is_late || judge.deadline_passes_within(wait) {
                    Some("out_of_time")
                } else if !replay.has_body() {
                    Some("body_too_large")
                } else if !self.budget.withdraw(Instant::now()) {
                    Some("out_of_budget")
                } else {
                    None
                };
                self.meter
                    .retries
                    .with(&[obstacle.unwrap_or("retried")])
                    .inc();
                if obstacle.is_some() || !replay.rewind(request) {
                    return outcome;
                }
                drop(outcome);
                if !wait.is_zero() {
                    tokio::time::sleep(wait).await;
                }
                request.shorten_deadline();
                retry += 1;
            }
        })
    }
}
