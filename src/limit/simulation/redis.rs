//! A Redis with one limiter key. It does what `lua/batch.lua`, `probe.lua` and `fleet.lua` do.

use std::collections::BTreeMap;

use crate::limit::algorithm::{AlgorithmKind, Limit, Mark, Usage};
use crate::limit::clock::SECOND;
use crate::limit::driver::monitor::{NODE_LIFE, Probe};
use crate::limit::shared::question::{Answer, LOG_NEEDED, Question};

const LEASE_LIFE: f64 = 5.0 * SECOND;
const SLOT_LIFE: f64 = 8.0 * SECOND;
const CALL_NUMBERS: f64 = 65_536.0;

/// What a restart, a failover or an eviction may lose.
#[derive(Clone, Default)]
pub struct Data {
    pub key: Option<Key>,
    beats: BTreeMap<u64, f64>,
    nodes: BTreeMap<u64, f64>,
}

#[derive(Clone, Default)]
pub struct Key {
    born: f64,
    expires_at: f64,
    pub usage: Usage,
    /// By node: an amount, and when it lapses.
    holders: BTreeMap<u64, (f64, f64)>,
    receipts: BTreeMap<u64, (f64, f64)>,
    /// For a quota: each node's last payment, and when it was made.
    payments: BTreeMap<u64, (f64, f64)>,
}

/// The reply to a heartbeat.
pub struct Beat {
    pub probe: Probe,
    pub listed: u32,
    pub was_missing: bool,
}

impl Data {
    pub fn beat(&mut self, node: u64, last_beat: f64, run: u32, evicted: u64, now: f64) -> Beat {
        let found = self.beats.get(&node).copied().unwrap_or(0.0);
        let stored = if found < last_beat { found } else { now };
        self.beats.insert(node, stored);
        self.nodes.retain(|_, seen_at| *seen_at > now - NODE_LIFE);
        let was_missing = self.nodes.insert(node, now).is_none();
        let probe = Probe {
            found,
            stored,
            run: run.to_string(),
            evicted,
        };
        Beat {
            probe,
            listed: self.nodes.len() as u32,
            was_missing,
        }
    }

    pub fn leave(&mut self, node: u64) {
        self.nodes.remove(&node);
    }

    pub fn is_missing(&self, now: f64) -> bool {
        self.key.as_ref().is_none_or(|key| key.expires_at <= now)
    }

    pub fn answer(&mut self, limit: &Limit, node: u64, question: &Question, now: f64) -> Answer {
        self.key.take_if(|key| key.expires_at <= now);
        let is_lost = self
            .key
            .as_ref()
            .is_none_or(|key| key.born > question.seen_at);
        if limit.kind() == AlgorithmKind::SlidingWindow
            && is_lost
            && question.seen > 0.0
            && question.recovery.is_none()
        {
            let look = Question {
                need: 0.0,
                seen: 0.0,
                ..question.clone()
            };
            return Answer {
                left: LOG_NEEDED,
                ..self.clone().answer(limit, node, &look, now)
            };
        }
        let key = self.key.get_or_insert_with(|| Key {
            born: now,
            ..Key::default()
        });
        key.advance(limit, node, question, now);
        key.recover(limit, node, question, now);
        if limit.kind() != AlgorithmKind::Concurrency {
            for mark in &question.returns {
                limit.remove(&mut key.usage, now, *mark);
            }
        }
        key.grant(limit, node, question, now)
    }
}

impl Key {
    fn advance(&mut self, limit: &Limit, node: u64, question: &Question, now: f64) {
        self.holders.retain(|_, (_, expiry)| *expiry > now);
        self.receipts.retain(|_, (_, expiry)| *expiry > now);
        match limit.kind() {
            AlgorithmKind::Quota if self.usage.time <= now => {
                self.holders.clear();
                self.receipts.clear();
                self.payments.clear();
            }
            AlgorithmKind::TokenBucket => {
                self.usage.time = self
                    .usage
                    .time
                    .min(now + limit.capacity() * question.parameters[0])
            }
            AlgorithmKind::Concurrency => {
                self.usage.count = self.held_by_others(node).0 + question.keep
            }
            _ => {}
        }
        limit.advance(&mut self.usage, now);
    }

    /// The amount, and the number of holders.
    fn held_by_others(&self, node: u64) -> (f64, f64) {
        let others = self.holders.iter().filter(|(holder, _)| **holder != node);
        others.fold((0.0, 0.0), |(held, holders), (_, (amount, _))| {
            (held + amount, holders + 1.0)
        })
    }

