//! Drives the buckets' state machines. It reads the clock and the health of Redis, and makes the calls.
//!
//! | Module | Job |
//! |---|---|
//! | this one | [`Limits`]: takes and gives back, and queues the keys that want a call |
//! | `batcher`, `script` | sends each thread's calls in batches, and keeps the timers of leases; the bytes of a batch |
//! | `heartbeat`, `monitor` | probes each master; concludes whether it is back, and whether it has lost data |
//! | `settle`, `carry` | counts what cannot be refused; adds the counts of single overrides to that of all plans |
//! | `inspect` | reads and resets a bucket for an operator |
//! | `saved_quotas`, `save_signals` | quotas on their way to disk and back; what has changed since the last save |

mod batcher;
mod carry;
mod heartbeat;
mod inspect;
pub mod monitor;
mod save_signals;
mod saved_quotas;
pub mod script;
mod settle;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::time::Duration;

use thread_local::ThreadLocal;
use tokio::sync::oneshot;

use self::batcher::RedisBatcher;
pub use self::heartbeat::Heartbeats;
pub use self::inspect::Reading;
pub use self::monitor::HEARTBEAT_INTERVAL;
use self::save_signals::SaveSignals;
pub use self::saved_quotas::{ImportedQuotas, SavedQuota};
use self::script::CallingNode;
use super::algorithm::{AlgorithmKind, Limit};
use super::clock::{Clock, Now};
use super::decision::{DecidedBy, Decision, Mode, TakeResult, Ticket};
use super::memory::{BucketId, Memory};
use super::own_usage::OwnUsage;
use super::shared::{SharedKey, Urgency, WriteBack};
use super::units::{Amount, Micros};
use crate::config::{Section, Size};
use crate::redis::{Health, OnFailure, Redis, Server};
use crate::telemetry::metrics::FLEET_NODES;

/// In a takeover, a quota with less left than this is checked against the other process for each request.
const CONTESTED_BELOW: Amount = Amount(1000.0);
/// A Lua number holds a whole number of this many bits exactly.
const NODE_BITS: u32 = 52;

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

/// Every bucket of every limiter on this node.
pub struct Limits {
    pub redis: Option<Arc<Redis>>,
    memory: Memory,
    pub(crate) saves: SaveSignals,
    /// Names this node to Redis.
    pub node: u64,
    nodes: AtomicU32,
    batchers: ThreadLocal<Arc<RedisBatcher>>,
    clock: Arc<dyn Clock>,
    /// On the steady clock.
    started: Micros,
    /// See [`Self::expect_former_counts`].
    may_have_former: AtomicBool,
}

impl Limits {
    pub fn new(settings: LimitSettings, redis: Option<Arc<Redis>>, clock: Arc<dyn Clock>) -> Self {
        Self {
            redis,
            memory: Memory::new(settings.max_memory),
            saves: SaveSignals::default(),
            node: rand::random::<u64>() >> (u64::BITS - NODE_BITS),
            nodes: AtomicU32::new(1),
            batchers: ThreadLocal::new(),
            started: clock.now().steady,
            may_have_former: AtomicBool::new(false),
            clock,
        }
    }

    pub fn now(&self) -> Now {
        self.clock.now()
    }

    /// The size of the fleet, by which each limit is divided in an outage.
    pub fn nodes(&self) -> u32 {
        self.nodes.load(Ordering::Relaxed)
    }

    pub(crate) fn set_nodes(&self, nodes: u32) {
        self.nodes.store(nodes.max(1), Ordering::Relaxed);
        FLEET_NODES.set(nodes.max(1).into());
    }

    pub fn bytes(&self) -> usize {
        self.memory.bytes()
    }

    pub(crate) fn key_count(&self) -> usize {
        self.memory.keys()
    }

    /// Drops some of the idle keys. `round` rises by one each time.
    pub(crate) fn sweep(&self, round: usize) {
        self.memory.sweep(round, self.now());
    }

    fn master_of(&self, redis: &Redis, id: &BucketId) -> Arc<Server> {
        redis.master_of(|| id.redis_key(&redis.settings.key_prefix))
    }

