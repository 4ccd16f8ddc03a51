//! The node's regular call to `lua/fleet.lua`, which counts the fleet, sends the outbox and fetches new events.

use std::sync::{Arc, LazyLock};

use ahash::AHashSet;
use futures_util::future::join_all;

use super::Fleet;
use super::event::{FleetEvent, VersionedEvent};
use super::outbox::Outgoing;
use super::size::FleetSize;
use crate::limit::HEARTBEAT_INTERVAL;
use crate::redis::{Redis, Script};

const MAX_EVENTS_PER_CALL: usize = 500;
/// Keeps a call's turn in Redis to about a millisecond.
const EVENTS_PER_PAGE: usize = 1000;

static SCRIPT: LazyLock<Script> =
    LazyLock::new(|| Script::new(include_str!("../../lua/fleet.lua")));

struct FleetReply {
    /// In milliseconds, on Redis's clock.
    time: i64,
    nodes: u32,
    /// Redis did not list this node before the call.
    was_missing: bool,
    /// How many events Redis keeps as the latest of their ids.
    stored: usize,
    /// Events that this node has not seen may be gone from the log.
    has_gap: bool,
    last_event: String,
    events: Vec<String>,
}

#[derive(Default)]
pub struct FleetSync {
    size: FleetSize,
    /// Whether Redis's latest events are known to be this node's, but for those in the outbox.
    is_in_step: bool,
    /// As in the last reply.
    stored: usize,
    /// That of the master's connection, which changes with each outage.
    generation: u64,
}

impl FleetSync {
    /// Waits for a heartbeat's time, or until there is something to send.
    pub async fn pause(&self, fleet: &Fleet) {
        let woken = fleet.outbox.wake.notified();
        tokio::time::timeout(HEARTBEAT_INTERVAL.to_duration(), woken)
            .await
            .ok();
    }

    pub async fn leave(&mut self, fleet: &Fleet, redis: &Redis) {
        call(fleet, redis, Presence::Leaving).await;
    }

    pub async fn exchange(&mut self, fleet: &Fleet, redis: &Redis) {
        let reply = call(fleet, redis, Presence::Staying).await;
        let generation = redis.fleet_master().generation();
        if generation != self.generation || reply.is_none() {
            self.size.on_outage();
            self.is_in_step = false;
        }
        self.generation = generation;
        let Some(reply) = reply else { return };

        redis.count_nodes(reply.nodes);
        self.update_size(fleet, &reply);

        let has_unannounced = reply.stored > self.stored && reply.events.is_empty();
        self.stored = reply.stored;
        if reply.has_gap || reply.was_missing || has_unannounced {
            self.is_in_step = false;
        }
        for event in &reply.events {
            receive(fleet, event);
        }
        fleet.move_cursor(reply.last_event);
        fleet.outbox.notify_sent();

        let has_lost_events = fleet.outbox.has_only_resets()
            && fleet.latest.keeps_more_than(reply.stored, reply.time);
        if !self.is_in_step || has_lost_events {
            self.is_in_step = reconcile(fleet, redis, reply.time).await.is_some();
        }
    }

    fn update_size(&mut self, fleet: &Fleet, reply: &FleetReply) {
        let limits = &fleet.limits;
        let before = limits.nodes();
        let now = limits.now().steady;
        let size = self
            .size
            .on_count(before, reply.nodes, reply.was_missing, now);
        if size != before {
            log::debug!("Redis lists {size} gateways, where there were {before}");
            limits.saves.fleet.set();
        }
        limits.set_nodes(size);
    }
}

/// The numbers are the script's.
#[derive(Clone, Copy)]
enum Presence {
    Staying = 0,
    Leaving = 1,
}

