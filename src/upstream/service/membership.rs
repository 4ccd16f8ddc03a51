//! The instances that a service has now, and the balancers over those that are not drained.

use std::sync::Arc;

use ahash::{AHashMap, AHashSet};

use super::backend::Backend;
use super::balance::Balancer;
use super::spec::ServiceSpec;
use crate::message::Request;

/// A call holds its own backend, so one that leaves the membership or is drained finishes its requests.
pub struct Membership {
    pub backends: Vec<Arc<Backend>>,
    /// The ids of those that no balancer has.
    pub drained: AHashSet<u64>,
    all: Balancer,
    /// By the value of the metadata that the service's `subset` names.
    subsets: AHashMap<String, Balancer>,
}

impl Membership {
    pub fn new(spec: &ServiceSpec, backends: Vec<Arc<Backend>>, drained: AHashSet<u64>) -> Self {
        let mut serving = backends.clone();
        serving.retain(|backend| !drained.contains(&backend.instance.id));
        let mut by_value = AHashMap::<String, Vec<_>>::new();
        let mut subsets_weight = 0.0;
        for backend in &serving {
            if let Some(subset) = &spec.subset
                && let Some(value) = backend.metadata.get(&subset.metadata)
                && backend.weight > 0.0
            {
                by_value
                    .entry(value.clone())
                    .or_default()
                    .push(backend.clone());
                subsets_weight += backend.weight;
            }
        }
        let mut subsets = AHashMap::new();
        for (value, backends) in by_value {
            subsets.insert(value, Balancer::new(spec.balance, backends, subsets_weight));
        }
        Self {
            all: Balancer::new(spec.balance, serving, 0.0),
            subsets,
            backends,
            drained,
        }
    }

    /// The subset that the request asks for, or else the default one, or else all instances.
    pub fn balancer_for(&self, spec: &ServiceSpec, request: &Request) -> &Balancer {
        let Some(subset) = &spec.subset else {
            return &self.all;
        };
        let wanted = subset.key.value(request);
        wanted
            .and_then(|value| self.subsets.get(&*value))
            .or_else(|| self.subsets.get(subset.default.as_ref()?))
            .unwrap_or(&self.all)
    }
}
