//! The example that `limit/shared/mod.rs` opens with.

use std::sync::Arc;

use super::redis::Data;
use crate::config::Rate;
use crate::limit::algorithm::{Limit, Mark, TokenBucket};
use crate::limit::decision::{DecidedBy, Mode, TakeResult};
use crate::limit::entry::Entry;
use crate::limit::{Amount, Micros, Now};

const MODE: Mode = Mode {
    store: DecidedBy::Redis,
    nodes: 1.0,
    is_rejoining: false,
};

/// A call's time in milliseconds, and the tokens that it is granted, is leased and returns.
type Row = (u32, u64, u64, u64);

fn at(millis: u32) -> Now {
    let time = Micros(f64::from(millis) * 1000.0);
    Now {
        steady: time,
        wall: time,
    }
}

fn call(entry: &mut Entry, redis: &mut Data, millis: u32) -> Row {
    let now = at(millis);
    let own = &mut entry.own;
    let shared = entry.shared.as_mut().unwrap();
    let call = shared.begin_call(own, now, now.wall, MODE).unwrap();
    let reply = redis.answer(&own.limit, 1, &call.query, now.wall);
    shared.on_reply(own, &call, &reply, now);
    let returned = Mark::total(&call.query.returns);
    (
        millis,
        reply.granted.whole(),
        reply.leased.whole(),
        returned.whole(),
    )
}

#[test]
fn a_lease_grows_with_demand_and_what_is_unused_goes_back() {
    let limit: Limit = Arc::new(TokenBucket::new(Rate::per_second(1000.0), Amount(2000.0)));
    let mut entry = Entry::new(&limit);
    let mut redis = Data::default();
    let mut calls = Vec::new();
    for millis in (0..=1000).step_by(50) {
        match entry.take(Amount::ONE, at(millis), MODE) {
            (TakeResult::Waiting { .. }, _) => calls.push(call(&mut entry, &mut redis, millis)),
            (_, Some(_)) => calls.push(call(&mut entry, &mut redis, millis + 10)),
            (_, None) => {}
        }
    }
    entry.shared.as_mut().unwrap().on_timer(calls.len() as u64);
    calls.push(call(&mut entry, &mut redis, 5510));

    let expected = [
        (0, 1, 0, 0),
        (50, 1, 4, 0),
        (260, 0, 16, 0),
        (1010, 0, 59, 0),
        (5510, 0, 0, 60),
    ];
    assert_eq!(calls, expected);
}
