//! The heartbeat. It counts the fleet, carries bans and resets between nodes, and finds out when Redis is back.

use std::collections::VecDeque;
use std::sync::LazyLock;
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use redis::Script;
use serde::{Deserialize, Serialize};
use tokio::sync::{Notify, watch};

use super::breaker::Forced;
use super::{Ban, Bans, Protection, Slot};
use crate::redis::{Connection, Link};

const BEAT: Duration = Duration::from_millis(400);
const EVENTS_A_BEAT: usize = 500;
/// Keeps a call's turn in Redis to about a millisecond.
const BANS_A_PAGE: usize = 1000;
const MOST_LIFTS_REMEMBERED: usize = 10_000;
/// How long a forced breaker is kept for nodes that start later.
const FORCING_LIFE: Duration = Duration::from_hours(30 * 24);

static SCRIPT: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("../../lua/fleet.lua")));

/// A change that every node makes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Event {
    Ban(Ban),
    Reset(Slot),
    Breaker { name: String, forced: Forced },
}

impl Event {
    /// For one that Redis keeps for nodes that join later: its id, and its end in milliseconds.
    fn standing(&self) -> Option<(String, i64)> {
        match self {
            Self::Ban(ban) => {
                Some(([&*ban.key, ban.limiter.as_deref().unwrap_or_default()].join("\t"), ban.until.as_millisecond()))
            }
            Self::Breaker { name, forced } => {
                let end = if *forced == Forced::Auto { Timestamp::UNIX_EPOCH } else { Timestamp::now() + FORCING_LIFE };
                Some((format!("\t{name}"), end.as_millisecond()))
            }
            Self::Reset(_) => None,
        }
    }
}

/// Events wait here until Redis has them.
#[derive(Default)]
pub struct Outbox {
    events: Mutex<VecDeque<Event>>,
    wake: Notify,
    beats: watch::Sender<()>,
}

impl Outbox {
    pub fn push(&self, event: Event) {
        let mut events = self.events.lock();
        // There is room to write every ban back, besides what was waiting.
        if events.len() < 2 * Bans::MOST {
            events.push_back(event);
        }
        self.wake.notify_one();
    }

    pub async fn emptied(&self) {
        self.beats.subscribe().wait_for(|()| self.events.lock().is_empty()).await.ok();
    }
}

pub struct Heartbeat {
    link: Link,
    /// The number of the last event that this node has applied.
    cursor: String,
    /// This node's last beat that Redis stored, in milliseconds on its clock.
    last_beat: u64,
    /// The latest events that ended a ban or a forcing, which a Redis that goes back would undo.
    lifts: VecDeque<Event>,
}

impl Heartbeat {
    pub fn new(link: Link) -> Self {
        Self { link, cursor: String::new(), last_beat: 0, lifts: VecDeque::new() }
    }

    pub async fn run(&mut self, protection: &Protection) {
        loop {
            if !self.link.redis.is_up() {
                tokio::time::sleep(BEAT).await;
            } else if protection.outbox.events.lock().is_empty() {
                tokio::time::timeout(BEAT, protection.outbox.wake.notified()).await.ok();
            }
            self.beat(protection).await;
        }
    }

    pub async fn beat(&mut self, protection: &Protection) -> Option<()> {
        let (redis, limits) = (self.link.redis.clone(), &protection.limits);
        let (is_joining, known) = (!redis.is_up(), self.last_beat);
        let mut connection = self.link.connection().await?;
        if is_joining {
            limits.retry_failed_key(connection.clone()).await?;
        }
        let found = self.exchange(protection, &mut connection, false).await?;
        let went_back = found < known;
        if went_back {
            log::warn!("Redis at {} has lost data, which this node writes back", redis.settings.place());
            self.write_back(protection);
        }
        if is_joining || went_back {
            // A beat vouches only for what was counted before it, and on a cluster only for its own master.
            limits.doubt_since(if connection.is_cluster() { 0.0 } else { found.min(known) as f64 * 1e3 });
            if is_joining {
                self.catch_up(protection, &mut connection).await?;
                redis.mark_up();
            }
            limits.reconcile();
        }
        protection.history.send(&redis, &mut connection).await
    }

