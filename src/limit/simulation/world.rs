//! Plays a scenario: the clock, the network, and the timers of `batcher.rs` and `heartbeat.rs`.

use rand::RngExt;
use rand::rngs::SmallRng;

use super::gateway::{Disk, Gateway};
use super::redis::{Beat, Data};
use super::scenario::{Change, EPOCH, LOAD_BEGINS, Restart, Scenario, TIMEOUT};
use crate::limit::algorithm::{AlgorithmKind, Limit};
use crate::limit::clock::SECOND;
use crate::limit::driver::monitor::BEAT;
use crate::limit::entry::{Decision, LimitStore, Step, Ticket};
use crate::limit::shared::question::{Answer, Question};
use crate::limit::shared::{Call, FollowUp, LEASE_LIFE, SLOT_RENEWAL, Urgency};
use crate::redis::Health;

const GATHER: f64 = 10_000.0;

#[derive(Clone, Copy, Debug)]
pub struct Admission {
    /// When it was decided, and when it went on. A leaky bucket holds it in between.
    pub time: f64,
    pub departure: f64,
    /// When it gave its slot back, if it held one.
    pub end: f64,
    pub gateway: usize,
    pub node: u64,
    /// The size of the fleet, as its gateway knew it.
    pub nodes: u32,
    /// It had to pass the gateway's share: in an outage, or just after.
    pub is_in_share: bool,
    /// In a sliding window, when it did. It may have waited for Redis after that.
    pub share_stamp: f64,
    /// If it was decided in an outage: a number that is the same until its process has an answer again.
    pub outage: Option<u32>,
}

/// What Redis was asked or had done to it, so that it can be played to a real one.
pub enum Exchange {
    Answered {
        node: u64,
        question: Box<Question>,
        answer: Answer,
        was_missing: bool,
    },
    RolledBack,
}

#[derive(Default)]
pub struct Outcome {
    /// The time of each request, and its gateway.
    pub arrivals: Vec<(f64, usize)>,
    pub admissions: Vec<Admission>,
    pub refusals: usize,
    /// Requests that a stopping gateway took with it.
    pub dropped: usize,
    /// What Redis handed out in replies that never arrived, or was to get back in calls that failed.
    pub unanswered: f64,
    /// When each gateway last had an answer for the key.
    pub answered_at: [f64; 5],
    /// Redis's count at the end.
    pub counted: f64,
    pub exchanges: Vec<Exchange>,
}

enum Message {
    Call(Call),
    Beat { last_beat: f64 },
}

enum Reply {
    Answer(Answer),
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
        let last_moment = scenario.end + LEASE_LIFE + SECOND;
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
        self.outcome.counted = self.data.key.map_or(0.0, |key| key.usage.count);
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
            if gateway.entry.own.holds_slots() {
                gateway.entry.own.usage.count = 0.0;
            }
            let last_call = gateway.with_shared(|shared, own| {
                shared.release(now);
                shared.ask(own, now, wall, mode)
            });
            if let Some(call) = last_call.flatten() {
                let answer = self.ask_redis(gateway.node, &call.question);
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
        let (step, urgency) = gateway.entry.take(1.0, now, mode);
        self.queue((index, gateway.node), urgency);
        match step {
            Step::Decided(decision) => self.record(index, &gateway, decision),
            Step::Waiting(_, decision) => gateway.waiting.push(decision),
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
            return self.outcome.refusals += 1;
        };
        let end = self.time + self.scenario.terms.turnover();
        self.outcome.admissions.push(Admission {
            time: self.time,
            departure: self.time + ticket.delay,
            end,
            gateway: index,
            node: gateway.node,
            nodes: gateway.nodes,
            is_in_share: ticket.share_stamp.is_some(),
            share_stamp: ticket.share_stamp.unwrap_or_default(),
            outage: (decision.store == LimitStore::Local).then_some(gateway.answers),
        });
        if self.scenario.terms.kind == AlgorithmKind::Concurrency {
            self.schedule((index, gateway.node), end, Event::Finish(ticket));
        }
    }

