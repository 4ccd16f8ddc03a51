//! The running gateway: the table in use, what every request passes on its way in and out, and reloading.
//!
//! A request passes `intake` before its route, and `answer` after it. `explain` takes one the same way and calls
//! nothing. `file` and `reload` replace the table, `shared_routes` and `routes_copy` add the routes of the database, and
//! `fleet` tells the other gateways of this one. `drains` keeps instances out of use on all of them.

mod answer;
mod drains;
mod explain;
mod file;
mod first_load;
mod fleet;
mod intake;
mod open_writes;
mod plain_port;
mod refusals;
mod reload;
mod routes_copy;
mod shared_routes;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use arc_swap::{ArcSwap, ArcSwapOption};

pub use answer::{busy_response, finish};
pub use drains::{DrainOrder, DrainOutcome, DrainRequest};
pub use explain::{Explanation, Question};
pub use file::{ConfigFile, ConfigLocation};
pub use fleet::FleetNode;
pub use intake::new_request_id;
pub use reload::Verdict;
pub use shared_routes::MAX_SHARED_ROUTES_SIZE;

use self::drains::Drains;
use self::routes_copy::RoutesCopy;
use crate::api_error::{ApiError, Result};
use crate::remote::{RemoteSources, Snapshot};
use crate::route::{Compiled, Runtime, Startup, Table};
use crate::telemetry::tail::Tail;
use crate::telemetry::{Tracer, TrafficMeter};
use crate::upstream::Upstream;
use crate::wire::ServerTls;

pub struct Gateway {
    pub startup: Startup,
    pub runtime: Arc<Runtime>,
    /// The latest that a file has had, since the port speaks TLS until a restart.
    pub tls: ArcSwapOption<ServerTls>,
    pub tracer: Option<Tracer>,
    /// Of all requests since the start, whatever has become of their routes.
    pub traffic: TrafficMeter,
    pub tail: Arc<Tail>,
    drains: Drains,
    /// Brings the next report to the fleet forward.
    has_news: tokio::sync::Notify,
    table: ArcSwap<Table>,
    source: ConfigLocation,
    /// Held while a table is made, so that those take turns.
    file: tokio::sync::Mutex<ConfigFile>,
    remote_sources: Arc<RemoteSources>,
    /// The remote documents of the table in use.
    remote: ArcSwap<Snapshot>,
    routes_copy: Option<RoutesCopy>,
    last_reload: parking_lot::Mutex<Option<Verdict>>,
    started_at: jiff::Timestamp,
    is_ready: AtomicBool,
    has_warned_of_proxy: AtomicBool,
}

impl Gateway {
    pub fn new(compiled: Compiled, file: ConfigFile) -> Self {
        Self {
            tls: ArcSwapOption::new(compiled.table.tls.clone()),
            tracer: None,
            traffic: TrafficMeter::default(),
            tail: Arc::default(),
            drains: Drains::default(),
            has_news: tokio::sync::Notify::new(),
            routes_copy: RoutesCopy::of(&compiled.runtime.database.settings.url),
            startup: compiled.startup,
            runtime: compiled.runtime,
            table: ArcSwap::from_pointee(compiled.table),
            source: file.source.clone(),
            remote_sources: file.remote_sources.clone(),
            remote: ArcSwap::new(Snapshot::offline()),
            file: file.into(),
            last_reload: Default::default(),
            started_at: jiff::Timestamp::now(),
            is_ready: AtomicBool::new(true),
            has_warned_of_proxy: AtomicBool::new(false),
        }
    }

    pub fn table(&self) -> Arc<Table> {
        self.table.load_full()
    }

    /// One that a route calls as `lb:https://` is given in that form.
    pub fn service(&self, name: &str) -> Result<Upstream> {
        let table = self.table();
        let find = |is_tls| table.services.get(&(name.to_owned(), is_tls)).cloned();
        find(true).or_else(|| find(false)).ok_or_else(|| {
            let known = table.services.keys().map(|(name, _)| name.as_str());
            ApiError::no_such("service", name, known)
        })
    }

    pub fn is_ready(&self) -> bool {
        self.is_ready.load(Ordering::Relaxed) && !self.table().is_incomplete
    }

    pub fn fail_readiness(&self) {
        self.is_ready.store(false, Ordering::Relaxed);
    }
}
