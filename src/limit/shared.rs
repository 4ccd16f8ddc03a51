//! One key's dealings with Redis: who is waiting for it, what it last said, and the tokens leased from it.
//!
//! A key has at most one call under way, and every request that arrives meanwhile shares the next.

use tokio::sync::oneshot;

use super::Now;
use super::algorithm::{Kind, Mark, Room, TokenBucket};
use super::entry::{Claim, Decision, Mode, Own, Step, Store, Ticket};
use super::offline::Offline;
use super::script::{Action, Answer, Question};
use super::seen::Seen;

const SECOND: f64 = 1e6;
/// How long a lease may be spent, and how often held slots are stated again. Redis counts a lease for 2 s.
pub const LEASE_LIFE: f64 = 1.5 * SECOND;
/// How long a refusal is repeated without asking, since other nodes may give tokens back.
const LONGEST_MEMORY_OF_REFUSAL: f64 = SECOND;
/// A lease is at most this many times the demand behind it, so that two requests close together lease little.
const LEASE_GROWTH: f64 = 4.0;
/// As the time of the last answer, it is before any state was born, so the script restores what the node has seen.
const DOUBTED: f64 = -1.0;

#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Haste {
    /// Nobody waits, so it can go with others.
    Soon,
    Now,
}

#[derive(Default)]
pub struct Shared {
    seen: Seen,
    /// Whether `seen` and the lease are of the limit in force.
    seen_is_current: bool,
    lease: f64,
    lease_size: f64,
    /// When the last call was made, and the cost of the requests since.
    asked_at: Option<f64>,
    demand: f64,
    waiters: Vec<Waiter>,
    returns: Vec<Mark>,
    wanted: Option<Haste>,
    is_calling: bool,
    /// Numbers both calls and waiters, so a waiter with a lower number than a call is part of it.
    serial: u64,
    last_call: u64,
    offline: Option<Box<Offline>>,
}

struct Waiter {
    serial: u64,
    claim: Claim,
    reply: oneshot::Sender<Decision>,
}

impl Shared {
    pub fn take(&mut self, own: &mut Own, claim: Claim, now: Now) -> (Step, Option<Haste>) {
        let cost = claim.mark.amount;
        if let Some(room) = self.known_refusal(cost, now) {
            return (Step::Decided(own.refuse(&claim, now, Store::Redis, room)), None);
        }
        self.demand += cost;
        if let Some(decision) = self.spend_lease(&claim, now) {
            let is_running_out = self.lease < cost + (self.lease_size / 16.0).floor() && !self.is_calling;
            return (Step::Decided(decision), is_running_out.then(|| self.want(Haste::Soon)).flatten());
        }
        let (reply, decision) = oneshot::channel();
        self.serial += 1;
        self.waiters.push(Waiter { serial: self.serial, claim, reply });
        (Step::Waiting(self.serial, decision), self.want(Haste::Now))
    }

    fn lease_is_live(&self, now: Now) -> bool {
        self.seen_is_current && now.steady < self.seen.at + LEASE_LIFE
    }

    fn spend_lease(&mut self, claim: &Claim, now: Now) -> Option<Decision> {
        (self.lease >= claim.mark.amount && self.lease_is_live(now)).then(|| {
            self.lease -= claim.mark.amount;
            claim.admit(Store::Redis, 0.0, 0.0, self.seen.room(now.steady, self.lease, 0.0))
        })
    }

    pub fn known_refusal(&self, cost: f64, now: Now) -> Option<Room> {
        let is_fresh =
            self.seen_is_current && now.steady < (self.seen.at + LONGEST_MEMORY_OF_REFUSAL).min(self.seen.clear_at);
        let was_short = is_fresh && self.seen.left + self.lease < cost;
        was_short.then(|| self.seen.room(now.steady, self.lease, cost)).filter(|room| room.left < cost)
    }

    /// Notes that a call is wanted. Returns the haste if the key must now be queued for one.
    fn want(&mut self, haste: Haste) -> Option<Haste> {
        let is_news = self.wanted < Some(haste);
        if is_news {
            self.wanted = Some(haste);
        }
        (is_news && !self.is_calling).then_some(haste)
    }

    /// Wants a call if none has been made since `call`, to return the lease or state the slots again.
    pub fn renew(&mut self, call: u64) -> Option<Haste> {
        (call == self.last_call).then(|| self.want(Haste::Soon))?
    }

    pub fn doubt_since(&mut self, redis_time: f64) {
        if self.seen.redis_time >= redis_time {
            self.seen.redis_time = DOUBTED;
        }
    }

