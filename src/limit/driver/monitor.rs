//! What a node concludes from its heartbeats on one master: whether that is back, and whether it has lost data.
//! It is given the time and the replies.
//!
//! Each heartbeat stores a *beat*, the time on Redis's clock, under a key of the node's own, and reads the one before.
//! Say that the node stored the beat 50, and now finds 42: a replica that lagged has taken over. Whatever the master
//! has reported since 42 is in doubt, and is written back.

use crate::limit::Micros;
use crate::limit::shared::WriteBack;
use crate::redis::Health;

pub const HEARTBEAT_INTERVAL: Micros = Micros::from_secs(0.4);
/// While a master is down or rejoining. If some nodes miss one of its brief lives and the others the next, each has a
/// part of the count, and only the highest part is restored.
const OUTAGE_HEARTBEAT_INTERVAL: Micros = Micros::from_secs(0.05);
/// Long enough for every other node to notice that a master is back, and to pay its debts.
pub const REJOIN_TIME: Micros = Micros::from_secs(1.5);
/// A Redis that is always full evicts all the time, so writing back is spread to a thousand keys a second.
const PAUSE_PER_KEY: Micros = Micros(1000.0);

pub fn time_to_next_heartbeat(health: Health) -> Micros {
    match health {
        Health::Up => HEARTBEAT_INTERVAL,
        Health::Down | Health::Rejoining => OUTAGE_HEARTBEAT_INTERVAL,
    }
}

/// The reply of `lua/probe.lua`.
#[derive(Clone, Debug)]
pub struct ProbeReply {
    /// On Redis's clock: the node's beat that the master had, and the one that it has now.
    pub found: Micros,
    pub stored: Micros,
    /// Changes with a restart or a failover. It is empty if the master does not tell.
    pub run: String,
    pub evicted: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DataLoss {
    RolledBack,
    Evicted,
}

/// To be acted on in this order.
pub struct Findings {
    pub loss: Option<DataLoss>,
    /// What the master has reported since this time may be gone.
    pub doubt_since: Option<Micros>,
    pub health: Health,
    pub write_back: Option<WriteBack>,
}

/// Watches one master.
#[derive(Default)]
pub struct MasterMonitor {
    last: Option<ProbeReply>,
    rejoining_until: Option<Micros>,
    has_evicted: bool,
    next_write_back: Micros,
}

impl MasterMonitor {
    pub fn last_beat(&self) -> Micros {
        self.last.as_ref().map_or(Micros::ZERO, |last| last.stored)
    }

    /// The beat goes under another key from now on.
    pub fn forget_beat(&mut self) {
        if let Some(last) = &mut self.last {
            last.stored = Micros::ZERO;
        }
    }

    pub fn on_probe(&mut self, probe: ProbeReply, was_down: bool, now: Micros) -> Findings {
        let last = self.last.as_ref();
        let is_same_run = last.is_some_and(|last| !probe.run.is_empty() && last.run == probe.run);
        let has_evicted = is_same_run && last.is_some_and(|last| probe.evicted != last.evicted);
        // An evicted beat says nothing about the keys that are left.
        let has_rolled_back = probe.found < self.last_beat() && !has_evicted;
        // A beat vouches only for what was counted before it.
        let is_in_doubt = has_rolled_back || (was_down && !is_same_run);
        let doubt_since = is_in_doubt.then(|| probe.found.min(self.last_beat()));
        let is_first = self.last.is_none();
        self.last = Some(probe);

        if was_down {
            self.rejoining_until = Some(now + REJOIN_TIME);
        }
        let has_rejoined = self.rejoining_until.is_some_and(|until| now >= until);
        if has_rejoined {
            self.rejoining_until = None;
        }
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
            (is_first || was_down || has_rolled_back || has_rejoined)
                .then_some(WriteBack::Unreported)
        };
        let loss = if has_rolled_back {
            Some(DataLoss::RolledBack)
        } else {
            has_evicted.then_some(DataLoss::Evicted)
        };
        Findings {
            loss,
            doubt_since,
            health,
            write_back,
        }
    }

    pub fn on_write_back(&mut self, keys: usize, now: Micros) {
        self.next_write_back = now + (PAUSE_PER_KEY * keys as f64).max(Micros::SECOND);
    }
}
