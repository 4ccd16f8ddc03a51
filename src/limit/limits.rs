//! Decides requests against limits, in memory or together with the fleet.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use thread_local::ThreadLocal;
use tokio::sync::oneshot;

use super::algorithm::{Kind, Limit, Room};
use super::entry::{Decision, Mode, Own, Step, Store, Ticket};
use super::lane::Lane;
use super::memory::Memory;
use super::script::{self, Action, Caller, Question};
use super::shared::{Haste, Shared};
use super::{Clock, Now, Slot};
use crate::config::{Section, Size};
use crate::redis::{Connection, Link, OnFailure, Redis};

#[derive(Clone, Copy, PartialEq)]
pub struct LimitSettings {
    pub max_memory: usize,
}

impl LimitSettings {
    pub fn read(root: &Section) -> Self {
        let limits = root.section("limits");
        let max_memory = limits.or("max-memory", Size(128 << 20)).0;
        if max_memory < 4 << 20 {
            limits.error("max-memory", "`max-memory` must be at least 4MB");
        }
        Self { max_memory }
    }
}

pub struct Limits {
    pub redis: Option<Arc<Redis>>,
    pub(super) memory: Memory,
    /// Names this node to Redis. It fits a Lua number.
    pub node: u64,
    /// The key of the last call that failed.
    pub(super) failed_key: Mutex<Option<Slot>>,
    lanes: ThreadLocal<Arc<Lane>>,
    clock: Arc<dyn Clock>,
}

/// One bucket, as an operator sees it.
pub struct Reading {
    pub limit: Limit,
    pub room: Room,
    pub store: Store,
}

impl Limits {
    pub fn new(settings: LimitSettings, redis: Option<Arc<Redis>>, clock: Arc<dyn Clock>) -> Self {
        let (memory, node) = (Memory::new(settings.max_memory), rand::random::<u64>() >> 12);
        Self { redis, memory, node, failed_key: Mutex::default(), lanes: ThreadLocal::new(), clock }
    }

    pub fn now(&self) -> Now {
        self.clock.now()
    }

    pub fn nodes(&self) -> u32 {
        self.redis.as_ref().map_or(1, |redis| redis.nodes())
    }

    pub fn bytes(&self) -> usize {
        self.memory.bytes()
    }

    fn mode(&self) -> Mode {
        match &self.redis {
            None => Mode { store: Store::Memory, nodes: 1.0 },
            Some(redis) if redis.is_up() => Mode { store: Store::Redis, nodes: 1.0 },
            Some(_) => self.offline_mode(),
        }
    }

    pub(super) fn offline_mode(&self) -> Mode {
        let store = match self.redis.as_ref().map(|redis| redis.settings.on_failure) {
            Some(OnFailure::Allow) => Store::Allow,
            Some(OnFailure::Deny) => Store::Deny,
            _ => Store::Local,
        };
        Mode { store, nodes: self.nodes().into() }
    }

    pub(super) fn caller(&self) -> Caller {
        Caller { node: self.node, time: self.clock.redis_time() }
    }

    /// Takes `cost` from a bucket. It waits for Redis only when it must, and never longer than the timeout.
    pub async fn take(self: &Arc<Self>, slot: &Slot, limit: &Limit, cost: f64) -> Decision {
        let (now, mode) = (self.now(), self.mode());
        if matches!(mode.store, Store::Allow | Store::Deny) {
            return Decision::unmetered(mode.store);
        }
        let (step, haste) = self.memory.with(slot, limit, now, |entry| entry.take(cost, now, mode));
        self.queue(slot, haste);
        match step {
            Step::Decided(decision) => decision,
            Step::Waiting(serial, decision) => {
                Box::pin(Waiting { limits: self, slot, serial, decision, is_over: false }.wait()).await
            }
        }
    }

    /// Whether `take` would refuse at once.
    pub fn is_drained(&self, slot: &Slot, limit: &Limit, cost: f64) -> bool {
        let now = self.now();
        self.memory.with(slot, limit, now, |entry| entry.is_drained(cost, now))
    }

    /// Undoes a `take`: for a request that was refused later, a place in a queue, or a slot that is free again.
    pub fn give_back(self: &Arc<Self>, slot: &Slot, ticket: &Ticket) {
        if ticket.store != Store::Allow {
            let haste = self.memory.with_existing(slot, |entry| entry.give_back(ticket, self.now()));
            self.queue(slot, haste.flatten());
        }
    }

    fn queue(self: &Arc<Self>, slot: &Slot, haste: Option<Haste>) {
        if let Some(haste) = haste
            && let Some(lane) = self.lane()
        {
            lane.push(slot.clone(), haste);
        }
    }

    /// `None` on a thread whose runtime has stopped.
    fn lane(self: &Arc<Self>) -> Option<&Arc<Lane>> {
        let start = || {
            let (runtime, redis) = tokio::runtime::Handle::try_current().ok().zip(self.redis.clone()).ok_or(())?;
            let lane = Arc::new(Lane::default());
            runtime.spawn(lane.clone().run(self.clone(), Link::new(redis)));
            Ok::<_, ()>(lane)
        };
        self.lanes.get_or_try(start).ok()
    }

