//! A named group of instances, and a call to one of them.
//!
//! An `instance` has the `health` and load that outlive a reload. A `backend` is an instance with the weight and
//! metadata that it is listed with now, and `balance` picks among backends. `spec` and `check_spec` read the settings,
//! and `check` runs active health checks. `membership` has the backends of the moment, and `state` what outlives them.
//! `stats` counts an instance's calls, and `report` tells the admin API.

mod backend;
pub mod balance;
mod check;
mod check_spec;
mod health;
mod instance;
mod membership;
mod meter;
mod preview;
mod report;
pub mod spec;
mod state;
mod stats;
mod time;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use ahash::AHashSet;
use arc_swap::ArcSwap;
use parking_lot::Mutex;
use xxhash_rust::xxh3::xxh3_64;

use self::backend::Backend;
use self::balance::PickContext;
use self::health::CallOutcome;
use self::instance::{InFlightGuard, Instance};
use self::membership::Membership;
use self::meter::ServiceMeter;
pub use self::spec::ServiceSpec;
pub use self::state::{DrainedInstances, ServiceState};
use self::time::{Micros, now};
use super::call::{CallSettings, Dialer};
use super::discovery::{Feed, Follower, Member};
use super::tasks::{BackgroundTask, Schedule};
use crate::message::{
    Delivery, Failure, Judge, KeySpec, Outcome, Replay, Request, Resend, Response, Verdict,
};

/// A connection can fail after a pooled one has taken the body. This much is kept to give to another instance.
pub(super) const MAX_RESENT_BODY_SIZE: usize = 64 << 10;
const MAX_ATTEMPTS: usize = 32;
/// Each of these has kept the client waiting.
const MAX_CONNECT_TIMEOUTS: usize = 3;

pub struct Service {
    pub(super) name: String,
    pub(super) spec: ServiceSpec,
    dialer: Arc<Dialer>,
    state: Arc<ServiceState>,
    pub(super) meter: Arc<ServiceMeter>,
    checks: Schedule,
    /// `None` when the file lists the instances.
    feed: Option<Arc<Feed>>,
    membership: ArcSwap<Membership>,
    /// Held while the membership is replaced, which a feed and a drain may both want at once.
    rebuilding: Mutex<()>,
}

/// Accounts for a call that is dropped before it has an outcome to judge.
struct UnansweredGuard<'a> {
    service: &'a Service,
    backend: &'a Backend,
    in_flight: &'a InFlightGuard,
    /// Set if it is a time limit that drops the call, and not the client.
    overdue: Option<Arc<AtomicBool>>,
    has_outcome: bool,
}

impl Drop for UnansweredGuard<'_> {
    fn drop(&mut self) {
        if self.has_outcome {
            return;
        }
        let ended = now();
        let waited = ended.saturating_sub(self.in_flight.started);
        let stats = &self.backend.instance.stats;
        if self.overdue.as_ref().is_some_and(|flag| flag.load(Relaxed)) {
            let verdict = Verdict::Failed(Failure::UpstreamTimeout);
            stats.timed_out(waited);
            self.service
                .note(verdict, self.backend, self.in_flight, ended);
        } else {
            stats.abandoned(waited, ended);
        }
    }
}

impl Service {
    pub(super) fn new(
        name: &str,
        spec: ServiceSpec,
        feed: Option<Arc<Feed>>,
        dialer: &Arc<Dialer>,
        state: &Arc<ServiceState>,
    ) -> Arc<Self> {
        let meter = state
            .meters
            .get_or_insert_with(name.to_owned(), || ServiceMeter::new(name));
        let service = Arc::new(Self {
            name: name.to_owned(),
            membership: ArcSwap::from_pointee(Membership::new(&spec, Vec::new(), AHashSet::new())),
            rebuilding: Mutex::default(),
            spec,
            dialer: dialer.clone(),
            state: state.clone(),
            meter,
            checks: Schedule::default(),
            feed,
        });
        state.services.lock().push(&service);
        if let Some(feed) = &service.feed {
            feed.add_follower(service.clone(), |members| service.set_members(members));
        }
        service
    }

    /// Its feed and its health checks, where it has them.
    fn tasks(self: &Arc<Self>) -> Vec<Arc<dyn BackgroundTask>> {
        let mut tasks = Vec::<Arc<dyn BackgroundTask>>::new();
        if let Some(feed) = &self.feed {
            tasks.push(feed.clone());
        }
        if self.spec.health.check.is_some() {
            tasks.push(self.clone());
        }
        tasks
    }

