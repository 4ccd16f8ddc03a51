//! A reload compiles a whole new table and publishes it, or changes nothing.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde::Serialize;

use super::{ConfigFile, Gateway, first_load, shared_routes};
use crate::config::{Problem, RemoteConfig, Report, SharedRoutes};
use crate::remote::{Preference, Snapshot, SourceHealth};
use crate::route::{self, Compiled, Rejected, Table};
use crate::telemetry::logger;
use crate::telemetry::metrics::{LAST_RELOAD_FAILED, RELOADS, ROUTES};
use crate::upstream::Upstream;

const POLL_INTERVAL: Duration = Duration::from_millis(200);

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
    fn applied(routes: usize, needs_restart: Vec<&'static str>, warnings: Vec<Problem>) -> Self {
        let mut outcome = format!("reloaded: {}", route::count(routes, "route"));
        for section in &needs_restart {
            outcome += &format!("; a change under `{section}` needs a restart");
        }
        Self {
            time: Timestamp::now(),
            applied: true,
            routes,
            needs_restart,
            message: in_words(&warnings, &outcome),
            problems: warnings,
        }
    }

    fn rejected(serving: &Table, problems: Vec<Problem>) -> Self {
        let routes = serving.routes.len();
        let outcome = if serving.is_incomplete {
            "not reloaded: still not ready".to_owned()
        } else {
            let count = route::count(routes, "route");
            format!("not reloaded: still serving the {count} from before")
        };
        Self {
            time: Timestamp::now(),
            applied: false,
            routes,
            needs_restart: Vec::new(),
            message: in_words(&problems, &outcome),
            problems,
        }
    }

    /// For those who may not read the file.
    pub fn without_text(self) -> Self {
        let problems: Vec<_> = self.problems.iter().map(Problem::without_text).collect();
        let outcome = self.message.lines().last().unwrap_or_default();
        Self {
            message: in_words(&problems, outcome),
            problems,
            ..self
        }
    }
}

/// The problems, and then the outcome on a line of its own.
fn in_words(problems: &[Problem], outcome: &str) -> String {
    let mut message = String::new();
    for problem in problems {
        message += &format!("{problem}\n");
    }
    message + outcome
}

impl Gateway {
    /// Reads the files and asks the remote sources again.
    pub async fn reload(&self) -> Verdict {
        log::debug!("reloading, since that was asked for");
        self.remote_sources.refresh().await;
        self.load(&mut *self.file.lock().await).await
    }

    pub fn last_reload(&self) -> Option<Verdict> {
        self.last_reload.lock().clone()
    }

    /// By the name of each remote source that the table in use has.
    pub fn remote_health(&self) -> BTreeMap<String, SourceHealth> {
        self.remote.load().health()
    }

    /// Follows the files, the remote sources, and the services that the locator makes routes for.
    pub async fn reload_on_change(&self) {
        tokio::join!(
            self.poll_for_changes(),
            self.remote_sources.keep_resolving()
        );
    }

