//! Every kind of client, started together and judged together.

use std::thread::{Scope, ScopedJoinHandle};
use std::time::Duration;

use crate::common::{Load, Report};
use crate::consumers::Consumers;
use crate::limits::Limits;
use crate::scripts::Scripts;
use crate::sessions::Sessions;
use crate::support::*;
use crate::world::World;
use crate::{Fleet, streams, usage};

/// Each is sent, and its connection closed at once.
const ABANDONED: [&str; 6] = [
    "GET /api/gone HTTP/1.1\r\nHost: soak\r\n\r\n",
    "GET /api/go",
    "POST /api/gone HTTP/1.1\r\nHost: soak\r\nContent-Length: 1000\r\n\r\nhalf",
    "POST /api/gone HTTP/1.1\r\nHost: soak\r\nTransfer-Encoding: chunked\r\n\r\n4\r\nhalf\r\n",
    "GET /s/unknown HTTP/1.1\r\nHost: soak\r\n\r\n",
    "GET /passing HTTP/1.1\r\nHost: soak\r\n\r\n",
];

pub struct Clients<'scope, 'env> {
    pub load: Load<'scope, 'env>,
    limits: ScopedJoinHandle<'scope, Limits>,
    consumers: ScopedJoinHandle<'scope, Consumers>,
    scripts: ScopedJoinHandle<'scope, Scripts>,
    sessions: ScopedJoinHandle<'scope, Sessions>,
    /// Whether each request got 200.
    proxied: Vec<ScopedJoinHandle<'scope, Vec<bool>>>,
    uploads: Vec<ScopedJoinHandle<'scope, Vec<anyhow::Result<()>>>>,
    sockets: Vec<ScopedJoinHandle<'scope, Vec<anyhow::Result<()>>>>,
}

impl<'scope, 'env> Clients<'scope, 'env> {
    pub fn start(
        scope: &'scope Scope<'scope, 'env>,
        nodes: &'env Fleet,
        provider: &'env Provider,
        ledger: &'env Ledger,
    ) -> Self {
        let load = Load::new(scope);
        let mut proxied = Vec::new();
        let mut uploads = Vec::new();
        let mut sockets = Vec::new();
        for node in nodes {
            load.repeat(100, move |(): &mut (), _| {
                ledger.work(node.port, node.admin_port);
            });
            load.repeat(20, move |(): &mut (), round| {
                node.connect().send(ABANDONED[round % ABANDONED.len()]);
            });
            load.repeat(100, move |latest: &mut usize, _| {
                let version = node.get("/remote").text().parse().unwrap();
                assert!(version >= *latest, "an older remote route came back");
                *latest = version;
            });
            for mut client in [(); 3].map(|()| node.connect()) {
                proxied.push(load.repeat(5, move |all: &mut Vec<_>, round| {
                    let user = format!("X-User: {}", round % 5000);
                    all.push(client.begin("GET /api/items", &[&user], "").read().status == 200);
                }));
            }
            uploads.push(load.repeat(0, move |all: &mut Vec<_>, round| {
                all.push(streams::upload(node, round));
            }));
            sockets.push(load.repeat(0, move |all: &mut Vec<_>, round| {
                all.push(streams::converse(node, round));
            }));
        }
        let mut connections = nodes.each_ref().map(Gateway::connect);
        Self {
            limits: load.repeat(5, move |limits: &mut Limits, round| {
                limits.work(&mut connections[round % 3], round);
            }),
            consumers: load.repeat(15, move |consumers: &mut Consumers, round| {
                consumers.work(&nodes[round % 3], round);
            }),
            scripts: load.repeat(20, move |scripts: &mut Scripts, round| {
                scripts.work(&nodes[round % 3], round);
            }),
            sessions: load.repeat(200, move |sessions: &mut Sessions, round| {
                sessions.work(nodes, provider, round);
            }),
            load,
            proxied,
            uploads,
            sockets,
        }
    }

    pub fn finish(
        self,
        report: &mut Report,
        nodes: &Fleet,
        provider: &Provider,
        world: &World,
        run: Duration,
    ) {
        drop(self.load);
        let limits = self.limits.join().unwrap();
        limits.check(report, &world.outages, run);

        let proxied = join_all(self.proxied);
        let failed = proxied.iter().filter(|is_served| !**is_served).count();
        report.check(
            failed <= proxied.len() / 100,
            format!("{failed} of {} proxied requests failed", proxied.len()),
        );
        streams::check(report, "slow uploads", &join_all(self.uploads));
        streams::check(report, "WebSockets", &join_all(self.sockets));

        let sessions = self.sessions.join().unwrap();
        sessions.check(report, &world.outages, provider.state().refreshes);
        let scripts = self.scripts.join().unwrap();
        scripts.check(report);
        let consumers = self.consumers.join().unwrap();
        consumers.check(report, nodes);

        let mut totals = consumers.totals();
        totals.extend(scripts.totals);
        usage::check(report, &nodes[0], &totals);
    }
}

fn join_all<T>(clients: Vec<ScopedJoinHandle<Vec<T>>>) -> Vec<T> {
    (clients.into_iter())
        .flat_map(|client| client.join().unwrap())
        .collect()
}