    fn mode(&self, id: &BucketId) -> Mode {
        let outage = self.outage_mode();
        let Some(redis) = &self.redis else {
            return outage;
        };
        if id.is_per_node() {
            return Mode {
                store: DecidedBy::Memory,
                ..outage
            };
        }
        let health = if redis.is_steady() {
            Health::Up
        } else {
            self.master_of(redis, id).health()
        };
        if health == Health::Down {
            return outage;
        }
        Mode {
            store: DecidedBy::Redis,
            is_rejoining: health == Health::Rejoining && outage.store == DecidedBy::Local,
            ..outage
        }
    }

    /// Where decisions are made without Redis.
    fn outage_mode(&self) -> Mode {
        let store = match self.redis.as_ref().map(|redis| redis.settings.on_failure) {
            None => DecidedBy::Memory,
            Some(OnFailure::Local) => DecidedBy::Local,
            Some(OnFailure::Allow) => DecidedBy::Allow,
            Some(OnFailure::Deny) => DecidedBy::Deny,
        };
        Mode {
            store,
            nodes: self.nodes().into(),
            is_rejoining: false,
        }
    }

    /// The time on a master's clock, or a little later.
    fn redis_time(&self, server: &Server) -> Option<Micros> {
        let estimate = || Some(self.now().steady + Micros(server.clock_offset()?));
        self.clock.redis_time().or_else(estimate)
    }

    fn caller(&self, redis: &Redis, server: &Server) -> CallingNode {
        let timeout = Micros::from_duration(redis.settings.timeout);
        let deadline = self.redis_time(server).map(|time| time + timeout);
        CallingNode {
            node: self.node,
            time: self.clock.redis_time(),
            deadline,
        }
    }

    /// Takes `cost` from a bucket. It waits for Redis only when it must, and then for one call.
    pub async fn take(self: &Arc<Self>, id: &BucketId, limit: &Limit, cost: Amount) -> Decision {
        let mode = self.mode(id);
        if !mode.store.is_metered() {
            return Decision::unmetered(mode.store);
        }
        let now = self.now();
        let (result, urgency) = self
            .memory
            .with(id, limit, now, |entry| entry.take(cost, now, mode));
        self.queue(id, urgency);
        let decision = match result {
            TakeResult::Decided(decision) => decision,
            TakeResult::Waiting { waiter, decision } => {
                let waiting = Waiting {
                    limits: self,
                    id,
                    waiter,
                    decision,
                };
                waiting.wait().await
            }
        };
        // What is spent of a quota must outlive the process, so it goes to disk unless Redis has it.
        if id.kind != AlgorithmKind::Quota
            || decision.ticket.is_none()
            || decision.store == DecidedBy::Redis
        {
            return decision;
        }
        self.note_change(id.kind);
        if self.saves.is_overlapping() && decision.remaining.left < CONTESTED_BELOW {
            return Box::pin(self.confirm_with_other_process(id, decision)).await;
        }
        decision
    }

    /// Each process of a takeover writes what it has taken before it reads what the other has.
    /// So of two requests for the last token, at least one sees the other.
    async fn confirm_with_other_process(
        self: &Arc<Self>,
        id: &BucketId,
        mut decision: Decision,
    ) -> Decision {
        self.saves.flush().await;
        let now = self.now();
        self.memory.with_existing(id, |entry| {
            if let Some(ticket) = decision.ticket.take_if(|_| entry.is_overdrawn(now)) {
                entry.give_back(&ticket, now);
                decision.remaining.left = Amount::ZERO;
                self.note_change(id.kind);
            }
        });
        decision
    }

    /// Quotas are kept on disk.
    fn note_change(&self, kind: AlgorithmKind) {
        if kind == AlgorithmKind::Quota {
            self.saves.quotas.set();
        }
    }

    /// Whether `take` would refuse at once.
    pub fn is_drained(&self, id: &BucketId, limit: &Limit, cost: Amount) -> bool {
        let now = self.now();
        self.memory
            .with(id, limit, now, |entry| entry.is_drained(cost, now))
    }

    /// Undoes a `take`: for a request that was refused later, a place in a queue, or a slot that is free again.
    pub fn give_back(self: &Arc<Self>, id: &BucketId, ticket: &Ticket) {
        if ticket.store != DecidedBy::Allow {
            let urgency = self
                .memory
                .with_existing(id, |entry| entry.give_back(ticket, self.now()));
            self.queue(id, urgency.flatten());
            self.note_change(id.kind);
        }
    }

