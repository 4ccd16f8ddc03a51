//! One bucket that a fleet shares: leases while Redis answers, and a share of the limit while it does not.
//!
//! [`SharedKey`] is a state machine that is given the time and the replies, and does no I/O. When it needs a call to
//! Redis it returns an [`Urgency`]. `driver/batcher.rs` then gets the call from [`SharedKey::begin_call`], runs
//! `lua/batch.lua`, and ends the call with [`SharedKey::on_reply`] or [`SharedKey::on_failure`].
//!
//! A request that the node's own count has let through meets one of four states. They are not stored, but follow
//! from the lease and from the health of Redis, which comes in as a [`Mode`](super::decision::Mode).
//!
//! | State | When | The request | File |
//! |---|---|---|---|
//! | leasing | the node has leased tokens, or a refusal under 1 s old | spends a token, or is refused, at once | `request` |
//! | waiting | it has neither | waits for the key's next call. Calls overlap, so never for an earlier one | `call` |
//! | outage | from a failed call until the heartbeat has a reply | takes from the node's [`Share`], and adds to its debt | `outage` |
//! | rejoining | for 1.5 s after that | must pass both the share and Redis, since other nodes may not have paid their debts yet | `recovery` |
//!
//! # The journey of a leased token
//!
//! A lease is tokens that a node takes from Redis before it has requests for them. Redis counts them as used at once,
//! so spending one needs no call, and Redis never hears of it. Only token buckets and quotas lease.
//!
//! Take `TokenBucket=1000/s, 2000`, of which all nodes together may lease a twentieth, 100. One node gets a request
//! every 50 ms for a second. It asks for three seconds of its demand, but for at most four times the requests
//! that it has had since its last call.
//!
//! | Time | On the node | In Redis | Tokens held |
//! |---|---|---|---|
//! | 0 | Request 1 waits for a call. One request shows no rate, so no lease is asked for | grants 1 | 0 |
//! | 50 ms | Request 2 waits, and its call asks for a lease of 4 | grants 1, leases 4, and lists the node as their holder for 5 s | 4 |
//! | to 250 ms | Requests 3 to 6 spend one each, and do not wait | | 0 |
//! | 260 ms | The lease has run low, so a call that nobody waits for asks for 16 | leases 16 | 16 |
//! | to 1 s | Requests 7 to 21 spend 15 | | 1 |
//! | 1.01 s | Low again. The node asks for 60, and says that it still holds 1 | leases 59 | 60 |
//! | 5.51 s | The lease expires 4.5 s after that call. A timer sends the unused tokens back | takes 60 off its count, and unlists the node | 0 |
//!
//! So a leased token ends in one of three ways:
//!
//! - It is spent. If a later limiter refuses the request, the token goes back to Redis, and not to the lease.
//! - It goes back unused: the lease expires, the limit changes, the node stops, or a request costs more than is held.
//! - It is lost, with a node that is killed, or in a call that fails. It stays counted, until the bucket refills or the
//!   quota's period ends. Redis's list only caps what may be leased: when an entry lapses, nothing is refunded.
//!
//! A token bucket in Redis refills while the tokens are held, so the fleet can exceed the burst by what is leased.
//! A quota does not refill, and is never exceeded.
//!
//! # An outage
//!
//! Three nodes share `30/s, burst 150`. Redis last told this one that 60 tokens were in use, and then fails for 6 s.
//! The share is `10/s, burst 50` and starts with 20 in use, so under a flood the node admits 30 + 60 = 90.
//! A lease is not spent meanwhile: its tokens come off the 60 before they are divided.
//! When Redis is back its bucket has refilled, but the share is drained. Of the 90, 50 have yet to come back, so
//! that is the debt. The three debts drain Redis's bucket, and the fleet goes on at 30/s.
//!
//! Each call also says what the node last saw in use, its [`RemoteSnapshot`]. If Redis has lost the key, it starts
//! again from that.
//!
//! `settle` has the costs that are known only after the decision, and `carry` the state of `driver/carry.rs`.

mod call;
mod carry;
mod lease;
mod outage;
pub mod query;
mod recovery;
mod request;
mod saved;
mod settle;
mod share;
mod snapshot;

use tokio::sync::oneshot;

pub use self::call::KeyCall;
use self::carry::Carry;
use self::lease::Lease;
use self::share::Share;
use self::snapshot::RemoteSnapshot;
use super::algorithm::Mark;
use super::clock::Now;
use super::decision::{Decision, LocalAdmission};
use super::own_usage::OwnUsage;
use super::units::{Amount, Micros};