    /// Wants a call if the node knows something that Redis does not.
    pub fn reconcile(&mut self, own: &Own, now: Now) -> Option<Haste> {
        let knows_more =
            self.seen.redis_time == DOUBTED && (self.seen.used_at(now.steady) > 0.0 || own.usage.count > 0.0);
        (knows_more || self.offline.is_some()).then(|| self.want(Haste::Soon))?
    }

    /// Wants a call that hands everything back, before the node stops.
    pub fn release(&mut self) -> Option<Haste> {
        (self.seen_is_current, self.demand) = (false, 0.0);
        (self.wanted.take().is_some() || self.lease > 0.0).then(|| self.want(Haste::Now))?
    }

    pub fn give_back(&mut self, own: &Own, ticket: &Ticket, now: Now) -> Option<Haste> {
        let mark = Mark { stamp: ticket.stamp, amount: ticket.own.amount };
        match ticket.store {
            _ if own.holds_slots() => {}
            Store::Redis => self.send_back(mark),
            _ => {
                self.offline.as_mut()?.give_back(mark, now);
                return None;
            }
        }
        self.want(Haste::Now)
    }

    fn send_back(&mut self, mark: Mark) {
        self.returns.push(mark);
        self.seen.give_back(mark.amount);
    }

    /// Begins a call, if one is wanted.
    pub fn ask(&mut self, own: &mut Own, now: Now) -> Option<Question> {
        self.wanted.take_if(|_| !self.is_calling)?;
        self.serial += 1;
        (self.is_calling, self.last_call) = (true, self.serial);
        let time = own.advance(now);
        let need: f64 = self.waiters.iter().map(|waiter| waiter.claim.mark.amount).sum();
        let want = self.lease_wanted(own, now);
        if self.lease > 0.0 && (need > 0.0 || want == 0.0 || !self.lease_is_live(now)) {
            let amount = std::mem::take(&mut self.lease);
            self.send_back(Mark { stamp: 0.0, amount });
        }
        let admitted = (own.usage.count - need).max(0.0);
        let owed = self.offline.as_mut().map_or(0.0, |offline| std::mem::take(&mut offline.owed).min(admitted.round()));
        let returned: f64 = self.returns.iter().map(|mark| mark.amount).sum();
        let (keep, owed, seen) = match own.holds_slots() {
            true => (admitted, 0.0, 0.0),
            false => (self.lease, owed, self.seen.used_at(now.steady).max(admitted - owed) + returned),
        };
        let (seen_at, returns) = (self.seen.redis_time, std::mem::take(&mut self.returns));
        Some(Question {
            action: Action::Take,
            need,
            want,
            keep,
            seen_at,
            seen,
            owed,
            returns,
            ..Question::about(&own.limit, time)
        })
    }

    /// As many tokens as the recent demand would use in a second.
    fn lease_wanted(&mut self, own: &Own, now: Now) -> f64 {
        let demand = std::mem::take(&mut self.demand);
        let since = self.asked_at.replace(now.steady).filter(|_| own.limit.kind() == Kind::TokenBucket);
        let factor = since.map_or(0.0, |since| (SECOND / (now.steady - since).max(1.0)).min(LEASE_GROWTH));
        (demand * factor).min(TokenBucket::leasable(own.limit.capacity())).floor()
    }

    /// Ends a call by serving the waiters, in order.
    pub fn hear(&mut self, own: &mut Own, answer: &Answer, now: Now) {
        let at = self.asked_at.unwrap_or(now.steady);
        let (used, left) = ((own.limit.capacity() - answer.left).max(0.0), answer.left);
        self.seen =
            Seen { used, left, at, next_at: at + answer.next, clear_at: at + answer.clear, redis_time: answer.time };
        self.returns.iter().for_each(|mark| self.seen.give_back(mark.amount));
        self.lease += answer.leased;
        (self.lease_size, self.seen_is_current, self.is_calling, self.offline) = (self.lease, true, false, None);
        let (mut granted, mut stamps) = (answer.granted, answer.stamps.iter().copied());
        let last_stamp = answer.stamps.last().copied().unwrap_or(0.0);
        for waiter in std::mem::take(&mut self.waiters) {
            let (claim, cost) = (&waiter.claim, waiter.claim.mark.amount);
            let decision = if granted >= cost {
                granted -= cost;
                let stamp = stamps.next().unwrap_or(last_stamp);
                claim.admit(
                    Store::Redis,
                    stamp,
                    own.delay(stamp, answer.time),
                    self.seen.room(at, granted + self.lease, 0.0),
                )
            } else if let Some(decision) = self.spend_lease(claim, now) {
                decision
            } else if waiter.serial < self.last_call && self.returns.is_empty() {
                own.refuse(claim, now, Store::Redis, self.seen.room(at, granted + self.lease, cost))
            } else if let Some(room) = self.known_refusal(cost, now).filter(|_| granted == 0.0) {
                own.refuse(claim, now, Store::Redis, room)
            } else {
                self.waiters.push(waiter);
                continue;
            };
            waiter.reply.send(decision).ok();
        }
        // What nobody took goes back: a waiter left, or what was there did not cover its cost.
        while granted > 0.0 {
            let amount = if answer.stamps.len() > 1 { 1.0 } else { granted };
            self.send_back(Mark { stamp: stamps.next().unwrap_or(last_stamp), amount });
            granted -= amount;
        }
        let must_tell = !self.waiters.is_empty() || !self.returns.is_empty();
        self.wanted = if must_tell { Some(Haste::Now) } else { self.wanted.filter(|_| own.holds_slots()) };
    }

