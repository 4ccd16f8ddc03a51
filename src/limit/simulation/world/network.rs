//! A call's way to Redis and back.

use rand::RngExt;

use super::{Event, Message, Reply, Trip, World};
use crate::limit::Micros;
use crate::limit::algorithm::Mark;
use crate::limit::driver::monitor::time_to_next_heartbeat;
use crate::limit::shared::query::{KeyQuery, KeyReply};
use crate::limit::shared::{LEASE_TTL, SLOT_RENEWAL, Urgency};
use crate::limit::simulation::gateway::Gateway;
use crate::limit::simulation::outcome::Exchange;
use crate::limit::simulation::scenario::{EPOCH, TIMEOUT};

impl World<'_> {
    pub(super) fn begin_call(&mut self, id: (usize, u64), gateway: &mut Gateway) {
        let now = gateway.now(self.time);
        let mode = gateway.outage_mode();
        let redis_now = now.wall + Micros(self.scenario.round_trip / 2.0);
        let call = gateway.with_shared(|shared, own| shared.begin_call(own, now, redis_now, mode));
        let Some(call) = call.flatten() else { return };
        gateway.in_flight += at_stake(&call.query);
        gateway.unconfirmed_payment = gateway.unconfirmed_payment.max(payment(&call.query));
        self.send(id, gateway, Message::Call(call));
    }

    fn leg(&mut self) -> f64 {
        (self.scenario.round_trip * self.random.random_range(0.48..0.52)).round()
    }

    pub(super) fn send(&mut self, id: (usize, u64), gateway: &mut Gateway, message: Message) {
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

    pub(super) fn reach_redis(&mut self, id: (usize, u64), trip: Trip) {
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
            Message::Call(call) => Reply::Answer(self.ask_redis(id.1, &call.query)),
            Message::Beat { last_beat } => Reply::Beat(self.data.beat(
                id.1,
                *last_beat,
                self.run,
                self.evicted,
                Micros(EPOCH + self.time),
            )),
        };
        if back_at > deadline || self.random.random_bool(self.loss_rate / 2.0) {
            return self.schedule(id, deadline, Event::Return(trip, None));
        }
        self.schedule(id, back_at, Event::Return(trip, Some(reply)));
    }

    pub(super) fn ask_redis(&mut self, node: u64, query: &KeyQuery) -> KeyReply {
        let now = Micros(EPOCH + self.time);
        let was_missing = self.data.is_missing(now);
        let answer = self.data.answer(&self.limit, node, query, now);
        self.trace(format_args!(
            "process {node} asks {query:?}\n          and gets {answer:?}"
        ));
        if self.is_recorded {
            let exchange = Exchange::Answered {
                node,
                query: query.clone().into(),
                answer: answer.clone(),
                was_missing,
            };
            self.outcome.exchanges.push(exchange);
        }
        answer
    }

    pub(super) fn receive(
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
            let urgency = match reply {
                Some(Reply::Beat(beat)) if trip.generation == gateway.generation => {
                    gateway.on_beat(beat, self.time)
                }
                _ => None,
            };
            let pause = time_to_next_heartbeat(gateway.health);
            self.schedule(id, self.time + pause.0, Event::Beat);
            return urgency;
        };
        gateway.in_flight -= at_stake(&call.query);
        if reply.is_none() {
            self.outcome.unanswered += at_stake(&call.query);
        } else if payment(&call.query) > 0.0 {
            gateway.unconfirmed_payment = 0.0;
        }
        let mode = gateway.outage_mode();
        let follow_up = gateway.with_shared(|shared, own| match reply {
            Some(Reply::Answer(answer)) => shared.on_reply(own, &call, &answer, now),
            _ => shared.on_call_failed(own, &call, now, mode),
        })?;
        if let Some(call) = follow_up.timer {
            let after = if gateway.entry.own.counts_slots() {
                SLOT_RENEWAL
            } else {
                LEASE_TTL
            };
            self.schedule(id, self.time + after.0, Event::Renew(call));
        }
        follow_up.next_call
    }
}

/// What Redis may count in vain if a call fails.
fn at_stake(query: &KeyQuery) -> f64 {
    let lease = query.lease_wanted.unwrap_or_default();
    (query.requested + lease + Mark::total(&query.returns)).0
}

fn payment(query: &KeyQuery) -> f64 {
    let recovery = query.recovery.as_ref();
    recovery.map_or(0.0, |recovery| Mark::total(&recovery.owed).0)
}
