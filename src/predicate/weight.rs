//! `Weight=canary, 5`: one draw for each request picks one route of the group.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use super::{BuiltPredicate, Predicate, PredicateFactory};
use crate::config::Shortcut;
use crate::message::{Failure, Request, Variable};

pub const WEIGHT: PredicateFactory = PredicateFactory {
    name: "Weight",
    summary: "The request's one draw for the group has picked this route.",
    example: "Weight=canary, 5",
    depends_on_caller: false,
    shortcut: Shortcut::InOrder(&["group", "weight"]),
    build: |args, context| {
        // Spring's long form has `weight.group` and `weight.weight`.
        let nested = (!args.is_text("weight")).then(|| args.section("weight"));
        let args = nested
            .as_ref()
            .filter(|nested| nested.is_present())
            .unwrap_or(args);
        let name = args.required::<String>("group");
        let weight = args.required::<u32>("weight")?;
        let name = name?;
        let group = context
            .groups
            .borrow_mut()
            .entry(name.clone())
            .or_default()
            .clone();
        let start = group.total.fetch_add(weight.into(), Ordering::Relaxed);
        BuiltPredicate::of(Weight {
            name,
            group,
            share: start..start + u64::from(weight),
        })
    },
};

#[derive(Default)]
pub struct Group {
    total: AtomicU64,
    hasher: ahash::RandomState,
}

struct Weight {
    name: String,
    group: Arc<Group>,
    share: Range<u64>,
}

impl Predicate for Weight {
    fn test(&self, request: &Request, _: &mut Vec<Variable>) -> Result<bool, Failure> {
        // Hashing the moment of arrival gives every route of the group the same draw, with nothing to store.
        let draw = self
            .group
            .hasher
            .hash_one(request.ctx.started)
            .checked_rem(self.group.total.load(Ordering::Relaxed));
        Ok(draw.is_some_and(|draw| self.share.contains(&draw)))
    }

    fn draw(&self) -> Option<(&str, f64)> {
        let total = self.group.total.load(Ordering::Relaxed).max(1);
        let weight = self.share.end - self.share.start;
        Some((&self.name, weight as f64 / total as f64))
    }
}
