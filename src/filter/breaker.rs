//! `CircuitBreaker`, with Resilience4j's settings under `resilience4j.*` or as arguments.
//!
//! ```yaml
//! - name: CircuitBreaker
//!   args: {fallbackUri: "forward:/fallback", consecutiveFailures: 5, timeoutDuration: 2s}
//! ```

use std::cell::RefCell;
use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ahash::AHashMap;
use http::StatusCode;

use super::fallback::Forward;
use super::retry::replay_size;
use super::{BuildContext, BuiltFilter, FileSections, FilterFactory, LoadState, Role};
use crate::breaker::run_within;
use crate::breaker::{Breaker, BreakerSettings, Permit};
use crate::config::{FromText, Percent, Section, Shortcut, choice, suggest};
use crate::message::{
    Around, BoxFuture, Failure, Judge, Next, Outcome, Replay, Request, UploadTimer, Verdict,
    headers,
};

pub const CIRCUIT_BREAKER: FilterFactory = FilterFactory {
    name: "CircuitBreaker",
    summary: "[Stops calling](protection.md#circuitbreaker) an upstream that fails.",
    example: "CircuitBreaker=users",
    role: Role::Ordinary,
    shortcut: Shortcut::InOrder(&["name"]),
    build,
};

/// Resilience4j's defaults. The failure rate is settled last.
const DEFAULTS: BreakerSettings = BreakerSettings {
    failure_rate: None,
    slow_rate: 1.0,
    consecutive_failures: None,
    slow_after: Duration::from_mins(1),
    window: 100,
    is_time_based: false,
    minimum_calls: 100,
    open_for: Duration::from_mins(1),
    trials: 10,
    longest_half_open: None,
};

/// Keys about Java's exceptions, events and health checks.
const JAVA_KEYS: [&str; 9] = [
    "registerHealthIndicator",
    "allowHealthIndicatorToFail",
    "eventConsumerBufferSize",
    "writableStackTraceEnabled",
    "recordExceptions",
    "ignoreExceptions",
    "recordFailurePredicate",
    "ignoreExceptionPredicate",
    "cancelRunningFuture",
];

#[derive(Clone, Copy)]
struct IsTimeBased(bool);

impl FromText for IsTimeBased {
    const EXPECTED: &str = "COUNT_BASED or TIME_BASED";

    fn parse(text: &str) -> Result<Self, Option<String>> {
        choice(
            text,
            &[("COUNT_BASED", Self(false)), ("TIME_BASED", Self(true))],
        )
    }
}

fn read_settings(section: &Section, base: &BreakerSettings) -> BreakerSettings {
    let count = |key, base| section.optional(key).map_or(base, NonZeroU32::get);
    // The next call finds the breaker half-open either way.
    section.optional::<bool>("automaticTransitionFromOpenToHalfOpenEnabled");
    BreakerSettings {
        failure_rate: section
            .optional("failureRateThreshold")
            .map(|Percent(rate)| rate)
            .or(base.failure_rate),
        slow_rate: section
            .or("slowCallRateThreshold", Percent(base.slow_rate))
            .0,
        consecutive_failures: section
            .optional("consecutiveFailures")
            .map(NonZeroU32::get)
            .or(base.consecutive_failures),
        slow_after: section.or("slowCallDurationThreshold", base.slow_after),
        window: count("slidingWindowSize", base.window),
        is_time_based: section
            .or("slidingWindowType", IsTimeBased(base.is_time_based))
            .0,
        minimum_calls: count("minimumNumberOfCalls", base.minimum_calls),
        open_for: section.or("waitDurationInOpenState", base.open_for),
        trials: count("permittedNumberOfCallsInHalfOpenState", base.trials),
        longest_half_open: nonzero(
            section,
            "maxWaitDurationInHalfOpenState",
            base.longest_half_open,
        ),
    }
}

fn read_time_limit(section: &Section, base: &Option<Duration>) -> Option<Duration> {
    nonzero(section, "timeoutDuration", *base)
}

fn nonzero(section: &Section, key: &str, base: Option<Duration>) -> Option<Duration> {
    section
        .optional(key)
        .or(base)
        .filter(|duration| !duration.is_zero())
}

/// The `configs` and `instances` of one Resilience4j module.
struct Named<T> {
    by_name: AHashMap<String, T>,
    default: T,
}

