//! Decides requests against limits, in memory or together with the fleet.

mod batcher;
pub mod heartbeat;
pub mod monitor;
mod save_signals;
pub mod saved_quotas;
pub mod script;

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use thread_local::ThreadLocal;
use tokio::sync::oneshot;

use self::batcher::RedisBatcher;
use self::save_signals::SaveSignals;
use self::script::Caller;
use super::{BucketId, Clock, Now};
use crate::config::{Section, Size};
use crate::limit::algorithm::{AlgorithmKind, Limit, Remaining};
use crate::limit::entry::{Decision, LimitStore, Mode, Own, Step, Ticket};
use crate::limit::memory::Memory;
use crate::limit::shared::question::{Answer, Question};
use crate::limit::shared::{SharedKey, Urgency, WriteBack};
use crate::redis::{Health, OnFailure, Redis, Server};
use crate::telemetry::metrics::FLEET_NODES;

/// In a takeover, a quota with less left than this is checked against the other process for each request.
const CONTESTED_BELOW: f64 = 1000.0;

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
    pub(crate) memory: Memory,
    pub(crate) saves: SaveSignals,
    /// Names this node to Redis. It fits a Lua number.
    pub node: u64,
    nodes: AtomicU32,
    batchers: ThreadLocal<Arc<RedisBatcher>>,
    clock: Arc<dyn Clock>,
}

/// One bucket, as an operator sees it.
pub struct Reading {
    pub limit: Limit,
    pub remaining: Remaining,
    pub store: LimitStore,
}

