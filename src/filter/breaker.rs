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
use super::{Kind, Part, Site};
use crate::config::{FromText, Percent, Section, Shortcut, choice, suggest};
use crate::limit::breaker::{Breaker, BreakerSettings};
use crate::limit::run_within;
use crate::message::{Around, BoxFuture, Failure, Next, Outcome, Replay, Request, headers};

pub const CIRCUIT_BREAKER: Kind = Kind { name: "CircuitBreaker", shortcut: Shortcut::InOrder(&["name"]), build };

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
        choice(text, &[("COUNT_BASED", Self(false)), ("TIME_BASED", Self(true))])
    }
}

fn read_settings(section: &Section, base: &BreakerSettings) -> BreakerSettings {
    let count = |key, base| section.optional(key).map_or(base, NonZeroU32::get);
    // The next call finds the breaker half-open either way.
    section.optional::<bool>("automaticTransitionFromOpenToHalfOpenEnabled");
    BreakerSettings {
        failure_rate: section.optional("failureRateThreshold").map(|Percent(rate)| rate).or(base.failure_rate),
        slow_rate: section.or("slowCallRateThreshold", Percent(base.slow_rate)).0,
        consecutive_failures: section
            .optional("consecutiveFailures")
            .map(NonZeroU32::get)
            .or(base.consecutive_failures),
        slow_after: section.or("slowCallDurationThreshold", base.slow_after),
        window: count("slidingWindowSize", base.window),
        is_time_based: section.or("slidingWindowType", IsTimeBased(base.is_time_based)).0,
        minimum_calls: count("minimumNumberOfCalls", base.minimum_calls),
        open_for: section.or("waitDurationInOpenState", base.open_for),
        trials: count("permittedNumberOfCallsInHalfOpenState", base.trials),
        longest_half_open: nonzero(section, "maxWaitDurationInHalfOpenState", base.longest_half_open),
    }
}

fn read_time_limit(section: &Section, base: &Option<Duration>) -> Option<Duration> {
    nonzero(section, "timeoutDuration", *base)
}

fn nonzero(section: &Section, key: &str, base: Option<Duration>) -> Option<Duration> {
    section.optional(key).or(base).filter(|duration| !duration.is_zero())
}

/// The `configs` and `instances` of one Resilience4j module.
struct Named<T> {
    by_name: AHashMap<String, T>,
    default: T,
}

