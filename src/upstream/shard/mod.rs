//! Sends each key to its shard, or fails: never to another one.
//!
//! `spec` reads a `map` of keys to shards, made of `span`s. `migrate` writes a moving key to both of its shards, `hot`
//! counts the busiest keys, and `diff` compares two maps.

mod diff;
mod hot;
mod map;
mod migrate;
mod span;
mod spec;

use std::sync::{Arc, OnceLock};
use std::time::Instant;

use parking_lot::Mutex;
use prometheus::IntCounter;
use tokio::sync::Semaphore;

pub use self::diff::Diff;
use self::hot::HotKeys;
use self::map::Placement;

pub use self::spec::ShardSpec;
use super::call::CallSettings;
use super::service::{MAX_RESENT_BODY_SIZE, Service};
use super::status::{HotKey, KeyPlace, ServiceStatus, ShardStatus};
use crate::message::{Delivery, Failure, Outcome, Replay, Request, Resend};
use crate::retained::Retained;
use crate::telemetry::metrics::{MIGRATED_WRITES, SHARD_REQUESTS};
use crate::telemetry::{Counters, Series};

const MAX_HOT_KEYS_SHOWN: usize = 20;
const MAX_SHOWN_KEY_LENGTH: usize = 256;
/// They go on when their clients leave, so their number needs a limit of its own.
const MAX_MIGRATING_WRITES: usize = 1024;

pub struct Shards {
    name: String,
    pub spec: Arc<ShardSpec>,
    shards: Vec<Shard>,
    state: Arc<ShardState>,
}

struct Shard {
    primary: Arc<Service>,
    replicas: Option<Arc<Service>>,
    /// For each kind. They are kept here, since finding one among those of many shards is slow.
    counters: [OnceLock<IntCounter>; 4],
}

#[derive(Clone, Copy)]
enum RequestKind {
    Read,
    Replica,
    Write,
    Migrated,
}

const KINDS: [(RequestKind, &str); 4] = [
    (RequestKind::Read, "read"),
    (RequestKind::Replica, "replica"),
    (RequestKind::Write, "write"),
    (RequestKind::Migrated, "migrated"),
];

/// The part that outlives a reload.
pub struct ShardState {
    requests: Counters,
    migrated: Counters,
    hot_keys: Mutex<HotKeys>,
    writes: Arc<Semaphore>,
}

impl Shards {
    /// `find` gives the service of that name, or reports on that line that there is none.
    pub(super) fn new(
        name: &str,
        spec: Arc<ShardSpec>,
        states: &Retained<String, ShardState>,
        find: impl Fn(&str, u32) -> Option<Arc<Service>>,
    ) -> Option<Self> {
        // Every shard is looked for, so that each missing service is reported.
        let mut shards = Vec::new();
        for (name, entry) in spec.map.names.iter().zip(&spec.shards) {
            let replicas = entry
                .replicas
                .as_ref()
                .and_then(|name| find(name, entry.line));
            let primary = find(name, entry.line);
            shards.push(primary.map(|primary| Shard {
                primary,
                replicas,
                counters: Default::default(),
            }));
        }
        let state = states.get_or_insert_with(name.to_owned(), || ShardState {
            requests: Series::new(&*SHARD_REQUESTS, name),
            migrated: Series::new(&*MIGRATED_WRITES, name),
            hot_keys: Mutex::new(HotKeys::new(Instant::now())),
            writes: Arc::new(Semaphore::new(MAX_MIGRATING_WRITES)),
        });
        Some(Self {
            name: name.to_owned(),
            shards: shards.into_iter().collect::<Option<_>>()?,
            spec,
            state,
        })
    }

    pub(super) fn services(&self) -> impl Iterator<Item = &Arc<Service>> {
        self.shards
            .iter()
            .flat_map(|shard| shard.replicas.iter().chain([&shard.primary]))
    }

    fn counter(&self, shard: usize, kind: RequestKind) -> &IntCounter {
        let labels = || [self.name_of(shard), KINDS[kind as usize].1];
        self.shards[shard].counters[kind as usize]
            .get_or_init(|| self.state.requests.with(&labels()).clone())
    }

