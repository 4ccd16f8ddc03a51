//! The choice of an instance. While most are healthy, it costs the same however many there are.

mod ring;
mod turns;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use rand::seq::IndexedRandom;

pub use self::ring::Ring;
use super::discovery::Metadata;
use super::health::HealthRules;
use super::host::Host;
use super::instance::{Instance, Micros};
use crate::config::{FromText, choice};

/// After this many candidates have been passed over, all instances are looked at.
const MAX_DRAWS: usize = 8;
/// The same for the ring, whose walk should be long, since only it gives each key a steady second choice.
const MAX_STEPS: usize = 256;

#[derive(Clone, Copy, PartialEq)]
pub enum Balance {
    RoundRobin,
    LeastRequests,
    PeakEwma,
    ConsistentHash,
}

impl Balance {
    const NAMES: [(&str, Self); 4] = [
        ("round-robin", Self::RoundRobin),
        ("least-requests", Self::LeastRequests),
        ("peak-ewma", Self::PeakEwma),
        ("consistent-hash", Self::ConsistentHash),
    ];

    pub fn name(self) -> &'static str {
        Self::NAMES[self as usize].0
    }
}

impl FromText for Balance {
    const EXPECTED: &str = "a way to balance";

    fn parse(text: &str) -> Result<Self, Option<String>> {
        choice(text, &Self::NAMES)
    }
}

/// An instance, as its service lists it now.
pub struct Seat {
    pub instance: Arc<Instance>,
    pub host: Arc<Host>,
    pub weight: f64,
    /// Those with a higher one stand by.
    pub priority: u16,
    pub metadata: Metadata,
}

/// What one pick goes by.
pub struct Ask<'a> {
    pub rules: &'a HealthRules,
    pub now: Micros,
    /// Of the request's key, for the ring.
    pub hash: u64,
    /// The calls in flight that all instances together may have, if load is bounded.
    pub capacity: Option<f64>,
    /// Instances that the request has been to. They are picked again only for want of others.
    pub tried: &'a [u64],
    /// Those of them that must not be.
    pub refused: &'a [u64],
}

impl Ask<'_> {
    fn share(&self, seat: &Seat) -> f64 {
        if self.tried.contains(&seat.instance.id) {
            0.0
        } else {
            seat.instance.health.share(self.rules, self.now)
        }
    }

    fn admits(&self, seat: &Seat) -> bool {
        let share = self.share(seat);
        share >= 1.0 || rand::random::<f64>() < share
    }
}

/// The instances that a request may go to.
pub struct Group {
    balance: Balance,
    seats: Vec<Arc<Seat>>,
    /// So many of the seats, from the first, are not standing by.
    active: usize,
    total_weight: f64,
    turns: Vec<u32>,
    turn: AtomicUsize,
    ring: Ring,
}

impl Group {
    /// `shared_weight` is that of all the groups whose rings share one budget of points, if it is among such.
    pub fn new(balance: Balance, mut seats: Vec<Arc<Seat>>, shared_weight: f64) -> Self {
        seats.retain(|seat| seat.weight > 0.0);
        seats.sort_by_key(|seat| seat.priority);
        let active = seats.partition_point(|seat| seat.priority == seats[0].priority);
        let weights: Vec<_> = seats[..active].iter().map(|seat| seat.weight).collect();
        let on_ring = seats[..active]
            .iter()
            .filter(|_| balance == Balance::ConsistentHash);
        let members: Vec<_> = on_ring
            .map(|seat| (seat.host.address.to_string(), seat.weight))
            .collect();
        let ring = Ring::sharing(&members, shared_weight);
        let total_weight = weights.iter().sum();
        let turns = turns::lay_out(&weights);
        Self {
            balance,
            seats,
            active,
            total_weight,
            turns,
            turn: AtomicUsize::new(0),
            ring,
        }
    }

    pub fn len(&self) -> usize {
        self.seats.len()
    }

