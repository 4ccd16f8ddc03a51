//! One `gw-flow` rule.
//!
//! | The rule | Its limiter |
//! |---|---|
//! | `grade: 0` | ConcurrencyLimit of `count` |
//! | `controlBehavior: 2` | LeakyBucket, with the places that `maxQueueingTimeoutMs` has time for |
//! | with a `burst` | TokenBucket that holds `count + burst` |
//! | otherwise | SlidingWindow. Sentinel adds no token until an interval has passed, so a TokenBucket would admit more |

use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use http::HeaderName;

use crate::config::{Node, Rate, Report, Section, WholeMatch, same_name, try_any};
use crate::limit::Amount;
use crate::limit::algorithm::{Concurrency, LeakyBucket, Limit, SlidingWindow, TokenBucket};
use crate::message::{Failure, KeySpec, RegexBudget, Request};

const GRADE_IN_FLIGHT: u32 = 0;
const GRADE_RATE: u32 = 1;
/// Sentinel refuses at once for every other behaviour.
const BEHAVIOR_PACE: u32 = 2;
const MODE_API_GROUP: u32 = 1;
const DEFAULT_MAX_QUEUEING_MS: u32 = 500;

const RULE_FIELDS: [&str; 9] = [
    "resource",
    "resourceMode",
    "grade",
    "count",
    "intervalSec",
    "burst",
    "controlBehavior",
    "maxQueueingTimeoutMs",
    "paramItem",
];
const PARAMETER_FIELDS: [&str; 4] = ["parseStrategy", "fieldName", "pattern", "matchStrategy"];
const MAX_TYPO_EDITS: usize = 2;

pub struct FlowRule {
    pub resource: String,
    /// Sets it apart from the resource's other rules, whatever its `count` and their order: `ip-60s`.
    pub tag: String,
    pub is_for_group: bool,
    pub line: u32,
    pub limit: Limit,
    pub key: KeySpec,
    pub parameter: Option<Arc<Parameter>>,
}

impl FlowRule {
    /// Other fields pass, since the dashboard adds its own.
    pub fn read(node: &Node, report: &Report) -> Option<Self> {
        let rule = Section::of("a Sentinel rule", node, report).lenient();
        warn_of_misspellings(&rule, &RULE_FIELDS);
        warn_of_misspellings(&rule.section("paramItem"), &PARAMETER_FIELDS);
        let resource = rule.required("resource");
        let limit = read_limit(&rule);
        let parameter = if rule.has("paramItem") {
            Some(Parameter::read(&rule.section("paramItem"))?)
        } else {
            None
        };
        let key = match &parameter {
            Some(parameter) => parameter.field.key(),
            None => "route".to_owned(),
        };
        let Ok(key) = key.parse() else {
            rule.error("paramItem", "`fieldName` cannot be used as a key");
            return None;
        };
        Some(Self {
            resource: resource?,
            tag: tag_of(&rule, parameter.as_ref()),
            is_for_group: rule.or("resourceMode", 0) == MODE_API_GROUP,
            line: node.line,
            limit: limit?,
            key,
            parameter: parameter.map(Arc::new),
        })
    }
}

/// Sentinel ignores such a field too, and the limit is then not the one that was meant.
fn warn_of_misspellings(section: &Section, known: &[&str]) {
    for (key, line) in section.unasked() {
        if known.iter().any(|name| same_name(name, key)) {
            continue;
        }
        // `interval` is the dashboard's, which it turns into `intervalSec` when it pushes a rule.
        let is_meant = |name: &&&str| {
            let is_close = strsim::damerau_levenshtein(key, name) <= MAX_TYPO_EDITS;
            let is_interval = key == "interval" && **name == "intervalSec";
            (is_close || is_interval) && !section.has(name)
        };
        if let Some(meant) = known.iter().find(is_meant) {
            section
                .report()
                .warning(line, format!("as in Sentinel, `{key}` is ignored"))
                .hint(format!("did you mean `{meant}`?"));
        }
    }
}

fn tag_of(rule: &Section, parameter: Option<&Parameter>) -> String {
    let mut parts = Vec::new();
    if let Some(parameter) = parameter {
        parts.push(parameter.field.key());
        // The pattern may be a caller's key, and the name is in every response.
        if let Some(pattern) = rule.section("paramItem").optional::<String>("pattern") {
            parts.push(blake3::hash(pattern.as_bytes()).to_hex()[..4].to_owned());
        }
    }
    if rule.or("grade", GRADE_RATE) == GRADE_IN_FLIGHT {
        parts.push("concurrent".to_owned());
    } else {
        parts.push(format!("{}s", rule.or("intervalSec", NonZeroU32::MIN)));
    }
    parts.join("-")
}