/// Sends what waits in the outbox. A Redis that is too slow for requests can still count the fleet and carry bans.
async fn call(fleet: &Fleet, redis: &Redis, presence: Presence) -> Option<FleetReply> {
    let outgoing = fleet.outbox.oldest(MAX_EVENTS_PER_CALL);
    let prepare = async |each: &Outgoing| match each.bucket_to_reset() {
        Some(bucket) => fleet.limits.reset_in_redis(bucket).await,
        None => true,
    };
    let are_ready = join_all(outgoing.iter().map(prepare)).await;
    let mut to_send = Vec::new();
    // Resets whose bucket is on a master that is down. They hold up nothing else.
    let mut postponed = Vec::new();
    for (each, is_ready) in outgoing.iter().zip(are_ready) {
        if is_ready {
            let versioned = &each.versioned;
            let id = versioned.event.id().unwrap_or_default();
            to_send.push((versioned.to_json(), id, versioned.kept_until));
        } else {
            postponed.push(each.clone());
        }
    }

    let keys = ["nodes", "events", "bans", "ban-ends"].map(|name| redis.fleet_key(name));
    let arguments = (fleet.limits.node, fleet.cursor(), presence as u8, &to_send);
    let (time, nodes, was_missing, stored, has_gap, last_event, events) =
        redis.eval_even_if_slow(&SCRIPT, &keys, arguments).await?;
    fleet.outbox.remove_oldest(outgoing.len(), postponed);
    Some(FleetReply {
        time,
        nodes,
        was_missing,
        stored,
        has_gap,
        last_event,
        events,
    })
}

/// An entry of the log is its number, a space and its JSON. One that cannot be read is passed over.
fn receive(fleet: &Fleet, entry: &str) {
    let Some((number, json)) = entry.split_once(' ') else {
        return;
    };
    let Some(received) = VersionedEvent::from_json(json) else {
        return;
    };
    if received.version == 0 {
        // The numbers follow Redis's clock, so one can stand for the version.
        if let Ok(version) = number.parse() {
            fleet.record(received.event, version);
        }
    } else if let Some(later) = fleet.merge(received) {
        fleet.outbox.write_back(later);
    }
}

/// Takes on the latest events in Redis, and writes back those that it lacks or has in an earlier version.
/// `None` if a call fails.
async fn reconcile(fleet: &Fleet, redis: &Redis, time: i64) -> Option<()> {
    let mut stored_ids = AHashSet::new();
    let mut missing = Vec::new();
    let mut cursor = 0_u64;
    loop {
        let mut scan = redis::cmd("HSCAN");
        scan.arg(redis.fleet_key("bans")).arg(cursor);
        scan.arg("COUNT").arg(EVENTS_PER_PAGE);
        let (next, page): (u64, Vec<(String, String)>) = redis.command(&scan).await?;
        for (_, json) in page {
            if let Some(stored) = VersionedEvent::from_json(&json) {
                stored_ids.extend(stored.event.id());
                missing.extend(fleet.merge(stored));
            }
        }
        if next == 0 {
            break;
        }
        cursor = next;
    }
    for own in fleet.latest.kept_at(time) {
        if is_absent(&own, &stored_ids) {
            missing.push(own);
        }
    }
    let waiting_ids = fleet.outbox.ids();
    missing.retain(|own| is_absent(own, &waiting_ids));

    log::debug!(
        "compared bans and forced breakers with Redis, which has {} and lacks {}",
        stored_ids.len(),
        missing.len()
    );
    warn_of_missing(&missing, redis, time);
    for own in missing {
        fleet.outbox.write_back(own);
    }
    Some(())
}

fn is_absent(versioned: &VersionedEvent, ids: &AHashSet<String>) -> bool {
    versioned.event.id().is_some_and(|id| !ids.contains(&id))
}

fn warn_of_missing(missing: &[Arc<VersionedEvent>], redis: &Redis, time: i64) {
    let stands = |event: &FleetEvent| event.end() > time && !matches!(event, FleetEvent::Reset(_));
    let standing = missing.iter().filter(|own| stands(&own.event)).count();
    if standing > 0 {
        let place = redis.settings.place();
        log::warn!(
            "Redis at {place} lacks {standing} of the bans and forced breakers, which this node writes back"
        );
    }
}