impl Limits {
    pub fn new(settings: LimitSettings, redis: Option<Arc<Redis>>, clock: Arc<dyn Clock>) -> Self {
        Self {
            redis,
            memory: Memory::new(settings.max_memory),
            saves: SaveSignals::default(),
            node: rand::random::<u64>() >> 12,
            nodes: AtomicU32::new(1),
            batchers: ThreadLocal::new(),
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

    pub(crate) fn master_of(&self, redis: &Redis, slot: &BucketId) -> Arc<Server> {
        redis.master_of(|| slot.redis_key(&redis.settings.key_prefix))
    }

    fn mode(&self, slot: &BucketId) -> Mode {
        let outage = self.outage_mode();
        let Some(redis) = &self.redis else {
            return outage;
        };
        if slot.is_per_node() {
            return Mode {
                store: LimitStore::Memory,
                ..outage
            };
        }
        let health = if redis.is_steady() {
            Health::Up
        } else {
            self.master_of(redis, slot).health()
        };
        if health == Health::Down {
            return outage;
        }
        Mode {
            store: LimitStore::Redis,
            is_rejoining: health == Health::Rejoining && outage.store == LimitStore::Local,
            ..outage
        }
    }

    /// Where decisions are made without Redis.
    pub(crate) fn outage_mode(&self) -> Mode {
        let store = match self.redis.as_ref().map(|redis| redis.settings.on_failure) {
            None => LimitStore::Memory,
            Some(OnFailure::Local) => LimitStore::Local,
            Some(OnFailure::Allow) => LimitStore::Allow,
            Some(OnFailure::Deny) => LimitStore::Deny,
        };
        Mode {
            store,
            nodes: self.nodes().into(),
            is_rejoining: false,
        }
    }

    /// The time on a master's clock, or a little later.
    pub(crate) fn redis_time(&self, server: &Server) -> Option<f64> {
        self.clock
            .redis_time()
            .or_else(|| Some(self.now().steady + server.clock_offset()?))
    }

    pub(crate) fn caller(&self, redis: &Redis, server: &Server) -> Caller {
        let deadline = self
            .redis_time(server)
            .map(|time| time + redis.settings.timeout.as_micros() as f64);
        Caller {
            node: self.node,
            time: self.clock.redis_time(),
            deadline,
        }
    }

    /// Takes `cost` from a bucket. It waits for Redis only when it must, and then for one call.
    pub async fn take(self: &Arc<Self>, slot: &BucketId, limit: &Limit, cost: f64) -> Decision {
        let mode = self.mode(slot);
        if matches!(mode.store, LimitStore::Allow | LimitStore::Deny) {
            return Decision::unmetered(mode.store);
        }
        let now = self.now();
        let (step, urgency) = self
            .memory
            .with(slot, limit, now, |entry| entry.take(cost, now, mode));
        self.queue(slot, urgency);
        let decision = match step {
            Step::Decided(decision) => decision,
            Step::Waiting(serial, decision) => {
                Waiting {
                    limits: self,
                    slot,
                    serial,
                    decision,
                }
                .wait()
                .await
            }
        };
        if slot.kind != AlgorithmKind::Quota
            || decision.ticket.is_none()
            || decision.store == LimitStore::Redis
        {
            return decision;
        }
        self.note_change(slot.kind);
        if self.saves.is_overlapping() && decision.remaining.left < CONTESTED_BELOW {
            return Box::pin(self.confirm_with_other_process(slot, decision)).await;
        }
        decision
    }

    /// Each process of a takeover writes what it has taken before it reads what the other has.
    /// So of two requests for the last token, at least one sees the other.
    async fn confirm_with_other_process(
        self: &Arc<Self>,
        slot: &BucketId,
        mut decision: Decision,
    ) -> Decision {
        self.saves.flush().await;
        let now = self.now();
        self.memory.with_existing(slot, |entry| {
            if let Some(ticket) = decision.ticket.take_if(|_| entry.is_overdrawn(now)) {
                entry.give_back(&ticket, now);
                decision.remaining.left = 0.0;
                self.note_change(slot.kind);
            }
        });
        decision
    }

    /// Quotas are kept on disk.
    pub(crate) fn note_change(&self, kind: AlgorithmKind) {
        if kind == AlgorithmKind::Quota {
            self.saves.mark_quotas();
        }
    }

    /// Whether `take` would refuse at once.
    pub fn is_drained(&self, slot: &BucketId, limit: &Limit, cost: f64) -> bool {
        let now = self.now();
        self.memory
            .with(slot, limit, now, |entry| entry.is_drained(cost, now))
    }

    /// Undoes a `take`: for a request that was refused later, a place in a queue, or a slot that is free again.
    pub fn give_back(self: &Arc<Self>, slot: &BucketId, ticket: &Ticket) {
        if ticket.store != LimitStore::Allow {
            let urgency = self
                .memory
                .with_existing(slot, |entry| entry.give_back(ticket, self.now()));
            self.queue(slot, urgency.flatten());
            self.note_change(slot.kind);
        }
    }

    fn queue(self: &Arc<Self>, slot: &BucketId, urgency: Option<Urgency>) {
        if let Some(urgency) = urgency
            && let Some(batcher) = self.batcher()
        {
            batcher.push(slot.clone(), urgency);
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

    pub(crate) fn with_shared<T>(
        &self,
        slot: &BucketId,
        work: impl FnOnce(&mut SharedKey, &mut Own) -> T,
    ) -> Option<T> {
        self.memory.with_existing(slot, |entry| {
            Some(work(entry.shared.as_mut()?, &mut entry.own))
        })?
    }

    /// Visits the keys of one master, or all, and queues those that want a call. Returns how many did.
    fn queue_where(
        self: &Arc<Self>,
        server: Option<&Arc<Server>>,
        wants_call: impl Fn(&mut SharedKey, &Own) -> Option<Urgency>,
    ) -> usize {
        let Some(redis) = &self.redis else { return 0 };
        let mut queued = 0;
        self.memory.for_each(|slot, entry| {
            if let Some(shared) = &mut entry.shared
                && server.is_none_or(|server| Arc::ptr_eq(server, &self.master_of(redis, slot)))
            {
                let urgency = wants_call(shared, &entry.own);
                queued += usize::from(urgency.is_some());
                self.queue(slot, urgency);
            }
        });
        queued
    }

    /// Marks what a master has reported since `redis_time` as something that it may have lost.
    pub(crate) fn doubt_since(self: &Arc<Self>, server: &Arc<Server>, redis_time: f64) {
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

    /// Hands the leases back and pays the debts, before the node stops.
    pub(crate) async fn release(self: &Arc<Self>) {
        // A call that is in flight in the first round may bring another lease.
        for _ in 0..2 {
            let now = self.now();
            self.queue_where(None, |shared, _| shared.release(now));
            while !self.batchers.iter().all(|batcher| batcher.is_idle()) {
                tokio::time::sleep(Duration::from_millis(2)).await;
            }
        }
    }

    /// Reads a bucket and changes nothing. `limit` stands in unless this node has seen the key under another.
    pub async fn look(&self, slot: &BucketId, limit: &Limit) -> Reading {
        let now = self.now();
        let known = self.memory.with_existing(slot, |entry| {
            (entry.own.limit.clone(), entry.own.usage.clone())
        });
        let (limit, mut usage) = known.unwrap_or_else(|| (limit.clone(), Default::default()));
        let time = limit.time(now);
        limit.advance(&mut usage, time);
        let keep = if slot.kind == AlgorithmKind::Concurrency {
            usage.count
        } else {
            0.0
        };
        if slot.is_per_node() {
            return Reading {
                remaining: limit.remaining(&usage, time, 0.0),
                limit,
                store: LimitStore::Memory,
            };
        }
        if let Some(answer) = self
            .ask_alone(
                slot,
                Question {
                    keep,
                    ..Question::about(&limit, time)
                },
            )
            .await
        {
            return Reading {
                limit,
                remaining: Remaining {
                    left: answer.left,
                    wait: answer.next,
                },
                store: LimitStore::Redis,
            };
        }
        let mode = self.outage_mode();
        let in_share = self
            .with_shared(slot, |shared, own| shared.remaining_alone(own, now, mode))
            .flatten();
        let own = limit.remaining(&usage, time, 0.0);
        Reading {
            remaining: in_share.map_or(own, |in_share| own.tighter(in_share)),
            limit,
            store: mode.store,
        }
    }

    /// Returns whether it was done.
    pub(crate) async fn reset_in_redis(&self, slot: &BucketId) -> bool {
        self.ask_alone(slot, Question::reset()).await.is_some()
    }

    async fn ask_alone(&self, slot: &BucketId, question: Question) -> Option<Answer> {
        let redis = self.redis.as_ref()?;
        let server = Some(self.master_of(redis, slot)).filter(|server| server.is_up())?;
        script::run(
            redis,
            &server,
            self.caller(redis, &server),
            slot.kind,
            &[(slot, &question)],
        )
        .await
        .ok()?
        .pop()
    }
}

/// A request that waits for Redis. If it is dropped, what it took goes back.
/// A waiter is answered under its entry's lock, so once it is no longer listed there, its answer has arrived.
struct Waiting<'a> {
    limits: &'a Arc<Limits>,
    slot: &'a BucketId,
    serial: u64,
    decision: oneshot::Receiver<Decision>,
}

impl Waiting<'_> {
    /// The call has a timeout, and answers its waiters however it ends.
    async fn wait(mut self) -> Decision {
        (&mut self.decision)
            .await
            .unwrap_or_else(|_| Decision::unmetered(LimitStore::Deny))
    }
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        if self.decision.is_terminated() {
            return;
        }
        let now = self.limits.now();
        self.limits.with_shared(self.slot, |shared, own| {
            shared.withdraw(own, self.serial, now)
        });
        if let Ok(Decision {
            ticket: Some(ticket),
            ..
        }) = self.decision.try_recv()
        {
            self.limits.give_back(self.slot, &ticket);
        }
    }
}