impl<T: Clone> Named<T> {
    fn read(module: &Section, built_in: T, read: fn(&Section, &T) -> T) -> Self {
        let mut named = Self { by_name: AHashMap::new(), default: built_in };
        let mut configs = module.section("configs").subsections();
        configs.sort_by_key(|(name, section)| (*name != "default", section.has("baseConfig")));
        let config_names: Vec<_> = configs.iter().map(|(name, _)| *name).collect();
        for (name, section) in configs.into_iter().chain(module.section("instances").subsections()) {
            let base = section.optional::<String>("baseConfig").unwrap_or_else(|| name.to_owned());
            if base != name && base != "default" && !named.by_name.contains_key(&base) {
                section
                    .error("baseConfig", format!("there is no config `{base}`"))
                    .hint(suggest(&base, config_names.iter().copied()));
            }
            let settings = read(&section, named.get(&base));
            for key in JAVA_KEYS.iter().filter(|key| section.node(key).is_some() && key.contains("Exception")) {
                section
                    .report()
                    .warning(section.line_of(key), format!("`{key}` is about Java's exceptions and is not used"));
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

impl BreakerContext {
    pub fn read(root: &Section) -> Self {
        let resilience = root.section("resilience4j");
        let settings = Named::read(&resilience.section("circuitbreaker"), DEFAULTS, read_settings);
        let mut time_limits = Named::read(&resilience.section("timelimiter"), None, read_time_limit);
        for key in ["retry", "ratelimiter", "bulkhead", "thread-pool-bulkhead"]
            .iter()
            .filter(|key| resilience.section(key).lenient().is_present())
        {
            root.report().warning(
                resilience.line_of(key),
                format!("`resilience4j.{key}` is not used, here or by Spring's routes"),
            );
        }
        let spring =
            root.section("spring").lenient().section("cloud").section("circuitbreaker").section("resilience4j");
        if spring.or("disable-time-limiter", false) {
            time_limits = Named { by_name: AHashMap::new(), default: None };
        }
        Self { settings, time_limits, used: RefCell::default() }
    }
}

fn build(args: &Section, site: &Site) -> Option<Part> {
    let context = &site.file.breakers;
    let name = args.or("name", site.route.id.clone());
    let mut settings = read_settings(args, context.settings.get(&name));
    // A breaker that counts failures in a row must not trip on scattered ones, unless it is told to.
    settings.failure_rate = settings.failure_rate.or(settings.consecutive_failures.is_none().then_some(0.5));
    let mut used = context.used.borrow_mut();
    let (first, line) = used.entry(name.clone()).or_insert_with(|| (settings.clone(), args.line_of("name")));
    if *first != settings {
        let hint = format!("put them under `resilience4j.circuitbreaker.instances.{name}`, or use another `name`");
        args.error("name", format!("the breaker `{name}` has other settings on line {line}")).hint(hint);
    }
    let statuses: Option<Vec<StatusCode>> = args.optional("statusCodes");
    Part::around(Guard {
        breaker: site.file.protection.breakers.get_or_insert_with(name.clone(), || Breaker::new(&name)),
        settings,
        time_limit: read_time_limit(args, context.time_limits.get(&name)),
        counts_server_errors: statuses.is_none() && !site.route.under_spring,
        statuses: statuses.unwrap_or_default(),
        passes_listed_statuses: args.or("resumeWithoutError", false),
        fallback: site.forward(args, "fallbackUri"),
        replay_size: replay_size(args),
    })
}

struct Guard {
    breaker: Arc<Breaker>,
    settings: BreakerSettings,
    time_limit: Option<Duration>,
    statuses: Vec<StatusCode>,
    counts_server_errors: bool,
    passes_listed_statuses: bool,
    fallback: Option<Forward>,
    replay_size: usize,
}

impl Around for Guard {
    fn call<'a>(&'a self, request: &'a mut Request, next: Next<'a>) -> BoxFuture<'a, Outcome> {
        Box::pin(async move {
            let started = Instant::now();
            let permit = match (self.breaker.admit(&self.settings, started), &self.fallback) {
                (Ok(permit), _) => permit,
                (Err(_), Some(fallback)) => {
                    return fallback.fall_back(Failure::BreakerOpen, request, next.router).await;
                }
                (Err(wait), None) => {
                    request.ctx.answer_headers.push(headers::retry_after(wait));
                    return Err(Failure::BreakerOpen);
                }
            };
            let fallback = self.fallback.as_ref().map(|fallback| (fallback, Replay::record(request, self.replay_size)));
            let was_refused = request.ctx.was_refused();
            let outcome = match self.time_limit {
                Some(limit) => run_within(limit, request, next).await,
                None => next.run(request).await,
            };
            let fault = match &outcome {
                // What the client or a limiter did says nothing about the upstream, so the permit goes unreported.
                _ if request.ctx.was_refused() != was_refused => return outcome,
                Err(failure) if !failure.is_upstream_fault() && *failure != Failure::BreakerOpen => return outcome,
                Err(failure) => Some(*failure),
                Ok(response) => {
                    self.statuses.contains(&response.status).then_some(Failure::UpstreamStatus(response.status))
                }
            };
            let is_server_error =
                self.counts_server_errors && outcome.as_ref().is_ok_and(|response| response.status.is_server_error());
            let now = Instant::now();
            permit.report(&self.settings, fault.is_some() || is_server_error, now - started, now);
            match (fault, fallback) {
                (Some(fault), Some((fallback, replay))) if replay.rewind(request) => {
                    drop(outcome);
                    fallback.fall_back(fault, request, next.router).await
                }
                (Some(fault), _) if !self.passes_listed_statuses => Err(fault),
                _ => outcome,
            }
        })
    }
}