    pub fn pick(&self, ask: &Ask) -> Option<&Arc<Seat>> {
        let in_flight = |seat: &Seat| f64::from(seat.instance.load.in_flight());
        let usual = match self.balance {
            _ if self.seats.is_empty() => return None,
            Balance::RoundRobin => self
                .draw(ask, || self.turn.fetch_add(1, Ordering::Relaxed))
                .map(|at| &self.seats[at]),
            Balance::LeastRequests => self.better_of_two(ask, in_flight),
            Balance::PeakEwma => self.better_of_two(ask, |seat| {
                seat.instance.load.latency(ask.now) * (in_flight(seat) + 1.0)
            }),
            Balance::ConsistentHash => self.on_ring(ask),
        };
        usual.or_else(|| self.best_left(ask))
    }

    /// The same healthy instance each time for one `caller`, as a sign-in over several requests needs. A ring is left
    /// to its own key.
    pub fn always_the_same(&self, ask: &Ask, caller: u64) -> Option<&Arc<Seat>> {
        let healthy = self.seats[..self.active]
            .iter()
            .filter(|seat| ask.share(seat) > 0.0);
        let rank = |seat: &&Arc<Seat>| {
            xxhash_rust::xxh3::xxh3_64_with_seed(&seat.instance.id.to_le_bytes(), caller)
        };
        healthy
            .max_by_key(rank)
            .filter(|_| self.balance != Balance::ConsistentHash)
    }

    fn draw(&self, ask: &Ask, turn: impl Fn() -> usize) -> Option<usize> {
        (0..MAX_DRAWS)
            .map(|_| self.turns[turn() % self.turns.len()] as usize)
            .find(|&at| ask.admits(&self.seats[at]))
    }

    /// The power of two choices (Mitzenmacher). The first is drawn by weight and wins a tie.
    fn better_of_two(&self, ask: &Ask, cost: impl Fn(&Seat) -> f64) -> Option<&Arc<Seat>> {
        let random = || rand::random::<u32>() as usize;
        let first = self.draw(ask, random)?;
        let other =
            |_| &self.seats[(first + 1 + random() % (self.active - 1).max(1)) % self.active];
        let first = &self.seats[first];
        let second = (0..MAX_DRAWS).map(other).find(|seat| ask.admits(seat));
        second
            .filter(|second| cost(second) * first.weight < cost(first) * second.weight)
            .or(Some(first))
    }

    /// With bounded loads (Mirrokni, Thorup and Zadimoghaddam), a full instance is passed over.
    fn on_ring(&self, ask: &Ask) -> Option<&Arc<Seat>> {
        // The key is its own draw, so that it returns to a recovering instance once and stays there.
        let draw = f64::from(ask.hash as u32) / (f64::from(u32::MAX) + 1.0);
        let has_room = |seat: &Seat| {
            let in_flight = f64::from(seat.instance.load.in_flight());
            ask.capacity
                .is_none_or(|capacity| in_flight < capacity * seat.weight / self.total_weight)
        };
        let mut walk = self
            .ring
            .walk(ask.hash)
            .take(MAX_STEPS)
            .map(|at| &self.seats[at]);
        walk.find(|seat| draw < ask.share(seat) && has_room(seat))
    }

    /// Healthy ones first, standing by or not, and then the rest: a request is tried even if all look unhealthy.
    fn best_left(&self, ask: &Ask) -> Option<&Arc<Seat>> {
        let rank = |seat: &Seat| {
            let last_try = ask.tried.iter().rposition(|id| *id == seat.instance.id);
            (last_try, ask.share(seat) == 0.0, seat.priority)
        };
        let left = self
            .seats
            .iter()
            .filter(|seat| !ask.refused.contains(&seat.instance.id));
        let best = left.clone().map(|seat| rank(seat)).min()?;
        let equals: Vec<_> = left.clone().filter(|seat| rank(seat) == best).collect();
        // Another thread may have changed their health since they were ranked.
        equals
            .choose_weighted(&mut rand::rng(), |seat| seat.weight)
            .ok()
            .copied()
            .or_else(|| left.clone().next())
    }
}
