//! No limit gives a client more because some or all of the gateways are new.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use crate::common::{Admissions, Report};
use crate::fleet::Address;
use crate::support::Backend;

// These are the routes and limits in gateway.yaml.
const ROUTES: [&str; 10] = [
    "bucket",
    "window",
    "permits",
    "no-id",
    "quota",
    "spring",
    "override",
    "plan-quota",
    "plan-window",
    "principal",
];
const ALLOWANCE: usize = 10;
const RATE: f64 = 20.0;
const BURST: f64 = 100.0;
const LEASED_QUOTA: usize = 250;
const SLOTS: usize = 2;

/// Every few rounds a new client begins, so some spend their allowance in each mix of old and new gateways.
#[derive(Default)]
pub struct Allowances {
    /// By route and client.
    admitted: BTreeMap<(&'static str, usize), usize>,
}

impl Allowances {
    fn ask(&mut self, node: Address, client: usize) {
        let address = format!("X-Forwarded-For: 10.0.{}.{}", client / 256, client % 256);
        let name = format!("X-Client: {client}");
        let headers: [&str; 4] = [&address, &name, "X-Plan: pro", "X-Api-Key: the-key-of-ann"];
        for route in ROUTES {
            let status = node.get(&format!("/{route}"), &headers).status;
            *self.admitted.entry((route, client)).or_default() += usize::from(status == 200);
        }
    }

    /// The first client spends its allowance on old gateways, and asks again in every round.
    pub fn work(&mut self, node: Address, round: usize) {
        self.ask(node, 0);
        self.ask(node, 1 + round / (2 * ALLOWANCE));
    }

    /// Every client asks the new gateways for more first.
    pub fn check(mut self, report: &mut Report, nodes: &[Address]) {
        let clients = self.admitted.len() / ROUTES.len();
        for client in 0..clients {
            for node in nodes.iter().cycle().take(ALLOWANCE + 1) {
                self.ask(*node, client);
            }
        }
        let faults: Vec<_> = (self.admitted.iter())
            .filter(|(_, admitted)| **admitted != ALLOWANCE)
            .map(|((route, client), admitted)| format!("{route} gave client {client} {admitted}"))
            .collect();
        report.check_none(
            &faults,
            format!(
                "{} limiters gave each of {clients} clients exactly {ALLOWANCE}",
                ROUTES.len()
            ),
        );
    }
}

/// Limits that are large enough for gateways to hold leases.
#[derive(Default)]
pub struct Leases {
    bucket: Admissions,
    /// What each client of the quota was given.
    quotas: Vec<usize>,
}

impl Leases {
    pub fn work(&mut self, node: Address, round: usize) {
        self.bucket.record(|| node.get("/pace", &[]).status);
        let client = round / (LEASED_QUOTA * 6 / 5);
        let status = node
            .get("/leased", &[&format!("X-Client: {client}")])
            .status;
        self.quotas.resize(client + 1, 0);
        self.quotas[client] += usize::from(status == 200);
    }

    pub fn check(&self, report: &mut Report) {
        let excess = self.bucket.worst_excess(RATE);
        report.check(
            excess > 0.0 && excess <= 1.05 * BURST,
            format!(
                "a busy TokenBucket was at most {excess:.1} over its rate, for a burst of {BURST}"
            ),
        );
        report.check(
            self.quotas.iter().all(|given| *given <= LEASED_QUOTA),
            format!(
                "a busy Quota of {LEASED_QUOTA} gave its clients {:?}",
                self.quotas
            ),
        );
    }
}

/// A slow upstream behind the ConcurrencyLimit.
pub struct Slots {
    pub backend: Backend,
    most_at_once: Arc<AtomicUsize>,
}

impl Slots {
    pub fn start() -> Self {
        let most_at_once = Arc::<AtomicUsize>::default();
        let most = most_at_once.clone();
        let open = AtomicUsize::new(0);
        let backend = Backend::new(move |_, connection| {
            most.fetch_max(open.fetch_add(1, SeqCst) + 1, SeqCst);
            std::thread::sleep(Duration::from_millis(100));
            open.fetch_sub(1, SeqCst);
            connection.answer(200, "");
        });
        Self {
            backend,
            most_at_once,
        }
    }

    pub fn check(&self, report: &mut Report) {
        let most = self.most_at_once.load(SeqCst);
        report.check(
            most == SLOTS,
            format!("a ConcurrencyLimit of {SLOTS} let {most} in at once"),
        );
    }
}
