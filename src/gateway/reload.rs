//! A reload compiles a whole new table and publishes it, or changes nothing.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;

use super::{ConfigFile, Gateway};
use crate::config::Problem;
use crate::route::{self, Rejected};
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

    pub async fn reload_on_change(&self) {
        loop {
            tokio::time::sleep(LOOK_EVERY).await;
            let mut file = self.file.lock().await;
            if file.has_settled_change() {
                self.load(&mut file).await;
            }
        }
    }

    async fn load(&self, file: &mut ConfigFile) -> Verdict {
        let ((report, bytes), profiles, runtime) = (file.read(), file.profiles.clone(), self.runtime.clone());
        let compiling = tokio::task::spawn_blocking(move || route::load(report, bytes, &profiles, Some(runtime)));
        let verdict = match compiling.await.unwrap_or(Err(Rejected(Vec::new()))) {
            Ok(compiled) => {
                self.runtime.instances.resolve(false).await;
                let routes = compiled.table.routes.len();
                super::announce(&compiled.table, &self.runtime);
                self.tls.store(compiled.table.tls.clone().or(self.tls.load_full()));
                self.table.store(Arc::new(compiled.table));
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
