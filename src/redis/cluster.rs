//! Which master holds a key. Without a Cluster, one server holds them all.
//!
//! The `redis` crate's own Cluster client is not used: it holds up every call while it reconnects to any one node,
//! and repeats a call whose reply was lost.

use std::ops::RangeInclusive;
use std::sync::{Arc, LazyLock};

use ahash::AHashMap;
use redis::cluster_routing::Slot;
use redis::{FromRedisValue, RedisResult, Value};

use super::server::Server;
use super::settings::Node;

const SLOTS: u16 = 16_384;
/// As hash tags, the numbers below this reach every slot.
const TAGS: u32 = 110_000;

/// The `redis` crate works out a key's slot, but does not show its number.
static SLOT_NUMBERS: LazyLock<AHashMap<Slot, u16>> = LazyLock::new(|| {
    (0..SLOTS)
        .filter_map(|number| Some((Slot::new(number)?, number)))
        .collect()
});

pub fn slot_of(key: &[u8]) -> u16 {
    SLOT_NUMBERS
        .get(&Slot::for_key(key))
        .copied()
        .unwrap_or_default()
}

/// One row of `CLUSTER SLOTS`.
pub struct SlotRange {
    slots: RangeInclusive<u16>,
    master: Node,
    replicas: Vec<Node>,
}

impl SlotRange {
    /// A node with no host is on that of the node that was `asked`.
    pub fn parse_all(reply: Value, asked: &Node) -> RedisResult<Vec<Self>> {
        let mut ranges = Vec::new();
        for row in Vec::<Vec<Value>>::from_redis_value(reply)? {
            let [first, last, nodes @ ..] = row.as_slice() else {
                continue;
            };
            let slots = u16::from_redis_value_ref(first)?..=u16::from_redis_value_ref(last)?;
            let mut addresses = Vec::new();
            for node in nodes {
                let Some([host, port, ..]) = node.as_sequence() else {
                    continue;
                };
                let host =
                    Option::<String>::from_redis_value_ref(host)?.filter(|host| !host.is_empty());
                let host = host.unwrap_or_else(|| asked.0.clone());
                addresses.push(Node(host, u16::from_redis_value_ref(port)?));
            }
            if let Some((master, replicas)) = addresses.split_first() {
                ranges.push(Self {
                    slots,
                    master: master.clone(),
                    replicas: replicas.to_vec(),
                });
            }
        }
        if ranges.is_empty() {
            return Err(std::io::Error::other("the Cluster has no slots assigned").into());
        }
        ranges.sort_by_key(|range| *range.slots.start());
        Ok(ranges)
    }
}

/// It is never empty.
pub struct SlotMap {
    /// In order.
    ranges: Vec<(RangeInclusive<u16>, Arc<Server>)>,
    pub masters: Vec<Arc<Server>>,
    /// Masters and replicas, any of which can tell the next layout.
    pub nodes: Vec<Node>,
}

impl SlotMap {
    pub fn of_one_server() -> Self {
        let server = Arc::new(Server::new(None));
        Self {
            ranges: vec![(0..=SLOTS - 1, server.clone())],
            masters: vec![server],
            nodes: Vec::new(),
        }
    }

    /// The masters that stay keep their breakers and connections.
    pub fn updated(&self, ranges: Vec<SlotRange>) -> Self {
        let mut layout = Self {
            ranges: Vec::new(),
            masters: Vec::new(),
            nodes: Vec::new(),
        };
        for SlotRange {
            slots,
            master,
            replicas,
        } in ranges
        {
            let server = match layout.master_at(&master) {
                Some(server) => server,
                None => {
                    let before = self.master_of_slot(*slots.start());
                    let successor = || Arc::new(before.successor(master.clone()));
                    let server = self.master_at(&master).unwrap_or_else(successor);
                    layout.masters.push(server.clone());
                    layout.nodes.push(master);
                    layout.nodes.extend(replicas);
                    server
                }
            };
            layout.ranges.push((slots, server));
        }
        layout
    }

    pub fn master_at(&self, address: &Node) -> Option<Arc<Server>> {
        self.masters
            .iter()
            .find(|server| server.address.as_ref() == Some(address))
            .cloned()
    }

    /// A slot that nobody holds goes to a neighbour, which then says so.
    pub fn master_of_slot(&self, slot: u16) -> &Arc<Server> {
        let at = self
            .ranges
            .partition_point(|(slots, _)| *slots.end() < slot);
        &self.ranges[at.min(self.ranges.len() - 1)].1
    }

    /// A hash tag whose keys are on `server`.
    pub fn tag_on(&self, server: &Arc<Server>) -> Option<u32> {
        if self.masters.len() == 1 {
            return Some(0);
        }
        (0..TAGS).find(|tag| {
            let slot = slot_of(tag.to_string().as_bytes());
            Arc::ptr_eq(self.master_of_slot(slot), server)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_slot_has_a_tag() {
        let slots: ahash::AHashSet<_> = (0..TAGS)
            .map(|tag: u32| slot_of(tag.to_string().as_bytes()))
            .collect();
        assert_eq!(slots.len(), usize::from(SLOTS));
    }
}
