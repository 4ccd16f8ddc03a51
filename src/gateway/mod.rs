//! The running gateway: the table in use, what every request passes on its way in and out, and reloading.

mod answer;
mod file;
mod intake;
mod reload;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use arc_swap::{ArcSwap, ArcSwapOption};

pub use answer::finish;
pub use file::ConfigFile;
pub use intake::new_request_id;
pub use reload::Verdict;

use crate::route::{Compiled, Runtime, Startup, Table};
use crate::telemetry::metrics::ROUTES;
use crate::upstream::Upstream;
use crate::wire::ServerTls;

pub struct Gateway {
    pub startup: Startup,
    pub runtime: Arc<Runtime>,
    /// The latest that a file has had, since the port speaks TLS until a restart.
    pub tls: ArcSwapOption<ServerTls>,
    table: ArcSwap<Table>,
    /// Held through a reload, so that they take turns.
    file: tokio::sync::Mutex<ConfigFile>,
    is_ready: AtomicBool,
    has_warned_of_proxy: AtomicBool,
}

impl Gateway {
    pub fn new(compiled: Compiled, file: ConfigFile) -> Self {
        announce(&compiled.table, &compiled.runtime);
        Self {
            tls: ArcSwapOption::new(compiled.table.tls.clone()),
            startup: compiled.startup,
            runtime: compiled.runtime,
            table: ArcSwap::from_pointee(compiled.table),
            file: file.into(),
            is_ready: AtomicBool::new(true),
            has_warned_of_proxy: AtomicBool::new(false),
        }
    }

    pub fn table(&self) -> Arc<Table> {
        self.table.load_full()
    }

    pub fn is_ready(&self) -> bool {
        self.is_ready.load(Ordering::Relaxed)
    }

    pub fn fail_readiness(&self) {
        self.is_ready.store(false, Ordering::Relaxed);
    }
}

/// Tells the parts that work in the background about a table that is going into use.
fn announce(table: &Table, runtime: &Runtime) {
    ROUTES.set(table.routes.len() as i64);
    table.services.values().for_each(Upstream::announce);
    runtime.links.policy.store(Some(table.link_policy.clone()));
}
