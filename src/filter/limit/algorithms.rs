//! Each algorithm's own arguments.

use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use super::args::{LimitReader, at_least_a_millisecond, stated_duration};
use crate::config::Rate;
use crate::limit::algorithm::{Concurrency, LeakyBucket, Quota, SlidingWindow, TokenBucket};
use crate::limit::{Amount, Micros};

pub const BUCKET: LimitReader = LimitReader {
    inherited: &["rate"],
    read: |args| {
        let rate = args.required::<Rate>("rate");
        let burst = args.optional("burst");
        args.describe_default("burst", "the number in `rate`");
        let rate = rate?;
        let burst = burst.unwrap_or(Amount(rate.count).floor().max(Amount::ONE));
        Some(Arc::new(TokenBucket::new(rate, burst)))
    },
};

pub const PERMITS: LimitReader = LimitReader {
    inherited: &["permits", "timeout"],
    read: |args| {
        let permits = args.count_or("permits", 10);
        let period = args.or("timeout", Duration::from_secs(1));
        let rate = Rate {
            count: permits.into(),
            period: at_least_a_millisecond(period, args, "timeout")?,
        };
        Some(Arc::new(TokenBucket::new(rate, permits.into())))
    },
};

pub const QUEUE: LimitReader = LimitReader {
    inherited: &["rate"],
    read: |args| {
        let rate = args.required::<Rate>("rate");
        let places = args.optional::<u32>("capacity");
        args.describe_default("capacity", "one second's worth");
        let rate = rate?;
        let per_second = Amount(Micros::SECOND.0 / rate.interval());
        let places = places.map_or(per_second.ceil(), Amount::from);
        Some(Arc::new(LeakyBucket { rate, places }))
    },
};

pub const WINDOW: LimitReader = LimitReader {
    inherited: &["limit", "window"],
    read: |args| {
        let limit = args.required("limit");
        let window = stated_duration(args, "window");
        Some(Arc::new(SlidingWindow {
            limit: limit?,
            window: window?,
        }))
    },
};

pub const PERIOD: LimitReader = LimitReader {
    inherited: &["limit", "period", "timezone"],
    read: |args| {
        let limit = args.required("limit");
        let period = args.required("period");
        let zone = args.or("timezone", jiff::tz::TimeZone::UTC);
        Some(Arc::new(Quota::new(limit?, period?, zone)))
    },
};

pub const SLOTS: LimitReader = LimitReader {
    inherited: &["max"],
    read: |args| {
        let max = args.required::<NonZeroU32>("max")?.get().into();
        Some(Arc::new(Concurrency { max }))
    },
};
