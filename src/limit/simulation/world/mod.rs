//! Plays a scenario: the clock, the network, and the timers of `batcher.rs` and `heartbeat.rs`.

mod network;

use rand::RngExt;
use rand::rngs::SmallRng;

use super::gateway::{Disk, Gateway};
use super::outcome::{Admission, Exchange, Outcome};
use super::redis::{Beat, Data};
use super::scenario::{Change, LOAD_BEGINS, Restart, SECOND, Scenario};
use crate::limit::algorithm::{AlgorithmKind, Limit};
use crate::limit::decision::{DecidedBy, Decision, TakeResult, Ticket};
use crate::limit::shared::query::KeyReply;
use crate::limit::shared::{KeyCall, LEASE_TTL, Urgency};
use crate::limit::{Amount, Micros};
use crate::redis::Health;

const BATCH_DELAY: f64 = 10_000.0;

enum Message {
    Call(KeyCall),
    Beat { last_beat: Micros },
}

enum Reply {
    Answer(KeyReply),
    Beat(Beat),
}

struct Trip {
    message: Message,
    sent_at: f64,
    generation: u32,
    run: u32,
}

/// Something that happens to one process.
enum Event {
    Call,
    Beat,
    Renew(u64),
    ReachRedis(Trip),
    /// With no reply, it has failed.
    Return(Trip, Option<Reply>),
    Finish(Ticket),
}

pub struct World<'a> {
    scenario: &'a Scenario,
    random: SmallRng,
    time: f64,
    /// With their times and processes, the next one last.
    events: Vec<(f64, usize, u64, Event)>,
    gateways: Vec<Option<Gateway>>,
    disks: Vec<Disk>,
    processes: u64,
    weights: [f64; 5],
    /// For dealing out the load: how far each gateway is behind its weight.
    credits: [f64; 5],
    limit: Limit,
    data: Data,
    saved: Data,
    run: u32,
    evicted: u64,
    is_stopped: bool,
    frozen_until: f64,
    loss_rate: f64,
    is_traced: bool,
    is_recorded: bool,
    outcome: Outcome,
}

impl<'a> World<'a> {
    pub fn new(scenario: &'a Scenario) -> Self {
        Self {
            scenario,
            random: scenario.random.clone(),
            time: 0.0,
            events: Vec::new(),
            gateways: (0..scenario.gateways).map(|_| None).collect(),
            disks: vec![
                Disk {
                    nodes: 1,
                    spending: None
                };
                scenario.gateways
            ],
            processes: 0,
            weights: scenario.weights,
            credits: [0.0; 5],
            limit: scenario.terms.limit(),
            data: Data::default(),
            saved: Data::default(),
            run: 0,
            evicted: 0,
            is_stopped: false,
            frozen_until: 0.0,
            loss_rate: 0.0,
            is_traced: std::env::var_os("SEED").is_some(),
            is_recorded: false,
            outcome: Outcome::default(),
        }
    }

    /// Keeps the exchanges with Redis.
    pub fn recorded(self) -> Self {
        Self {
            is_recorded: true,
            ..self
        }
    }

    pub fn play(mut self) -> Outcome {
        let scenario = self.scenario;
        let mut changes = scenario.changes.clone();
        changes.extend(
            (0..scenario.gateways)
                .map(|index| (index as f64 * 70_000.0, Change::StartGateway(index))),
        );
        changes.sort_by(|a, b| b.0.total_cmp(&a.0));
        let mut next_request = LOAD_BEGINS;
        // The last requests get their answers, and the last leases go back.
        let last_moment = scenario.end + LEASE_TTL.0 + SECOND;
        while self.time < last_moment {
            let next_event = self.events.last().map_or(last_moment, |(time, ..)| *time);
            let next_change = changes.last().map_or(last_moment, |(time, _)| *time);
            self.time = next_event.min(next_change).min(next_request);
            if let Some((_, change)) = changes.pop_if(|(time, _)| *time == self.time) {
                self.apply(change);
            } else if let Some((_, index, node, event)) =
                self.events.pop_if(|(time, ..)| *time == self.time)
            {
                self.handle(index, node, event);
            } else if self.time == next_request {
                self.request();
                next_request +=
                    (SECOND / scenario.load * self.random.random_range(0.5..1.5)).round();
                if next_request > scenario.end {
                    next_request = f64::INFINITY;
                }
            }
        }
        self.outcome.counted = self.data.key.map_or(0.0, |key| key.usage.count.0);
        self.outcome
    }

