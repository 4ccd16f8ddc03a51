//! Batches one thread's calls to Redis. The task runs on that thread, so a batch needs no other to wake.
//!
//! A key is queued with an [`Urgency`]. Its call is begun only when its batch leaves, so one call asks for every
//! request that has come by then. While a batch is in flight the next one gathers. If Redis is far, it does not
//! wait for the reply.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

use super::{Limits, script};
use crate::limit::algorithm::AlgorithmKind;
use crate::limit::shared::query::{KeyQuery, KeyReply};
use crate::limit::shared::{KeyCall, LEASE_TTL, SLOT_RENEWAL, Urgency};
use crate::limit::{BucketId, Micros};
use crate::redis::{CallError, Redis, Server};

/// Keeps a script's turn in Redis under a millisecond.
pub const MAX_BATCH: usize = 256;
/// How long a call that nobody waits for is held back, to go with others.
const BATCH_DELAY: Duration = Duration::from_millis(10);
/// How long any call is held back by those in flight.
const OVERLAP_AFTER: Duration = Duration::from_millis(3);
/// With more in flight, calls that nobody waits for stay queued.
const MAX_BACKGROUND_BATCHES: usize = 16;

#[derive(Default)]
pub struct RedisBatcher {
    queues: Mutex<Queues>,
    wake: Notify,
}

#[derive(Default)]
struct Queues {
    now: VecDeque<BucketId>,
    soon: VecDeque<BucketId>,
    soon_due: Option<Instant>,
    is_calling: bool,
}

/// Calls for keys of one kind on one master.
struct Batch {
    server: Arc<Server>,
    kind: AlgorithmKind,
    /// The time on the master's clock when the batch was begun.
    redis_now: Micros,
    calls: Vec<(BucketId, KeyCall)>,
}

/// The keys that must call again. The timers in one queue are equally long, so they are in order.
#[derive(Default)]
struct Timers {
    leases: VecDeque<Timer>,
    slots: VecDeque<Timer>,
}

struct Timer {
    due: Instant,
    id: BucketId,
    /// The number of the key's last call when the timer was set.
    call: u64,
}

impl RedisBatcher {
    pub fn push(&self, id: BucketId, urgency: Urgency) {
        let queues = &mut *self.queues.lock();
        let queue = match urgency {
            Urgency::Now => &mut queues.now,
            Urgency::Soon => {
                queues
                    .soon_due
                    .get_or_insert_with(|| Instant::now() + BATCH_DELAY);
                &mut queues.soon
            }
        };
        queue.push_back(id);
        if queue.len() == 1 {
            self.wake.notify_one();
        }
    }

    pub fn is_idle(&self) -> bool {
        let queues = self.queues.lock();
        queues.now.is_empty() && !queues.is_calling
    }

    pub async fn run(self: Arc<Self>, limits: Arc<Limits>, redis: Arc<Redis>) {
        let mut timers = Timers::default();
        let mut in_flight = FuturesUnordered::new();
        let mut sent_at = Instant::now();
        let mut sleep = std::pin::pin!(tokio::time::sleep_until(sent_at));
        loop {
            let now = Instant::now();
            while let Some(Timer { id, call, .. }) = timers.pop_due(now) {
                let urgency = limits.with_shared(&id, |shared, _| shared.on_timer(call));
                if let Some(urgency) = urgency.flatten() {
                    self.push(id, urgency);
                }
            }
            let batch_due = self.batch_due(in_flight.len(), sent_at);
            if batch_due.is_some_and(|due| due <= now) {
                sent_at = now;
                for batch in begin_calls(&limits, &redis, self.take_batch()) {
                    in_flight.push(send(&limits, &redis, batch));
                }
                continue;
            }
            let due = batch_due.into_iter().chain(timers.next_due()).min();
            // Waking too early does no harm, and costs less than moving the timer for each batch.
            if let Some(due) = due
                && (sleep.is_elapsed() || due < sleep.deadline())
            {
                sleep.as_mut().reset(due);
            }
            tokio::select! {
                biased;
                Some((batch, replies)) = in_flight.next() => self.end_calls(&limits, batch, replies, &mut timers),
                () = self.wake.notified() => {}
                () = &mut sleep, if due.is_some() => {}
            }
        }
    }

    /// When the next batch should go, if any key is queued.
    fn batch_due(&self, in_flight: usize, sent_at: Instant) -> Option<Instant> {
        let queues = &mut *self.queues.lock();
        queues.is_calling = in_flight > 0;
        let earliest = if in_flight == 0 {
            sent_at
        } else {
            sent_at + OVERLAP_AFTER
        };
        if !queues.now.is_empty() {
            return Some(earliest);
        }
        if in_flight >= MAX_BACKGROUND_BATCHES {
            return None;
        }
        queues.soon_due.map(|due| due.max(earliest))
    }

