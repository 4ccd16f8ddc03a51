//! A limiter's own limit, or one of its overrides, with the limits that are derived from it.

use std::sync::Arc;

use compact_str::{CompactString, format_compact};

use crate::limit::algorithm::Limit;
use crate::limit::{Amount, BucketId};
use crate::message::{Key, LimitLabel, headers};

/// An adaptive limiter slows its rate in this many steps.
const STEPS: u32 = 10;

#[derive(Clone)]
pub struct Tier {
    /// The name that its buckets go by.
    pub bucket_name: CompactString,
    pub full: LabelledLimit,
    pub grace: Option<Limit>,
    /// For an adaptive limiter: the limit at one tenth of its rate, two tenths and so on.
    slowed: Vec<LabelledLimit>,
}

#[derive(Clone)]
pub struct LabelledLimit {
    pub limit: Limit,
    pub label: Arc<LimitLabel>,
}

#[derive(Clone, Copy)]
pub struct TierOptions {
    pub grace: Option<Amount>,
    pub dry_run: bool,
    pub is_adaptive: bool,
}

/// The `q` of a policy.
fn quota_of(policy: &str) -> Option<u64> {
    policy.strip_prefix("q=")?.split(';').next()?.parse().ok()
}

pub fn label(name: &str, limit: String, policy: &str, dry_run: bool) -> Arc<LimitLabel> {
    let printable =
        percent_encoding::utf8_percent_encode(name, percent_encoding::CONTROLS).to_string();
    let quoted_name = format!(
        "\"{}\"",
        printable.replace('\\', "\\\\").replace('"', "\\\"")
    );
    let policy_header = headers::text_value(&format!("{quoted_name};{policy}"));
    Arc::new(LimitLabel {
        name: name.to_owned(),
        limit: limit + if dry_run { " (dry run)" } else { "" },
        quoted_name,
        policy_header,
        quota: quota_of(policy).unwrap_or(0),
    })
}

/// For an override that has buckets of its own.
pub fn own_bucket_name(limiter: &str, suffix: &str) -> CompactString {
    format_compact!("{limiter}~{suffix}")
}

impl Tier {
    pub fn new(name: &str, bucket_name: CompactString, limit: Limit, options: TierOptions) -> Self {
        let labelled = |limit: Limit| LabelledLimit {
            label: label(name, limit.to_string(), &limit.policy(), options.dry_run),
            limit,
        };
        let mut slowed = Vec::new();
        if options.is_adaptive {
            for step in 1..STEPS {
                let factor = f64::from(step) / f64::from(STEPS);
                slowed.extend(limit.slowed(factor).map(labelled));
            }
        }
        Self {
            bucket_name,
            grace: options.grace.map(|amount| limit.grace(amount)),
            slowed,
            full: labelled(limit),
        }
    }

    /// The limit for an upstream whose `health` is from 0 to 1.
    pub fn at_health(&self, health: f64) -> &LabelledLimit {
        let step = (health * f64::from(STEPS)).round() as usize;
        self.slowed.get(step.max(1) - 1).unwrap_or(&self.full)
    }

    /// Whether this is its limit in words, at any health.
    pub fn has_label(&self, limit: &str) -> bool {
        let mut all = self.slowed.iter().chain([&self.full]);
        all.any(|each| each.label.limit == limit)
    }

    pub fn bucket_id(&self, key: Key) -> BucketId {
        BucketId {
            kind: self.full.limit.kind(),
            limiter: self.bucket_name.clone(),
            key,
        }
    }

    pub fn grace_id(&self, grace: &Limit, key: &Key) -> BucketId {
        let tag = self.full.limit.kind().tag();
        BucketId {
            kind: grace.kind(),
            limiter: format_compact!("{}~{tag}-grace", self.bucket_name),
            key: key.clone(),
        }
    }
}
