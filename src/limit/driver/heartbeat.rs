//! Probes each master of Redis, closes its breaker when it is back, and has what it lost written back.

use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use futures_util::StreamExt;
use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;
use redis::Cmd;

use super::Limits;
use super::monitor::{
    DataLoss, HEARTBEAT_INTERVAL, MasterMonitor, ProbeReply, time_to_next_heartbeat,
};
use crate::limit::Micros;
use crate::limit::shared::WriteBack;
use crate::redis::{Redis, Script, Server};

const BETWEEN_EVICTION_WARNINGS: Duration = Duration::from_mins(10);

static SCRIPT: LazyLock<Script> =
    LazyLock::new(|| Script::new(include_str!("../../../lua/probe.lua")));

/// Each master has its own, so that a frozen one holds up no other.
struct Heartbeat {
    server: Arc<Server>,
    /// Where the master keeps this node's beat.
    key: Option<String>,
    monitor: MasterMonitor,
    warned_at: Option<Instant>,
}

#[derive(Default)]
pub struct Heartbeats(Vec<Heartbeat>);

impl Heartbeats {
    /// Tries each master once. It writes nothing back, which is left to the caller.
    pub async fn start(limits: &Arc<Limits>, redis: &Redis) -> Self {
        redis.refresh_layout().await;
        let mut heartbeats: Vec<_> = redis.masters().into_iter().map(Heartbeat::new).collect();
        let checks = heartbeats
            .iter_mut()
            .map(|heartbeat| heartbeat.check(limits, redis));
        join_all(checks).await;
        Self(heartbeats)
    }

    /// Goes on with those masters, and with any that a Cluster gets later.
    pub async fn run(self, limits: &Arc<Limits>, redis: &Redis) {
        let Self(heartbeats) = self;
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
                tokio::time::sleep(HEARTBEAT_INTERVAL.to_duration()).await;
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
            // The keys of a master that has gone are another's now.
            if watched.iter().any(|server| !has(&masters, server)) {
                limits.write_back(None, WriteBack::Unreported);
            }
            watched = masters;
        }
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
            monitor: MasterMonitor::default(),
            warned_at: None,
        }
    }

    async fn run(mut self, limits: &Arc<Limits>, redis: &Redis) {
        while has(&redis.masters(), &self.server) {
            if let Some(which) = self.check(limits, redis).await {
                let keys = limits.write_back(Some(&self.server), which);
                self.monitor.on_write_back(keys, limits.now().steady);
            }
            let pause = time_to_next_heartbeat(self.server.health());
            tokio::time::sleep(pause.to_duration()).await;
        }
    }

    /// Returns what must be written back.
    async fn check(&mut self, limits: &Arc<Limits>, redis: &Redis) -> Option<WriteBack> {
        let (probe, generation) = self.probe(limits, redis).await?;
        let was_down = self.server.outage().is_some();
        let findings = self.monitor.on_probe(probe, was_down, limits.now().steady);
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
    async fn probe(&mut self, limits: &Limits, redis: &Redis) -> Option<(ProbeReply, u64)> {
        let server = &self.server;
        let generation = redis.connect(server).await?;
        // A Cluster may have moved the key's slot.
        let is_on_server = |key: &String| Arc::ptr_eq(&redis.master_of(|| key), server);
        if !self.key.as_ref().is_some_and(is_on_server) {
            self.key = redis.key_on(server, &format!("beat:{}", limits.node));
            self.monitor.forget_beat();
        }
        let key = self.key.as_ref()?;
        let last_beat = self.monitor.last_beat().0 as u64;
        let add_arguments = |command: &mut Cmd| {
            command.arg(1).arg(key).arg(last_beat);
        };
        let sent_at = limits.now().steady;
        let (time, found, stored, run, evicted): (u64, u64, u64, String, u64) =
            redis.eval_on(server, &SCRIPT, &add_arguments).await.ok()?;
        server.set_clock_offset(time as f64 - sent_at.0);
        let probe = ProbeReply {
            found: Micros(found as f64),
            stored: Micros(stored as f64),
            run,
            evicted,
        };
        (server.generation() == generation).then_some((probe, generation))
    }

    fn warn(&mut self, loss: DataLoss, redis: &Redis) {
        let place = redis.place_of(&self.server);
        match loss {
            DataLoss::RolledBack => {
                log::warn!("Redis at {place} has lost data, which this node writes back")
            }
            DataLoss::Evicted => {
                let is_recent = |at: Instant| at.elapsed() < BETWEEN_EVICTION_WARNINGS;
                if self.warned_at.is_some_and(is_recent) {
                    return;
                }
                self.warned_at = Some(Instant::now());
                log::warn!(
                    "Redis at {place} is full and evicts keys, so this node writes its counts back; raise its `maxmemory`"
                );
            }
        }
    }
}
