//! The filters. Each file holds one, or a small family, with its row for the catalog.

pub mod adaptive;
pub mod auth;
pub mod breaker;
pub mod cache;
pub mod compress;
mod context;
pub mod cors;
pub mod destination;
pub mod fallback;
pub mod header;
pub mod ip;
pub mod json;
pub mod limit;
pub mod mirror;
pub mod path;
pub mod query;
pub mod request_id;
pub mod respond;
pub mod response_header;
pub mod retry;
pub mod rewrite;
pub mod secure_headers;
pub mod size;

use std::sync::Arc;

pub use context::{BuildContext, LoadContext, Verifiers};

use crate::config::{Section, Shortcut, same_name};
use crate::message::{Around, Edit, Filter};

/// Whether the filter of that name decides who may call a route.
pub fn restricts(name: &str) -> bool {
    [
        auth::JWT,
        auth::API_KEY,
        auth::BASIC_AUTH,
        auth::FORWARD_AUTH,
        ip::IP_FILTER,
    ]
    .iter()
    .any(|kind| same_name(kind.name, name))
}

/// A row of the catalog.
pub struct FilterFactory {
    pub name: &'static str,
    pub shortcut: Shortcut,
    /// Reads every argument before giving up on one, so that each mistake is reported and none looks unknown.
    pub build: fn(&Section, &BuildContext) -> Option<BuiltFilter>,
}

pub enum BuiltFilter {
    Ready(Filter),
    /// It authenticates the caller.
    Guard(Filter),
    /// It runs after the others, wherever it is written.
    Placed(Place, Filter),
    /// Its key depends on the filters that run after it, so it is made once all are known.
    Cache(cache::CacheSettings),
    /// Limiters get their names, and their place in the chain, once all of a route's are known.
    /// A filter may follow.
    Limiter(Box<limit::Draft>, Option<Filter>),
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Place {
    Mirror,
    Cache,
    Destination,
}

impl BuiltFilter {
    fn place(&self) -> Option<Place> {
        match self {
            Self::Placed(place, _) => Some(*place),
            Self::Cache(_) => Some(Place::Cache),
            _ => None,
        }
    }

    fn edit(edit: impl Edit + 'static) -> Option<Self> {
        Some(Self::Ready(Filter::edit(edit)))
    }

    fn around(around: impl Around + 'static) -> Option<Self> {
        Some(Self::Ready(Filter::around(around)))
    }
}

pub struct Chains {
    pub is_guarded: bool,
    pub all: Vec<Filter>,
    pub own: Vec<Filter>,
    pub limiters: Vec<Arc<limit::Rule>>,
}

enum Step {
    Filter(Filter),
    Limiter(Arc<limit::Rule>),
}

/// Joins a route's parts, each marked as its own or a default.
pub fn assemble(mut parts: Vec<(BuiltFilter, bool)>, context: &BuildContext) -> Chains {
    parts.sort_by_key(|(part, _)| part.place());
    let is_guarded = parts
        .iter()
        .any(|(part, _)| matches!(part, BuiltFilter::Guard(_)));
    let drafts = parts.iter_mut().filter_map(|(part, _)| {
        if let BuiltFilter::Limiter(draft, _) = part {
            Some(&mut **draft)
        } else {
            None
        }
    });
    limit::name_drafts(drafts.collect(), &context.route.id);
    let mut steps = Vec::new();
    let mut limiters = Vec::new();
    for (part, is_own) in parts {
        let filter = match part {
            BuiltFilter::Ready(filter)
            | BuiltFilter::Guard(filter)
            | BuiltFilter::Placed(_, filter) => Some(filter),
            BuiltFilter::Cache(settings) => settings.finish(context),
            BuiltFilter::Limiter(draft, filter) => {
                steps.push((
                    Step::Limiter(limiters.push_mut(Arc::new(draft.finish(context))).clone()),
                    is_own,
                ));
                filter
            }
        };
        steps.extend(filter.map(|filter| (Step::Filter(filter), is_own)));
    }
    let chain = |with_defaults: bool| {
        let mut steps = steps
            .iter()
            .filter(|(_, is_own)| with_defaults || *is_own)
            .map(|(step, _)| step)
            .peekable();
        let next_filter = || match steps.next()? {
            Step::Filter(filter) => Some(filter.clone()),
            Step::Limiter(first) => {
                let mut rules = vec![first.clone()];
                while let Some(Step::Limiter(rule)) =
                    steps.next_if(|step| matches!(step, Step::Limiter(_)))
                {
                    rules.push(rule.clone());
                }
                Some(Filter::around(limit::Stack::new(
                    rules,
                    context.file.protection.clone(),
                )))
            }
        };
        std::iter::from_fn(next_filter).collect()
    };
    Chains {
        is_guarded,
        all: chain(true),
        own: chain(false),
        limiters,
    }
}
