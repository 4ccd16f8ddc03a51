//! A limiter as it is read, before it has its name.

use std::cell::RefCell;
use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use ahash::AHashMap;

use super::args::{LimitReader, stated_duration};
use super::cost::Cost;
use super::overrides::Overrides;
use super::plans::Counts;
use super::rule::{Absent, Banning, Condition, Rule};
use super::spring_context::SpringContext;
use super::spring_headers::SpringHeaders;
use super::tier::{Tier, TierOptions, own_bucket_name};
use crate::config::Section;
use crate::filter::fallback::Forward;
use crate::filter::{BuildContext, FileSections, LoadState};
use crate::limit::algorithm::{AlgorithmKind, Limit, SlidingWindow};
use crate::limit::{Amount, Micros};
use crate::message::KeySpec;
use crate::shedding::Adaptive;

pub struct LimitContext {
    pub(super) spring: SpringContext,
    /// What the first limiter of each name and kind has said.
    named: RefCell<AHashMap<(String, AlgorithmKind), DeclaredLimiter>>,
}

struct DeclaredLimiter {
    line: u32,
    limit: String,
    overrides: String,
    /// These two have buckets of their own, so they bind only the limiters that have them.
    grace: Option<Amount>,
    strikes: Option<String>,
}

impl LoadState for LimitContext {
    fn read(file: &FileSections) -> Self {
        Self {
            spring: SpringContext::read(file.root, file.gateway),
            named: RefCell::default(),
        }
    }
}

pub struct Draft {
    pub name: Option<String>,
    line: u32,
    limit: Limit,
    overrides: Overrides<Limit>,
    grace: Option<NonZeroU32>,
    cost: Cost,
    dry_run: bool,
    fallback: Option<Forward>,
    banning: Option<Banning>,
    key: KeySpec,
    condition: Option<Condition>,
    pub(super) absent: Absent,
    pub(super) status: http::StatusCode,
    pub(super) spring_headers: Option<SpringHeaders>,
    /// Scales the rate down.
    pub adaptive: Option<Arc<Adaptive>>,
}

impl Draft {
    pub fn read(reader: &LimitReader, args: &Section, context: &BuildContext) -> Option<Self> {
        Self::read_with_key(reader, None, args, context)
    }

    /// A key that is given takes the place of the `key` argument.
    pub(super) fn read_with_key(
        reader: &LimitReader,
        key: Option<KeySpec>,
        args: &Section,
        context: &BuildContext,
    ) -> Option<Self> {
        let limit = (reader.read)(args);
        args.describe_default("key", "`client`");
        let key = key
            .or(context.key(args, "key"))
            .unwrap_or_else(|| context.resolve_client(KeySpec::client()));
        let name = args.optional("name");
        args.describe_default("name", "the route's id");
        let grace = args.or("grace", 0_u32);
        let dry_run = args.or("dry-run", false);
        let overrides = Overrides::read(reader, &key, args, context);
        let banning = read_ban(&key, args);
        let fallback = context.forward(args, "fallbackUri");
        Some(Self {
            name,
            line: args.line_of("name"),
            limit: limit?,
            overrides,
            grace: NonZeroU32::new(grace),
            cost: Cost::ONE,
            dry_run,
            fallback,
            banning,
            key,
            condition: None,
            absent: Absent::UseAddress,
            status: http::StatusCode::TOO_MANY_REQUESTS,
            spring_headers: None,
            adaptive: None,
        })
    }

    /// One that is not written as a filter, and so has none of the arguments.
    pub fn conditional(
        name: String,
        line: u32,
        limit: Limit,
        key: KeySpec,
        condition: Option<Condition>,
    ) -> Self {
        Self {
            name: Some(name),
            line,
            limit,
            overrides: Overrides::default(),
            grace: None,
            cost: Cost::ONE,
            dry_run: false,
            fallback: None,
            banning: None,
            key,
            condition,
            absent: Absent::UseAddress,
            status: http::StatusCode::TOO_MANY_REQUESTS,
            spring_headers: None,
            adaptive: None,
        }
    }

    pub(super) fn costing(self, cost: Cost, args: &Section, key: &str) -> Self {
        if self.grace.is_some() && cost.lacks_reserve() {
            args.error(
                "grace",
                "`grace` counts requests, so it needs a `cost` with a `reserve`",
            );
        }
        let capacity = self.limit.capacity();
        if capacity.is_positive() && Amount::from(cost.up_front()) > capacity {
            args.error(
                key,
                format!("`{key}` is more than the bucket holds, so no request could pass"),
            );
        }
        Self { cost, ..self }
    }

    /// In tokens.
    fn grace(&self) -> Option<Amount> {
        self.grace
            .map(|grace| Amount::from(grace.get()) * f64::from(self.cost.up_front()))
    }

