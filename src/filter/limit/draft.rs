//! A limiter as it is read, before it has its name.

use std::cell::RefCell;
use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use ahash::AHashMap;

use super::overrides::Overrides;
use super::rule::{Absent, Banning, Rule, Tier};
use super::spring::{SpringContext, SpringHeaders};
use super::{Shape, stated_duration};
use crate::config::Section;
use crate::filter::Site;
use crate::filter::fallback::Forward;
use crate::limit::adaptive::Adaptive;
use crate::limit::algorithm::{Kind, Limit, SlidingWindow};
use crate::message::KeySpec;

pub struct LimitContext {
    pub(super) spring: SpringContext,
    /// The limit and line of each name that is in use.
    named: RefCell<AHashMap<(String, Kind), (String, u32)>>,
}

impl LimitContext {
    pub fn read(root: &Section, gateway: &Section) -> Self {
        Self { spring: SpringContext::read(root, gateway), named: RefCell::default() }
    }
}

pub struct Draft {
    pub name: Option<String>,
    line: u32,
    limit: Limit,
    overrides: Overrides<Limit>,
    grace: Option<NonZeroU32>,
    cost: u32,
    dry_run: bool,
    fallback: Option<Forward>,
    banning: Option<Banning>,
    pub(super) key: KeySpec,
    pub(super) absent: Absent,
    pub(super) status: http::StatusCode,
    pub(super) spring_headers: Option<SpringHeaders>,
    /// Scales the rate down.
    pub adaptive: Option<Arc<Adaptive>>,
}

impl Draft {
    pub fn read(shape: &Shape, args: &Section, site: &Site) -> Option<Self> {
        let limit = (shape.read)(args);
        let key = site.key(args, "key").unwrap_or_else(|| site.resolve_client(KeySpec::client()));
        let (name, grace, dry_run) = (args.optional("name"), args.optional::<u32>("grace"), args.or("dry-run", false));
        let (overrides, banning) = (Overrides::read(shape, &key, args, site), read_ban(&key, args));
        let fallback = site.forward(args, "fallbackUri");
        Some(Self {
            name,
            line: args.line_of("name"),
            limit: limit?,
            overrides,
            grace: grace.and_then(NonZeroU32::new),
            cost: 1,
            dry_run,
            fallback,
            banning,
            key,
            absent: Absent::UseAddress,
            status: http::StatusCode::TOO_MANY_REQUESTS,
            spring_headers: None,
            adaptive: None,
        })
    }

    pub(super) fn costing(self, cost: u32, args: &Section, key: &str) -> Self {
        if self.limit.capacity() > 0.0 && f64::from(cost) > self.limit.capacity() {
            args.error(key, format!("`{key}` is more than the bucket holds, so no request could pass"));
        }
        Self { cost, ..self }
    }

    pub fn finish(self, site: &Site) -> Rule {
        let name = self.name.unwrap_or_default();
        let mut named = site.file.limits.named.borrow_mut();
        let (limit, line) =
            named.entry((name.clone(), self.limit.kind())).or_insert_with(|| (self.limit.to_string(), self.line));
        if *limit != self.limit.to_string() {
            let message = format!("the limiter `{name}` is `{}` here but `{limit}` on line {line}", self.limit);
            site.file
                .report
                .error(self.line, message)
                .hint("limiters with one name share their buckets, so give them one limit");
        }
        let grace = self.grace.map(|grace| f64::from(grace.get()) * f64::from(self.cost));
        let tier = |limit| Tier::new(&name, limit, grace, self.dry_run, self.adaptive.is_some());
        Rule {
            base: tier(self.limit),
            overrides: self.overrides.map(tier),
            decisions: site.file.protection.decision_counters(&name),
            name: name.as_str().into(),
            key: self.key,
            absent: self.absent,
            cost: self.cost.into(),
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
        self.limit.parameters(0.0)[0] * if self.limit.kind() == Kind::TokenBucket { self.limit.capacity() } else { 1.0 }
    }
}

/// Names the limiters that have no name after their route: `users`, then `users#2` for a second of one kind.
/// The one with the longest memory comes first, so that adding or moving a quick limit leaves a daily one its buckets.
pub fn name_drafts(mut drafts: Vec<&mut Draft>, route: &str) {
    drafts.retain(|draft| draft.name.is_none());
    drafts.sort_by(|a, b| (a.limit.kind() as u8).cmp(&(b.limit.kind() as u8)).then(b.memory().total_cmp(&a.memory())));
    for same_kind in drafts.chunk_by_mut(|a, b| a.limit.kind() == b.limit.kind()) {
        for (draft, number) in same_kind.iter_mut().zip(1..) {
            draft.name = Some(if number == 1 { route.to_owned() } else { format!("{route}#{number}") });
        }
    }
}

fn read_ban(key: &KeySpec, args: &Section) -> Option<Banning> {
    let ban = Some(args.section("ban")).filter(Section::is_present)?;
    if key.is_shared_by_all() {
        args.error("ban", "this key is shared by all callers, so a ban would lock everyone out");
    }
    let within = if ban.has("within") {
        stated_duration(&ban, "within")
    } else {
        Some(ban.or("within", Duration::from_mins(1)))
    };
    let (after, duration) = (ban.required::<NonZeroU32>("after"), stated_duration(&ban, "for"));
    Some(Banning {
        strikes: Arc::new(SlidingWindow { limit: (after?.get() - 1).into(), window: within? }),
        duration: duration?,
    })
}
