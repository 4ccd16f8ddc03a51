//! The tests that choose a route.

pub mod address;
pub mod host;
pub mod path;
mod piece;
pub mod time;
pub mod value;
pub mod version;
pub mod weight;

use std::cell::RefCell;
use std::sync::Arc;

use compact_str::CompactString;

use crate::config::{self, Section, Shortcut};
use crate::message::{Failure, Request, Variable};

/// A kind of predicate: its name in the file, what the reference says of it, and how to make one from its arguments.
#[derive(Clone, Copy)]
pub struct PredicateFactory {
    /// As routes write it. Case, `-` and `_` do not count.
    pub name: &'static str,
    /// One sentence of Markdown, for `tidegate reference` and the schema.
    pub summary: &'static str,
    /// A valid use, as a shortcut or as `{name: .., args: {..}}`. It is built to learn which arguments there are.
    pub example: &'static str,
    /// Whether it looks at who is calling, by a header, a cookie or an address. Cached responses of its routes
    /// are then marked private, since a cache in front would serve them to anyone.
    pub depends_on_caller: bool,
    /// The arguments that the pieces of `Name=a, b` stand for.
    pub shortcut: Shortcut,
    /// Makes the predicate, or reports a mistake and returns `None`.
    pub build: fn(&Section, &PredicateContext) -> Option<BuiltPredicate>,
}

/// What a [`PredicateFactory`] makes.
pub struct BuiltPredicate(pub(crate) Box<dyn Predicate>);

impl BuiltPredicate {
    /// A predicate that matches the requests for which `test` is true. It is always `Some`, to be the last line of `build`.
    ///
    /// `test` runs while the route is chosen, perhaps several times for one request, so it must be quick and change nothing.
    pub fn from_fn(test: impl Fn(&Request) -> bool + Send + Sync + 'static) -> Option<Self> {
        Self::of(FromFn(test))
    }

    fn of(predicate: impl Predicate + 'static) -> Option<Self> {
        Some(Self(Box::new(predicate)))
    }
}

struct FromFn<F>(F);

impl<F: Fn(&Request) -> bool + Send + Sync> Predicate for FromFn<F> {
    fn test(&self, request: &Request, _: &mut Vec<Variable>) -> Result<bool, Failure> {
        Ok(self.0(request))
    }
}

/// What the predicates of one file have in common. Only the built-in ones use it.
pub struct PredicateContext {
    groups: RefCell<ahash::AHashMap<String, Arc<weight::Group>>>,
    versions: Arc<version::VersionSettings>,
}

impl PredicateContext {
    pub(crate) fn read(root: &Section, gateway: &Section) -> Self {
        // A pattern with no port takes any port, so this is always as good as off.
        gateway
            .section("predicate")
            .section("host")
            .optional::<bool>("include-port");
        Self {
            groups: RefCell::default(),
            versions: Arc::new(version::VersionSettings::read(
                &gateway.section("version"),
                &config::api_version_section(root),
            )),
        }
    }
}

pub trait Predicate: Send + Sync {
    /// Fails when it cannot tell. May leave captures behind when it is false.
    fn test(&self, request: &Request, captures: &mut Vec<Variable>) -> Result<bool, Failure>;

    /// The names that every match captures.
    fn variables(&self) -> Vec<CompactString> {
        Vec::new()
    }

    /// The first host that it names in full.
    fn first_host(&self) -> Option<String> {
        None
    }

    /// The group and this route's share of it, if it goes by a draw.
    fn draw(&self) -> Option<(&str, f64)> {
        None
    }

    /// Whether every request that fits its clue matches, and captures nothing.
    fn is_settled_by_clue(&self) -> bool {
        false
    }

    /// Something that is true of every request that matches, for the route index.
    fn clue(&self) -> Option<Clue<'_>> {
        None
    }
}

/// Stands in for a predicate that has a mistake. Any request might have matched that one.
pub struct Unknown;

impl Predicate for Unknown {
    fn test(&self, _: &Request, _: &mut Vec<Variable>) -> Result<bool, Failure> {
        Ok(true)
    }
}

pub enum Clue<'a> {
    /// The path has one of these shapes.
    Paths(Vec<path::Shape<'a>>),
    /// The host is one of these, or ends in a dot and one of these.
    HostEndings(Vec<String>),
    /// One of the values of the field is this text.
    Equals(&'a value::Field, &'a str),
}

/// The shapes of the paths that a route may match. With no `Path`, that is the one shape that fits all.
pub fn path_shapes(predicates: &[Box<dyn Predicate>]) -> Vec<path::Shape<'_>> {
    for predicate in predicates {
        if let Some(Clue::Paths(shapes)) = predicate.clue() {
            return shapes;
        }
    }
    vec![Vec::new()]
}