    fn trace(&self, what: std::fmt::Arguments) {
        if self.is_traced {
            println!("{:9.4} {what}", self.time / SECOND);
        }
    }

    fn schedule(&mut self, gateway: (usize, u64), time: f64, event: Event) {
        let at = self.events.partition_point(|(other, ..)| *other > time);
        self.events.insert(at, (time, gateway.0, gateway.1, event));
    }

    fn apply(&mut self, change: Change) {
        self.trace(format_args!("{change:?}"));
        match change {
            Change::Stop => self.is_stopped = true,
            Change::Start(restart) => {
                self.is_stopped = false;
                self.run += 1;
                match restart {
                    Restart::WithItsData => {}
                    Restart::Empty => self.data = Data::default(),
                    Restart::FromTheSave => {
                        self.data = self.saved.clone();
                        self.outcome.exchanges.push(Exchange::RolledBack);
                    }
                }
            }
            Change::FreezeUntil(time) => self.frozen_until = time,
            Change::Save => self.saved = self.data.clone(),
            Change::Flush => self.data = Data::default(),
            Change::Evict => {
                self.data.key = None;
                self.evicted += 1;
            }
            Change::LoseCalls(rate) => self.loss_rate = rate,
            Change::Reweigh(weights) => {
                self.weights = weights;
                self.credits = [0.0; 5];
            }
            Change::Reload(index) => {
                if let Some(gateway) = &mut self.gateways[index] {
                    gateway.limit = self.scenario.terms.limit();
                }
            }
            Change::StopGateway(index) => self.stop_gateway(index, true),
            Change::KillGateway(index) => self.stop_gateway(index, false),
            Change::StartGateway(index) => {
                self.processes += 1;
                let limit = self.scenario.terms.limit();
                self.gateways[index] = Some(Gateway::start(
                    self.processes,
                    limit,
                    self.disks[index],
                    self.time,
                ));
                self.schedule((index, self.processes), self.time, Event::Beat);
            }
        }
    }

    /// One that is killed leaves on disk what it saved at its last heartbeat.
    fn stop_gateway(&mut self, index: usize, is_clean: bool) {
        let Some(mut gateway) = self.gateways[index].take() else {
            return;
        };
        self.outcome.dropped += gateway.waiting.len();
        self.outcome.unanswered += gateway.in_flight + gateway.unconfirmed_payment;
        for admission in self
            .outcome
            .admissions
            .iter_mut()
            .filter(|admission| admission.node == gateway.node)
        {
            admission.end = admission.end.min(self.time);
        }
        if !is_clean {
            return;
        }
        let now = gateway.now(self.time);
        let mode = gateway.outage_mode();
        let wall = now.wall;
        let is_reachable = !self.is_stopped
            && self.time >= self.frozen_until
            && gateway.connected_to == Some(self.run);
        if is_reachable && gateway.health != Health::Down {
            self.data.leave(gateway.node);
            if gateway.entry.own.counts_slots() {
                gateway.entry.own.usage.count = Amount::ZERO;
            }
            let last_call = gateway.with_shared(|shared, own| {
                shared.release(now);
                shared.begin_call(own, now, wall, mode)
            });
            if let Some(call) = last_call.flatten() {
                let answer = self.ask_redis(gateway.node, &call.query);
                gateway.with_shared(|shared, own| shared.on_reply(own, &call, &answer, now));
            }
        }
        self.disks[index] = gateway.save(self.time);
    }