    pub async fn leave(&mut self, protection: &Protection) -> Option<()> {
        let mut connection = self.link.connection().await?;
        protection.history.send(&self.link.redis, &mut connection).await?;
        self.exchange(protection, &mut connection, true).await.map(drop)
    }

    fn key(&self, name: &str) -> String {
        format!("{}:{{fleet}}:{name}", self.link.redis.settings.key_prefix)
    }

    /// Returns the last beat of this node that Redis had.
    async fn exchange(
        &mut self,
        protection: &Protection,
        connection: &mut Connection,
        is_leaving: bool,
    ) -> Option<u64> {
        let (redis, limits, outbox) = (&self.link.redis, &protection.limits, &protection.outbox);
        let mut call = SCRIPT.prepare_invoke();
        for name in ["nodes", "events", &format!("beat:{}", limits.node), "bans", "ban-ends"] {
            call.key(self.key(name));
        }
        call.arg(limits.node).arg(&self.cursor).arg(u8::from(is_leaving)).arg(self.last_beat);
        let outgoing: Vec<_> = outbox.events.lock().iter().take(EVENTS_A_BEAT).cloned().collect();
        for event in &outgoing {
            let (id, end) = event.standing().unwrap_or_default();
            call.arg(serde_json::to_string(event).ok()?).arg(id).arg(end);
            if let Event::Reset(slot) = event {
                limits.reset_in_redis(slot, connection.clone()).await?;
            }
        }
        let (nodes, found, stored, last, events): (u32, u64, u64, String, Vec<String>) =
            redis.call(call.invoke_async(connection)).await?;
        outbox.events.lock().drain(..outgoing.len());
        redis.count_nodes(nodes);
        (self.cursor, self.last_beat) = (last, stored);
        for event in events.iter().filter_map(|event| serde_json::from_str::<Event>(event.split_once(' ')?.1).ok()) {
            if event.standing().is_some_and(|(_, end)| end == 0) {
                self.lifts.push_back(event.clone());
            }
            protection.apply(event);
        }
        self.lifts.drain(..self.lifts.len().saturating_sub(MOST_LIFTS_REMEMBERED));
        outbox.beats.send_replace(());
        Some(found)
    }

    /// Publishes again what stands on this node, and what has been lifted.
    fn write_back(&mut self, protection: &Protection) {
        let breakers = protection.breakers.all().into_iter().map(|breaker| breaker.status());
        let forced = breakers
            .filter(|status| status.forced != Forced::Auto)
            .map(|status| Event::Breaker { name: status.name, forced: status.forced });
        let standing: Vec<_> = forced.chain(protection.bans.list().into_iter().map(Event::Ban)).collect();
        let id = |event: &Event| event.standing().map(|(id, _)| id);
        let mut told: ahash::AHashSet<_> = standing.iter().map(id).collect();
        let lifts = self.lifts.drain(..).filter(|lift| told.insert(id(lift)));
        lifts.chain(standing).for_each(|event| protection.outbox.push(event));
    }

    /// Takes on what stands in Redis, and over that what this node has yet to tell it.
    async fn catch_up(&self, protection: &Protection, connection: &mut Connection) -> Option<()> {
        let (mut events, mut cursor) = (Vec::<Event>::new(), 0_u64);
        loop {
            let mut scan = redis::cmd("HSCAN");
            scan.arg(self.key("bans")).arg(cursor).arg("COUNT").arg(BANS_A_PAGE);
            let page: Vec<(String, String)>;
            (cursor, page) = self.link.redis.call(scan.query_async(connection)).await?;
            events.extend(page.iter().filter_map(|(_, json)| serde_json::from_str(json).ok()));
            if cursor == 0 {
                break;
            }
        }
        events.extend(protection.outbox.events.lock().iter().cloned());
        let mut bans = Vec::new();
        for event in events {
            match event {
                Event::Ban(ban) => bans.push(ban),
                Event::Breaker { .. } => protection.apply(event),
                Event::Reset(_) => {}
            }
        }
        protection.bans.replace(bans);
        Some(())
    }
}
