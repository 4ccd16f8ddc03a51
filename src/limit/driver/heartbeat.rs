//! Probes each master of Redis, closes its breaker when it is back, and has what it lost written back.

use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use futures_util::StreamExt;
use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;
use redis::Cmd;

use super::Limits;
use super::monitor::{BEAT, Loss, Monitor, Probe};
use crate::limit::shared::WriteBack;
use crate::redis::{Redis, Script, Server};

pub const PAUSE: Duration = Duration::from_micros(BEAT as u64);
const BETWEEN_EVICTION_WARNINGS: Duration = Duration::from_mins(10);

static SCRIPT: LazyLock<Script> =
    LazyLock::new(|| Script::new(include_str!("../../../lua/probe.lua")));

/// Each master has its own, so that a frozen one holds up no other.
pub struct Heartbeat {
    server: Arc<Server>,
    /// Where the master keeps this node's beat.
    key: Option<String>,
    monitor: Monitor,
    warned_at: Option<Instant>,
}

/// Tries each master once. It writes nothing back, which is left to the caller.
pub async fn start(limits: &Arc<Limits>, redis: &Redis) -> Vec<Heartbeat> {
    redis.refresh_layout().await;
    let mut heartbeats: Vec<_> = redis.masters().into_iter().map(Heartbeat::new).collect();
    join_all(
        heartbeats
            .iter_mut()
            .map(|heartbeat| heartbeat.check(limits, redis)),
    )
    .await;
    heartbeats
}

/// Goes on with those, and with the masters that a Cluster gets later.
pub async fn run(limits: &Arc<Limits>, redis: &Redis, heartbeats: Vec<Heartbeat>) {
    let mut watched: Vec<_> = heartbeats
        .iter()
        .map(|heartbeat| heartbeat.server.clone())
        .collect();
    let mut running: FuturesUnordered<_> = heartbeats
        .into_iter()
        .map(|each| each.run(limits, redis))
        .collect();
    for round in 0_u64.. {
        let refresh = async {
            tokio::time::sleep(PAUSE).await;
            redis.refresh_layout().await;
            if round % 2 == 0 {
                redis.follow_sentinel().await;
            }
        };
        let beat = async {
            while running.next().await.is_some() {}
            std::future::pending().await
        };
        tokio::select! {
            () = refresh => {}
            () = beat => {}
        }
        let masters = redis.masters();
        for server in masters.iter().filter(|server| !has(&watched, server)) {
            running.push(Heartbeat::new(server.clone()).run(limits, redis));
        }
        if watched.iter().any(|server| !has(&masters, server)) {
            limits.write_back(None, WriteBack::News);
        }
        watched = masters;
    }
}

fn has(servers: &[Arc<Server>], server: &Arc<Server>) -> bool {
    servers.iter().any(|known| Arc::ptr_eq(known, server))
}

impl Heartbeat {
    fn new(server: Arc<Server>) -> Self {
        Self {
            server,
            key: None,
            monitor: Monitor::default(),
            warned_at: None,
        }
    }

    async fn run(mut self, limits: &Arc<Limits>, redis: &Redis) {
        while has(&redis.masters(), &self.server) {
            if let Some(which) = self.check(limits, redis).await {
                let keys = limits.write_back(Some(&self.server), which);
                self.monitor.on_write_back(keys, limits.now().steady);
            }
            tokio::time::sleep(PAUSE).await;
        }
    }

    /// Returns what must be written back.
    async fn check(&mut self, limits: &Arc<Limits>, redis: &Redis) -> Option<WriteBack> {
        let (probe, generation) = self.probe(limits, redis).await?;
        let findings =
            self.monitor
                .on_probe(probe, self.server.outage().is_some(), limits.now().steady);
        if let Some(loss) = findings.loss {
            self.warn(loss, redis);
        }
        if let Some(since) = findings.doubt_since {
            limits.doubt_since(&self.server, since);
        }
        redis.recover(&self.server, generation, findings.health);
        findings.write_back
    }

    /// Also returns the generation of the connection. `None` if this call fails, or another one meanwhile.
    async fn probe(&mut self, limits: &Limits, redis: &Redis) -> Option<(Probe, u64)> {
        let server = &self.server;
        let generation = redis.connect(server).await?;
        if !self
            .key
            .as_ref()
            .is_some_and(|key| Arc::ptr_eq(&redis.master_of(|| key), server))
        {
            self.key = redis.key_on(server, &format!("beat:{}", limits.node));
            self.monitor.forget_beat();
        }
        let key = self.key.as_ref()?;
        let last_beat = self.monitor.last_beat() as u64;
        let add_arguments = |command: &mut Cmd| {
            command.arg(1).arg(key).arg(last_beat);
        };
        let sent_at = limits.now().steady;
        let (time, found, stored, run, evicted): (u64, u64, u64, String, u64) =
            redis.eval_on(server, &SCRIPT, &add_arguments).await.ok()?;
        server.set_clock_offset(time as f64 - sent_at);
        let probe = Probe {
            found: found as f64,
            stored: stored as f64,
            run,
            evicted,
        };
        (server.generation() == generation).then_some((probe, generation))
    }

    fn warn(&mut self, loss: Loss, redis: &Redis) {
        let place = redis.place_of(&self.server);
        match loss {
            Loss::WentBack => {
                log::warn!("Redis at {place} has lost data, which this node writes back")
            }
            Loss::Evicted
                if self
                    .warned_at
                    .is_some_and(|at| at.elapsed() < BETWEEN_EVICTION_WARNINGS) => {}
            Loss::Evicted => {
                self.warned_at = Some(Instant::now());
                log::warn!(
                    "Redis at {place} is full and evicts keys, so this node writes its counts back; raise its `maxmemory`"
                );
            }
        }
    }
}