    async fn poll_for_changes(&self) {
        loop {
            tokio::time::sleep(POLL_INTERVAL).await;
            self.follow_locator().await;
            let mut file = self.file.lock().await;
            let has_remote_change = self.remote_sources.take_change();
            if file.has_settled_change() || has_remote_change {
                let what = if has_remote_change {
                    "a remote document"
                } else {
                    "a file"
                };
                log::debug!("reloading, since {what} has changed");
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
        logger::set_level(table.settings.log_level);
        ROUTES.set(table.routes.len() as i64);
        table.services.values().for_each(Upstream::announce);
        if table.takes_consumer_keys {
            self.runtime.consumers.announce();
        }
        if table.routes.iter().any(|route| route.is_guarded) {
            self.runtime.usage.announce_guarded_route();
        }
        self.runtime.certificates.configure(table.acme.clone());
        self.runtime
            .links
            .policy
            .store(Some(table.link_policy.clone()));
    }

    pub(super) async fn publish(&self, table: Table) {
        self.runtime.instances.warm_up().await;
        self.announce(&table);
        if log::log_enabled!(log::Level::Debug) {
            log_changes(&self.table(), &table);
        }
        self.tls.store(table.tls.clone().or(self.tls.load_full()));
        self.table.store(Arc::new(table));
    }

    async fn load(&self, file: &mut ConfigFile) -> Verdict {
        let before = self.table();
        let (compiled, remote) = self.compile_latest(file, &before).await;
        let checked = compiled.and_then(|compiled| check_against(&before, compiled, &remote));
        let verdict = match checked {
            Ok(compiled) => self.apply_reload(compiled, remote).await,
            Err(Rejected(problems)) => Verdict::rejected(&before, problems),
        };
        let outcome = if verdict.applied {
            "applied"
        } else {
            "rejected"
        };
        RELOADS.with_label_values(&[outcome]).inc();
        LAST_RELOAD_FAILED.set((!verdict.applied).into());
        if verdict.problems.is_empty() && verdict.needs_restart.is_empty() {
            log::info!("{}", verdict.message);
        } else {
            log::warn!("{}", verdict.message);
        }
        *self.last_reload.lock() = Some(verdict.clone());
        verdict
    }

    /// Compiles the files on disk and the latest remote documents.
    async fn compile_latest(
        &self,
        file: &mut ConfigFile,
        before: &Table,
    ) -> (Result<Compiled, Rejected>, Arc<Snapshot>) {
        let mut remote = Snapshot::new(&self.remote_sources, Preference::Latest);
        loop {
            let (report, bytes) = file.read(before.files.shared_routes.clone(), &remote);
            let compiled = self.compile(report, bytes).await;
            match remote.next_round().await {
                Some(next) => remote = next,
                None => return (compiled, remote),
            }
        }
    }

    async fn apply_reload(&self, compiled: Compiled, remote: Arc<Snapshot>) -> Verdict {
        let needs_restart = self.startup.changes(&compiled.startup);
        let opened = compiled.table.unguarded_since(&self.table());
        if !opened.is_empty() {
            let ids = opened.join("`, `");
            log::warn!("this reload takes every guard off `{ids}`");
        }
        // Before it serves, so that a restart never goes back on what was served.
        remote.keep_copies().await;
        if self.remote.load().is_incomplete() && !needs_restart.is_empty() {
            let sections = needs_restart.join("`, `");
            log::info!("the remote configuration has come and sets `{sections}`; starting over");
            log::error!("cannot start over: {}", first_load::start_over());
        }
        let routes = compiled.table.routes.len();
        self.publish(compiled.table).await;
        self.remote.store(remote);
        Verdict::applied(routes, needs_restart, compiled.warnings)
    }
}

/// Only paths and ids, since any value may be a secret.
fn log_changes(before: &Table, after: &Table) {
    let earlier_stamps = before.files.stamps();
    for file in after.files.stamps() {
        if !earlier_stamps.contains(&file) {
            log::debug!("{} has changed", file.0.display());
        }
    }
    let mut earlier: BTreeMap<_, _> = before
        .routes
        .iter()
        .map(|route| (&route.description.route_id, &route.description))
        .collect();
    for new in after.routes.iter().map(|route| &route.description) {
        let id = &new.route_id;
        match earlier.remove(id) {
            None => log::debug!("route {id} is new"),
            Some(old) if old.uri != new.uri => log::debug!("route {id} has another URI"),
            Some(old) if old.predicates != new.predicates => {
                log::debug!("route {id} has other predicates")
            }
            Some(old) if old.filters != new.filters => log::debug!("route {id} has other filters"),
            Some(_) => {}
        }
    }
    for id in earlier.keys() {
        log::debug!("route {id} is gone");
    }
}

/// Rejects a table that compiles but would lose what `before` serves.
fn check_against(
    before: &Table,
    compiled: Compiled,
    remote: &Snapshot,
) -> Result<Compiled, Rejected> {
    let was_served = |id: &str| {
        before
            .route(id)
            .is_some_and(|route| route.description.is_shared && !route.is_broken)
    };
    if let Some(rejected) = shared_routes::mistakes(&compiled, was_served) {
        return Err(rejected);
    }
    if before.has_own_routes()
        && !compiled.table.has_own_routes()
        && let Some(source) = remote.changed_sources().first()
    {
        let report = Report::new(source);
        report
            .error(0, "this change would leave no route")
            .hint("keep at least one route, or remove the import");
        return Err(Rejected(report.finish()));
    }
    Ok(compiled)
}