    fn check_same_name(&self, name: &str, context: &BuildContext) {
        let limit = self.limit.to_string();
        let overrides = self.overrides.identity();
        let limits = context.load_state::<LimitContext>();
        let mut named = limits.named.borrow_mut();
        let own = || DeclaredLimiter {
            line: self.line,
            limit: limit.clone(),
            overrides: overrides.clone(),
            grace: None,
            strikes: None,
        };
        let first = named
            .entry((name.to_owned(), self.limit.kind()))
            .or_insert_with(own);
        let strikes = self
            .banning
            .as_ref()
            .map(|banning| banning.strikes.to_string());
        let difference = if first.limit != limit {
            format!("is `{limit}` here but `{}`", first.limit)
        } else if first.overrides != overrides {
            "has other `overrides` or another `by`".to_owned()
        } else if self
            .grace()
            .is_some_and(|grace| *first.grace.get_or_insert(grace) != grace)
        {
            "has another `grace` x `cost`".to_owned()
        } else if strikes
            .is_some_and(|strikes| *first.strikes.get_or_insert_with(|| strikes.clone()) != strikes)
        {
            "has a `ban` with another `after` or `within`".to_owned()
        } else {
            return;
        };
        context
            .file
            .report
            .error(
                self.line,
                format!("the limiter `{name}` {difference} on line {}", first.line),
            )
            .hint("limiters with one name share their buckets, so give them one limit");
    }

    pub fn finish(mut self, context: &BuildContext) -> Rule {
        let name = self.name.take().unwrap_or_default();
        self.check_same_name(&name, context);
        let options = TierOptions {
            grace: self.grace(),
            dry_run: self.dry_run,
            is_adaptive: self.adaptive.is_some(),
        };
        let counts = Counts::new(&name, &self.limit, &self.overrides);
        let are_plans = self.overrides.are_plans;
        let can_be_plans = self.overrides.by().is_some_and(KeySpec::can_be_plan);
        if can_be_plans && !are_plans && self.limit.kind() == AlgorithmKind::Quota {
            context.file.protection.limits.expect_former_counts();
        }
        let tier = |limit, suffix: Option<&str>| {
            let bucket_name = match suffix {
                Some(suffix) => (counts.name_for(&limit).filter(|_| are_plans))
                    .unwrap_or_else(|| own_bucket_name(&name, suffix)),
                None => name.as_str().into(),
            };
            Tier::new(&name, bucket_name, limit, options)
        };
        Rule {
            base: tier(self.limit, None),
            overrides: self.overrides.map(tier),
            decisions: context.file.protection.decision_counters(&name),
            charged: context.file.protection.cost_counters(&name),
            counts,
            name: name.as_str().into(),
            key: self.key,
            condition: self.condition,
            absent: self.absent,
            cost: self.cost.up_front().into(),
            pricing: self.cost,
            dry_run: self.dry_run,
            status: self.status,
            fallback: self.fallback,
            banning: self.banning,
            spring_headers: self.spring_headers,
            adaptive: self.adaptive,
        }
    }

    /// The time that an empty bucket takes to fill.
    fn memory(&self) -> f64 {
        let [first, _] = self.limit.parameters(Micros::ZERO);
        match self.limit.kind() {
            AlgorithmKind::TokenBucket => first * self.limit.capacity().0,
            _ => first,
        }
    }
}

/// Names the limiters that have no name after their route: `users`, then `users#2` for a second of one kind.
/// The one with the longest memory comes first, so that adding or moving a quick limit leaves a daily one its buckets.
pub fn name_drafts(mut drafts: Vec<&mut Draft>, route: &str) {
    drafts.retain(|draft| draft.name.is_none());
    drafts.sort_by(|a, b| {
        (a.limit.kind() as u8)
            .cmp(&(b.limit.kind() as u8))
            .then(b.memory().total_cmp(&a.memory()))
    });
    for same_kind in drafts.chunk_by_mut(|a, b| a.limit.kind() == b.limit.kind()) {
        for (draft, number) in same_kind.iter_mut().zip(1..) {
            draft.name = Some(if number == 1 {
                route.to_owned()
            } else {
                format!("{route}#{number}")
            });
        }
    }
}

fn read_ban(key: &KeySpec, args: &Section) -> Option<Banning> {
    let ban = args.section("ban");
    if !ban.is_present() {
        return None;
    }
    if key.is_shared_by_all() {
        args.error(
            "ban",
            "this key is shared by all callers, so a ban would lock everyone out",
        );
    }
    let within = if ban.has("within") {
        stated_duration(&ban, "within")
    } else {
        Some(ban.or("within", Duration::from_mins(1)))
    };
    let after = ban.required::<NonZeroU32>("after");
    let duration = stated_duration(&ban, "for");
    Some(Banning {
        strikes: Arc::new(SlidingWindow {
            limit: (after?.get() - 1).into(),
            window: within?,
        }),
        duration: duration?,
    })
}
