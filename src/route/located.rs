//! The routes that the discovery locator makes, and whether they are still those that the registry calls for.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::builder::RouteBuilder;
use super::{Route, Runtime};
use crate::config::{Locator, RouteSpec};
use crate::upstream::{Listing, Metadata, ServiceResolver};

const ACKNOWLEDGEMENT: &str = "open-locator";

pub struct Located {
    locator: Locator,
    listing: Option<Arc<Listing>>,
    /// The services that no registry has to tell of.
    fixed: Vec<(String, Vec<Metadata>)>,
    /// What the table was built from, and discovery's count of changes when that was last compared.
    built: Vec<blake3::Hash>,
    changes_seen: AtomicU64,
    pub(super) is_guarded: bool,
}

impl Located {
    /// Also gives the routes for the services that are known now.
    pub(super) fn new(
        locator: Locator,
        resolver: &ServiceResolver,
        runtime: &Runtime,
    ) -> (Self, Vec<RouteSpec>) {
        let listing = resolver.listing();
        let mut fixed = resolver.simple_services();
        if listing.is_some()
            && let Some(name) = runtime.outbound.assumed_service()
        {
            fixed.push((name.to_owned(), vec![Metadata::new()]));
        }
        let changes_seen = AtomicU64::new(runtime.instances.changes());
        let mut located = Self {
            locator,
            listing,
            fixed,
            built: Vec::new(),
            changes_seen,
            is_guarded: false,
        };
        let specs = located.specs();
        located.built = fingerprints(&specs);
        (located, specs)
    }

    fn specs(&self) -> Vec<RouteSpec> {
        let registered = self.listing.iter().flat_map(|listing| listing.services());
        let services: BTreeMap<_, _> = registered.chain(self.fixed.iter().cloned()).collect();
        services
            .iter()
            .filter_map(|(name, instances)| self.locator.route(name, instances))
            .collect()
    }

    /// True once for each change to the routes that the registry calls for.
    pub(super) fn has_changed(&self, runtime: &Runtime) -> bool {
        let changes = runtime.instances.changes();
        self.changes_seen.swap(changes, Relaxed) != changes
            && fingerprints(&self.specs()) != self.built
    }

    /// Reports the locator's mistakes, and returns whether its routes authenticate their callers.
    pub(super) fn check(&mut self, builder: &RouteBuilder, routes: &[Route]) -> bool {
        let report = builder.file.report;
        let line = self.locator.line;
        if self.listing.is_none() && self.fixed.is_empty() {
            let hint = "set the keys of Nacos, Eureka or Consul; or remove it, and write the routes that clients use";
            report
                .error(
                    line,
                    "the locator makes routes from a registry, and there is none",
                )
                .hint(hint);
        }
        let Some(sample) = builder.route(&self.locator.sample(report)) else {
            return false;
        };
        let is_acknowledged = builder.file.is_acknowledged(ACKNOWLEDGEMENT);
        if let Some(guarded) = routes
            .iter()
            .find(|route| route.is_guarded && !sample.is_guarded && !is_acknowledged)
        {
            let id = &guarded.description.route_id;
            report
                .error(
                    line,
                    format!("the locator opens a way to every service that skips the authentication of `{id}`"),
                )
                .hint(format!("move that filter to `default-filters`, or add `acknowledge: [{ACKNOWLEDGEMENT}]`"));
        }
        self.is_guarded = sample.is_guarded;
        self.is_guarded
    }
}

/// Of the values themselves, since what is shown of them may be masked.
fn fingerprints(specs: &[RouteSpec]) -> Vec<blake3::Hash> {
    let describe = |spec: &RouteSpec| {
        format!(
            "{:?}",
            (&spec.id, &spec.uri, &spec.predicates, &spec.filters)
        )
    };
    specs
        .iter()
        .map(|spec| blake3::hash(describe(spec).as_bytes()))
        .collect()
}
