//! A Redis with one limiter key. It does what `lua/batch.lua`, `probe.lua` and `fleet.lua` do.

use std::collections::BTreeMap;

use crate::fleet::size::NODE_TTL;
use crate::limit::algorithm::{AlgorithmKind, Limit, Mark, Usage};
use crate::limit::driver::monitor::ProbeReply;
use crate::limit::shared::query::{KeyQuery, KeyReply, LOG_NEEDED, Version};
use crate::limit::units::{Amount, Interval, Micros};

const LEASE_TTL: Micros = Micros::from_secs(5.0);
const SLOT_TTL: Micros = Micros::from_secs(8.0);
const CALL_NUMBERS: f64 = 65_536.0;
const INHERITED_OFFSET: Micros = Micros(0.5);
const LIVES: f64 = 256.0;

/// What a restart, a failover or an eviction may lose.
#[derive(Clone, Default)]
pub struct Data {
    pub key: Option<Key>,
    beats: BTreeMap<u64, Micros>,
    nodes: BTreeMap<u64, Micros>,
}

#[derive(Clone, Default)]
pub struct Key {
    born: Micros,
    expires_at: Micros,
    pub usage: Usage,
    /// By node: an amount, and when it lapses.
    holders: BTreeMap<u64, (Amount, Micros)>,
    receipts: BTreeMap<u64, (Amount, Micros)>,
    /// For a quota: each node's last payment, and when it was made.
    payments: BTreeMap<u64, (Amount, Micros)>,
    /// For a quota: the part of the count that may be from before a loss, once that is not all of it.
    inherited: Option<Amount>,
    /// For a token bucket: when a debt of more than one bucket is paid off.
    debt_ends: Micros,
    /// For a token bucket: when what was restored after a loss has come back.
    inherited_ends: Micros,
    /// The version of what is inherited, and when that lapses.
    inherited_version: (f64, Micros),
}

/// The reply to a heartbeat.
pub struct Beat {
    pub probe: ProbeReply,
    pub listed: u32,
    pub was_missing: bool,
}