    /// Ends a call that failed, or stands in for one that cannot be made.
    pub fn fail(&mut self, own: &mut Own, now: Now, mode: Mode) {
        for waiter in std::mem::take(&mut self.waiters) {
            waiter.reply.send(self.decide_for(own, waiter.serial, &waiter.claim, now, mode)).ok();
        }
        (self.wanted, self.is_calling, self.seen_is_current, self.lease) = (None, false, false, 0.0);
        self.returns.clear();
    }

    /// What is to follow a call: another one, and the call's number if it must be renewed.
    pub fn follow_up(&self, own: &Own) -> (Option<Haste>, Option<u64>) {
        (self.wanted, (self.lease > 0.0 || (own.holds_slots() && own.usage.count > 0.0)).then_some(self.last_call))
    }

    pub fn is_queued(&self) -> bool {
        self.wanted.is_some() && !self.is_calling
    }

    /// Takes a waiter out, if it has not been served.
    pub fn withdraw(&mut self, serial: u64) -> Option<Claim> {
        let at = self.waiters.binary_search_by_key(&serial, |waiter| waiter.serial).ok()?;
        Some(self.waiters.remove(at).claim)
    }

    /// Decides for a waiter that Redis has not answered.
    pub fn decide_for(&mut self, own: &mut Own, serial: u64, claim: &Claim, now: Now, mode: Mode) -> Decision {
        let decision = self.decide_offline(own, claim, now, mode);
        // A call that was sent may still be applied, and a request is never charged twice.
        if let Some(offline) = self.offline.as_mut().filter(|_| serial < self.last_call && decision.ticket.is_some()) {
            offline.owed = (offline.owed - claim.mark.amount).max(0.0);
        }
        decision
    }

    pub fn decide_offline(&mut self, own: &mut Own, claim: &Claim, now: Now, mode: Mode) -> Decision {
        if mode.store != Store::Local {
            own.remove(claim.mark, now);
            return Decision::unmetered(mode.store);
        }
        let offline = self.offline.get_or_insert_with(|| {
            let used = (self.seen.used_at(now.steady) - self.lease).max(0.0);
            Box::new(Offline::new(own, mode.nodes, used, self.seen.clear_at - now.steady, now))
        });
        offline.take(own, claim, now)
    }

    pub fn limit_changed(&mut self, own: &Own) {
        self.seen_is_current = false;
        self.offline.iter_mut().for_each(|offline| offline.limit_changed(own));
    }

    pub fn reset(&mut self) {
        (self.seen, self.seen_is_current, self.lease, self.offline) = (Seen::default(), false, 0.0, None);
        self.returns.clear();
    }

    pub fn is_busy(&self) -> bool {
        self.is_calling || !self.waiters.is_empty()
    }

    pub fn share_used(&mut self, own: &Own, now: Now) -> f64 {
        let offline =
            self.offline.as_mut().filter(|_| !own.holds_slots()).map_or(0.0, |offline| offline.share_used(now));
        offline.max(self.seen.used_at(now.steady) / own.limit.capacity().max(1.0))
    }

    /// A key is remembered a little after its last call, since its demand sizes the next lease.
    pub fn is_idle(&self, now: Now) -> bool {
        self.wanted.is_none() && self.asked_at.is_none_or(|asked| now.steady > asked + 2.0 * LEASE_LIFE)
    }

    pub fn size(&self) -> usize {
        size_of::<Self>().next_multiple_of(32) + self.offline.as_deref().map_or(0, Offline::size)
    }
}