fn read_limit(rule: &Section) -> Option<Limit> {
    let grade = rule.or("grade", GRADE_RATE);
    let seconds = rule.or("intervalSec", NonZeroU32::MIN).get();
    let period = Duration::from_secs(seconds.into());
    let burst = rule.or("burst", 0_u32);
    let is_paced = rule.or("controlBehavior", 0) == BEHAVIOR_PACE;
    // Sentinel drops the fraction.
    let count = rule.required::<f64>("count")?.floor();
    if !(0.0..=f64::from(u32::MAX)).contains(&count) {
        rule.error("count", format!("`count` must be from 0 to {}", u32::MAX));
        return None;
    }
    let rate = Rate { count, period };
    let window = SlidingWindow {
        limit: Amount(count),
        window: period,
    };
    Some(match grade {
        GRADE_IN_FLIGHT | GRADE_RATE if count == 0.0 => Arc::new(window),
        GRADE_IN_FLIGHT => Arc::new(Concurrency { max: Amount(count) }),
        GRADE_RATE if is_paced => {
            let max_wait = rule.or("maxQueueingTimeoutMs", DEFAULT_MAX_QUEUEING_MS);
            let places = (f64::from(max_wait) * count / (f64::from(seconds) * 1000.0)).floor();
            Arc::new(LeakyBucket {
                rate,
                places: Amount(places),
            })
        }
        GRADE_RATE if burst > 0 => {
            Arc::new(TokenBucket::new(rate, Amount(count + f64::from(burst))))
        }
        GRADE_RATE => Arc::new(window),
        _ => {
            rule.error(
                "grade",
                "`grade` must be 1 for a rate, or 0 for requests in flight",
            );
            return None;
        }
    })
}

/// `paramItem`: each value of one field of the request is counted apart.
pub struct Parameter {
    field: Field,
    pattern: ValuePattern,
}

enum Field {
    Address,
    Header(HeaderName),
    Query(String),
    Cookie(String),
}

enum ValuePattern {
    Any,
    Whole(WholeMatch),
    Contains(String),
}

impl Parameter {
    fn read(item: &Section) -> Option<Self> {
        let field = Field::read(item);
        let pattern = ValuePattern::read(item);
        Some(Self {
            field: field?,
            pattern: pattern?,
        })
    }

    /// Whether the request is counted. Sentinel looks at the first value. Here any will do, since a backend may read the last.
    pub fn matches(&self, request: &Request) -> Result<bool, Failure> {
        let matches = |value: &str| self.pattern.matches(value, &request.ctx.regex_budget);
        let matches_bytes = |value: &[u8]| matches(&String::from_utf8_lossy(value));
        match &self.field {
            Field::Address => matches(&request.ctx.client_ip.to_canonical().to_string()),
            Field::Header(name) => try_any(request.header_lines(name), |line| {
                matches_bytes(line.as_bytes())
            }),
            Field::Query(name) => try_any(request.query(name), |value| matches(&value)),
            Field::Cookie(name) => try_any(request.cookies(name), matches_bytes),
        }
    }
}

impl Field {
    fn read(item: &Section) -> Option<Self> {
        match item.or("parseStrategy", 0_u32) {
            0 => Some(Self::Address),
            1 => Some(Self::Header(http::header::HOST)),
            2 => item.required("fieldName").map(Self::Header),
            3 => item.required("fieldName").map(Self::Query),
            4 => item.required("fieldName").map(Self::Cookie),
            _ => {
                item.error("parseStrategy", "`parseStrategy` must be from 0 to 4")
                    .hint("0 is the address, 1 the host, 2 a header, 3 the query and 4 a cookie");
                None
            }
        }
    }

    fn key(&self) -> String {
        match self {
            Self::Address => "ip".to_owned(),
            Self::Header(name) => format!("header:{name}"),
            Self::Query(name) => format!("query:{name}"),
            Self::Cookie(name) => format!("cookie:{name}"),
        }
    }
}

impl ValuePattern {
    fn read(item: &Section) -> Option<Self> {
        let pattern = item.or("pattern", String::new());
        if pattern.is_empty() {
            return Some(Self::Any);
        }
        match item.or("matchStrategy", 0_u32) {
            0 => Some(Self::Whole(WholeMatch::Literal(pattern))),
            2 => item.required("pattern").map(Self::Whole),
            3 => Some(Self::Contains(pattern)),
            other => {
                let message = format!(
                    "as in Sentinel, `matchStrategy` {other} ignores `pattern` and limits every value"
                );
                item.report()
                    .warning(item.line_of("matchStrategy"), message)
                    .hint("use 0 for an exact value, 2 for a regular expression or 3 for a part");
                Some(Self::Any)
            }
        }
    }

    fn matches(&self, value: &str, budget: &RegexBudget) -> Result<bool, Failure> {
        match self {
            Self::Any => Ok(true),
            Self::Whole(pattern) => pattern.is_match(value, budget),
            Self::Contains(part) => Ok(value.contains(part)),
        }
    }
}
