//! One gateway process with one key. It joins the real state machines as `driver` does.

use tokio::sync::oneshot;

use super::redis::Beat;
use super::scenario::EPOCH;
use crate::fleet::size::FleetSize;
use crate::limit::algorithm::{AlgorithmKind, Limit};
use crate::limit::decision::{DecidedBy, Decision, Mode};
use crate::limit::driver::monitor::MasterMonitor;
use crate::limit::entry::Entry;
use crate::limit::own_usage::OwnUsage;
use crate::limit::shared::{SharedKey, Urgency};
use crate::limit::spending::Spending;
use crate::limit::{Micros, Now};
use crate::redis::Health;

/// What outlives a process.
#[derive(Clone, Copy)]
pub struct Disk {
    pub nodes: u32,
    pub spending: Option<Spending>,
}

pub struct Gateway {
    /// Differs for each process.
    pub node: u64,
    pub limit: Limit,
    pub entry: Entry,
    pub waiting: Vec<oneshot::Receiver<Decision>>,
    pub health: Health,
    pub generation: u32,
    /// The run of Redis that it has a connection to.
    pub connected_to: Option<u32>,
    /// It has tried Redis once.
    pub is_serving: bool,
    pub monitor: MasterMonitor,
    pub nodes: u32,
    /// How many Redis has given it for the key.
    pub answers: u32,
    /// What it would leave in doubt if it ended now: its calls in flight, and a payment that had no answer.
    pub in_flight: f64,
    pub unconfirmed_payment: f64,
    size: FleetSize,
    is_in_outage: bool,
    started_at: f64,
}

impl Gateway {
    pub fn start(node: u64, limit: Limit, disk: Disk, time: f64) -> Self {
        let mut gateway = Self {
            node,
            entry: Entry::new(&limit),
            limit,
            waiting: Vec::new(),
            health: Health::Down,
            generation: 0,
            connected_to: None,
            is_serving: false,
            monitor: MasterMonitor::default(),
            nodes: disk.nodes,
            answers: 0,
            in_flight: 0.0,
            unconfirmed_payment: 0.0,
            size: FleetSize::default(),
            is_in_outage: false,
            started_at: time,
        };
        let now = gateway.now(time);
        if let Some(spending) = disk.spending.filter(|spending| spending.ends > now.wall) {
            let mode = gateway.outage_mode();
            gateway.entry.import(spending, now, mode);
            gateway.entry.adopt(spending.spent, now, mode);
        }
        gateway
    }

    pub fn save(&mut self, time: f64) -> Disk {
        let now = self.now(time);
        Disk {
            nodes: self.nodes,
            spending: (self.limit.kind() == AlgorithmKind::Quota).then(|| self.entry.spending(now)),
        }
    }

    pub fn now(&self, time: f64) -> Now {
        Now {
            steady: Micros(time - self.started_at),
            wall: Micros(EPOCH + time),
        }
    }

    pub fn outage_mode(&self) -> Mode {
        Mode {
            store: DecidedBy::Local,
            nodes: self.nodes.into(),
            is_rejoining: false,
        }
    }

    pub fn mode(&self) -> Mode {
        match self.health {
            Health::Down => self.outage_mode(),
            health => Mode {
                store: DecidedBy::Redis,
                nodes: self.nodes.into(),
                is_rejoining: health == Health::Rejoining,
            },
        }
    }

    pub fn with_shared<T>(
        &mut self,
        work: impl FnOnce(&mut SharedKey, &mut OwnUsage) -> T,
    ) -> Option<T> {
        Some(work(self.entry.shared.as_mut()?, &mut self.entry.own))
    }

    /// A call that began in `generation` has failed.
    pub fn fail(&mut self, generation: u32) {
        if generation == self.generation {
            self.generation += 1;
            self.health = Health::Down;
            self.is_in_outage = true;
            self.connected_to = None;
            self.size.on_outage();
        }
    }

    pub fn on_beat(&mut self, beat: Beat, time: f64) -> Option<Urgency> {
        let now = self.now(time);
        let findings = self.monitor.on_probe(
            beat.probe,
            std::mem::take(&mut self.is_in_outage),
            now.steady,
        );
        if let Some(since) = findings.doubt_since {
            self.with_shared(|shared, _| shared.doubt_since(since));
        }
        self.health = findings.health;
        self.nodes = self
            .size
            .on_count(self.nodes, beat.listed, beat.was_missing, now.steady);
        let which = findings.write_back?;
        self.monitor.on_write_back(1, now.steady);
        self.with_shared(|shared, own| shared.write_back(own, which, now))?
    }

    /// The sweep drops a key that has gone idle.
    pub fn sweep(&mut self, time: f64) {
        if self.entry.is_idle(self.now(time)) {
            self.entry = Entry::new(&self.limit);
        }
    }
}
