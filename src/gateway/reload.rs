//! A reload compiles a whole new table and publishes it, or changes nothing.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde::Serialize;

use super::{ConfigFile, Gateway, shared_routes};
use crate::config::{Problem, Report, SharedRoutes};
use crate::route::{self, Compiled, Rejected, Table};
use crate::telemetry::metrics::{LAST_RELOAD_FAILED, RELOADS, ROUTES};
use crate::upstream::Upstream;

const LOOK_EVERY: Duration = Duration::from_millis(200);

#[derive(Clone, Serialize, utoipa::ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Verdict {
    pub time: Timestamp,
    pub applied: bool,
    pub routes: usize,
    /// The sections with a change that has not been applied.
    pub needs_restart: Vec<&'static str>,
    pub problems: Vec<Problem>,
    /// All of that in words.
    pub message: String,
}

impl Verdict {
    fn new(
        applied: bool,
        routes: usize,
        needs_restart: Vec<&'static str>,
        problems: Vec<Problem>,
    ) -> Self {
        let count = route::count(routes, "route");
        let outcome = if applied {
            format!("reloaded: {count}")
        } else {
            format!("not reloaded: still serving the {count} from before")
        };
        let restarts = needs_restart
            .iter()
            .map(|section| format!("; a change under `{section}` needs a restart"));
        let message = problems
            .iter()
            .map(|problem| format!("{problem}\n"))
            .chain([outcome])
            .chain(restarts)
            .collect();
        Self {
            time: Timestamp::now(),
            applied,
            routes,
            needs_restart,
            problems,
            message,
        }
    }

    /// For those who may not read the file.
    pub fn without_text(self) -> Self {
        let problems = self.problems.iter().map(Problem::without_text).collect();
        Self {
            time: self.time,
            ..Self::new(self.applied, self.routes, self.needs_restart, problems)
        }
    }
}

impl Gateway {
    pub async fn reload(&self) -> Verdict {
        self.load(&mut *self.file.lock().await).await
    }

    pub fn last_reload(&self) -> Option<Verdict> {
        self.last_reload.lock().clone()
    }

    /// Follows the file, and the services that its locator makes routes for.
    pub async fn reload_on_change(&self) {
        loop {
            tokio::time::sleep(LOOK_EVERY).await;
            self.follow_locator().await;
            let mut file = self.file.lock().await;
            if file.has_settled_change() {
                self.load(&mut file).await;
            }
        }
    }

    /// Brings the locator's routes up to date with what discovery has found.
    pub async fn follow_locator(&self) {
        let _turn = self.file.lock().await;
        let table = self.table();
        if !table.needs_relocating(&self.runtime) {
            return;
        }
        match self.recompile(table.files.shared_routes.clone()).await {
            Ok(compiled) => {
                let is_located = |id: &str| {
                    compiled
                        .table
                        .route(id)
                        .is_some_and(|route| !route.description.is_shared)
                };
                if let Some(mistakes) = shared_routes::mistakes(&compiled, is_located) {
                    log::warn!("a route of the locator answers 503: {mistakes}");
                }
                log::info!(
                    "the registry has changed: {}",
                    route::count(compiled.table.routes.len(), "route")
                );
                self.publish(compiled.table).await;
            }
            Err(rejected) => log::warn!("the locator's routes stay as they were: {rejected}"),
        }
    }

    /// Compiles the files as they were loaded, since those on disk may be broken by now.
    pub(super) async fn recompile(
        &self,
        shared_routes: SharedRoutes,
    ) -> Result<Compiled, Rejected> {
        let (report, bytes) = self
            .source
            .read_from(self.table().files.with(shared_routes));
        self.compile(report, bytes).await
    }

    async fn compile(
        &self,
        mut report: Report,
        bytes: std::io::Result<Vec<u8>>,
    ) -> Result<Compiled, Rejected> {
        report.live_secrets = self.table().secrets.clone();
        let source = self.source.clone();
        let runtime = self.runtime.clone();
        let compiling = tokio::task::spawn_blocking(move || {
            route::load(
                report,
                bytes,
                &source.profiles,
                &source.catalog,
                Some(runtime),
            )
        });
        compiling.await.unwrap_or(Err(Rejected(Vec::new())))
    }

    /// Tells the parts that work in the background about a table that is going into use.
    pub fn announce(&self, table: &Table) {
        ROUTES.set(table.routes.len() as i64);
        table.services.values().for_each(Upstream::announce);
        self.runtime
            .links
            .policy
            .store(Some(table.link_policy.clone()));
    }

    pub(super) async fn publish(&self, table: Table) {
        self.runtime.instances.warm_up().await;
        self.announce(&table);
        self.tls.store(table.tls.clone().or(self.tls.load_full()));
        self.table.store(Arc::new(table));
    }

    async fn load(&self, file: &mut ConfigFile) -> Verdict {
        let before = self.table();
        let (report, bytes) = file.read(before.files.shared_routes.clone());
        let was_served = |id: &str| {
            before
                .route(id)
                .is_some_and(|route| route.description.is_shared && !route.is_broken)
        };
        let compiled = self.compile(report, bytes).await;
        let verdict = match compiled.and_then(|compiled| {
            shared_routes::mistakes(&compiled, was_served).map_or(Ok(compiled), Err)
        }) {
            Ok(compiled) => {
                let routes = compiled.table.routes.len();
                self.publish(compiled.table).await;
                Verdict::new(
                    true,
                    routes,
                    self.startup.changes(&compiled.startup),
                    compiled.warnings,
                )
            }
            Err(Rejected(problems)) => {
                Verdict::new(false, before.routes.len(), Vec::new(), problems)
            }
        };
        RELOADS
            .with_label_values(&[if verdict.applied {
                "applied"
            } else {
                "rejected"
            }])
            .inc();
        LAST_RELOAD_FAILED.set((!verdict.applied).into());
        let is_clean = verdict.problems.is_empty() && verdict.needs_restart.is_empty();
        log::log!(
            if is_clean {
                log::Level::Info
            } else {
                log::Level::Warn
            },
            "{}",
            verdict.message
        );
        self.last_reload.lock().insert(verdict).clone()
    }
}
