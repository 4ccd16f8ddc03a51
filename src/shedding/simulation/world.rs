//! Clients, gateways and an upstream, on a simulated clock with seeded chance.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::shedding::call::{Admission, AdmittedCall, Bounds, CallEnding, Endpoint, Seconds};
use crate::shedding::controller::Controller;

/// The conditions at one moment.
#[derive(Clone, Copy, Debug)]
pub struct World {
    /// Ordinary calls a second.
    pub arrivals: f64,
    /// Clients that each send their next call when the last has ended.
    pub looping_clients: usize,
    /// Clients leave after this long, and the upstream does their work all the same.
    pub client_timeout: Option<Seconds>,
    /// Calls of another kind, and how many come a second.
    pub others: [(CallKind, f64); 2],
    /// They go to the same endpoint as the ordinary calls.
    pub has_one_endpoint: bool,
    pub workers: usize,
    pub service: Seconds,
    /// Service times are exponential, not within a tenth of their mean.
    pub is_erratic: bool,
    pub order: QueueOrder,
    pub paused_until: Seconds,
    pub gateways: usize,
    pub bounds: Bounds,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CallKind {
    Ordinary,
    /// It keeps a worker a hundred times as long.
    Heavy,
    /// Answered within this time, with no worker.
    LongPoll(Seconds),
    /// Answered after up to this time, evenly spread, with no worker.
    Watch(Seconds),
    /// Answered after this short time, with no worker.
    Cached(Seconds),
    /// Its body takes this long, and it is then an ordinary call.
    Upload(Seconds),
    /// It times out after this long.
    Hanging(Seconds),
}

/// Which of the queued calls a free worker takes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum QueueOrder {
    Oldest,
    /// The oldest, but for a newcomer now and then.
    Overtaking,
    Random,
    Newest,
}

impl World {
    pub fn at(load: f64, workers: usize, service: Seconds) -> Self {
        Self {
            arrivals: load * workers as f64 / service,
            looping_clients: 0,
            client_timeout: None,
            others: [(CallKind::Ordinary, 0.0); 2],
            has_one_endpoint: false,
            workers,
            service,
            is_erratic: false,
            order: QueueOrder::Oldest,
            paused_until: 0.0,
            gateways: 1,
            bounds: Bounds::default(),
        }
    }

    pub fn capacity(&self) -> f64 {
        self.workers as f64 / self.service
    }

    pub fn with_load(self, load: f64) -> Self {
        Self {
            arrivals: load * self.capacity(),
            ..self
        }
    }

    pub fn with(self, kind: CallKind, a_second: f64) -> Self {
        Self {
            others: [(kind, a_second), self.others[0]],
            ..self
        }
    }
}

#[derive(Default)]
pub struct Log {
    /// For each call that a worker served: when its client got the answer, and after how long, uploading aside.
    pub served: Vec<(Seconds, Seconds)>,
    pub shed: Vec<(Seconds, CallKind)>,
    pub admitted: Vec<(Seconds, CallKind)>,
    pub held: usize,
    pub limits: Vec<(Seconds, f64)>,
}

impl Log {
    pub fn shed_in(&self, span: Range<Seconds>) -> usize {
        self.shed.iter().filter(|(at, _)| span.contains(at)).count()
    }

    /// In rising order.
    pub fn latencies(&self, span: &Range<Seconds>) -> Vec<Seconds> {
        let served = self.served.iter().filter(|(at, _)| span.contains(at));
        let mut latencies: Vec<_> = served.map(|(_, latency)| *latency).collect();
        latencies.sort_by(f64::total_cmp);
        latencies
    }

    /// As a share of the upstream's capacity.
    pub fn goodput(&self, span: &Range<Seconds>, world: World) -> f64 {
        self.latencies(span).len() as f64 / (span.end - span.start) / world.capacity()
    }

    /// A percentile of the latency, as a multiple of what it is with no queue.
    pub fn slowdown(&self, span: &Range<Seconds>, percentile: usize, world: World) -> f64 {
        let latencies = self.latencies(span);
        let spread = if world.is_erratic {
            -(1.0 - percentile as f64 / 100.0).ln()
        } else {
            1.0
        };
        latencies
            .get(latencies.len() * percentile / 100)
            .map_or(f64::INFINITY, |latency| latency / world.service / spread)
    }
}

struct Request {
    kind: CallKind,
    gateway: usize,
    arrived: Seconds,
    is_looping: bool,
    /// While the controller counts it.
    call: Option<AdmittedCall>,
}

