//! What a route's `uri` names, and sending a client's request there.

use std::sync::Arc;

use super::call::{CallSettings, Host, NO_INSTANCE, note_sign_in};
use super::service::Service;
use super::shard::Shards;
use super::status::ServiceStatus;
use crate::message::{BoxFuture, KeySpec, Outcome, Request, Router, Target};

#[derive(Clone)]
pub enum Upstream {
    /// With nothing to choose between, it keeps no health or load.
    Host(Arc<Host>),
    Service(Arc<Service>),
    Shards(Arc<Shards>),
}

impl Upstream {
    /// Every key of a request that it reads.
    pub fn keys(&self) -> Vec<&KeySpec> {
        let mut keys = self.steering_keys();
        for service in self.services() {
            keys.extend(&service.spec.key);
        }
        keys
    }

    /// The keys that choose a shard or a subset. A ring's is not among them, since any of its instances can answer.
    pub fn steering_keys(&self) -> Vec<&KeySpec> {
        let mut keys = Vec::new();
        if let Self::Shards(shards) = self {
            keys.push(&shards.spec.key);
        }
        for service in self.services() {
            if let Some(subset) = &service.spec.subset {
                keys.push(&subset.key);
            }
        }
        keys
    }

    /// `instance` is a `HOST:PORT`.
    pub fn has_instance(&self, instance: &str) -> bool {
        let mut backends = self
            .services()
            .into_iter()
            .flat_map(|service| service.backends());
        backends.any(|backend| backend.host_and_port() == instance)
    }

    /// Ends every ejection, and forgets the back-off.
    pub fn clear_ejections(&self) {
        for service in self.services() {
            for backend in service.backends() {
                backend.instance.health.clear_ejections();
            }
        }
    }

    pub(super) fn send<'a>(
        &'a self,
        caller: &'a CallSettings,
        request: &'a mut Request,
    ) -> BoxFuture<'a, Outcome> {
        note_sign_in(request);
        match self {
            Self::Host(host) => {
                request.ctx.tried.push(NO_INSTANCE);
                Box::pin(caller.send(host, request))
            }
            Self::Service(service) => Box::pin(service.call(caller, request)),
            Self::Shards(shards) => Box::pin(shards.call(caller, request)),
        }
    }

    fn services(&self) -> Vec<&Arc<Service>> {
        match self {
            Self::Host(_) => Vec::new(),
            Self::Service(service) => vec![service],
            Self::Shards(shards) => shards.services().collect(),
        }
    }

    /// Call it when its table goes into use.
    pub fn announce(&self) {
        if let Self::Service(service) = self {
            service.count_instances();
        }
    }

    /// As the admin API shows it.
    pub fn status(&self) -> Option<ServiceStatus> {
        match self {
            Self::Host(_) => None,
            Self::Service(service) => Some(service.status()),
            Self::Shards(shards) => Some(shards.status()),
        }
    }
}

pub struct Proxy {
    pub upstream: Upstream,
    pub caller: CallSettings,
}

impl Proxy {
    pub fn send<'a>(&'a self, request: &'a mut Request) -> BoxFuture<'a, Outcome> {
        self.caller.dialer.forwarding.add_headers(request);
        self.upstream.send(&self.caller, request)
    }
}

impl Target for Proxy {
    fn call<'a>(&'a self, request: &'a mut Request, _: &'a dyn Router) -> BoxFuture<'a, Outcome> {
        self.send(request)
    }
}
