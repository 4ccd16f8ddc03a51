//! Batches one thread's calls to Redis. The task runs on that thread, so a batch needs no other to wake.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

use super::entry::Own;
use super::script::{self, Answer};
use super::shared::{Haste, LEASE_LIFE, Shared};
use super::{Limits, Slot};
use crate::redis::Link;

/// Keeps a script's turn in Redis under a millisecond.
const LARGEST_BATCH: usize = 256;
/// How long a call that nobody waits for is held back, to go with others.
const GATHER: Duration = Duration::from_millis(10);

#[derive(Default)]
pub struct Lane {
    queues: Mutex<Queues>,
    wake: Notify,
}

#[derive(Default)]
struct Queues {
    now: VecDeque<Slot>,
    soon: VecDeque<Slot>,
    soon_due: Option<Instant>,
    is_calling: bool,
}

/// The keys with a lease or slots, by when they must call again, with the number of their last call.
type Renewals = VecDeque<(Instant, Slot, u64)>;

impl Lane {
    pub fn push(&self, slot: Slot, haste: Haste) {
        let queues = &mut *self.queues.lock();
        let queue = match haste {
            Haste::Now => &mut queues.now,
            Haste::Soon => {
                queues.soon_due.get_or_insert_with(|| Instant::now() + GATHER);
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

    pub async fn run(self: Arc<Self>, limits: Arc<Limits>, mut link: Link) {
        let mut renewals = Renewals::new();
        loop {
            let now = Instant::now();
            while let Some((_, slot, call)) = renewals.pop_front_if(|(due, ..)| *due <= now) {
                if let Some(Some(haste)) = limits.with_shared(&slot, |shared, _| shared.renew(call)) {
                    self.push(slot, haste);
                }
            }
            match self.next_batch(now) {
                Ok(slots) => self.call(&limits, &mut link, slots, &mut renewals).await,
                Err(soon_due) => {
                    match soon_due.into_iter().chain(renewals.front().map(|(due, ..)| *due + GATHER)).min() {
                        Some(due) => drop(tokio::time::timeout_at(due, self.wake.notified()).await),
                        None => self.wake.notified().await,
                    }
                }
            }
        }
    }

    /// The keys to call for now, or else when to look again.
    fn next_batch(&self, now: Instant) -> Result<Vec<Slot>, Option<Instant>> {
        let queues = &mut *self.queues.lock();
        queues.is_calling = !queues.now.is_empty() || queues.soon_due.is_some_and(|due| due <= now);
        if !queues.is_calling {
            return Err(queues.soon_due);
        }
        let slots = std::iter::from_fn(|| queues.now.pop_front().or_else(|| queues.soon.pop_front()))
            .take(LARGEST_BATCH)
            .collect();
        queues.soon_due.take_if(|_| queues.soon.is_empty());
        Ok(slots)
    }

    async fn call(&self, limits: &Limits, link: &mut Link, slots: Vec<Slot>, renewals: &mut Renewals) {
        let connection = if link.redis.is_up() { link.connection().await } else { None };
        let renew_at = Instant::now() + Duration::from_micros(LEASE_LIFE as u64);
        let mut finish = |slot: Slot, end: &dyn Fn(&mut Shared, &mut Own)| {
            let follow_up = limits.with_shared(&slot, |shared, own| {
                end(shared, own);
                shared.follow_up(own)
            });
            let (haste, call) = follow_up.unwrap_or_default();
            haste.into_iter().for_each(|haste| self.push(slot.clone(), haste));
            renewals.extend(call.map(|call| (renew_at, slot, call)));
        };
        let (now, offline) = (limits.now(), limits.offline_mode());
        let Some(connection) = connection else {
            let queued =
                slots.into_iter().filter(|slot| limits.with_shared(slot, |shared, _| shared.is_queued()) == Some(true));
            return queued.for_each(|slot| finish(slot, &|shared, own| shared.fail(own, now, offline)));
        };
        let ask = |slot: Slot| {
            limits.with_shared(&slot, |shared, own| shared.ask(own, now))?.map(|question| (slot, question))
        };
        let mut questions: Vec<_> = slots.into_iter().filter_map(ask).collect();
        questions.sort_by_key(|(slot, _)| slot.kind as u8);
        // On a cluster a script may touch one slot only, so each key goes alone, in one pipeline.
        let scripts: Vec<_> =
            questions.chunk_by(|(a, _), (b, _)| a.kind == b.kind && !connection.is_cluster()).collect();
        let results =
            join_all(scripts.iter().map(|batch| script::run(&link.redis, connection.clone(), limits.caller(), batch)))
                .await;
        let answers: Vec<Option<&Answer>> = scripts
            .iter()
            .zip(&results)
            .flat_map(|(batch, result)| (0..batch.len()).map(|at| result.as_ref()?.get(at)))
            .collect();
        let now = limits.now();
        for ((slot, _), answer) in questions.into_iter().zip(answers) {
            if answer.is_none() {
                *limits.failed_key.lock() = Some(slot.clone());
            }
            finish(slot, &|shared, own| match answer {
                Some(answer) => shared.hear(own, answer, now),
                None => shared.fail(own, now, offline),
            });
        }
    }
}
