//! The latest order for each instance. Two lists merge to the same whichever is taken first.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::upstream::DrainedInstances;

pub const MAX_DRAINED: usize = 1000;
/// That an instance was put back is kept this long, so that a gateway that was away does not drain it again.
const UNDRAIN_TTL: Duration = Duration::from_hours(30 * 24);
const MAX_UNDRAINED: usize = 1000;

#[derive(Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[schema(as = Drain)]
pub struct DrainOrder {
    pub service: String,
    /// Its `HOST:PORT`.
    pub instance: String,
    pub drained: bool,
    pub time: Timestamp,
    /// The name of the token that gave it.
    pub by: String,
}

impl DrainOrder {
    fn key(&self) -> (String, String) {
        (self.service.clone(), self.instance.clone())
    }

    fn replaces(&self, other: &Self) -> bool {
        (self.time, self.drained, &self.by) > (other.time, other.drained, &other.by)
    }
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "Vec<DrainOrder>", into = "Vec<DrainOrder>")]
pub struct DrainList(BTreeMap<(String, String), DrainOrder>);

impl From<Vec<DrainOrder>> for DrainList {
    fn from(orders: Vec<DrainOrder>) -> Self {
        Self(
            orders
                .into_iter()
                .map(|order| (order.key(), order))
                .collect(),
        )
    }
}

impl From<DrainList> for Vec<DrainOrder> {
    fn from(list: DrainList) -> Self {
        list.0.into_values().collect()
    }
}

impl DrainList {
    /// Makes it the latest for its instance, whatever the clocks of other gateways say.
    pub fn record(&mut self, mut order: DrainOrder) {
        if let Some(earlier) = self.0.get(&order.key()) {
            let just_after = earlier.time.checked_add(Duration::from_micros(1));
            order.time = order.time.max(just_after.unwrap_or(earlier.time));
        }
        self.0.insert(order.key(), order);
    }

    pub fn merge(&mut self, other: &Self) {
        for (key, order) in &other.0 {
            match self.0.entry(key.clone()) {
                Entry::Vacant(place) => {
                    place.insert(order.clone());
                }
                Entry::Occupied(mut own) if order.replaces(own.get()) => {
                    own.insert(order.clone());
                }
                Entry::Occupied(_) => {}
            }
        }
    }

    /// Forgets the oldest orders that put an instance back.
    pub fn sweep(&mut self, now: Timestamp) {
        let undrained = self.0.values().filter(|order| !order.drained);
        let mut times: Vec<_> = undrained.map(|order| order.time).collect();
        times.sort_by(|a, b| b.cmp(a));
        let expired = now - UNDRAIN_TTL;
        let newest_evicted = times.get(MAX_UNDRAINED).copied().unwrap_or(expired);
        let cutoff = expired.max(newest_evicted);
        self.0
            .retain(|_, order| order.drained || order.time > cutoff);
    }

    /// The orders that keep an instance drained.
    pub fn in_force(&self) -> impl Iterator<Item = &DrainOrder> {
        self.0.values().filter(|order| order.drained)
    }

    pub fn drained(&self) -> DrainedInstances {
        self.in_force().map(DrainOrder::key).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn order(drained: bool, second: i64) -> DrainOrder {
        DrainOrder {
            service: "orders".to_owned(),
            instance: "10.0.0.5:8080".to_owned(),
            drained,
            time: Timestamp::from_second(second).unwrap(),
            by: "admin".to_owned(),
        }
    }

    #[test]
    fn an_order_wins_over_one_that_it_followed_even_from_a_slow_clock() {
        let mut stale = DrainList::from(vec![order(true, 100)]);
        let mut fresh = stale.clone();
        fresh.record(order(false, 40));
        fresh.merge(&stale);
        stale.merge(&fresh);
        assert!(fresh == stale && fresh.drained().is_empty());
    }

    #[test]
    fn only_an_order_that_puts_an_instance_back_is_ever_forgotten() {
        let much_later = Timestamp::UNIX_EPOCH + 2 * UNDRAIN_TTL;
        for drained in [true, false] {
            let mut list = DrainList::from(vec![order(drained, 0)]);
            list.sweep(much_later);
            assert_eq!(list.0.len(), usize::from(drained));
        }
    }
}
