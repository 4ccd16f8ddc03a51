//! The filters. Each file holds one, or a small family, with its factory.
//!
//! `factory`, `context` and `state` are what a filter is built with, and `assemble` joins those of a route.

pub mod adaptive;
mod assemble;
pub mod auth;
pub mod authorize;
mod banned;
pub mod breaker;
pub mod cache;
pub mod compress;
mod context;
pub mod cors;
pub mod destination;
mod factory;
pub mod fallback;
pub mod header;
pub mod ip;
pub mod json;
mod json_text;
pub mod limit;
pub mod mirror;
pub mod path;
pub mod query;
pub mod redirect;
pub mod request_id;
pub mod respond;
pub mod response_header;
pub mod retry;
pub mod rewrite;
pub mod script;
pub mod secure_headers;
pub mod sentinel;
pub mod size;
mod state;

pub use assemble::assemble;
pub use context::{BuildContext, LoadContext, Verifiers};
pub use factory::{FilterFactory, Role};
pub use state::{FileSections, LoadState};

use self::cache::CacheSettings;
use self::limit::Draft;
use crate::message::{Around, Edit, Filter};

/// What a [`FilterFactory`] makes.
pub struct BuiltFilter(Stage);

enum Stage {
    Ready(Filter),
    Guard(Guard),
    Placed(Place, Filter),
    Cache(CacheSettings),
    Limiter(Box<Draft>, Option<Filter>),
}

/// A filter that decides who may call, and marks responses as private itself.
#[derive(Clone)]
struct Guard {
    filter: Filter,
    strangers: Strangers,
    /// It is the same on every route.
    is_shareable: bool,
}

/// What a guard does with requests that have no credential.
#[derive(Clone, Copy, PartialEq)]
pub enum Strangers {
    Refused,
    /// As with `except`, or where it cannot be told.
    SomePass,
    /// As with `optional`.
    Pass,
}

/// The filters that run after all others, in this order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Place {
    Mirror,
    Cache,
    Destination,
}

impl BuiltFilter {
    /// A filter that changes a head and never waits. It is always `Some`, to be the last line of `build`.
    pub fn edit(edit: impl Edit + 'static) -> Option<Self> {
        Some(Self::ready(Filter::edit(edit)))
    }

    /// A filter that wraps the rest of the route. It is always `Some`, to be the last line of `build`.
    pub fn around(around: impl Around + 'static) -> Option<Self> {
        Some(Self::ready(Filter::around(around)))
    }

    pub(crate) fn ready(filter: Filter) -> Self {
        Self(Stage::Ready(filter))
    }

    /// A guard that marks responses as private itself, and is the same on every route. As a default filter it is built once.
    pub(crate) fn guard(filter: Filter) -> Self {
        Self::authenticating(filter, Strangers::SomePass)
    }

    /// Such a guard, of which it is known whom it turns away.
    fn authenticating(filter: Filter, strangers: Strangers) -> Self {
        Self(Stage::Guard(Guard {
            filter,
            strangers,
            is_shareable: true,
        }))
    }

    /// Has a guard built for each route, even as a default filter.
    fn for_one_route(mut self) -> Self {
        if let Stage::Guard(guard) = &mut self.0 {
            guard.is_shareable = false;
        }
        self
    }

    /// It runs after the others, wherever it is written.
    fn placed(place: Place, filter: Filter) -> Self {
        Self(Stage::Placed(place, filter))
    }

    /// A cache's key depends on the route's other filters, so it is made once all are known.
    fn cache(settings: CacheSettings) -> Self {
        Self(Stage::Cache(settings))
    }

    /// Limiters get their names, and their place in the chain, once all of a route's are known. `then` runs after it.
    fn limiter(draft: Draft, then: Option<Filter>) -> Self {
        Self(Stage::Limiter(Box::new(draft), then))
    }

    /// The same guard for another route, if one can serve both.
    pub(crate) fn shared(&self) -> Option<Self> {
        match &self.0 {
            Stage::Guard(guard) if guard.is_shareable => Some(Self(Stage::Guard(guard.clone()))),
            _ => None,
        }
    }

    pub(crate) fn strangers(&self) -> Strangers {
        match &self.0 {
            Stage::Guard(guard) => guard.strangers,
            _ => Strangers::SomePass,
        }
    }

    fn place(&self) -> Option<Place> {
        match &self.0 {
            Stage::Placed(place, _) => Some(*place),
            Stage::Cache(_) => Some(Place::Cache),
            _ => None,
        }
    }
}

/// A filter, and how it came to be on the route.
pub struct RouteFilter {
    pub built: BuiltFilter,
    pub role: Role,
    pub is_default: bool,
}