    /// For a service that a file names. They start when the file goes into use.
    pub(super) fn register_tasks(self: &Arc<Self>) {
        for task in self.tasks() {
            self.dialer.register_task(task);
        }
    }

    /// For a service that is first named while running.
    pub(super) async fn start_tasks(self: &Arc<Self>) {
        for task in self.tasks() {
            self.dialer.start_task(task).await;
        }
    }

    pub(super) fn set_members(&self, members: &[Member]) {
        let mut seen = AHashSet::new();
        let backends = members
            .iter()
            .map(|member| Arc::new(self.backend_of(member)))
            .filter(|backend| seen.insert(backend.instance.id))
            .collect();
        self.rebuild(Some(backends));
    }

    /// With `None` the backends stay, and only the drains are looked at again.
    fn rebuild(&self, backends: Option<Vec<Arc<Backend>>>) {
        let _turn = self.rebuilding.lock();
        let backends = backends.unwrap_or_else(|| self.backends());
        let all_drained = self.state.drained();
        let is_drained = |backend: &&Arc<Backend>| {
            all_drained.contains(&(self.name.clone(), backend.host_and_port().to_owned()))
        };
        let drained = backends.iter().filter(is_drained);
        let drained = drained.map(|backend| backend.instance.id).collect();
        self.membership
            .store(Arc::new(Membership::new(&self.spec, backends, drained)));
    }

    fn backend_of(&self, member: &Member) -> Backend {
        let key = (self.name.clone(), member.address.clone());
        let instance = self
            .state
            .instances
            .get_or_insert_with(key, || Instance::new(self.meter.clone()));
        let mut weight = member.weight;
        if self.spec.weighs_by_metadata
            && let Some(text) = member.metadata.get("weight")
        {
            weight = text
                .parse()
                .ok()
                .and_then(Member::valid_weight)
                .unwrap_or(weight);
        }
        Backend {
            instance,
            host: self.dialer.host(&member.address),
            weight,
            priority: member.priority,
            metadata: member.metadata.clone(),
        }
    }

    pub(super) fn backends(&self) -> Vec<Arc<Backend>> {
        self.membership.load().backends.clone()
    }

    /// Sets the gauge. It is not set on the way, since a file that is rejected must change nothing.
    pub(super) fn count_instances(&self) {
        self.meter
            .instances
            .with(&[])
            .set(self.membership.load().backends.len() as f64);
    }

    /// An instance that is not among `excluded`, and whether there are others.
    pub fn pick(
        &self,
        request: &Request,
        excluded: &[u64],
        now: Micros,
    ) -> Option<(Arc<Backend>, bool)> {
        let membership = self.membership.load();
        let balancer = membership.balancer_for(&self.spec, request);
        let key = |key: &KeySpec| {
            key.value(request)
                .unwrap_or_else(|| KeySpec::of_address(request.ctx.client_ip))
        };
        let context = PickContext {
            rules: &self.spec.health,
            now,
            hash: self
                .spec
                .key
                .as_ref()
                .map_or(0, |spec| xxh3_64(key(spec).as_bytes())),
            capacity: self
                .spec
                .max_load
                .map(|factor| factor * (self.meter.in_flight.with(&[]).get() + 1.0)),
            tried: &request.ctx.tried,
            excluded,
        };
        let caller = request.ctx.private_pool();
        let sticky = caller.and_then(|caller| balancer.pick_sticky(&context, caller));
        let backend = sticky.or_else(|| balancer.pick(&context))?;
        Some((backend.clone(), balancer.len() > 1))
    }

    /// Moves on to another instance for as long as none takes a connection, since nothing has been acted on.
    pub(super) async fn call(
        self: &Arc<Self>,
        caller: &CallSettings,
        request: &mut Request,
    ) -> Outcome {
        let outbound = &caller.dialer.outbound;
        if let Some(live) = outbound.live_service(&self.name) {
            self.follow(&live, outbound)?;
        }
        if let Some(response) = self.intercept_discovered(caller, request) {
            return Ok(response);
        }
        let first = request.ctx.tried.len();
        let mut started = now();
        let mut timeouts = 0;
        let (mut backend, has_others) = self
            .pick(request, &[], started)
            .ok_or(Failure::NoInstance)?;
        let replay = has_others.then(|| Replay::record(request, MAX_RESENT_BODY_SIZE));
        loop {
            let outcome = self.call_one(backend, caller, request, started).await;
            let (&Err(failure), Some(replay)) = (&outcome, &replay) else {
                return outcome;
            };
            timeouts += usize::from(failure.is_timeout());
            let has_tries_left =
                timeouts < MAX_CONNECT_TIMEOUTS && request.ctx.tried.len() - first < MAX_ATTEMPTS;
            if !has_tries_left
                || !replay.rewind_for(Resend::OtherInstance, Delivery::after(&outcome), request)
            {
                return outcome;
            }
            started = now();
            backend = self
                .pick(request, &request.ctx.tried[first..], started)
                .ok_or(failure)?
                .0;
            self.meter.failovers.with(&[]).inc();
        }
    }