    fn queue(&mut self, gateway: (usize, u64), urgency: Option<Urgency>) {
        match urgency {
            Some(Urgency::Now) => self.schedule(gateway, self.time, Event::Call),
            Some(Urgency::Soon) => self.schedule(gateway, self.time + GATHER, Event::Call),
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
                let redis_now = now.wall + (self.scenario.round_trip / 2.0);
                if let Some(Some(call)) =
                    gateway.with_shared(|shared, own| shared.ask(own, now, redis_now, mode))
                {
                    gateway.in_flight += at_stake(&call.question);
                    gateway.unconfirmed_payment =
                        gateway.unconfirmed_payment.max(payment(&call.question));
                    self.send(id, &mut gateway, Message::Call(call));
                }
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
                .with_shared(|shared, _| shared.renew(call))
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

    fn leg(&mut self) -> f64 {
        (self.scenario.round_trip * self.random.random_range(0.48..0.52)).round()
    }

    fn send(&mut self, id: (usize, u64), gateway: &mut Gateway, message: Message) {
        let run = *gateway.connected_to.get_or_insert(self.run);
        let trip = Trip {
            message,
            sent_at: self.time,
            generation: gateway.generation,
            run,
        };
        let arrival = self.time + self.leg();
        self.schedule(id, arrival, Event::ReachRedis(trip));
    }

    fn reach_redis(&mut self, id: (usize, u64), trip: Trip) {
        let deadline = trip.sent_at + TIMEOUT;
        let back_at = self.time + self.leg();
        if self.is_stopped || trip.run != self.run {
            return self.schedule(id, back_at.min(deadline), Event::Return(trip, None));
        }
        // A call that arrives after its deadline does nothing.
        if self.frozen_until > deadline || self.random.random_bool(self.loss_rate / 2.0) {
            return self.schedule(id, deadline, Event::Return(trip, None));
        }
        if self.frozen_until > self.time {
            return self.schedule(id, self.frozen_until, Event::ReachRedis(trip));
        }
        let reply = match &trip.message {
            Message::Call(call) => Reply::Answer(self.ask_redis(id.1, &call.question)),
            Message::Beat { last_beat } => Reply::Beat(self.data.beat(
                id.1,
                *last_beat,
                self.run,
                self.evicted,
                EPOCH + self.time,
            )),
        };
        if back_at > deadline || self.random.random_bool(self.loss_rate / 2.0) {
            return self.schedule(id, deadline, Event::Return(trip, None));
        }
        self.schedule(id, back_at, Event::Return(trip, Some(reply)));
    }

    fn ask_redis(&mut self, node: u64, question: &Question) -> Answer {
        let now = EPOCH + self.time;
        let was_missing = self.data.is_missing(now);
        let answer = self.data.answer(&self.limit, node, question, now);
        self.trace(format_args!(
            "process {node} asks {question:?}\n          and gets {answer:?}"
        ));
        if self.is_recorded {
            let exchange = Exchange::Answered {
                node,
                question: question.clone().into(),
                answer: answer.clone(),
                was_missing,
            };
            self.outcome.exchanges.push(exchange);
        }
        answer
    }

    fn receive(
        &mut self,
        id: (usize, u64),
        gateway: &mut Gateway,
        trip: Trip,
        reply: Option<Reply>,
    ) -> Option<Urgency> {
        let now = gateway.now(self.time);
        if reply.is_none() {
            self.trace(format_args!("a call of gateway {} fails", id.0));
            gateway.fail(trip.generation);
        }
        if matches!(reply, Some(Reply::Answer(_))) {
            self.outcome.answered_at[id.0] = self.time;
            gateway.answers += 1;
        }
        let Message::Call(call) = trip.message else {
            gateway.is_serving = true;
            self.schedule(id, self.time + BEAT, Event::Beat);
            return match reply {
                Some(Reply::Beat(beat)) if trip.generation == gateway.generation => {
                    gateway.on_beat(beat, self.time)
                }
                _ => None,
            };
        };
        gateway.in_flight -= at_stake(&call.question);
        if reply.is_none() {
            self.outcome.unanswered += at_stake(&call.question);
        } else if payment(&call.question) > 0.0 {
            gateway.unconfirmed_payment = 0.0;
        }
        let mode = gateway.outage_mode();
        let FollowUp { next_call, renewal } = gateway.with_shared(|shared, own| match reply {
            Some(Reply::Answer(answer)) => shared.on_reply(own, &call, &answer, now),
            _ => shared.on_failure(own, &call, now, mode),
        })?;
        if let Some(call) = renewal {
            let after = if gateway.entry.own.holds_slots() {
                SLOT_RENEWAL
            } else {
                LEASE_LIFE
            };
            self.schedule(id, self.time + after, Event::Renew(call));
        }
        next_call
    }
}

/// What Redis may count in vain if a call fails.
fn at_stake(question: &Question) -> f64 {
    question.need
        + question.want.max(0.0)
        + question.returns.iter().map(|mark| mark.amount).sum::<f64>()
}

fn payment(question: &Question) -> f64 {
    question
        .recovery
        .iter()
        .flat_map(|recovery| &recovery.owed)
        .map(|mark| mark.amount)
        .sum()
}
