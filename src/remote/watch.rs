//! One source over time.
//!
//! It has a last answer, and a copy: the documents of the last load that was applied. A load is offered:
//!
//! | Last answer | With a copy | With none |
//! |---|---|---|
//! | documents, or that there are none | the answer | the answer |
//! | a document of the copy is lacking | the copy | - |
//! | an error, or none yet | the copy | nothing: the source is unread |
//!
//! So if `gateway.yml` is deleted in Nacos, or Nacos loses its database, the offer stays the same and nothing reloads.
//! If it is saved with a mistake, the offer changes and the reload is rejected, and the copy stays as it was.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use serde::Serialize;
use tokio::runtime::Handle;
use tokio::task::AbortHandle;

use super::source::{ConfigSource, Fetched};
use crate::state_file::StateFile;

/// How long a start or a reload waits for a source.
const BRIEF_TIMEOUT: Duration = Duration::from_secs(5);
const RETRY_INTERVAL: Duration = Duration::from_secs(1);

pub type Documents = Arc<Vec<Fetched>>;

pub struct Watch {
    /// Shared with the polling task, which must not keep the watch alive while it waits.
    source: Arc<ConfigSource>,
    file: Option<StateFile>,
    state: Mutex<WatchState>,
    /// Held during a fetch, so that an older answer cannot replace a newer one.
    fetching: tokio::sync::Mutex<()>,
    has_changed: Arc<AtomicBool>,
    polling: OnceLock<AbortHandle>,
}

#[derive(Clone, Default)]
pub struct WatchState {
    /// `None` until it has been asked.
    pub answer: Option<Result<Documents, String>>,
    pub copy: Option<Documents>,
    is_copy_on_disk: bool,
}

#[derive(Serialize)]
pub struct SourceHealth {
    /// `UP` if the server's present documents are in use, `UNKNOWN` if a copy is, and `DOWN` if neither is.
    pub status: &'static str,
    /// `server`, `copy` or `none`.
    pub source: &'static str,
    pub error: Option<String>,
}

impl WatchState {
    pub fn offer(&self) -> Option<Documents> {
        match &self.answer {
            Some(Ok(documents)) if self.lost_from(documents).is_none() => Some(documents.clone()),
            _ => self.copy.clone(),
        }
    }

    /// Why the server's documents are not on offer.
    pub fn problem(&self) -> Option<String> {
        match self.answer.as_ref()? {
            Err(error) => Some(error.clone()),
            Ok(documents) => {
                let lost = self.lost_from(documents)?;
                Some(format!("`{}` is gone or empty", lost.name))
            }
        }
    }

    /// A document that the copy has and the answer lacks.
    fn lost_from(&self, answer: &[Fetched]) -> Option<&Fetched> {
        let is_lost = |copied: &&Fetched| answer.iter().all(|own| own.name != copied.name);
        self.copy.as_ref()?.iter().find(is_lost)
    }
}

impl Watch {
    pub fn new(source: ConfigSource, keeps_copy: bool, has_changed: Arc<AtomicBool>) -> Self {
        let hash = blake3::hash(source.key.location.as_bytes()).to_hex();
        let file_name = format!("remote-{}.json", &hash[..16]);
        let file = keeps_copy.then(|| StateFile::new(&file_name, "the remote configuration"));
        let copy = file.as_ref().and_then(read_copy);
        let state = WatchState {
            answer: None,
            is_copy_on_disk: copy.is_some(),
            copy,
        };
        Self {
            source: Arc::new(source),
            file,
            state: Mutex::new(state),
            fetching: tokio::sync::Mutex::default(),
            has_changed,
            polling: OnceLock::new(),
        }
    }

    pub fn name(&self) -> &str {
        &self.source.name
    }

    pub fn state(&self) -> WatchState {
        self.state.lock().clone()
    }

    /// For a caller that loads next, and must not wait long.
    pub async fn fetch_briefly(&self) {
        let fetched = tokio::time::timeout(BRIEF_TIMEOUT, self.fetch()).await;
        if fetched.is_err() {
            self.record(Err("it did not answer in time".to_owned()));
        }
    }

    /// Returns whether the offer has changed.
    async fn fetch(&self) -> bool {
        let _turn = self.fetching.lock().await;
        let answer = self.source.protocol.fetch().await;
        self.record(answer.map(Arc::new))
    }

    fn record(&self, answer: Result<Documents, String>) -> bool {
        let mut state = self.state.lock();
        let before = state.clone();
        state.answer = Some(answer);
        // The load that asked for the first answer reports it.
        if before.answer.is_some() {
            match (before.problem(), state.problem()) {
                (None, Some(problem)) => log::warn!(
                    "cannot read {}: {problem}; its settings stay as they were",
                    self.name()
                ),
                (Some(_), None) => log::info!("{} can be read again", self.name()),
                _ => {}
            }
        }
        state.offer() != before.offer()
    }

    pub fn start_polling(self: &Arc<Self>, runtime: &Handle) {
        self.polling.get_or_init(|| {
            let polling = poll(Arc::downgrade(self), self.source.clone());
            runtime.spawn(polling).abort_handle()
        });
    }

    /// Makes the documents of a load that was applied the last good copy.
    pub async fn keep_copy(&self, documents: &Documents) {
        let Some(file) = &self.file else { return };
        {
            let mut state = self.state.lock();
            if state.is_copy_on_disk && state.copy.as_ref() == Some(documents) {
                return;
            }
            state.copy = Some(documents.clone());
        }
        let is_written = file.write(documents.clone()).await;
        self.state.lock().is_copy_on_disk = is_written;
        if !is_written {
            // An outdated copy may lack a guard. On a full disk it can still be removed.
            tokio::fs::remove_file(file.path()).await.ok();
        }
    }

    /// `in_use` is what the serving table was compiled from.
    pub fn health(&self, in_use: Option<&Documents>) -> SourceHealth {
        let state = self.state();
        let is_current = state.offer().as_ref() == in_use;
        let not_applied = || "its latest version has not been applied; see the log".to_owned();
        let error = state.problem().or_else(|| (!is_current).then(not_applied));
        let (status, source) = match (in_use, &error) {
            (None, _) => ("DOWN", "none"),
            (Some(_), Some(_)) => ("UNKNOWN", "copy"),
            (Some(documents), None) if documents.is_empty() => ("UP", "none"),
            (Some(_), None) => ("UP", "server"),
        };
        SourceHealth {
            status,
            source,
            error,
        }
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        if let Some(polling) = self.polling.get() {
            polling.abort();
        }
    }
}

fn read_copy(file: &StateFile) -> Option<Documents> {
    file.read().unwrap_or_else(|error| {
        // The parser's own message may quote a secret.
        log::warn!("cannot read {}: {}", file.path().display(), error.kind());
        None
    })
}

async fn poll(watch: Weak<Watch>, source: Arc<ConfigSource>) {
    while let Some(state) = watch.upgrade().map(|watch| watch.state()) {
        match state.answer {
            Some(Ok(_)) if source.key.is_polled => source.protocol.wait_for_change().await,
            // One that is not refreshed is asked only until it has given its documents.
            Some(Ok(documents)) if !documents.is_empty() => return,
            _ => tokio::time::sleep(RETRY_INTERVAL).await,
        }
        if let Some(watch) = watch.upgrade()
            && watch.fetch().await
        {
            watch.has_changed.store(true, Ordering::Relaxed);
        }
    }
}
