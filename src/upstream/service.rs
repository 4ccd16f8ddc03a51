//! A named group of instances, and a call to one of them.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use ahash::{AHashMap, AHashSet};
use arc_swap::ArcSwap;
use xxhash_rust::xxh3::xxh3_64;

use super::balance::{Ask, Group, Seat};
use super::discovery::{Feed, Member};
use super::health::Sign;
use super::instance::{InFlightGuard, Instance, Micros, now};
use super::meter::ServiceMeter;
use super::spec::ServiceSpec;
use super::status::{InstanceStatus, ServiceStatus};
use super::tasks::{BackgroundTask, Schedule};
use super::{Caller, Dialer};
use crate::message::{Delivery, Failure, Judge, KeySpec, Outcome, Replay, Request, Resend};

/// A connection can fail after a pooled one has taken the body. This much is kept to give to another instance.
pub(super) const MAX_RESENT_BODY_SIZE: usize = 64 << 10;
const MAX_REFUSALS: usize = 32;
/// Each of these has kept the client waiting.
const MAX_CONNECT_TIMEOUTS: usize = 3;

pub struct Service {
    pub(super) name: String,
    pub(super) spec: ServiceSpec,
    pub(super) dialer: Arc<Dialer>,
    pub(super) meter: Arc<ServiceMeter>,
    pub(super) checks: Schedule,
    /// `None` when the file lists the instances.
    feed: Option<Arc<Feed>>,
    roster: ArcSwap<Roster>,
}

/// A call holds its own seat, so one that leaves the roster finishes its requests.
struct Roster {
    seats: Vec<Arc<Seat>>,
    everyone: Group,
    /// By the value of the metadata that the service's `subset` names.
    subsets: AHashMap<String, Group>,
}

/// Counts a call as failed if a time limit drops it, since it then has no outcome to judge.
struct Timed<'a> {
    service: &'a Service,
    seat: &'a Seat,
    flight: &'a InFlightGuard,
    overdue: Arc<AtomicBool>,
}

impl Drop for Timed<'_> {
    fn drop(&mut self) {
        if self.overdue.load(Relaxed) {
            self.service
                .note(Sign::Failed, self.seat, self.flight, now());
        }
    }
}

impl Service {
    pub(super) fn new(
        name: &str,
        spec: ServiceSpec,
        feed: Option<Arc<Feed>>,
        dialer: Arc<Dialer>,
    ) -> Arc<Self> {
        let meter = dialer
            .instances
            .meters
            .get_or_insert_with(name.to_owned(), || ServiceMeter::new(name));
        let nobody = Roster {
            seats: Vec::new(),
            everyone: Group::new(spec.balance, Vec::new(), 0.0),
            subsets: AHashMap::new(),
        };
        let roster = ArcSwap::from_pointee(nobody);
        let checks = Schedule::default();
        let service = Arc::new(Self {
            name: name.to_owned(),
            spec,
            dialer,
            meter,
            checks,
            feed,
            roster,
        });
        service
            .feed
            .iter()
            .for_each(|feed| feed.add_follower(&service));
        if service.spec.health.check.is_some() {
            service.dialer.instances.tasks.register(&service);
        }
        service
    }

    pub(super) fn seat(&self, members: &[Member]) {
        let mut seen = AHashSet::new();
        let seat = |member: &Member| {
            let identity = (self.name.clone(), member.address.clone());
            let stated = member
                .metadata
                .get("weight")
                .filter(|_| self.spec.weighs_by_metadata);
            Arc::new(Seat {
                instance: self
                    .dialer
                    .instances
                    .members
                    .get_or_insert_with(identity, || Instance::new(self.meter.clone())),
                host: self.dialer.host(&member.address),
                weight: stated
                    .and_then(|weight| Member::sound_weight(weight.parse().ok()?))
                    .unwrap_or(member.weight),
                priority: member.priority,
                metadata: member.metadata.clone(),
            })
        };
        let seats: Vec<_> = members
            .iter()
            .map(seat)
            .filter(|seat| seen.insert(seat.instance.id))
            .collect();
        let mut subsets = AHashMap::<String, Vec<_>>::new();
        for seat in seats.iter().filter(|seat| seat.weight > 0.0) {
            let value = self
                .spec
                .subset
                .as_ref()
                .and_then(|subset| seat.metadata.get(&subset.metadata));
            value
                .into_iter()
                .for_each(|value| subsets.entry(value.clone()).or_default().push(seat.clone()));
        }
        let group = |seats, shared_weight| Group::new(self.spec.balance, seats, shared_weight);
        let of_subsets = subsets.values().flatten().map(|seat| seat.weight).sum();
        let subsets = subsets
            .into_iter()
            .map(|(value, seats)| (value, group(seats, of_subsets)))
            .collect();
        self.roster.store(Arc::new(Roster {
            everyone: group(seats.clone(), 0.0),
            subsets,
            seats,
        }));
    }

    pub(super) fn seats(&self) -> Vec<Arc<Seat>> {
        self.roster.load().seats.clone()
    }

    /// Sets the gauge. It is not set on the way, since a file that is rejected must change nothing.
    pub(super) fn count_instances(&self) {
        self.meter
            .instances
            .with(&[])
            .set(self.roster.load().seats.len() as f64);
    }