    pub(super) fn with_shared<T>(&self, slot: &Slot, work: impl FnOnce(&mut Shared, &mut Own) -> T) -> Option<T> {
        self.memory.with_existing(slot, |entry| Some(work(entry.shared.as_mut()?, &mut entry.own)))?
    }

    fn queue_where(self: &Arc<Self>, wants_call: impl Fn(&mut Shared, &Own) -> Option<Haste>) {
        self.memory.for_each(|slot, entry| {
            self.queue(slot, entry.shared.as_mut().and_then(|shared| wants_call(shared, &entry.own)))
        });
    }

    /// Marks what Redis has reported since `redis_time` as something that it may have lost.
    pub(super) fn doubt_since(&self, redis_time: f64) {
        self.memory.for_each(|_, entry| entry.shared.iter_mut().for_each(|shared| shared.doubt_since(redis_time)));
    }

    /// Tells Redis what it missed, or may have lost.
    pub(super) fn reconcile(self: &Arc<Self>) {
        let now = self.now();
        self.queue_where(|shared, own| shared.reconcile(own, now));
    }

    /// Hands the leases back, before the node stops.
    pub(super) async fn release(self: &Arc<Self>) {
        self.queue_where(|shared, _| shared.release());
        while !self.lanes.iter().all(|lane| lane.is_idle()) {
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
    }

    /// Reads a bucket and changes nothing. `limit` stands in unless this node has seen the key under another.
    pub async fn look(&self, slot: &Slot, limit: &Limit, connection: Option<Connection>) -> Reading {
        let now = self.now();
        let known = self.memory.with_existing(slot, |entry| (entry.own.limit.clone(), entry.own.usage.clone()));
        let (limit, mut usage) = known.unwrap_or_else(|| (limit.clone(), Default::default()));
        let time = limit.time(now);
        limit.advance(&mut usage, time);
        let keep = if slot.kind == Kind::Concurrency { usage.count } else { 0.0 };
        match self.ask_alone(slot, Question { keep, ..Question::about(&limit, time) }, connection).await {
            Some(answer) => Reading { limit, room: Room { left: answer.left, wait: answer.next }, store: Store::Redis },
            None => Reading { room: limit.room(&usage, time, 0.0), limit, store: self.mode().store },
        }
    }

    pub(super) async fn reset_in_redis(&self, slot: &Slot, connection: Connection) -> Option<()> {
        self.ask_alone(slot, Question::whatever_the_limit(Action::Reset), Some(connection)).await.map(drop)
    }

    /// On a cluster, the heartbeat's own keys may be reachable while those of another master are not.
    pub(super) async fn retry_failed_key(&self, connection: Connection) -> Option<()> {
        let failed = self.failed_key.lock().clone().filter(|_| connection.is_cluster());
        let Some(slot) = failed else { return Some(()) };
        self.ask_alone(&slot, Question::whatever_the_limit(Action::Look), Some(connection)).await.map(drop)
    }

    async fn ask_alone(
        &self,
        slot: &Slot,
        question: Question,
        connection: Option<Connection>,
    ) -> Option<script::Answer> {
        script::run(self.redis.as_ref()?, connection?, self.caller(), &[(slot.clone(), question)]).await?.pop()
    }
}

/// A request that waits for Redis. If it is dropped, what it took goes back.
/// A waiter is answered under its entry's lock, so once it is no longer listed there, its answer has arrived.
struct Waiting<'a> {
    limits: &'a Arc<Limits>,
    slot: &'a Slot,
    serial: u64,
    decision: oneshot::Receiver<Decision>,
    is_over: bool,
}

impl Waiting<'_> {
    async fn wait(mut self) -> Decision {
        let Self { limits, slot, serial, .. } = self;
        let timeout = limits.redis.as_ref().map_or(Duration::ZERO, |redis| redis.settings.timeout);
        let answered = tokio::time::timeout(timeout, &mut self.decision).await.ok().and_then(Result::ok);
        self.is_over = true;
        let alone = || {
            let (now, mode) = (limits.now(), limits.offline_mode());
            limits.with_shared(slot, |shared, own| {
                shared.withdraw(serial).map(|claim| shared.decide_for(own, serial, &claim, now, mode))
            })?
        };
        answered
            .or_else(alone)
            .or_else(|| self.decision.try_recv().ok())
            .unwrap_or_else(|| Decision::unmetered(Store::Deny))
    }
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        if self.is_over {
            return;
        }
        let now = self.limits.now();
        self.limits.with_shared(self.slot, |shared, own| {
            shared.withdraw(self.serial).map(|claim| own.remove(claim.mark, now))
        });
        if let Ok(Decision { ticket: Some(ticket), .. }) = self.decision.try_recv() {
            self.limits.give_back(self.slot, &ticket);
        }
    }
}