/// The numbers are those of requests, but for that of a gateway in `AskAgain`.
#[derive(Clone, Copy)]
enum Event {
    Arrival,
    LoopingArrival,
    Tick,
    AskAgain(usize),
    Uploaded(usize),
    Worked(usize),
    End(usize, CallEnding),
}

#[derive(Default)]
struct Gateway {
    controller: Controller,
    held: VecDeque<usize>,
}

struct Simulation {
    world: World,
    now: Seconds,
    random: StdRng,
    events: BTreeMap<(u64, u64), Event>,
    scheduled: u64,
    requests: Vec<Request>,
    gateways: Vec<Gateway>,
    queue: VecDeque<usize>,
    busy_workers: usize,
    looping_clients: usize,
    log: Log,
}

pub fn simulate(seed: u64, seconds: Seconds, world_at: impl Fn(Seconds) -> World) -> Log {
    let world = world_at(0.0);
    let mut simulation = Simulation {
        world,
        now: 0.0,
        random: StdRng::seed_from_u64(seed),
        events: BTreeMap::new(),
        scheduled: 0,
        requests: Vec::new(),
        gateways: (0..world.gateways).map(|_| Gateway::default()).collect(),
        queue: VecDeque::new(),
        busy_workers: 0,
        looping_clients: 0,
        log: Log::default(),
    };
    simulation.schedule(0.0, Event::Arrival);
    simulation.schedule(0.0, Event::Tick);
    while simulation.now < seconds {
        let ((time, _), event) = simulation.events.pop_first().unwrap();
        simulation.now = f64::from_bits(time);
        simulation.world = world_at(simulation.now);
        simulation.handle(event);
        simulation.start_work();
    }
    simulation.log
}

impl Simulation {
    fn schedule(&mut self, delay: Seconds, event: Event) {
        self.scheduled += 1;
        self.events
            .insert(((self.now + delay).to_bits(), self.scheduled), event);
    }

    fn exponential(&mut self) -> f64 {
        -(1.0 - self.random.random::<f64>()).ln()
    }

    fn handle(&mut self, event: Event) {
        match event {
            Event::Arrival => self.arrive_by_chance(),
            Event::LoopingArrival if self.looping_clients > self.world.looping_clients => {
                self.looping_clients -= 1
            }
            Event::LoopingArrival => self.arrive(CallKind::Ordinary, true),
            Event::Tick => self.tick(),
            Event::AskAgain(gateway) => self.ask_again(gateway),
            Event::Uploaded(request) => self.queue.push_back(request),
            Event::Worked(_) if self.now < self.world.paused_until => {
                self.schedule(self.world.paused_until - self.now, event);
            }
            Event::Worked(request) => self.answer(request),
            Event::End(request, ending) => self.end(request, ending),
        }
    }

    fn tick(&mut self) {
        for gateway in &mut self.gateways {
            gateway.controller.tick(self.world.bounds, self.now);
        }
        self.log.limits.push((
            self.now,
            self.gateways[0]
                .controller
                .limit(self.world.bounds, self.now),
        ));
        while self.looping_clients < self.world.looping_clients {
            self.looping_clients += 1;
            self.schedule(0.0, Event::LoopingArrival);
        }
        self.schedule(0.1, Event::Tick);
    }

    fn arrive_by_chance(&mut self) {
        let [(first, first_rate), (second, second_rate)] = self.world.others;
        let total = self.world.arrivals + first_rate + second_rate;
        if total == 0.0 {
            return self.schedule(0.1, Event::Arrival);
        }
        let kind = match self.random.random_range(0.0..total) {
            draw if draw < first_rate => first,
            draw if draw < first_rate + second_rate => second,
            _ => CallKind::Ordinary,
        };
        self.arrive(kind, false);
        let gap = self.exponential() / total;
        self.schedule(gap, Event::Arrival);
    }

    fn arrive(&mut self, kind: CallKind, is_looping: bool) {
        let gateway = self.random.random_range(0..self.gateways.len());
        let request = self.requests.len();
        self.requests.push(Request {
            kind,
            gateway,
            arrived: self.now,
            is_looping,
            call: None,
        });
        if !self.ask(request, None) {
            self.log.held += 1;
            if self.gateways[gateway].held.is_empty() {
                self.schedule(0.001, Event::AskAgain(gateway));
            }
            self.gateways[gateway].held.push_back(request);
        }
    }

