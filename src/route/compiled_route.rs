//! A route that is ready to serve.

use std::sync::Arc;

use smallvec::SmallVec;

use super::Description;
use super::target::basic::Unavailable;
use crate::filter::limit::PlacedLimiter;
use crate::message::error_format::{ErrorFormat, RouteErrorFormat};
use crate::message::{Failure, Filter, Request, Target, Variable, path};
use crate::predicate::{self, Clue, Predicate};
use crate::telemetry::RouteMeter;

pub struct Route {
    pub(super) predicates: Vec<Box<dyn Predicate>>,
    /// The index offers it only for requests that match.
    pub(super) is_settled_by_index: bool,
    pub(super) filters: SmallVec<[Filter; 2]>,
    /// Without the default filters, which a forwarded request has already passed.
    pub(super) own_filters: Vec<Filter>,
    pub(super) target: Box<dyn Target>,
    pub(super) answers_preflights: bool,
    /// A filter authenticates its callers.
    pub is_guarded: bool,
    /// A filter decides who may call it, or it is broken and one might.
    pub(super) is_restricted: bool,
    /// It has a limiter, or a response of its own.
    pub(super) may_refuse: bool,
    /// It does not compile on this gateway, and answers 503 to what it might match.
    pub is_broken: bool,
    pub is_public: bool,
    /// It serves short links, whose visitors are people.
    pub(super) is_redirect: bool,
    pub(super) error_format: Option<Arc<ErrorFormat>>,
    pub meter: Arc<RouteMeter>,
    pub limiters: Vec<PlacedLimiter>,
    pub description: Description,
}

impl Route {
    /// Only its predicates stay. Left out, it would hand its requests to a later route, which may guard nothing.
    pub(super) fn into_broken(self) -> Self {
        Self {
            filters: SmallVec::new(),
            own_filters: Vec::new(),
            target: Box::new(Unavailable),
            answers_preflights: false,
            is_restricted: true,
            is_broken: true,
            limiters: Vec::new(),
            ..self
        }
    }

    /// Gives the request this route's format for errors, unless a route that forwarded it here has given its own.
    pub fn apply_error_format(&self, request: &mut Request) {
        let state = &mut request.ctx.state;
        if let Some(format) = &self.error_format
            && state.get::<RouteErrorFormat>().is_none()
        {
            state.insert(RouteErrorFormat(format.clone()));
        }
    }

    /// The first predicate that is not true, as it is written.
    pub fn first_miss(&self, request: &Request) -> Option<&str> {
        let position = self
            .predicates
            .iter()
            .position(|predicate| !is_true(&**predicate, request))?;
        self.description
            .predicates
            .get(position)
            .map(String::as_str)
    }

    /// Greater for a route that misses the request by less: by whether a path that it spells out matches, by how many
    /// of that path's characters do, and by how many of its predicates.
    pub fn closeness(&self, request: &Request) -> (bool, usize, usize) {
        let shapes = predicate::path_shapes(&self.predicates);
        let alike = shapes
            .iter()
            .map(|shape| characters_alike(shape, request.path()));
        let alike = alike.max().unwrap_or(0);
        let passed = self
            .predicates
            .iter()
            .filter(|each| is_true(&***each, request));
        let clues: Vec<_> = passed.map(|each| each.clue()).collect();
        let has_path = clues
            .iter()
            .any(|clue| matches!(clue, Some(Clue::Paths(_))));
        (has_path && alike > 0, alike, clues.len())
    }

    /// Its `Weight` group, and its share of it.
    pub fn draw(&self) -> Option<(&str, f64)> {
        self.predicates.iter().find_map(|each| each.draw())
    }

    pub fn matches_but_for_draw(&self, request: &Request) -> bool {
        let mut all = self.predicates.iter();
        all.all(|each| each.draw().is_some() || is_true(&**each, request))
    }

    /// Fails if a predicate cannot tell, and no other rules the request out.
    pub fn matches(
        &self,
        request: &Request,
        captures: &mut Vec<Variable>,
    ) -> Result<bool, Failure> {
        let mut result = Ok(true);
        for predicate in &self.predicates {
            match predicate.test(request, captures) {
                Ok(true) => {}
                Ok(false) => return Ok(false),
                Err(failure) => result = Err(failure),
            }
        }
        result
    }
}

fn is_true(predicate: &dyn Predicate, request: &Request) -> bool {
    predicate.test(request, &mut Vec::new()) == Ok(true)
}

/// How many characters of a pattern's plain segments the path has, up to the first that differs.
fn characters_alike(shape: &[Option<&str>], path: &str) -> usize {
    let mut alike = 0;
    for (wanted, given) in shape.iter().zip(path::segments(path)) {
        let Some(wanted) = wanted else { continue };
        let pairs = wanted.chars().zip(given.chars());
        alike += pairs.take_while(|(a, b)| a.eq_ignore_ascii_case(b)).count();
        if !wanted.eq_ignore_ascii_case(given) {
            break;
        }
    }
    alike
}
