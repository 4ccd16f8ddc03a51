//! The heartbeat. It counts the fleet, carries bans and resets between nodes, and finds out when Redis is back.

use std::collections::VecDeque;
use std::sync::LazyLock;
use std::time::Duration;

use parking_lot::Mutex;
use redis::Script;
use serde::{Deserialize, Serialize};
use tokio::sync::{Notify, watch};

use super::breaker::Forced;
use super::{Ban, Bans, Protection, Slot};
use crate::redis::{Connection, Link};

const BEAT: Duration = Duration::from_millis(400);
const EVENTS_A_BEAT: usize = 500;

static SCRIPT: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("../../lua/fleet.lua")));

/// A change that every node makes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Event {
    Ban(Ban),
    Reset(Slot),
    Breaker { name: String, forced: Forced },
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
        if events.len() < Bans::MOST {
            events.push_back(event);
        }
        self.wake.notify_one();
    }

    pub async fn emptied(&self) {
        self.beats.subscribe().wait_for(|()| self.events.lock().is_empty()).await.ok();
    }
}

/// The numbers are the script's.
#[derive(Clone, Copy, PartialEq)]
enum Errand {
    Beat = 0,
    Join = 1,
    Leave = 2,
}

pub struct Heartbeat {
    link: Link,
    /// The number of the last event that this node has applied.
    cursor: String,
    epoch: Option<String>,
}

impl Heartbeat {
    pub fn new(link: Link) -> Self {
        Self { link, cursor: String::new(), epoch: None }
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
        let redis = self.link.redis.clone();
        let errand = if redis.is_up() { Errand::Beat } else { Errand::Join };
        let mut connection = self.link.connection().await?;
        if errand == Errand::Join {
            protection.limits.retry_failed_key(connection.clone()).await?;
        }
        let lost_data = self.exchange(protection, &mut connection, errand).await?;
        if errand == Errand::Join {
            redis.mark_up();
        }
        if errand == Errand::Join || lost_data {
            protection.limits.reconcile(lost_data);
        }
        protection.history.send(&redis, &mut connection).await
    }

    pub async fn leave(&mut self, protection: &Protection) -> Option<()> {
        let mut connection = self.link.connection().await?;
        protection.history.send(&self.link.redis, &mut connection).await?;
        self.exchange(protection, &mut connection, Errand::Leave).await.map(drop)
    }

    /// Returns whether Redis has lost its data since the last time.
    async fn exchange(&mut self, protection: &Protection, connection: &mut Connection, errand: Errand) -> Option<bool> {
        let (redis, limits, outbox) = (&self.link.redis, &protection.limits, &protection.outbox);
        let mut call = SCRIPT.prepare_invoke();
        for name in ["nodes", "events", "epoch", "bans", "ban-ends"] {
            call.key(format!("{}:{{fleet}}:{name}", redis.settings.key_prefix));
        }
        call.arg(limits.node).arg(&self.cursor).arg(errand as u8);
        let outgoing: Vec<_> = outbox.events.lock().iter().take(EVENTS_A_BEAT).cloned().collect();
        for event in &outgoing {
            call.arg(serde_json::to_string(event).ok()?);
            match event {
                Event::Ban(ban) => call
                    .arg([&*ban.key, ban.limiter.as_deref().unwrap_or_default()].join("\t"))
                    .arg(ban.until.as_millisecond()),
                _ => call.arg("").arg(0),
            };
            if let Event::Reset(slot) = event {
                limits.reset_in_redis(slot, connection.clone()).await?;
            }
        }
        let (nodes, epoch, last, events, bans): (u32, String, String, Vec<String>, Vec<String>) =
            redis.call(call.invoke_async(connection)).await?;
        outbox.events.lock().drain(..outgoing.len());
        redis.count_nodes(nodes);
        self.cursor = last;

        let parse = |json: &str| serde_json::from_str::<Event>(json).ok();
        events.iter().filter_map(|event| parse(event.split_once(' ')?.1)).for_each(|event| protection.apply(event));
        let lost_data = self.epoch.replace(epoch.clone()).is_some_and(|known| known != epoch);
        let bans = bans.iter().filter_map(|json| if let Event::Ban(ban) = parse(json)? { Some(ban) } else { None });
        if lost_data {
            protection.bans.list().into_iter().for_each(|ban| outbox.push(Event::Ban(ban)));
            bans.for_each(|ban| protection.bans.apply(ban));
        } else if errand == Errand::Join {
            protection.bans.replace(bans.collect());
        }
        outbox.beats.send_replace(());
        Some(lost_data)
    }
}