    fn recover(&mut self, limit: &Limit, node: u64, question: &Question, now: f64) {
        let is_lost = self.born > question.seen_at;
        let recovery = question.recovery.as_deref().cloned().unwrap_or_default();
        if is_lost || recovery.is_doubted {
            let seen = question.seen
                - if is_lost {
                    0.0
                } else {
                    recovery.leased_to_others
                };
            let later = self
                .payments
                .values()
                .filter(|(_, paid_at)| *paid_at > question.seen_at);
            let present =
                limit.in_use(&self.usage, now) - later.map(|(amount, _)| amount).sum::<f64>();
            let missing = (seen - present.max(0.0)).max(0.0);
            let rest = Mark {
                stamp: question.seen_until,
                amount: f64::INFINITY,
            };
            self.restore(limit, &[recovery.seen, vec![rest]].concat(), missing, now);
        }
        if recovery.owed.is_empty() {
            return;
        }
        if !matches!(
            limit.kind(),
            AlgorithmKind::TokenBucket | AlgorithmKind::Quota
        ) {
            return self.restore(limit, &recovery.owed, f64::INFINITY, now);
        }
        let paid = self.receipts.get(&node).map_or(0.0, |(total, _)| *total);
        let before = self.usage.count;
        self.restore(
            limit,
            &recovery.owed,
            (recovery.paid_total - paid).max(0.0),
            now,
        );
        if limit.kind() == AlgorithmKind::Quota && self.usage.count > before {
            self.payments.insert(node, (self.usage.count - before, now));
        }
        self.receipts.insert(
            node,
            (
                recovery.paid_total,
                now + limit.time_until(&self.usage, now, 0.0),
            ),
        );
    }

    fn restore(&mut self, limit: &Limit, marks: &[Mark], mut most: f64, now: f64) {
        for mark in marks {
            let amount = mark.amount.min(most);
            most -= amount;
            match limit.kind() {
                _ if amount <= 0.0 => {}
                AlgorithmKind::Quota | AlgorithmKind::SlidingWindow if mark.stamp <= now => {}
                AlgorithmKind::SlidingWindow => {
                    let [window, slice] = limit.parameters(now);
                    let stamp = ((mark.stamp - window).min(now) / slice).ceil() * slice;
                    let log = &mut self.usage.marks;
                    match log.binary_search_by(|logged| logged.stamp.total_cmp(&stamp)) {
                        Ok(at) => log[at].amount += amount,
                        Err(at) => log.insert(at, Mark { stamp, amount }),
                    }
                    self.usage.count += amount;
                }
                _ => _ = limit.add(&mut self.usage, now, amount),
            }
        }
    }

    fn hold_slots(&mut self, node: u64, slots: f64, call: f64, now: f64) {
        let is_later =
            |(_, expiry): &(f64, f64)| (1.0..=256.0).contains(&((expiry - call) % CALL_NUMBERS));
        if self.holders.get(&node).is_some_and(is_later) {
            return;
        }
        self.holders.remove(&node);
        if slots > 0.0 {
            let expiry = now + SLOT_LIFE;
            self.holders
                .insert(node, (slots, expiry - (expiry - call) % CALL_NUMBERS));
        }
    }

    fn grant(&mut self, limit: &Limit, node: u64, question: &Question, now: f64) -> Answer {
        let kind = limit.kind();
        let granted = question.need.min(limit.left(&self.usage));
        let parts = if kind == AlgorithmKind::LeakyBucket {
            granted
        } else {
            granted.min(1.0)
        };
        let mut stamps: smallvec::SmallVec<_> = (0..parts as usize)
            .map(|_| limit.add(&mut self.usage, now, granted / parts))
            .collect();

        let (held, holders) = self.held_by_others(node);
        let mut leased = 0.0;
        if question.want >= 0.0 && kind != AlgorithmKind::Concurrency {
            self.holders.remove(&node);
        }
        if question.want > 0.0 {
            let left = limit.left(&self.usage);
            let most = if kind == AlgorithmKind::Quota {
                ((left + held + question.keep) / 100.0).floor()
            } else {
                limit.leasable()
            };
            let allowed = question
                .want
                .min((most / (holders + 1.0)).ceil())
                .min(most - held);
            leased = (allowed - question.keep).min(left).max(0.0);
            self.holders
                .insert(node, (question.keep + leased, now + LEASE_LIFE));
        }
        if leased > 0.0 {
            stamps.push(limit.add(&mut self.usage, now, leased));
        }
        if kind == AlgorithmKind::Concurrency {
            self.hold_slots(node, question.keep + granted, question.parameters[0], now);
        }

        let remaining = limit.remaining(&self.usage, now, 0.0);
        let clear = limit.time_until(&self.usage, now, 0.0);
        let life = match kind {
            AlgorithmKind::Quota => self.usage.time - now,
            _ if self.holders.is_empty() => clear,
            AlgorithmKind::Concurrency => SLOT_LIFE,
            _ => clear.max(LEASE_LIFE),
        };
        self.expires_at = now + life + SECOND;
        Answer {
            time: now,
            granted,
            leased,
            left: remaining.left,
            in_use: limit.in_use(&self.usage, now),
            leased_to_others: if kind == AlgorithmKind::Concurrency {
                0.0
            } else {
                held
            },
            next: remaining.wait,
            clear,
            stamps,
        }
    }
}