    fn take_batch(&self) -> Vec<BucketId> {
        let queues = &mut *self.queues.lock();
        queues.is_calling = true;
        let next = || queues.now.pop_front().or_else(|| queues.soon.pop_front());
        let ids = std::iter::from_fn(next).take(MAX_BATCH).collect();
        if queues.soon.is_empty() {
            queues.soon_due = None;
        }
        ids
    }

    fn end_calls(
        &self,
        limits: &Limits,
        batch: Batch,
        replies: Vec<Option<KeyReply>>,
        timers: &mut Timers,
    ) {
        let now = limits.now();
        let mode = limits.outage_mode();
        let answered_at = Instant::now();
        for ((id, call), reply) in batch.calls.into_iter().zip(replies) {
            let follow_up = limits.with_shared(&id, |shared, own| match &reply {
                Some(reply) => shared.on_reply(own, &call, reply, now),
                None => shared.on_call_failed(own, &call, now, mode),
            });
            let follow_up = follow_up.unwrap_or_default();
            if let Some(urgency) = follow_up.next_call {
                self.push(id.clone(), urgency);
            }
            if let Some(call) = follow_up.timer {
                timers.push(answered_at, id, call);
            }
        }
        limits.note_change(batch.kind);
    }
}

/// Keys whose master is down are decided at once.
fn begin_calls(limits: &Limits, redis: &Redis, ids: Vec<BucketId>) -> Vec<Batch> {
    let now = limits.now();
    let mode = limits.outage_mode();
    let mut batches: Vec<Batch> = Vec::new();
    for id in ids {
        let server = limits.master_of(redis, &id);
        if !server.is_up() {
            limits.with_shared(&id, |shared, own| shared.on_outage(own, now, mode));
            limits.note_change(id.kind);
            continue;
        }
        let known = batches
            .iter()
            .position(|batch| batch.kind == id.kind && Arc::ptr_eq(&batch.server, &server));
        let index = known.unwrap_or_else(|| {
            batches.push(Batch {
                redis_now: limits.redis_time(&server).unwrap_or(now.wall),
                server,
                kind: id.kind,
                calls: Vec::new(),
            });
            batches.len() - 1
        });
        let batch = &mut batches[index];
        let call = limits.with_shared(&id, |shared, own| {
            shared.begin_call(own, now, batch.redis_now, mode)
        });
        if let Some(call) = call.flatten() {
            batch.calls.push((id, call));
        }
    }
    batches.retain(|batch| !batch.calls.is_empty());
    batches
}

/// Returns a reply for each call that had one.
async fn send(limits: &Limits, redis: &Redis, batch: Batch) -> (Batch, Vec<Option<KeyReply>>) {
    let queries: Vec<_> = batch
        .calls
        .iter()
        .map(|(id, call)| (id, &call.query))
        .collect();
    let replies = ask(limits, redis, &batch.server, batch.kind, &queries).await;
    (batch, replies)
}

/// Runs queries of one kind on one master, in one script where it can.
pub async fn ask(
    limits: &Limits,
    redis: &Redis,
    server: &Arc<Server>,
    kind: AlgorithmKind,
    queries: &[(&BucketId, &KeyQuery)],
) -> Vec<Option<KeyReply>> {
    let run = |queries| script::run(redis, server, limits.caller(redis, server), kind, queries);
    let together = if redis.is_sharded() {
        Err(CallError::CrossSlot)
    } else {
        run(queries).await
    };
    match together {
        Ok(replies) => replies.into_iter().map(Some).collect(),
        Err(CallError::Failed) => vec![None; queries.len()],
        // Each key goes alone, in one pipeline.
        Err(CallError::CrossSlot) => {
            let results = join_all(queries.chunks(1).map(run)).await;
            results
                .into_iter()
                .map(|result| result.ok()?.pop())
                .collect()
        }
    }
}

impl Timers {
    fn push(&mut self, now: Instant, id: BucketId, call: u64) {
        let (queue, after) = match id.kind {
            AlgorithmKind::Concurrency => (&mut self.slots, SLOT_RENEWAL),
            _ => (&mut self.leases, LEASE_TTL),
        };
        let due = now + after.to_duration();
        queue.push_back(Timer { due, id, call });
    }

    fn pop_due(&mut self, now: Instant) -> Option<Timer> {
        let is_due = |timer: &mut Timer| timer.due <= now;
        self.leases
            .pop_front_if(is_due)
            .or_else(|| self.slots.pop_front_if(is_due))
    }

    /// A little late, so that several go together.
    fn next_due(&self) -> Option<Instant> {
        let firsts = [self.leases.front(), self.slots.front()];
        let earliest = firsts.into_iter().flatten().map(|timer| timer.due).min()?;
        Some(earliest + BATCH_DELAY)
    }
}
