//! What a node concludes from its heartbeats: whether a master has lost data, and how large the fleet is.
//! Both are given the time and the replies.

use crate::limit::clock::SECOND;
use crate::limit::shared::WriteBack;
use crate::redis::Health;

/// The pause between two heartbeats.
pub const BEAT: f64 = 0.4 * SECOND;
/// Long enough for every other node to notice that a master is back, and to pay its debts.
pub const REJOIN_TIME: f64 = 1.5 * SECOND;
/// How long Redis lists a node after its last heartbeat.
pub const NODE_LIFE: f64 = 3.0 * SECOND;
/// A Redis that is always full evicts all the time, so writing back is spread to a thousand keys a second.
const PAUSE_FOR_A_KEY: f64 = SECOND / 1000.0;

/// The reply of `lua/probe.lua`.
#[derive(Clone, Debug)]
pub struct Probe {
    /// On Redis's clock: the node's beat that the master had, and the one that it has now.
    pub found: f64,
    pub stored: f64,
    /// Changes with a restart or a failover. It is empty if the master does not tell.
    pub run: String,
    pub evicted: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Loss {
    WentBack,
    Evicted,
}

/// To be acted on in this order.
pub struct Findings {
    pub loss: Option<Loss>,
    /// What the master has reported since this time may be gone.
    pub doubt_since: Option<f64>,
    pub health: Health,
    pub write_back: Option<WriteBack>,
}

/// Watches one master.
#[derive(Default)]
pub struct Monitor {
    last: Option<Probe>,
    rejoining_until: Option<f64>,
    has_evicted: bool,
    next_write_back: f64,
}

impl Monitor {
    pub fn last_beat(&self) -> f64 {
        self.last.as_ref().map_or(0.0, |last| last.stored)
    }

    /// The beat goes under another key from now on.
    pub fn forget_beat(&mut self) {
        if let Some(last) = &mut self.last {
            last.stored = 0.0;
        }
    }

    pub fn on_probe(&mut self, probe: Probe, was_down: bool, now: f64) -> Findings {
        let last = self.last.as_ref();
        let is_same_run = last.is_some_and(|last| !probe.run.is_empty() && last.run == probe.run);
        let has_evicted = is_same_run && last.is_some_and(|last| probe.evicted != last.evicted);
        // An evicted beat says nothing about the keys that are left.
        let went_back = probe.found < self.last_beat() && !has_evicted;
        // A beat vouches only for what was counted before it.
        let is_in_doubt = went_back || (was_down && !is_same_run);
        let doubt_since = is_in_doubt.then(|| probe.found.min(self.last_beat()));
        let is_first = self.last.replace(probe).is_none();

        if was_down {
            self.rejoining_until = Some(now + REJOIN_TIME);
        }
        let has_rejoined = self
            .rejoining_until
            .take_if(|until| now >= *until)
            .is_some();
        let health = if self.rejoining_until.is_some() {
            Health::Rejoining
        } else {
            Health::Up
        };

        self.has_evicted |= has_evicted;
        let write_back = if self.has_evicted && now >= self.next_write_back {
            self.has_evicted = false;
            Some(WriteBack::LongLived)
        } else {
            (is_first || was_down || went_back || has_rejoined).then_some(WriteBack::News)
        };
        let loss = if went_back {
            Some(Loss::WentBack)
        } else {
            has_evicted.then_some(Loss::Evicted)
        };
        Findings {
            loss,
            doubt_since,
            health,
            write_back,
        }
    }

    pub fn on_write_back(&mut self, keys: usize, now: f64) {
        self.next_write_back = now + (keys as f64 * PAUSE_FOR_A_KEY).max(SECOND);
    }
}

/// The first node to reach a Redis that has returned finds itself alone there. If Redis failed again, it would take
/// the whole of each limit. So the size falls only when Redis has listed this node for long enough to list them all.
#[derive(Default)]
pub struct FleetSize {
    listed_since: Option<f64>,
}

impl FleetSize {
    /// Returns the size, given what it was and how many Redis lists now.
    pub fn on_count(&mut self, size: u32, listed: u32, was_missing: bool, now: f64) -> u32 {
        if was_missing {
            self.on_outage();
        }
        let since = *self.listed_since.get_or_insert(now);
        if now - since >= NODE_LIFE {
            listed
        } else {
            listed.max(size)
        }
    }

    pub fn on_outage(&mut self) {
        self.listed_since = None;
    }
}