impl Data {
    pub fn beat(
        &mut self,
        node: u64,
        last_beat: Micros,
        run: u32,
        evicted: u64,
        now: Micros,
    ) -> Beat {
        let found = self.beats.get(&node).copied().unwrap_or_default();
        let stored = if found < last_beat { found } else { now };
        self.beats.insert(node, stored);
        self.nodes.retain(|_, seen_at| *seen_at > now - NODE_TTL);
        let was_missing = self.nodes.insert(node, now).is_none();
        let probe = ProbeReply {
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

    pub fn is_missing(&self, now: Micros) -> bool {
        self.key.as_ref().is_none_or(|key| key.expires_at <= now)
    }

    pub fn answer(&mut self, limit: &Limit, node: u64, query: &KeyQuery, now: Micros) -> KeyReply {
        self.key.take_if(|key| key.expires_at <= now);
        let is_lost = self.key.as_ref().is_none_or(|key| key.born > query.seen_at);
        if limit.kind() == AlgorithmKind::SlidingWindow
            && is_lost
            && query.seen.is_positive()
            && query.recovery.is_none()
        {
            let look = KeyQuery {
                requested: Amount::ZERO,
                seen: Amount::ZERO,
                ..query.clone()
            };
            return KeyReply {
                left: LOG_NEEDED,
                ..self.clone().answer(limit, node, &look, now)
            };
        }
        let key = self.key.get_or_insert_with(|| Key {
            born: now,
            ..Key::default()
        });
        key.advance(limit, node, query, now);
        key.recover(limit, node, query, now);
        if limit.kind() != AlgorithmKind::Concurrency {
            for mark in &query.returns {
                key.remove(limit, *mark, now);
            }
        }
        key.grant(limit, node, query, now)
    }
}

impl Key {
    fn advance(&mut self, limit: &Limit, node: u64, query: &KeyQuery, now: Micros) {
        self.holders.retain(|_, (_, expiry)| *expiry > now);
        self.receipts.retain(|_, (_, expiry)| *expiry > now);
        match limit.kind() {
            AlgorithmKind::Quota if self.usage.time <= now => {
                self.holders.clear();
                self.receipts.clear();
                self.payments.clear();
                self.inherited = (self.usage.time == Micros::ZERO).then_some(Amount::ZERO);
            }
            AlgorithmKind::TokenBucket => {
                let max_debt = limit.capacity() * Interval(query.parameters[0]);
                self.usage.time = self.usage.time.min((now + max_debt).max(self.debt_ends));
            }
            AlgorithmKind::Concurrency => {
                self.usage.count = self.held_by_others(node).0 + query.still_held
            }
            _ => {}
        }
        limit.advance(&mut self.usage, now);
    }

    /// The amount, and the number of holders.
    fn held_by_others(&self, node: u64) -> (Amount, f64) {
        let others = self.holders.iter().filter(|(holder, _)| **holder != node);
        others.fold((Amount::ZERO, 0.0), |(held, holders), (_, (amount, _))| {
            (held + *amount, holders + 1.0)
        })
    }

    fn recover(&mut self, limit: &Limit, node: u64, query: &KeyQuery, now: Micros) {
        let is_lost = self.born > query.seen_at;
        let recovery = query.recovery.as_deref().cloned().unwrap_or_default();
        let is_recovering = is_lost || query.recovery.is_some();
        let brings_anything = query.seen.is_positive() || !recovery.owed.is_empty();
        if limit.kind() == AlgorithmKind::Quota && is_recovering && brings_anything {
            self.inherited.get_or_insert(self.usage.count);
        }
        if is_lost || recovery.is_doubted {
            let mut seen = query.seen;
            if !is_lost {
                seen -= recovery.leased_to_others;
            }
            let later = self
                .payments
                .values()
                .filter(|(_, paid_at)| *paid_at > query.seen_at);
            let paid_since: Amount = later.map(|(amount, _)| *amount).sum();
            let missing = match self.inherited(limit, now) {
                Some(inherited) if is_lost && seen.is_positive() => {
                    self.inherit(limit, query, inherited, now)
                }
                _ => {
                    let present = limit.in_use(&self.usage, now) - paid_since;
                    (seen - present.at_least_zero()).at_least_zero()
                }
            };
            if is_lost {
                self.note_inherited(limit, missing, now);
            }
            let rest = Mark {
                stamp: query.seen_until,
                amount: Amount(f64::INFINITY),
            };
            let marks = [recovery.seen, vec![rest]].concat();
            self.restore(limit, &marks, missing, is_lost, now);
        }
        if recovery.owed.is_empty() {
            return;
        }
        if !matches!(
            limit.kind(),
            AlgorithmKind::TokenBucket | AlgorithmKind::Quota
        ) {
            return self.restore(limit, &recovery.owed, Amount(f64::INFINITY), false, now);
        }
        let paid = self
            .receipts
            .get(&node)
            .map_or(Amount::ZERO, |(total, _)| *total);
        let before = self.usage.count;
        self.restore(
            limit,
            &recovery.owed,
            (recovery.paid_total - paid).at_least_zero(),
            false,
            now,
        );
        if limit.kind() == AlgorithmKind::Quota && self.usage.count > before {
            self.payments.insert(node, (self.usage.count - before, now));
        }
        self.receipts.insert(
            node,
            (
                recovery.paid_total,
                now + limit.time_until(&self.usage, now, Amount::ZERO),
            ),
        );
    }

    /// Returns how much more must be restored.
    fn inherit(
        &mut self,
        limit: &Limit,
        query: &KeyQuery,
        inherited: Amount,
        now: Micros,
    ) -> Amount {
        let missing = query.seen - inherited;
        if limit.kind() == AlgorithmKind::SlidingWindow {
            return missing.at_least_zero();
        }
        let Version(version) = query.seen_version;
        let (held, ends) = self.inherited_version;
        let held = if ends > now { held } else { 0.0 };
        let is_same_life = held > 0.0 && version > 0.0 && held % LIVES == version % LIVES;
        if is_same_life && version < held {
            return Amount::ZERO;
        }
        let is_later = is_same_life && version > held;
        if is_later || missing.is_positive() || held == 0.0 {
            self.inherited_version = (version, query.seen_until);
        }
        if is_later && missing < Amount::ZERO {
            self.note_inherited(limit, missing, now);
            self.remove(limit, Mark::new(self.usage.time, -missing), now);
        }
        missing.at_least_zero()
    }

    fn remove(&mut self, limit: &Limit, mark: Mark, now: Micros) {
        if limit.kind() != AlgorithmKind::SlidingWindow {
            return limit.remove(&mut self.usage, now, mark);
        }
        if mark.stamp + limit.window() <= now {
            return;
        }
        let stamps = self.usage.marks.iter().map(|logged| logged.stamp);
        let (later, earlier): (Vec<_>, Vec<_>) =
            stamps.partition(|stamp| *stamp >= mark.stamp - INHERITED_OFFSET);
        let mut amount = mark.amount;
        for stamp in later.into_iter().chain(earlier.into_iter().rev()) {
            let before = self.usage.count;
            limit.remove(&mut self.usage, now, Mark::new(stamp, amount));
            amount -= before - self.usage.count;
        }
    }

    fn inherited(&self, limit: &Limit, now: Micros) -> Option<Amount> {
        match limit.kind() {
            AlgorithmKind::TokenBucket => {
                let interval = Interval(limit.parameters(now)[0]);
                Some((self.inherited_ends - now).at_least_zero() / interval)
            }
            AlgorithmKind::SlidingWindow => {
                let marks = self.usage.marks.iter();
                let inherited = marks.filter(|mark| mark.stamp.0.fract() == INHERITED_OFFSET.0);
                Some(inherited.map(|mark| mark.amount).sum())
            }
            _ => self.inherited,
        }
    }

    fn note_inherited(&mut self, limit: &Limit, amount: Amount, now: Micros) {
        if let Some(inherited) = &mut self.inherited {
            *inherited += amount;
        }
        if limit.kind() == AlgorithmKind::TokenBucket {
            let interval = Interval(limit.parameters(now)[0]);
            self.inherited_ends = self.inherited_ends.max(now) + amount * interval;
        }
    }

    fn restore(
        &mut self,
        limit: &Limit,
        marks: &[Mark],
        mut max: Amount,
        is_inherited: bool,
        now: Micros,
    ) {
        for mark in marks {
            let amount = mark.amount.min(max);
            max -= amount;
            match limit.kind() {
                _ if amount <= Amount::ZERO => {}
                AlgorithmKind::Quota | AlgorithmKind::SlidingWindow if mark.stamp <= now => {}
                AlgorithmKind::SlidingWindow => {
                    let [window, slice] = limit.parameters(now).map(Micros);
                    let mut stamp = slice * ((mark.stamp - window).min(now) / slice).ceil();
                    if is_inherited {
                        stamp -= INHERITED_OFFSET;
                    }
                    let log = &mut self.usage.marks;
                    match log.binary_search_by(|logged| logged.stamp.0.total_cmp(&stamp.0)) {
                        Ok(at) => log[at].amount += amount,
                        Err(at) => log.insert(at, Mark { stamp, amount }),
                    }
                    self.usage.count += amount;
                }
                AlgorithmKind::TokenBucket => {
                    limit.add(&mut self.usage, now, amount);
                    let interval = Interval(limit.parameters(now)[0]);
                    if self.usage.time > now + limit.capacity() * interval {
                        self.debt_ends = self.usage.time;
                    }
                }
                _ => {
                    limit.add(&mut self.usage, now, amount);
                }
            }
        }
    }

    fn hold_slots(&mut self, node: u64, slots: Amount, call: f64, now: Micros) {
        let is_later = |(_, expiry): &(Amount, Micros)| {
            (1.0..=256.0).contains(&((expiry.0 - call) % CALL_NUMBERS))
        };
        if self.holders.get(&node).is_some_and(is_later) {
            return;
        }
        self.holders.remove(&node);
        if slots.is_positive() {
            let expiry = now + SLOT_TTL;
            self.holders.insert(
                node,
                (slots, expiry - Micros((expiry.0 - call) % CALL_NUMBERS)),
            );
        }
    }

    fn grant(&mut self, limit: &Limit, node: u64, query: &KeyQuery, now: Micros) -> KeyReply {
        let kind = limit.kind();
        let granted = query.requested.min(limit.left(&self.usage));
        let parts = if kind == AlgorithmKind::LeakyBucket {
            granted.0
        } else {
            granted.0.min(1.0)
        };
        let mut stamps: smallvec::SmallVec<_> = (0..parts as usize)
            .map(|_| limit.add(&mut self.usage, now, granted / parts))
            .collect();

        let (held, holders) = self.held_by_others(node);
        let mut leased = Amount::ZERO;
        if query.lease_wanted.is_some() && kind != AlgorithmKind::Concurrency {
            self.holders.remove(&node);
        }
        if let Some(wanted) = query.lease_wanted
            && wanted.is_positive()
        {
            let left = limit.left(&self.usage);
            let max = if kind == AlgorithmKind::Quota {
                ((left + held + query.still_held) / 100.0).floor()
            } else {
                limit.leasable()
            };
            let allowed = wanted.min((max / (holders + 1.0)).ceil()).min(max - held);
            leased = (allowed - query.still_held).min(left).at_least_zero();
            self.holders
                .insert(node, (query.still_held + leased, now + LEASE_TTL));
        }
        if leased.is_positive() {
            stamps.push(limit.add(&mut self.usage, now, leased));
        }
        if kind == AlgorithmKind::Concurrency {
            self.hold_slots(node, query.still_held + granted, query.parameters[0], now);
        }

        let remaining = limit.remaining(&self.usage, now, Amount::ZERO);
        let clear = limit.time_until(&self.usage, now, Amount::ZERO);
        let life = match kind {
            AlgorithmKind::Quota => self.usage.time - now,
            _ if self.holders.is_empty() => clear,
            AlgorithmKind::Concurrency => SLOT_TTL,
            _ => clear.max(LEASE_TTL),
        };
        let expires_at = now + life + Micros::SECOND;
        self.expires_at = match kind {
            AlgorithmKind::TokenBucket | AlgorithmKind::SlidingWindow => {
                self.expires_at.max(expires_at)
            }
            _ => expires_at,
        };
        KeyReply {
            time: now,
            granted,
            leased,
            left: remaining.left,
            in_use: limit.in_use(&self.usage, now),
            leased_to_others: if kind == AlgorithmKind::Concurrency {
                Amount::ZERO
            } else {
                held
            },
            next_free_in: remaining.wait,
            all_free_in: clear,
            version: Version(now.0 - now.0 % LIVES + self.born.0 % LIVES),
            stamps,
        }
    }
}