    fn request(&mut self) {
        let is_serving = |index: &usize| {
            self.gateways[*index]
                .as_ref()
                .is_some_and(|gateway| gateway.is_serving)
        };
        let serving: Vec<_> = (0..self.gateways.len()).filter(is_serving).collect();
        let total: f64 = serving.iter().map(|&index| self.weights[index]).sum();
        for &index in &serving {
            self.credits[index] += self.weights[index];
        }
        let Some(index) = serving
            .into_iter()
            .max_by(|&a, &b| self.credits[a].total_cmp(&self.credits[b]))
        else {
            return;
        };
        self.credits[index] -= total;
        self.outcome.arrivals.push((self.time, index));

        let Some(mut gateway) = self.gateways[index].take() else {
            return;
        };
        let now = gateway.now(self.time);
        let mode = gateway.mode();
        gateway.entry.use_limit(&gateway.limit, now);
        let (step, urgency) = gateway.entry.take(Amount::ONE, now, mode);
        self.queue((index, gateway.node), urgency);
        match step {
            TakeResult::Decided(decision) => self.record(index, &gateway, decision),
            TakeResult::Waiting { decision, .. } => gateway.waiting.push(decision),
        }
        self.gateways[index] = Some(gateway);
    }

    fn record(&mut self, index: usize, gateway: &Gateway, decision: Decision) {
        let verb = if decision.ticket.is_some() {
            "admits"
        } else {
            "refuses"
        };
        self.trace(format_args!(
            "gateway {index} {verb} by {:?}, {} left",
            decision.store, decision.remaining.left
        ));
        let Some(ticket) = decision.ticket else {
            self.outcome.refusals += 1;
            return;
        };
        let end = self.time + self.scenario.terms.turnover();
        self.outcome.admissions.push(Admission {
            time: self.time,
            departure: self.time + ticket.delay.0,
            end,
            gateway: index,
            node: gateway.node,
            nodes: gateway.nodes,
            is_in_share: ticket.share_stamp.is_some(),
            share_stamp: ticket.share_stamp.unwrap_or_default().0,
            outage: (decision.store == DecidedBy::Local).then_some(gateway.answers),
        });
        if self.scenario.terms.kind == AlgorithmKind::Concurrency {
            self.schedule((index, gateway.node), end, Event::Finish(ticket));
        }
    }

    fn queue(&mut self, gateway: (usize, u64), urgency: Option<Urgency>) {
        match urgency {
            Some(Urgency::Now) => self.schedule(gateway, self.time, Event::Call),
            Some(Urgency::Soon) => self.schedule(gateway, self.time + BATCH_DELAY, Event::Call),
            None => {}
        }
    }

    fn handle(&mut self, index: usize, node: u64, event: Event) {
        let id = (index, node);
        // A call that is on its way reaches Redis even if its process has ended.
        let event = match event {
            Event::ReachRedis(trip) => return self.reach_redis(id, trip),
            event => event,
        };
        let Some(mut gateway) = self.gateways[index].take_if(|gateway| gateway.node == node) else {
            return;
        };
        let now = gateway.now(self.time);
        let mode = gateway.outage_mode();
        let urgency = match event {
            Event::Call if gateway.health == Health::Down => {
                gateway.with_shared(|shared, own| shared.on_outage(own, now, mode));
                None
            }
            Event::Call => {
                self.begin_call(id, &mut gateway);
                None
            }
            Event::Beat => {
                gateway.sweep(self.time);
                self.disks[index] = gateway.save(self.time);
                let last_beat = gateway.monitor.last_beat();
                self.send(id, &mut gateway, Message::Beat { last_beat });
                None
            }
            Event::Renew(call) => gateway
                .with_shared(|shared, _| shared.on_timer(call))
                .flatten(),
            Event::Finish(ticket) => gateway.entry.give_back(&ticket, now),
            Event::Return(trip, reply) => self.receive(id, &mut gateway, trip, reply),
            Event::ReachRedis(_) => None,
        };
        self.queue(id, urgency);
        let mut at = 0;
        while at < gateway.waiting.len() {
            match gateway.waiting[at].try_recv() {
                Ok(decision) => {
                    gateway.waiting.remove(at);
                    self.record(index, &gateway, decision);
                }
                Err(_) => at += 1,
            }
        }
        self.gateways[index] = Some(gateway);
    }
}
