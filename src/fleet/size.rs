//! How many gateways there are, by which each limit is divided in an outage.

use crate::limit::Micros;

/// How long Redis lists a node after its last heartbeat.
pub const NODE_TTL: Micros = Micros::from_secs(3.0);

/// The first node to reach a Redis that has returned finds itself alone there. If Redis failed again, it would take
/// the whole of each limit. So the size falls only when Redis has listed this node for long enough to list them all.
#[derive(Default)]
pub struct FleetSize {
    listed_since: Option<Micros>,
}

impl FleetSize {
    /// Returns the size, given what it was and how many Redis lists now.
    pub fn on_count(&mut self, size: u32, listed: u32, was_missing: bool, now: Micros) -> u32 {
        if was_missing {
            self.on_outage();
        }
        let since = *self.listed_since.get_or_insert(now);
        if now - since >= NODE_TTL {
            listed
        } else {
            listed.max(size)
        }
    }

    pub fn on_outage(&mut self) {
        self.listed_since = None;
    }
}
