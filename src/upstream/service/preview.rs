//! Lets a dry run of a running gateway go by the instances that a service has there.

use std::sync::Arc;

use super::Service;
use crate::message::Failure;
use crate::upstream::Outbound;
use crate::upstream::status::{InstanceHealth, InstanceStatus};

const MAX_LISTED: usize = 10;

impl Service {
    /// Leaves out the instances that `live` would not call. It is only read, so its turns stay as they are.
    pub(super) fn follow(&self, live: &Self, outbound: &Outbound) -> Result<(), Failure> {
        let name = &self.name;
        let all = live.instance_statuses();
        let is_out = |instance: &InstanceStatus| {
            matches!(
                instance.health,
                InstanceHealth::Ejected | InstanceHealth::Down
            )
        };
        let mut usable: Vec<_> = all
            .iter()
            .filter(|instance| instance.takes_requests())
            .collect();
        if usable.is_empty() {
            outbound.note(|| format!("{name} has no instance that takes requests."));
            return Err(Failure::NoInstance);
        }
        // When all are failing, all are tried.
        if !usable.iter().all(|instance| is_out(instance)) {
            usable.retain(|instance| !is_out(instance));
        }
        if all.len() > 1 || self.feed.is_some() {
            let listed = usable
                .iter()
                .take(MAX_LISTED)
                .map(|instance| instance.uri.as_str());
            let listed = listed.collect::<Vec<_>>().join(", ");
            let rest = if usable.len() > MAX_LISTED {
                ", ..."
            } else {
                ""
            };
            let (count, total) = (usable.len(), all.len());
            outbound.note(|| {
                format!(
                    "{name} sends requests to {count} of its {total} instances: {listed}{rest}."
                )
            });
        }

        let mut left_out = (*self.state.drained()).clone();
        for backend in self.backends() {
            let place = backend.host_and_port();
            if !usable.iter().any(|instance| instance.is_at(place)) {
                left_out.insert((name.clone(), place.to_owned()));
            }
        }
        self.state.set_drained(Arc::new(left_out));
        Ok(())
    }
}
