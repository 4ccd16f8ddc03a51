//! Reads a breaker's settings, from its arguments and from the file's `resilience4j` section.

use std::cell::RefCell;
use std::num::NonZeroU32;
use std::time::Duration;

use ahash::AHashMap;

use crate::breaker::{BreakerSettings, WindowKind};
use crate::config::{FromText, Percent, Section, choice, choice_name, suggest};
use crate::filter::{FileSections, LoadState};

/// Resilience4j's defaults. The failure rate is settled last.
const DEFAULTS: BreakerSettings = BreakerSettings {
    failure_rate: None,
    slow_rate: 1.0,
    consecutive_failures: None,
    slow_after: Duration::from_mins(1),
    window: 100,
    window_kind: WindowKind::Calls,
    minimum_calls: 100,
    open_for: Duration::from_mins(1),
    trials: 10,
    max_half_open: None,
};

pub const DEFAULT_FAILURE_RATE: f64 = 0.5;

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

const WINDOW_KINDS: &[(&str, WindowKind)] = &[
    ("COUNT_BASED", WindowKind::Calls),
    ("TIME_BASED", WindowKind::Seconds),
];

impl FromText for WindowKind {
    const EXPECTED: &str = "COUNT_BASED or TIME_BASED";

    fn parse(text: &str) -> Result<Self, Option<String>> {
        choice(text, WINDOW_KINDS)
    }

    fn to_text(&self) -> Option<String> {
        choice_name(self, WINDOW_KINDS)
    }
}

pub fn read_settings(section: &Section, base: &BreakerSettings) -> BreakerSettings {
    let count = |key, base| section.count_or(key, base);
    // The next call finds the breaker half-open either way.
    section.optional::<bool>("automaticTransitionFromOpenToHalfOpenEnabled");
    section.describe_default(
        "failureRateThreshold",
        "50%, unless `consecutiveFailures` is set",
    );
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
        window_kind: section.or("slidingWindowType", base.window_kind),
        minimum_calls: count("minimumNumberOfCalls", base.minimum_calls),
        open_for: section.or("waitDurationInOpenState", base.open_for),
        trials: count("permittedNumberOfCallsInHalfOpenState", base.trials),
        max_half_open: nonzero(
            section,
            "maxWaitDurationInHalfOpenState",
            base.max_half_open,
        ),
    }
}

pub fn read_time_limit(section: &Section, base: &Option<Duration>) -> Option<Duration> {
    nonzero(section, "timeoutDuration", *base)
}

fn nonzero(section: &Section, key: &str, base: Option<Duration>) -> Option<Duration> {
    section
        .optional(key)
        .or(base)
        .filter(|duration| !duration.is_zero())
}

/// The `configs` and `instances` of one Resilience4j module.
pub struct NamedSettings<T> {
    by_name: AHashMap<String, T>,
    default: T,
}

impl<T: Clone> NamedSettings<T> {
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

    pub fn get(&self, name: &str) -> &T {
        self.by_name.get(name).unwrap_or(&self.default)
    }
}

pub struct BreakerContext {
    pub settings: NamedSettings<BreakerSettings>,
    pub time_limits: NamedSettings<Option<Duration>>,
    /// The settings and line of each name that is in use.
    pub used: RefCell<AHashMap<String, (BreakerSettings, u32)>>,
}

impl LoadState for BreakerContext {
    fn read(file: &FileSections) -> Self {
        let root = file.root;
        let resilience = root.section("resilience4j");
        let settings = NamedSettings::read(
            &resilience.section("circuitbreaker"),
            DEFAULTS,
            read_settings,
        );
        let mut time_limits =
            NamedSettings::read(&resilience.section("timelimiter"), None, read_time_limit);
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
            time_limits = NamedSettings {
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
