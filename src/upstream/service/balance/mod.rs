//! The choice of an instance. While most are healthy, it costs the same however many there are.

mod ring;
mod turns;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use rand::seq::IndexedRandom;

pub use self::ring::Ring;
use super::backend::Backend;
use super::health::HealthRules;

use super::time::Micros;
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

/// What one pick goes by.
pub struct PickContext<'a> {
    pub rules: &'a HealthRules,
    pub now: Micros,
    /// Of the request's key, for the ring.
    pub hash: u64,
    /// The calls in flight that all instances together may have, if load is bounded.
    pub capacity: Option<f64>,
    /// Instances that the request has been to. They are picked again only for want of others.
    pub tried: &'a [u64],
    /// Those of them that must not be.
    pub excluded: &'a [u64],
}

impl PickContext<'_> {
    fn share(&self, backend: &Backend) -> f64 {
        if self.tried.contains(&backend.instance.id) {
            0.0
        } else {
            backend.instance.health.share(self.rules, self.now)
        }
    }

    fn admits(&self, backend: &Backend) -> bool {
        let share = self.share(backend);
        share >= 1.0 || rand::random::<f64>() < share
    }
}

/// Picks among the instances that a request may go to.
pub struct Balancer {
    balance: Balance,
    backends: Vec<Arc<Backend>>,
    /// So many of the backends, from the first, are not standing by.
    active: usize,
    total_weight: f64,
    /// One weighted round, as positions in `backends`.
    turns: Vec<u32>,
    next_turn: AtomicUsize,
    ring: Ring,
}

impl Balancer {
    /// `shared_weight` is that of all the balancers whose rings share one budget of points, if it is among such.
    pub fn new(balance: Balance, mut backends: Vec<Arc<Backend>>, shared_weight: f64) -> Self {
        backends.retain(|backend| backend.weight > 0.0);
        backends.sort_by_key(|backend| backend.priority);
        let active = backends.partition_point(|backend| backend.priority == backends[0].priority);
        let weights: Vec<_> = backends[..active]
            .iter()
            .map(|backend| backend.weight)
            .collect();
        let on_ring = backends[..active]
            .iter()
            .filter(|_| balance == Balance::ConsistentHash);
        let members: Vec<_> = on_ring
            .map(|backend| (backend.host.address.to_string(), backend.weight))
            .collect();
        let ring = Ring::sharing(&members, shared_weight);
        let total_weight = weights.iter().sum();
        let turns = turns::lay_out(&weights);
        Self {
            balance,
            backends,
            active,
            total_weight,
            turns,
            next_turn: AtomicUsize::new(0),
            ring,
        }
    }

    pub fn len(&self) -> usize {
        self.backends.len()
    }

    pub fn pick(&self, context: &PickContext) -> Option<&Arc<Backend>> {
        let in_flight = |backend: &Backend| f64::from(backend.instance.load.in_flight());
        let picked = match self.balance {
            _ if self.backends.is_empty() => return None,
            Balance::RoundRobin => self
                .draw(context, || self.next_turn.fetch_add(1, Ordering::Relaxed))
                .map(|at| &self.backends[at]),
            Balance::LeastRequests => self.better_of_two(context, in_flight),
            Balance::PeakEwma => self.better_of_two(context, |backend| {
                backend.instance.load.latency(context.now) * (in_flight(backend) + 1.0)
            }),
            Balance::ConsistentHash => self.on_ring(context),
        };
        picked.or_else(|| self.pick_last_resort(context))
    }

    /// The same healthy instance each time for one `caller`, as a sign-in over several requests needs. A ring is left
    /// to its own key.
    pub fn pick_sticky(&self, context: &PickContext, caller: u64) -> Option<&Arc<Backend>> {
        let healthy = self.backends[..self.active]
            .iter()
            .filter(|backend| context.share(backend) > 0.0);
        let rank = |backend: &&Arc<Backend>| {
            xxhash_rust::xxh3::xxh3_64_with_seed(&backend.instance.id.to_le_bytes(), caller)
        };
        healthy
            .max_by_key(rank)
            .filter(|_| self.balance != Balance::ConsistentHash)
    }

    fn draw(&self, context: &PickContext, turn: impl Fn() -> usize) -> Option<usize> {
        (0..MAX_DRAWS)
            .map(|_| self.turns[turn() % self.turns.len()] as usize)
            .find(|&at| context.admits(&self.backends[at]))
    }

    /// The power of two choices (Mitzenmacher). The first is drawn by weight and wins a tie.
    fn better_of_two(
        &self,
        context: &PickContext,
        cost: impl Fn(&Backend) -> f64,
    ) -> Option<&Arc<Backend>> {
        let random = || rand::random::<u32>() as usize;
        let first = self.draw(context, random)?;
        let draw_another = |_| {
            let distance = 1 + random() % (self.active - 1).max(1);
            &self.backends[(first + distance) % self.active]
        };
        let second = (0..MAX_DRAWS)
            .map(draw_another)
            .find(|backend| context.admits(backend));
        let first = &self.backends[first];
        match second {
            Some(second) if cost(second) * first.weight < cost(first) * second.weight => {
                Some(second)
            }
            _ => Some(first),
        }
    }

    /// With bounded loads (Mirrokni, Thorup and Zadimoghaddam), a full instance is passed over.
    fn on_ring(&self, context: &PickContext) -> Option<&Arc<Backend>> {
        // The key is its own draw, so that it returns to a recovering instance once and stays there.
        let draw = f64::from(context.hash as u32) / (f64::from(u32::MAX) + 1.0);
        let has_room = |backend: &Backend| {
            let in_flight = f64::from(backend.instance.load.in_flight());
            context
                .capacity
                .is_none_or(|capacity| in_flight < capacity * backend.weight / self.total_weight)
        };
        let mut walk = self
            .ring
            .walk(context.hash)
            .take(MAX_STEPS)
            .map(|at| &self.backends[at]);
        walk.find(|backend| draw < context.share(backend) && has_room(backend))
    }

    /// Healthy ones first, standing by or not, and then the rest: a request is tried even if all look unhealthy.
    fn pick_last_resort(&self, context: &PickContext) -> Option<&Arc<Backend>> {
        let rank = |backend: &Backend| {
            let last_try = context
                .tried
                .iter()
                .rposition(|id| *id == backend.instance.id);
            (last_try, context.share(backend) == 0.0, backend.priority)
        };
        let left = self
            .backends
            .iter()
            .filter(|backend| !context.excluded.contains(&backend.instance.id));
        let best = left.clone().map(|backend| rank(backend)).min()?;
        let equals: Vec<_> = left
            .clone()
            .filter(|backend| rank(backend) == best)
            .collect();
        // Another thread may have changed their health since they were ranked.
        equals
            .choose_weighted(&mut rand::rng(), |backend| backend.weight)
            .ok()
            .copied()
            .or_else(|| left.clone().next())
    }
}