impl<T: Clone> Named<T> {
    fn read(module: &Section, built_in: T, read: fn(&Section, &T) -> T) -> Self {
        let mut named = Self {
            by_name: AHashMap::new(),
            default: built_in,
        };
        let mut configs = module.section("configs").subsections();
        configs.sort_by_key(|(name, section)| (*name != "default", section.has("baseConfig")));
        let config_names: Vec<_> = configs.iter().map(|(name, _)| *name).collect();
        for (name, section) in configs
            .into_iter()
            .chain(module.section("instances").subsections())
        {
            let base = section
                .optional::<String>("baseConfig")
                .unwrap_or_else(|| name.to_owned());
            if base != name && base != "default" && !named.by_name.contains_key(&base) {
                section
                    .error("baseConfig", format!("there is no config `{base}`"))
                    .hint(suggest(&base, config_names.iter().copied()));
            }
            let settings = read(&section, named.get(&base));
            for key in JAVA_KEYS
                .iter()
                .filter(|key| section.node(key).is_some() && key.contains("Exception"))
            {
                section.report().warning(
                    section.line_of(key),
                    format!("`{key}` is about Java's exceptions and is not used"),
                );
            }
            if name == "default" {
                named.default = settings.clone();
            }
            named.by_name.insert(name.to_owned(), settings);
        }
        named
    }

    fn get(&self, name: &str) -> &T {
        self.by_name.get(name).unwrap_or(&self.default)
    }
}

pub struct BreakerContext {
    settings: Named<BreakerSettings>,
    time_limits: Named<Option<Duration>>,
    /// The settings and line of each name that is in use.
    used: RefCell<AHashMap<String, (BreakerSettings, u32)>>,
}

impl LoadState for BreakerContext {
    fn read(file: &FileSections) -> Self {
        let root = file.root;
        let resilience = root.section("resilience4j");
        let settings = Named::read(
            &resilience.section("circuitbreaker"),
            DEFAULTS,
            read_settings,
        );
        let mut time_limits =
            Named::read(&resilience.section("timelimiter"), None, read_time_limit);
        for key in ["retry", "ratelimiter", "bulkhead", "thread-pool-bulkhead"]
            .iter()
            .filter(|key| resilience.section(key).lenient().is_present())
        {
            root.report().warning(
                resilience.line_of(key),
                format!("`resilience4j.{key}` is not used, here or by Spring's routes"),
            );
        }
        let spring = root
            .section("spring")
            .lenient()
            .section("cloud")
            .section("circuitbreaker")
            .section("resilience4j");
        if spring.or("disable-time-limiter", false) {
            time_limits = Named {
                by_name: AHashMap::new(),
                default: None,
            };
        }
        Self {
            settings,
            time_limits,
            used: RefCell::default(),
        }
    }
}

fn build(args: &Section, context: &BuildContext) -> Option<BuiltFilter> {
    let breakers = context.load_state::<BreakerContext>();
    let name = args.or("name", context.route.id.clone());
    let mut settings = read_settings(args, breakers.settings.get(&name));
    // A breaker that counts failures in a row must not trip on scattered ones, unless it is told to.
    settings.failure_rate = settings
        .failure_rate
        .or(settings.consecutive_failures.is_none().then_some(0.5));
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
    BuiltFilter::around(Guard {
        breaker: context.file.protection.breaker(&name),
        policy: Arc::new(Policy {
            settings,
            counts_server_errors: statuses.is_none() && !context.route.under_spring,
            statuses: statuses.unwrap_or_default(),
        }),
        time_limit: read_time_limit(args, breakers.time_limits.get(&name)),
        passes_listed_statuses: args.or("resumeWithoutError", false),
        fallback: context.forward(args, "fallbackUri"),
        replay_size: replay_size(args),
    })
}

struct Guard {
    breaker: Arc<Breaker>,
    policy: Arc<Policy>,
    time_limit: Option<Duration>,
    passes_listed_statuses: bool,
    fallback: Option<Forward>,
    replay_size: usize,
}

/// What a call is measured by. An answer that is still streaming keeps it.
struct Policy {
    settings: BreakerSettings,
    statuses: Vec<StatusCode>,
    counts_server_errors: bool,
}

impl Policy {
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

impl Guard {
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

impl Around for Guard {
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
            let took = (now - started)
                .saturating_sub(upload.map_or(Duration::ZERO, |upload| upload.waited(now)));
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