    pub(super) async fn call(
        self: &Arc<Self>,
        caller: &CallSettings,
        request: &mut Request,
    ) -> Outcome {
        let place = self.place(request).ok_or(Failure::BadShardKey)?;
        caller.dialer.outbound.note(|| self.describe(&place));
        let shard = &self.shards[place.shard];
        let is_read = request.method.is_safe();
        let count = |kind| self.counter(place.shard, kind).inc();
        // A WebSocket opens with a GET, but may carry writes.
        if let Some(replicas) = shard
            .replicas
            .as_ref()
            .filter(|_| is_read && request.ctx.tunnel.is_none())
        {
            let replay = Replay::record(request, MAX_RESENT_BODY_SIZE);
            let outcome = Box::pin(replicas.call(caller, request)).await;
            if !replay.rewind_for(Resend::OtherInstance, Delivery::after(&outcome), request) {
                count(RequestKind::Replica);
                return outcome;
            }
        }
        count(if is_read {
            RequestKind::Read
        } else {
            RequestKind::Write
        });
        match place.moving_to.filter(|_| !is_read) {
            Some(to) => Box::pin(self.write_to_both(place.shard, to, caller, request)).await,
            None => shard.primary.call(caller, request).await,
        }
    }

    fn describe(&self, place: &Placement) -> String {
        let mut text = format!("Shard: {}", self.name_of(place.shard));
        if let Some(slot) = place.slot {
            text += &format!(", slot {slot}");
        }
        if let Some(to) = place.moving_to {
            text += &format!(", moving to {}", self.name_of(to));
        }
        text
    }

    fn name_of(&self, shard: usize) -> &str {
        &self.spec.map.names[shard]
    }

    fn place(&self, request: &Request) -> Option<Placement> {
        let ShardSpec {
            key,
            map,
            shows_keys,
            ..
        } = &*self.spec;
        let value = key.value(request)?;
        let point = map.key_type.point(&value)?;
        let place = map.place(&point)?;
        // No request waits for this: under contention the counts become a sample.
        if let Some(mut hot_keys) = self.state.hot_keys.try_lock() {
            let shown = || {
                if *shows_keys {
                    value.chars().take(MAX_SHOWN_KEY_LENGTH).collect()
                } else {
                    key.or_address(request)
                }
            };
            let identity = map::hash(&point) ^ u64::from(*shows_keys);
            hot_keys.count(
                identity,
                self.name_of(place.shard),
                request.ctx.started,
                shown,
            );
        }
        Some(place)
    }

    pub(super) fn status(&self) -> ServiceStatus {
        let shard = |(at, shard): (usize, &Shard)| {
            let name = &*shard.primary.name;
            let counts = KINDS.map(|(kind, _)| self.counter(at, kind).get());
            ShardStatus {
                service: name.to_owned(),
                replicas: shard
                    .replicas
                    .as_ref()
                    .map(|replicas| replicas.name.to_string()),
                requests: counts.iter().sum(),
                in_flight: shard.primary.meter.in_flight.with(&[]).get() as u64,
                disagreements: self.state.migrated.with(&[name, "disagreed"]).get(),
            }
        };
        let hottest = self
            .state
            .hot_keys
            .lock()
            .hottest(MAX_HOT_KEYS_SHOWN, Instant::now());
        ServiceStatus::Sharded {
            name: self.name.to_string(),
            source: "shards",
            sharding: self.spec.map.layout.name(),
            shards: self.shards.iter().enumerate().map(shard).collect(),
            hot_keys: hottest
                .iter()
                .map(|key| HotKey {
                    key: key.shown.to_string(),
                    shard: key.shard.to_string(),
                    requests: key.count,
                })
                .collect(),
        }
    }

    /// Where a key is, and the forms in which it may stand among the hot keys.
    pub fn look_up(&self, key: &str) -> Option<KeyPlace> {
        let place = self.spec.map.place_text(key)?;
        let shown_as = self
            .spec
            .key
            .meanings(key)
            .into_iter()
            .filter(|shown| shown != key)
            .map(Into::into)
            .collect();
        let moving_to = place.moving_to.map(|to| self.name_of(to).to_owned());
        Some(KeyPlace {
            shard: self.name_of(place.shard).to_owned(),
            slot: place.slot,
            moving_to,
            shown_as,
        })
    }
}
