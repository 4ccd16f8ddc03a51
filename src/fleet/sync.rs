//! Counts the fleet, and carries bans, forced breakers and resets between its nodes.

use std::collections::VecDeque;
use std::sync::{Arc, LazyLock};

use ahash::AHashSet;
use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};

use super::orders::{FleetEvent, Merged, Order};
use crate::bans::Bans;
use crate::limit::BucketId;
use crate::limit::driver::heartbeat::PAUSE;
use crate::limit::driver::monitor::FleetSize;
use crate::protection::Protection;
use crate::redis::{Redis, Script};

const MAX_EVENTS_A_CALL: usize = 500;
/// Keeps a call's turn in Redis to about a millisecond.
const ORDERS_A_PAGE: usize = 1000;
/// There is room to write every order back, besides what was waiting.
const MAX_WAITING: usize = 3 * Bans::MAX;

static SCRIPT: LazyLock<Script> =
    LazyLock::new(|| Script::new(include_str!("../../lua/fleet.lua")));

/// Events wait here until Redis has them.
#[derive(Default)]
pub struct Outbox {
    orders: Mutex<VecDeque<Outgoing>>,
    wake: Notify,
    sent: watch::Sender<()>,
}

#[derive(Clone)]
struct Outgoing {
    order: Arc<Order>,
    /// A reset empties its key in Redis when it is given, and not when it is written back.
    is_new: bool,
}

impl Outgoing {
    fn key_to_reset(&self) -> Option<&BucketId> {
        match &self.order.event {
            FleetEvent::Reset(slot) if self.is_new => Some(slot),
            _ => None,
        }
    }
}

impl Outbox {
    pub fn publish(&self, order: Arc<Order>) {
        self.push(Outgoing {
            order,
            is_new: true,
        });
    }

    fn write_back(&self, order: Arc<Order>) {
        self.push(Outgoing {
            order,
            is_new: false,
        });
    }

    fn push(&self, order: Outgoing) {
        let mut orders = self.orders.lock();
        if orders.len() < MAX_WAITING {
            orders.push_back(order);
        }
        self.wake.notify_one();
    }

    pub async fn emptied(&self) {
        self.sent
            .subscribe()
            .wait_for(|()| self.orders.lock().is_empty())
            .await
            .ok();
    }

    fn has_standing_orders(&self) -> bool {
        self.orders
            .lock()
            .iter()
            .any(|outgoing| outgoing.key_to_reset().is_none())
    }
}

/// The reply of `lua/fleet.lua`.
struct Reply {
    time: i64,
    nodes: u32,
    was_missing: bool,
    stored_orders: usize,
    has_gap: bool,
    last_event: String,
    events: Vec<String>,
}

#[derive(Default)]
pub struct Fleet {
    size: FleetSize,
    /// Whether Redis's orders are known to be this node's, but for those in the outbox.
    is_in_step: bool,
    stored_orders: usize,
    /// That of the master's connection, which changes with each outage.
    generation: u64,
}

impl Fleet {
    pub async fn run(&mut self, protection: &Protection, redis: &Redis) {
        loop {
            tokio::time::timeout(PAUSE, protection.outbox.wake.notified())
                .await
                .ok();
            self.exchange(protection, redis).await;
            protection.history.send(redis).await;
        }
    }

    pub async fn leave(&mut self, protection: &Protection, redis: &Redis) {
        if is_reachable(redis) {
            tokio::join!(
                protection.history.send(redis),
                call(protection, redis, true)
            );
        }
    }

    pub async fn exchange(&mut self, protection: &Protection, redis: &Redis) {
        let reply = call(protection, redis, false).await;
        let generation = redis.master_of(|| redis.fleet_key("nodes")).generation();
        if std::mem::replace(&mut self.generation, generation) != generation || reply.is_none() {
            self.size.on_outage();
            self.is_in_step = false;
        }
        let Some(reply) = reply else { return };

        let limits = &protection.limits;
        redis.count_nodes(reply.nodes);
        let size = self.size.on_count(
            limits.nodes(),
            reply.nodes,
            reply.was_missing,
            limits.now().steady,
        );
        if size != limits.nodes() {
            limits.saves.mark_fleet();
        }
        limits.set_nodes(size);

        let has_unannounced = reply.stored_orders > self.stored_orders && reply.events.is_empty();
        self.stored_orders = reply.stored_orders;
        self.is_in_step &= !(reply.has_gap || reply.was_missing || has_unannounced);
        for event in &reply.events {
            receive(protection, event);
        }
        protection.move_cursor(reply.last_event);
        protection.outbox.sent.send_replace(());

        let has_lost_orders = !protection.outbox.has_standing_orders()
            && protection
                .orders
                .keeps_more_than(reply.stored_orders, reply.time);
        if !self.is_in_step || has_lost_orders {
            self.is_in_step = compare_orders(protection, redis, reply.time)
                .await
                .is_some();
        }
    }
}