    fn ask_again(&mut self, gateway: usize) {
        while let Some(&request) = self.gateways[gateway].held.front() {
            if !self.ask(request, Some(self.requests[request].arrived)) {
                return self.schedule(0.001, Event::AskAgain(gateway));
            }
            self.gateways[gateway].held.pop_front();
        }
    }

    /// Returns whether the request has been decided on.
    fn ask(&mut self, request: usize, held_since: Option<Seconds>) -> bool {
        let Request {
            kind,
            gateway,
            is_looping,
            ..
        } = self.requests[request];
        let endpoint = Endpoint(match kind {
            _ if self.world.has_one_endpoint => 0,
            CallKind::Ordinary => 0,
            CallKind::Heavy => 1,
            CallKind::LongPoll(_) | CallKind::Watch(_) => 2,
            CallKind::Cached(_) => 5,
            CallKind::Upload(_) => 3,
            CallKind::Hanging(_) => 4,
        });
        match self.gateways[gateway].controller.admit(
            self.world.bounds,
            endpoint,
            held_since,
            self.now,
        ) {
            Admission::Hold => return false,
            Admission::Admit(call) => self.send(request, call),
            Admission::Shed(_) => {
                self.log.shed.push((self.now, kind));
                if is_looping {
                    self.schedule(self.world.service, Event::LoopingArrival);
                }
            }
        }
        true
    }

    fn send(&mut self, request: usize, call: AdmittedCall) {
        let kind = self.requests[request].kind;
        self.requests[request].call = Some(call);
        self.log.admitted.push((self.now, kind));
        match kind {
            CallKind::Ordinary | CallKind::Heavy => {
                self.queue.push_back(request);
                if let Some(timeout) = self.world.client_timeout {
                    let left = (self.requests[request].arrived + timeout - self.now).max(0.0);
                    self.schedule(left, Event::End(request, CallEnding::Abandoned));
                }
            }
            CallKind::LongPoll(longest) => {
                // Most polls last their whole time, and an event ends the others.
                let latency = longest * self.random.random_range(0.0..3.0_f64).min(1.0);
                self.schedule(
                    latency,
                    Event::End(request, CallEnding::Answered { latency }),
                );
            }
            CallKind::Watch(longest) => {
                let latency = self.random.random_range(0.0..longest);
                self.schedule(
                    latency,
                    Event::End(request, CallEnding::Answered { latency }),
                );
            }
            CallKind::Cached(latency) => self.schedule(
                latency,
                Event::End(request, CallEnding::Answered { latency }),
            ),
            CallKind::Upload(time) => self.schedule(time, Event::Uploaded(request)),
            CallKind::Hanging(timeout) => {
                self.schedule(timeout, Event::End(request, CallEnding::TimedOut))
            }
        }
    }

    fn start_work(&mut self) {
        while self.busy_workers < self.world.workers && !self.queue.is_empty() {
            let newest = self.queue.len() - 1;
            let position = match self.world.order {
                QueueOrder::Overtaking if self.random.random_bool(0.2) => newest,
                QueueOrder::Oldest | QueueOrder::Overtaking => 0,
                QueueOrder::Random => self.random.random_range(0..=newest),
                QueueOrder::Newest => newest,
            };
            let request = self.queue.remove(position).unwrap();
            let spread = if self.world.is_erratic {
                self.exponential()
            } else {
                self.random.random_range(0.9..1.1)
            };
            let weight = if self.requests[request].kind == CallKind::Heavy {
                100.0
            } else {
                1.0
            };
            self.busy_workers += 1;
            self.schedule(self.world.service * spread * weight, Event::Worked(request));
        }
    }

    fn answer(&mut self, request: usize) {
        self.busy_workers -= 1;
        let Request {
            kind,
            arrived,
            call: Some(call),
            ..
        } = self.requests[request]
        else {
            return;
        };
        let uploading = if let CallKind::Upload(time) = kind {
            time
        } else {
            0.0
        };
        self.log
            .served
            .push((self.now, self.now - arrived - uploading));
        self.end(
            request,
            CallEnding::Answered {
                latency: self.now - call.started - uploading,
            },
        );
    }

    fn end(&mut self, request: usize, ending: CallEnding) {
        let request = &mut self.requests[request];
        let Some(call) = request.call.take() else {
            return;
        };
        self.gateways[request.gateway]
            .controller
            .finish(self.world.bounds, call, ending, self.now);
        if request.is_looping {
            self.schedule(0.0, Event::LoopingArrival);
        }
    }
}
