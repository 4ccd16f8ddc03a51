//! The part of all services that outlives a reload.

use std::collections::BTreeSet;
use std::sync::Arc;

use parking_lot::Mutex;

use super::Service;
use super::instance::Instance;
use super::meter::ServiceMeter;
use crate::retained::{Retained, WeakList};
use crate::upstream::address::Address;

/// Each is a service's name, and an instance's `HOST:PORT`.
pub type DrainedInstances = BTreeSet<(String, String)>;

#[derive(Default)]
pub struct ServiceState {
    /// By the name of their service.
    pub(super) instances: Retained<(String, Address), Instance>,
    pub(super) meters: Retained<String, ServiceMeter>,
    /// Those of every table that is still held, and those that scripts have named.
    pub(super) services: Mutex<WeakList<Service>>,
    drained: Mutex<Arc<DrainedInstances>>,
}

impl ServiceState {
    /// The newest of that name.
    pub(in crate::upstream) fn service(&self, name: &str) -> Option<Arc<Service>> {
        let all = self.services.lock().all();
        all.into_iter().rfind(|service| service.name == name)
    }

    pub fn drained(&self) -> Arc<DrainedInstances> {
        self.drained.lock().clone()
    }

    /// Once it returns, no new call goes to any of them.
    pub fn set_drained(&self, drained: Arc<DrainedInstances>) {
        let before = std::mem::replace(&mut *self.drained.lock(), drained.clone());
        let changes = before.symmetric_difference(&drained);
        let changed: BTreeSet<_> = changes.map(|(service, _)| service).collect();
        let services = self.services.lock().all();
        for service in services {
            if changed.contains(&service.name) {
                service.rebuild(None);
            }
        }
    }
}