/// How long a lease may be spent, from when it was asked for. Redis lists it for 5 s.
pub const LEASE_TTL: Micros = Micros::from_secs(4.5);
/// How often a node tells Redis again how many slots of a concurrency limit it holds.
pub const SLOT_RENEWAL: Micros = Micros::from_secs(1.5);

/// How soon a key must call Redis.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Urgency {
    /// Nobody waits, so the call can go with others.
    Soon,
    Now,
}

/// Which keys call Redis although no request asks them to.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum WriteBack {
    /// Those that know something that Redis does not, or may not.
    Unreported,
    /// Also those that stay in use for long, since Redis may have evicted them.
    LongLived,
}

#[derive(Default)]
pub struct SharedKey {
    snapshot: RemoteSnapshot,
    lease: Lease,
    /// There is one in an outage, and for a while afterwards.
    share: Option<Box<Share>>,
    /// Grows by each debt: what the node admits in an outage, or charges with no decision.
    owed_total: Amount,
    /// In the order of their arrival.
    waiters: Vec<Waiter>,
    /// What goes back to Redis with the next call.
    returns: Vec<Mark>,
    /// The sum of that and of the returns in calls that are in flight.
    returning: Amount,
    /// Among `returns` is the rest of a quota's reservation.
    has_refund: bool,
    /// Only the count that a limiter's plans share has one.
    carry: Option<Box<Carry>>,
    /// Set while the key is queued for a call.
    call_wanted: Option<Urgency>,
    calls_in_flight: u32,
    /// Waiters and calls are numbered from 1.
    last_waiter: u64,
    last_call: u64,
    last_answered_call: u64,
    last_call_before_reset: u64,
}

/// A request that waits for Redis.
struct Waiter {
    number: u64,
    /// The number of the call that asks for it, once that has begun.
    call: Option<u64>,
    claim: LocalAdmission,
    reply: oneshot::Sender<Decision>,
}

impl SharedKey {
    /// Notes that a call is wanted. Returns the urgency, unless the key is queued that urgently already.
    fn want_call(&mut self, urgency: Urgency) -> Option<Urgency> {
        if self.call_wanted >= Some(urgency) {
            return None;
        }
        self.call_wanted = Some(urgency);
        self.call_wanted
    }

    fn return_to_redis(&mut self, mark: Mark) {
        self.returns.push(mark);
        self.returning += mark.amount;
    }

    /// The cost of the requests that wait.
    fn waiting(&self) -> Amount {
        let costs = self.waiters.iter().map(|waiter| waiter.claim.mark.amount);
        costs.sum()
    }

    /// What the node has admitted in an outage, and has yet to charge to Redis.
    fn owed(&mut self, now: Now) -> Amount {
        match &mut self.share {
            Some(share) => share.owed(now),
            None => Amount::ZERO,
        }
    }

    /// How much of the node's own count is known to be in Redis. It is the oldest part.
    fn confirmed(&mut self, own: &OwnUsage, now: Now) -> Amount {
        let unconfirmed = self.owed(now) + self.waiting();
        (own.usage.count - unconfirmed).at_least_zero()
    }

    pub fn limit_changed(&mut self, own: &OwnUsage, now: Now) {
        self.snapshot.is_current = false;
        self.lease.expire();
        if let Some(share) = &mut self.share {
            share.limit_changed(own, now);
        }
    }

    pub fn reset(&mut self) {
        self.snapshot = RemoteSnapshot::default();
        self.last_call_before_reset = self.last_call;
        self.lease.tokens = Amount::ZERO;
        self.share = None;
        self.returns.clear();
        self.returning = Amount::ZERO;
    }

    pub fn is_busy(&self) -> bool {
        self.calls_in_flight > 0 || !self.waiters.is_empty()
    }

    /// Of the fleet's limit or of the share, whichever is more: from 0 to 1, or above in debt.
    pub fn fraction_used(&mut self, own: &OwnUsage, now: Now) -> f64 {
        let of_share = match &mut self.share {
            Some(share) if !own.counts_slots() => share.fraction_used(now),
            _ => 0.0,
        };
        let in_use = self.snapshot.still_in_use(own.limit.kind(), now);
        of_share.max(own.limit.fraction_of(in_use))
    }

    pub fn is_idle(&self, now: Now) -> bool {
        self.call_wanted.is_none() && self.lease.is_idle(now)
    }

    /// In bytes, as the allocator rounds them.
    pub fn size(&self) -> usize {
        let share = self.share.as_deref().map_or(0, Share::size);
        let carry = self.carry.as_ref().map_or(0, |_| size_of::<Carry>());
        size_of::<Self>().next_multiple_of(32) + share + carry
    }
}
