//! The load at a start, when there is no table to keep serving if it fails.
//!
//! With remote sources it tries the latest documents, then their last good copies. If a required source has neither,
//! the gateway starts from its local files, answers 503, and is not ready until a reload brings the rest. If the local
//! files do not load by themselves, it waits for the source before it opens a port.

use std::os::unix::process::CommandExt;
use std::sync::Arc;
use std::time::Duration;

use super::{ConfigFile, ConfigLocation, Gateway};
use crate::config::{RemoteConfig, SharedRoutes};
use crate::remote::{Preference, RemoteSources, Snapshot};
use crate::route::{self, Compiled, Rejected};

const RETRY_INTERVAL: Duration = Duration::from_millis(200);

/// A compiled configuration, or why there is none, with the remote documents that went into it.
struct Attempt {
    result: Result<Compiled, Rejected>,
    remote: Arc<Snapshot>,
}

impl Gateway {
    /// `can_wait` is false in a takeover, since the old process serves meanwhile and has its routes.
    pub async fn load_first(source: ConfigLocation, can_wait: bool) -> Result<Self, Rejected> {
        let mut file = ConfigFile::new(source, RemoteSources::followed());
        loop {
            let Attempt { result, remote } = file.best_attempt(can_wait).await;
            match result {
                Ok(compiled) => {
                    for warning in &compiled.warnings {
                        log::warn!("{warning}");
                    }
                    remote.keep_copies().await;
                    let gateway = Self::new(compiled, file);
                    gateway.remote.store(remote);
                    return Ok(gateway);
                }
                Err(rejected) if can_wait && remote.is_incomplete() => {
                    log::warn!("{rejected}; waiting for the remote configuration");
                    file.wait_for_change().await;
                }
                Err(rejected) => return Err(rejected),
            }
        }
    }
}

impl ConfigLocation {
    /// For a command: what the remote sources hold now. It follows nothing, and neither reads nor writes a copy.
    pub async fn fetch_remote(&self) -> Arc<Snapshot> {
        let mut file = ConfigFile::new(self.clone(), RemoteSources::unfollowed());
        file.attempt(Preference::Latest).await.remote
    }
}

impl ConfigFile {
    async fn best_attempt(&mut self, can_wait: bool) -> Attempt {
        let latest = self.attempt(Preference::Latest).await;
        let has_changed_sources = !latest.remote.changed_sources().is_empty();
        let has_routes = |attempt: &Attempt| {
            let compiled = attempt.result.as_ref();
            compiled.is_ok_and(|compiled| compiled.table.has_own_routes())
        };
        let rejected = match &latest.result {
            Ok(_) if has_changed_sources && !has_routes(&latest) => {
                let copied = self.attempt(Preference::CopyFirst).await;
                if !has_routes(&copied) {
                    return latest;
                }
                log::warn!("the latest remote configuration has no routes");
                return copied;
            }
            Err(rejected) if latest.remote.has_sources() => rejected,
            _ => return latest,
        };
        let mut fallbacks = vec![Preference::CopyFirst];
        if can_wait {
            fallbacks.push(Preference::CopyOnly);
        }
        for preference in fallbacks {
            let fallback = self.attempt(preference).await;
            if fallback.result.is_ok() {
                log::warn!("{rejected}");
                return fallback;
            }
        }
        latest
    }

    /// Loads with state of its own, and fetches the sources that are new.
    async fn attempt(&mut self, preference: Preference) -> Attempt {
        let mut remote = Snapshot::new(&self.remote_sources, preference);
        loop {
            let (report, bytes) = self.read(SharedRoutes::default(), &remote);
            let result = route::load(
                report,
                bytes,
                &self.source.profiles,
                &self.source.catalog,
                None,
            );
            match remote.next_round().await {
                Some(next) => remote = next,
                None => return Attempt { result, remote },
            }
        }
    }

    async fn wait_for_change(&mut self) {
        let sources = self.remote_sources.clone();
        let change = async {
            while !sources.take_change() && !self.has_settled_change() {
                tokio::time::sleep(RETRY_INTERVAL).await;
            }
        };
        tokio::select! {
            () = change => {}
            () = sources.keep_resolving() => {}
        }
    }
}

/// Replaces this process with a new start of the same command. It returns only if that fails.
///
/// It is for a gateway that has served nothing yet, and now learns of settings that only a start applies.
pub(super) fn start_over() -> std::io::Error {
    let mut arguments = std::env::args_os();
    let program = arguments.next().unwrap_or_default();
    log::logger().flush();
    std::process::Command::new(program).args(arguments).exec()
}