    /// Queues a key for a call to Redis, if it wants one.
    fn queue(self: &Arc<Self>, id: &BucketId, urgency: Option<Urgency>) {
        if let Some(urgency) = urgency
            && let Some(batcher) = self.batcher()
        {
            batcher.push(id.clone(), urgency);
        }
    }

    /// `None` on a thread whose runtime has stopped.
    fn batcher(self: &Arc<Self>) -> Option<&Arc<RedisBatcher>> {
        if let Some(batcher) = self.batchers.get() {
            return Some(batcher);
        }
        let runtime = tokio::runtime::Handle::try_current().ok()?;
        let batcher = Arc::new(RedisBatcher::default());
        runtime.spawn(batcher.clone().run(self.clone(), self.redis.clone()?));
        Some(self.batchers.get_or(|| batcher))
    }

    fn with_shared<T>(
        &self,
        id: &BucketId,
        work: impl FnOnce(&mut SharedKey, &mut OwnUsage) -> T,
    ) -> Option<T> {
        let done = self.memory.with_existing(id, |entry| {
            let shared = entry.shared.as_mut()?;
            Some(work(shared, &mut entry.own))
        });
        done.flatten()
    }

    /// Visits the keys of one master, or all, and queues those that want a call. Returns how many did.
    fn queue_where(
        self: &Arc<Self>,
        server: Option<&Arc<Server>>,
        wants_call: impl Fn(&mut SharedKey, &OwnUsage) -> Option<Urgency>,
    ) -> usize {
        let Some(redis) = &self.redis else { return 0 };
        let mut queued = 0;
        self.memory.for_each(|id, entry| {
            if let Some(shared) = &mut entry.shared
                && server.is_none_or(|server| Arc::ptr_eq(server, &self.master_of(redis, id)))
            {
                let urgency = wants_call(shared, &entry.own);
                if urgency.is_some() {
                    queued += 1;
                }
                self.queue(id, urgency);
            }
        });
        queued
    }

    /// Marks what a master has reported since `redis_time` as something that it may have lost.
    fn doubt_since(self: &Arc<Self>, server: &Arc<Server>, redis_time: Micros) {
        self.queue_where(Some(server), |shared, _| {
            shared.doubt_since(redis_time);
            None
        });
    }

    /// Tells a master, or all, what it missed or may have lost. Returns the number of keys.
    pub(crate) fn write_back(
        self: &Arc<Self>,
        server: Option<&Arc<Server>>,
        which: WriteBack,
    ) -> usize {
        let now = self.now();
        self.queue_where(server, |shared, own| shared.write_back(own, which, now))
    }

    /// Whether no call to Redis is in flight, or queued as urgent.
    pub fn is_idle(&self) -> bool {
        self.batchers.iter().all(|batcher| batcher.is_idle())
    }

    /// Hands the leases back and pays the debts, before the node stops.
    pub(crate) async fn release(self: &Arc<Self>) {
        // A call that is in flight in the first round may bring another lease.
        for _ in 0..2 {
            let now = self.now();
            self.queue_where(None, |shared, _| shared.release(now));
            while !self.is_idle() {
                tokio::time::sleep(Duration::from_millis(2)).await;
            }
        }
    }
}

/// A request that waits for Redis. If it is dropped, what it took goes back.
/// A waiter is answered under its entry's lock, so once it is no longer listed there, its answer has arrived.
struct Waiting<'a> {
    limits: &'a Arc<Limits>,
    id: &'a BucketId,
    waiter: u64,
    decision: oneshot::Receiver<Decision>,
}

impl Waiting<'_> {
    /// The call has a timeout, and answers its waiters however it ends.
    async fn wait(mut self) -> Decision {
        (&mut self.decision)
            .await
            .unwrap_or_else(|_| Decision::unmetered(DecidedBy::Deny))
    }
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        if self.decision.is_terminated() {
            return;
        }
        let now = self.limits.now();
        self.limits.with_shared(self.id, |shared, own| {
            shared.withdraw(own, self.waiter, now)
        });
        if let Ok(decision) = self.decision.try_recv()
            && let Some(ticket) = decision.ticket
        {
            self.limits.give_back(self.id, &ticket);
        }
    }
}
