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

use crate::config::{Section, Shortcut};
use crate::message::{Failure, Request, Variable};

/// A row of the catalog.
pub struct PredicateFactory {
    pub name: &'static str,
    pub shortcut: Shortcut,
    pub build: fn(&Section, &Shared) -> Option<Box<dyn Predicate>>,
}

/// What the predicates of one file have in common.
pub struct Shared {
    groups: RefCell<ahash::AHashMap<String, Arc<weight::Group>>>,
    versions: Arc<version::Source>,
}

impl Shared {
    pub fn read(gateway: &Section) -> Self {
        // A pattern with no port takes any port, so this is always as good as off.
        gateway
            .section("predicate")
            .section("host")
            .optional::<bool>("include-port");
        Self {
            groups: RefCell::default(),
            versions: Arc::new(version::Source::read(&gateway.section("version"))),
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
