//! A reload compiles a whole new table and publishes it, or changes nothing.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;

use super::{ConfigFile, Gateway};
use crate::config::{Problem, Report};
use crate::route::{self, Rejected, Table};
use crate::telemetry::metrics::RELOADS;

const LOOK_EVERY: Duration = Duration::from_millis(200);

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Verdict {
    pub applied: bool,
    pub routes: usize,
    /// The sections with a change that has not been applied.
    pub needs_restart: Vec<&'static str>,
    pub problems: Vec<Problem>,
}

impl fmt::Display for Verdict {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.problems.iter().try_for_each(|problem| writeln!(out, "{problem}"))?;
        let routes = route::count(self.routes, "route");
        if !self.applied {
            return write!(out, "not reloaded: still serving the {routes} from before");
        }
        write!(out, "reloaded: {routes}")?;
        self.needs_restart.iter().try_for_each(|section| write!(out, "; a change under `{section}` needs a restart"))
    }
}

impl Gateway {
    pub async fn reload(&self) -> Verdict {
        self.load(&mut *self.file.lock().await).await
    }

    /// Follows the file, and the services that its locator makes routes for.
    pub async fn reload_on_change(&self) {
        loop {
            self.follow_locator().await;
            tokio::time::sleep(LOOK_EVERY).await;
            let mut file = self.file.lock().await;
            if file.has_settled_change() {
                self.load(&mut file).await;
            }
        }
    }

    /// Brings the locator's routes up to date with what discovery has found.
    pub async fn follow_locator(&self) {
        let mut file = self.file.lock().await;
        let (table, runtime) = (self.table(), self.runtime.clone());
        // The files that it names are read again.
        if !table.has_locator() || file.is_being_written() || !table.needs_relocating(&runtime) {
            return;
        }
        let report = Report::new(&file.path);
        match tokio::task::spawn_blocking(move || route::relocate(&table, report, runtime)).await.ok().flatten() {
            Some(Ok(compiled)) => {
                let is_new =
                    |problem: &&Problem| problem.route.as_ref().is_some_and(|id| compiled.table.route(id).is_none());
                compiled.warnings.iter().filter(is_new).for_each(|problem| log::warn!("{problem}"));
                log::info!("the registry has changed: {}", route::count(compiled.table.routes.len(), "route"));
                self.publish(compiled.table).await;
            }
            Some(Err(rejected)) => log::warn!("the locator's routes stay as they were: {rejected}"),
            None => {}
        }
    }

    async fn publish(&self, table: Table) {
        self.runtime.instances.warm_up().await;
        super::announce(&table, &self.runtime);
        self.tls.store(table.tls.clone().or(self.tls.load_full()));
        self.table.store(Arc::new(table));
    }

    async fn load(&self, file: &mut ConfigFile) -> Verdict {
        let ((report, bytes), profiles, runtime) = (file.read(), file.profiles.clone(), self.runtime.clone());
        let compiling = tokio::task::spawn_blocking(move || route::load(report, bytes, &profiles, Some(runtime)));
        let verdict = match compiling.await.unwrap_or(Err(Rejected(Vec::new()))) {
            Ok(compiled) => {
                let routes = compiled.table.routes.len();
                self.publish(compiled.table).await;
                Verdict {
                    applied: true,
                    routes,
                    needs_restart: self.startup.changes(&compiled.startup),
                    problems: compiled.warnings,
                }
            }
            Err(Rejected(problems)) => {
                Verdict { applied: false, routes: self.table().routes.len(), needs_restart: Vec::new(), problems }
            }
        };
        RELOADS.with_label_values(&[if verdict.applied { "applied" } else { "rejected" }]).inc();
        let is_clean = verdict.problems.is_empty() && verdict.needs_restart.is_empty();
        log::log!(if is_clean { log::Level::Info } else { log::Level::Warn }, "{verdict}");
        verdict
    }
}