/// Whether the master with the fleet's keys counts as up.
pub fn is_reachable(redis: &Redis) -> bool {
    redis.master_of(|| redis.fleet_key("nodes")).is_up()
}

/// Sends what waits in the outbox. A Redis that is too slow for requests can still count the fleet and carry bans.
async fn call(protection: &Protection, redis: &Redis, is_leaving: bool) -> Option<Reply> {
    let outbox = &protection.outbox;
    let keys = ["nodes", "events", "bans", "ban-ends"].map(|name| redis.fleet_key(name));
    let outgoing: Vec<_> = outbox
        .orders
        .lock()
        .iter()
        .take(MAX_EVENTS_A_CALL)
        .cloned()
        .collect();
    let can_go = join_all(
        outgoing
            .iter()
            .map(async |outgoing| match outgoing.key_to_reset() {
                Some(slot) => protection.limits.reset_in_redis(slot).await,
                None => true,
            }),
    );
    let mut events = Vec::new();
    // Resets whose key is on a master that is down. They hold up nothing else.
    let mut postponed = Vec::new();
    for (each, can_go) in outgoing.iter().zip(can_go.await) {
        let order = &each.order;
        match can_go {
            true => events.push((
                order.to_json(),
                order.event.id().unwrap_or_default(),
                order.kept_until,
            )),
            false => postponed.push(each.clone()),
        }
    }
    let arguments = (
        protection.limits.node,
        protection.cursor(),
        u8::from(is_leaving),
        &events,
    );
    let (time, nodes, was_missing, stored_orders, has_gap, last_event, received) =
        redis.eval_even_if_slow(&SCRIPT, &keys, arguments).await?;
    let mut orders = outbox.orders.lock();
    orders.drain(..outgoing.len());
    if !orders.is_empty() && !events.is_empty() {
        outbox.wake.notify_one();
    }
    orders.extend(postponed);
    Some(Reply {
        time,
        nodes,
        was_missing,
        stored_orders,
        has_gap,
        last_event,
        events: received,
    })
}

/// An event is its number, a space and its JSON.
fn receive(protection: &Protection, event: &str) -> Option<()> {
    let (number, json) = event.split_once(' ')?;
    let order = Order::from_json(json)?;
    if order.version == 0 {
        // The numbers follow Redis's clock.
        protection.give(order.event, number.parse().ok()?);
    } else if let Merged::Outdated(own) = protection.merge(order) {
        protection.outbox.write_back(own);
    }
    Some(())
}

/// Takes on the orders in Redis, and writes back those that it lacks or has in an earlier version.
async fn compare_orders(protection: &Protection, redis: &Redis, time: i64) -> Option<()> {
    let mut stored = AHashSet::new();
    let mut missing = Vec::new();
    let mut cursor = 0_u64;
    loop {
        let mut scan = redis::cmd("HSCAN");
        scan.arg(redis.fleet_key("bans"))
            .arg(cursor)
            .arg("COUNT")
            .arg(ORDERS_A_PAGE);
        let page: Vec<(String, String)>;
        (cursor, page) = redis.command(&scan).await?;
        for order in page.iter().filter_map(|(_, json)| Order::from_json(json)) {
            stored.extend(order.event.id());
            if let Merged::Outdated(own) = protection.merge(order) {
                missing.push(own);
            }
        }
        if cursor == 0 {
            break;
        }
    }
    let is_absent = |order: &Arc<Order>| order.event.id().is_some_and(|id| !stored.contains(&id));
    missing.extend(
        protection
            .orders
            .kept_at(time)
            .into_iter()
            .filter(is_absent),
    );
    let waiting: AHashSet<_> = protection
        .outbox
        .orders
        .lock()
        .iter()
        .filter_map(|each| each.order.event.id())
        .collect();
    missing.retain(|order| order.event.id().is_some_and(|id| !waiting.contains(&id)));
    let stands = |event: &FleetEvent| event.end() > time && !matches!(event, FleetEvent::Reset(_));
    let standing = missing.iter().filter(|order| stands(&order.event)).count();
    if standing > 0 {
        let place = redis.settings.place();
        log::warn!(
            "Redis at {place} lacks {standing} of the bans and forced breakers, which this node writes back"
        );
    }
    for order in missing {
        protection.outbox.write_back(order);
    }
    Some(())
}
