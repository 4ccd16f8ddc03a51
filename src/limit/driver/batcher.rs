//! Batches one thread's calls to Redis. The task runs on that thread, so a batch needs no other to wake.
//!
//! While a batch is in flight the next one gathers. If Redis is far, it does not wait for the reply.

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
use crate::limit::BucketId;
use crate::limit::algorithm::AlgorithmKind;
use crate::limit::shared::question::Answer;
use crate::limit::shared::{Call, LEASE_LIFE, SLOT_RENEWAL, Urgency};
use crate::redis::{CallError, Redis, Server};

/// Keeps a script's turn in Redis under a millisecond.
const MAX_BATCH: usize = 256;
/// How long a call that nobody waits for is held back, to go with others.
const GATHER: Duration = Duration::from_millis(10);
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
    calls: Vec<(BucketId, Call)>,
}

/// The keys that must call again, in order, each with the number of its last call.
#[derive(Default)]
struct Renewals {
    leases: VecDeque<(Instant, BucketId, u64)>,
    slots: VecDeque<(Instant, BucketId, u64)>,
}

impl RedisBatcher {
    pub fn push(&self, slot: BucketId, urgency: Urgency) {
        let queues = &mut *self.queues.lock();
        let queue = match urgency {
            Urgency::Now => &mut queues.now,
            Urgency::Soon => {
                queues
                    .soon_due
                    .get_or_insert_with(|| Instant::now() + GATHER);
                &mut queues.soon
            }
        };
        queue.push_back(slot);
        if queue.len() == 1 {
            self.wake.notify_one();
        }
    }

    pub fn is_idle(&self) -> bool {
        let queues = self.queues.lock();
        queues.now.is_empty() && !queues.is_calling
    }

    pub async fn run(self: Arc<Self>, limits: Arc<Limits>, redis: Arc<Redis>) {
        let mut renewals = Renewals::default();
        let mut in_flight = FuturesUnordered::new();
        let mut sent_at = Instant::now();
        let mut timer = std::pin::pin!(tokio::time::sleep_until(sent_at));
        loop {
            let now = Instant::now();
            while let Some((slot, call)) = renewals.pop_due(now) {
                if let Some(Some(urgency)) =
                    limits.with_shared(&slot, |shared, _| shared.renew(call))
                {
                    self.push(slot, urgency);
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
            let due = batch_due.into_iter().chain(renewals.next_due()).min();
            // Waking too early does no harm, and costs less than moving the timer for each batch.
            if let Some(due) = due.filter(|due| timer.is_elapsed() || *due < timer.deadline()) {
                timer.as_mut().reset(due);
            }
            tokio::select! {
                biased;
                Some((batch, answers)) = in_flight.next() => self.end_calls(&limits, batch, answers, &mut renewals),
                () = self.wake.notified() => {}
                () = &mut timer, if due.is_some() => {}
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
        queues
            .soon_due
            .filter(|_| in_flight < MAX_BACKGROUND_BATCHES)
            .map(|due| due.max(earliest))
    }

    fn take_batch(&self) -> Vec<BucketId> {
        let queues = &mut *self.queues.lock();
        queues.is_calling = true;
        let next = || queues.now.pop_front().or_else(|| queues.soon.pop_front());
        let slots = std::iter::from_fn(next).take(MAX_BATCH).collect();
        if queues.soon.is_empty() {
            queues.soon_due = None;
        }
        slots
    }

    fn end_calls(
        &self,
        limits: &Limits,
        batch: Batch,
        answers: Vec<Option<Answer>>,
        renewals: &mut Renewals,
    ) {
        let now = limits.now();
        let mode = limits.outage_mode();
        let answered_at = Instant::now();
        for ((slot, call), answer) in batch.calls.into_iter().zip(answers) {
            let follow_up = limits.with_shared(&slot, |shared, own| match &answer {
                Some(answer) => shared.on_reply(own, &call, answer, now),
                None => shared.on_failure(own, &call, now, mode),
            });
            let follow_up = follow_up.unwrap_or_default();
            if let Some(urgency) = follow_up.next_call {
                self.push(slot.clone(), urgency);
            }
            if let Some(call) = follow_up.renewal {
                renewals.push(answered_at, slot, call);
            }
        }
        limits.note_change(batch.kind);
    }
}

/// Keys whose master is down are decided at once.
fn begin_calls(limits: &Limits, redis: &Redis, slots: Vec<BucketId>) -> Vec<Batch> {
    let now = limits.now();
    let mode = limits.outage_mode();
    let mut batches: Vec<(Batch, f64)> = Vec::new();
    for slot in slots {
        let server = limits.master_of(redis, &slot);
        if !server.is_up() {
            limits.with_shared(&slot, |shared, own| shared.on_outage(own, now, mode));
            limits.note_change(slot.kind);
            continue;
        }
        let known = batches
            .iter()
            .position(|(batch, _)| batch.kind == slot.kind && Arc::ptr_eq(&batch.server, &server));
        let (batch, redis_now) = match known {
            Some(at) => &mut batches[at],
            None => {
                let redis_now = limits.redis_time(&server).unwrap_or(now.wall);
                batches.push_mut((
                    Batch {
                        server,
                        kind: slot.kind,
                        calls: Vec::new(),
                    },
                    redis_now,
                ))
            }
        };
        if let Some(Some(call)) =
            limits.with_shared(&slot, |shared, own| shared.ask(own, now, *redis_now, mode))
        {
            batch.calls.push((slot, call));
        }
    }
    batches
        .into_iter()
        .map(|(batch, _)| batch)
        .filter(|batch| !batch.calls.is_empty())
        .collect()
}

/// Returns an answer for each call that had one.
async fn send(limits: &Limits, redis: &Redis, batch: Batch) -> (Batch, Vec<Option<Answer>>) {
    let questions: Vec<_> = batch
        .calls
        .iter()
        .map(|(slot, call)| (slot, &call.question))
        .collect();
    let run = |questions| {
        script::run(
            redis,
            &batch.server,
            limits.caller(redis, &batch.server),
            batch.kind,
            questions,
        )
    };
    let together = if redis.is_sharded() {
        Err(CallError::CrossSlot)
    } else {
        run(&questions).await
    };
    let answers = match together {
        Ok(answers) => answers.into_iter().map(Some).collect(),
        Err(CallError::Failed) => vec![None; questions.len()],
        // Each key goes alone, in one pipeline.
        Err(CallError::CrossSlot) => {
            let results = join_all(questions.chunks(1).map(run)).await;
            results
                .into_iter()
                .map(|result| result.ok()?.pop())
                .collect()
        }
    };
    (batch, answers)
}

impl Renewals {
    fn push(&mut self, now: Instant, slot: BucketId, call: u64) {
        let (queue, after) = match slot.kind {
            AlgorithmKind::Concurrency => (&mut self.slots, SLOT_RENEWAL),
            _ => (&mut self.leases, LEASE_LIFE),
        };
        queue.push_back((now + Duration::from_micros(after as u64), slot, call));
    }

    fn pop_due(&mut self, now: Instant) -> Option<(BucketId, u64)> {
        let mut queues = [&mut self.leases, &mut self.slots].into_iter();
        queues
            .find_map(|queue| queue.pop_front_if(|(due, ..)| *due <= now))
            .map(|(_, slot, call)| (slot, call))
    }

    /// A little late, so that several go together.
    fn next_due(&self) -> Option<Instant> {
        self.leases
            .front()
            .into_iter()
            .chain(self.slots.front())
            .map(|(due, ..)| *due + GATHER)
            .min()
    }
}