    /// A dry run asks no registry, so it has no instance to name and records the call to the service itself.
    fn intercept_discovered(
        &self,
        caller: &CallSettings,
        request: &mut Request,
    ) -> Option<Response> {
        let feed = self.feed.as_ref()?;
        let outbound = &caller.dialer.outbound;
        let name = &self.name;
        if outbound.live_service(name).is_none() {
            let source = feed.source();
            outbound.note(|| {
                format!("The instances of {name} come from {source}, which is not asked.")
            });
        }
        outbound.intercept(&format_args!("lb://{name}"), request)
    }

    async fn call_one(
        self: &Arc<Self>,
        backend: Arc<Backend>,
        caller: &CallSettings,
        request: &mut Request,
        started: Micros,
    ) -> Outcome {
        request.ctx.tried.push(backend.instance.id);
        let judge = Judge::of(request);
        let mut in_flight = InFlightGuard::begin(backend.instance.clone(), started);
        let mut unanswered = UnansweredGuard {
            service: self,
            backend: &backend,
            in_flight: &in_flight,
            overdue: request.ctx.overdue.clone(),
            has_outcome: false,
        };
        let attempts_before = request.ctx.attempts.count();
        let mut outcome = caller.send(&backend.host, request).await;
        unanswered.has_outcome = true;
        drop(unanswered);
        if let Some(resent) = request.ctx.attempts.earlier.get(attempts_before) {
            backend.instance.stats.resent(resent.failure());
        }
        let answered = now();
        in_flight.answered(answered);
        let took = answered.saturating_sub(started);
        match &outcome {
            Ok(_) => backend.instance.stats.answered(took, answered),
            Err(failure) if failure.is_timeout() => backend.instance.stats.timed_out(took),
            Err(_) => {}
        }
        let at_head = judge.at_head(&outcome);
        // A good head must not end a run of failures, since the body may be the next of them.
        if self.spec.health.outcome_of(at_head) == Some(CallOutcome::Succeeded)
            && let Ok(response) = &mut outcome
            && response.may_still_fail()
        {
            let service = self.clone();
            judge.at_end(response, move |at_end| {
                service.note(at_end, &backend, &in_flight, now());
            });
            return outcome;
        }
        self.note(at_head, &backend, &in_flight, answered);
        if let Ok(response) = &mut outcome
            && response.body.is_streaming()
        {
            response.body.hold(in_flight);
        }
        outcome
    }

    fn note(&self, verdict: Verdict, backend: &Backend, in_flight: &InFlightGuard, ended: Micros) {
        let Some(outcome) = self.spec.health.outcome_of(verdict) else {
            return;
        };
        let Instance { health, stats, .. } = &*backend.instance;
        let has_failed = outcome != CallOutcome::Succeeded;
        stats.ended(verdict, has_failed, ended);
        let ejection = health.note_call(outcome, &self.spec.health, in_flight.started, ended);
        if !has_failed {
            return;
        }
        in_flight.failed(ended);
        let name = &self.name;
        let address = &backend.host.address;
        let Some(length) = ejection else {
            let run = health.failures_in_a_row();
            log::debug!("service {name}: a call to {address} ended in {verdict}, {run} in a row");
            return;
        };
        log::warn!(
            "service {name}: {address} is failing, and is left out for {length:?}; its last call ended in {verdict}"
        );
        self.meter.ejections.with(&[]).inc();
        // It may have been replaced.
        if let Some(feed) = &self.feed {
            feed.schedule().wake();
        }
    }
}

impl Follower for Service {
    fn on_change(&self, members: &[Member]) {
        self.set_members(members);
        self.count_instances();
        self.checks.wake();
    }

    fn has_only_failing_instances(&self) -> bool {
        let membership = self.membership.load();
        let is_out = |backend: &Arc<Backend>| {
            let instance = &backend.instance;
            membership.drained.contains(&instance.id)
                || instance.health.share(&self.spec.health, now()) == 0.0
        };
        membership.backends.iter().all(is_out)
    }
}