    /// An instance that is not among `refused`, and whether there are others.
    pub fn pick(
        &self,
        request: &Request,
        refused: &[u64],
        now: Micros,
    ) -> Option<(Arc<Seat>, bool)> {
        let roster = self.roster.load();
        let subset = self.spec.subset.as_ref().and_then(|subset| {
            let asked = subset
                .key
                .value(request)
                .and_then(|value| roster.subsets.get(&*value));
            asked.or_else(|| roster.subsets.get(subset.default.as_ref()?))
        });
        let key = |key: &KeySpec| {
            key.value(request)
                .unwrap_or_else(|| KeySpec::of_address(request.ctx.client_ip))
        };
        let ask = Ask {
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
            refused,
        };
        let group = subset.unwrap_or(&roster.everyone);
        let signed_in = request
            .ctx
            .private_pool()
            .and_then(|caller| group.always_the_same(&ask, caller));
        Some((
            signed_in.or_else(|| group.pick(&ask))?.clone(),
            group.len() > 1,
        ))
    }

    /// Moves on to another instance for as long as none takes a connection, since nothing has been acted on.
    pub(super) async fn call(self: &Arc<Self>, caller: &Caller, request: &mut Request) -> Outcome {
        if let Some((dry_run, feed)) = caller.dialer.dry_run.as_ref().zip(self.feed.as_ref()) {
            dry_run.note(format!(
                "The instances of {} come from {}, which is not asked.",
                self.name,
                feed.source()
            ));
            return dry_run.pretend(format_args!("lb://{}", self.name), request);
        }
        let first = request.ctx.tried.len();
        let mut began = now();
        let mut timeouts = 0;
        let (mut seat, has_others) = self.pick(request, &[], began).ok_or(Failure::NoInstance)?;
        let replay = has_others.then(|| Replay::record(request, MAX_RESENT_BODY_SIZE));
        loop {
            let outcome = self.call_one(seat, caller, request, began).await;
            let (&Err(failure), Some(replay)) = (&outcome, &replay) else {
                return outcome;
            };
            timeouts += usize::from(failure.is_timeout());
            let has_tries_left =
                timeouts < MAX_CONNECT_TIMEOUTS && request.ctx.tried.len() - first < MAX_REFUSALS;
            if !has_tries_left
                || !replay.rewind_for(Resend::OtherInstance, Delivery::after(&outcome), request)
            {
                return outcome;
            }
            began = now();
            seat = self
                .pick(request, &request.ctx.tried[first..], began)
                .ok_or(failure)?
                .0;
            self.meter.failovers.with(&[]).inc();
        }
    }

    async fn call_one(
        self: &Arc<Self>,
        seat: Arc<Seat>,
        caller: &Caller,
        request: &mut Request,
        began: Micros,
    ) -> Outcome {
        request.ctx.tried.push(seat.instance.id);
        let judge = Judge::of(request);
        let mut flight = InFlightGuard::begin(seat.instance.clone(), began);
        let overdue = request.ctx.overdue.clone();
        let timed = overdue.map(|overdue| Timed {
            service: self,
            seat: &seat,
            flight: &flight,
            overdue,
        });
        let mut outcome = caller.send(&seat.host, request).await;
        drop(timed);
        let answered = now();
        flight.answered(answered);
        match (
            self.spec.health.sign_of(judge.at_head(&outcome)),
            &mut outcome,
        ) {
            // A good head must not end a run of failures, since the body may be the next of them.
            (Some(Sign::Fine), Ok(response)) if response.may_still_fail() => {
                let service = self.clone();
                judge.at_end(response, move |verdict| {
                    if let Some(sign) = service.spec.health.sign_of(verdict) {
                        service.note(sign, &seat, &flight, now());
                    }
                });
                return outcome;
            }
            (Some(sign), _) => self.note(sign, &seat, &flight, answered),
            (None, _) => {}
        }
        if let Some(response) = outcome
            .as_mut()
            .ok()
            .filter(|response| response.body.is_streaming())
        {
            response.body.hold(flight);
        }
        outcome
    }

    fn note(&self, sign: Sign, seat: &Seat, flight: &InFlightGuard, ended: Micros) {
        if sign != Sign::Fine {
            flight.failed(ended);
        }
        if let Some(length) =
            seat.instance
                .health
                .note_call(sign, &self.spec.health, flight.began, ended)
        {
            log::warn!(
                "service {}: {} is failing, and is left out for {length:?}",
                self.name,
                seat.host.address
            );
            self.meter.ejections.with(&[]).inc();
            // It may have been replaced.
            self.feed.iter().for_each(|feed| feed.schedule().wake());
        }
    }

    /// Whether every instance is ejected or down.
    pub(super) fn has_only_failing_instances(&self) -> bool {
        self.roster
            .load()
            .seats
            .iter()
            .all(|seat| seat.instance.health.share(&self.spec.health, now()) == 0.0)
    }

    pub(super) fn status(&self) -> ServiceStatus {
        let now = now();
        let instance = |seat: &Arc<Seat>| {
            let Instance { health, load, .. } = &*seat.instance;
            InstanceStatus {
                uri: seat.host.address.to_string(),
                weight: seat.weight,
                priority: seat.priority.into(),
                metadata: seat
                    .metadata
                    .clone()
                    .into_iter()
                    .filter(|(name, _)| self.spec.shows(name))
                    .collect(),
                health: health.state(&self.spec.health, now),
                in_flight: load.in_flight().into(),
                requests: load.requests.load(Relaxed),
                failures: load.failures.load(Relaxed),
                latency_ms: load.latency(now).round() / 1e3,
            }
        };
        ServiceStatus::Balanced {
            name: self.name.to_string(),
            source: self.feed.as_ref().map_or("static", |feed| feed.source()),
            error: self.feed.as_ref().and_then(|feed| feed.error()),
            balance: self.spec.balance.name(),
            instances: self.seats().iter().map(instance).collect(),
        }
    }
}
