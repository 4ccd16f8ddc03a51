//! The response headers of Spring's `RequestRateLimiter`.

use http::{HeaderName, HeaderValue};

use crate::config::Section;
use crate::filter::header::Writable;
use crate::limit::algorithm::Limit;
use crate::limit::{Amount, Micros};

#[derive(Clone)]
pub struct SpringHeaders {
    remaining: HeaderName,
    rate: HeaderName,
    burst: HeaderName,
    cost: HeaderName,
}

impl SpringHeaders {
    /// `None` if they are switched off.
    pub fn read(section: &Section) -> Option<Self> {
        let name = |key, default| {
            let default = Writable(HeaderName::from_static(default));
            section.or(key, default).0
        };
        let headers = Self {
            remaining: name("remaining-header", "x-ratelimit-remaining"),
            rate: name("replenish-rate-header", "x-ratelimit-replenish-rate"),
            burst: name("burst-capacity-header", "x-ratelimit-burst-capacity"),
            cost: name("requested-tokens-header", "x-ratelimit-requested-tokens"),
        };
        section.or("include-headers", true).then_some(headers)
    }

    /// Of several limiters, the first writes them, and so does each that is tighter than those before it.
    pub fn write(
        &self,
        headers: &mut Vec<(HeaderName, HeaderValue)>,
        limit: &Limit,
        cost: Amount,
        remaining: Option<u64>,
        is_tightest: bool,
    ) {
        if !is_tightest && headers.iter().any(|(name, _)| *name == self.remaining) {
            return;
        }
        let [interval, _] = limit.parameters(Micros::ZERO);
        let mut push = |name: &HeaderName, value: f64| {
            headers.push((name.clone(), HeaderValue::from(value.round() as i64)));
        };
        // Spring reports -1 tokens when it could not count.
        push(&self.remaining, remaining.map_or(-1.0, |left| left as f64));
        push(&self.rate, Micros::SECOND.0 / interval);
        push(&self.burst, limit.capacity().0);
        push(&self.cost, cost.0);
    }
}
