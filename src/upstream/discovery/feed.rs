//! Follows one service in one source, and keeps the last good list of its instances.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::Duration;

use async_trait::async_trait;
use futures_util::StreamExt;
use parking_lot::Mutex;

use super::{Look, Member, Metadata, Registry};
use crate::telemetry::metrics::DISCOVERY_ERRORS;
use crate::upstream::Service;
use crate::upstream::chores::{Chore, Schedule};
use crate::upstream::host::Host;

pub const REST_AFTER_FAILURE: Duration = Duration::from_secs(2);
const LOOKUPS_AT_ONCE: usize = 64;

/// How the looks at a source have been going.
#[derive(Default)]
pub struct Progress {
    pub schedule: Schedule,
    cursor: AtomicU64,
    error: Mutex<Option<String>>,
}

impl Progress {
    /// After a failure it starts afresh.
    pub fn take_cursor(&self) -> u64 {
        self.cursor.swap(0, Relaxed)
    }

    /// Logs the start and the end of an outage.
    pub(super) fn note<T>(&self, look: Result<Look<T>, String>, kind: &str, subject: &str) -> Option<Look<T>> {
        let was_failing = std::mem::replace(&mut *self.error.lock(), look.as_ref().err().cloned()).is_some();
        match &look {
            Ok(_) if was_failing => log::info!("{kind} answers about {subject} again"),
            Err(error) if !was_failing => {
                log::warn!("cannot get {subject} from {kind}, so the last list stays: {error}")
            }
            _ => {}
        }
        let look = look.inspect_err(|_| DISCOVERY_ERRORS.with_label_values(&[kind]).inc()).ok()?;
        self.cursor.store(look.cursor, Relaxed);
        Some(look)
    }
}

pub struct Feed {
    registry: Arc<Registry>,
    service: String,
    /// The instances are called over TLS, whatever the source says.
    is_tls: bool,
    progress: Progress,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    members: Vec<Member>,
    /// Held so that their names stay resolved for a later follower.
    _hosts: Vec<Arc<Host>>,
    followers: Vec<Weak<Service>>,
}

impl Feed {
    pub(super) fn new(registry: Arc<Registry>, service: &str, is_tls: bool) -> Self {
        Self { registry, service: service.to_owned(), is_tls, progress: Progress::default(), state: Mutex::default() }
    }

    pub fn source(&self) -> &'static str {
        self.registry.kind
    }

    /// Why the last look failed, if it did.
    pub fn error(&self) -> Option<String> {
        self.progress.error.lock().clone()
    }

    pub(super) fn metadata(&self) -> Vec<Metadata> {
        Member::metadata_of(&self.state.lock().members)
    }

    pub fn add_follower(&self, service: &Arc<Service>) {
        let mut state = self.state.lock();
        state.followers.retain(|follower| follower.strong_count() > 0);
        state.followers.push(Arc::downgrade(service));
        service.seat(&state.members);
    }

    fn publish(&self, members: Vec<Member>, hosts: Vec<Arc<Host>>) {
        let mut state = self.state.lock();
        for service in state.followers.iter().filter_map(Weak::upgrade) {
            service.seat(&members);
            service.count_instances();
            service.checks.hurry();
        }
        log::info!("instances of {} in {}: {}", self.service, self.source(), members.len());
        (state.members, state._hosts) = (members, hosts);
        self.registry.dialer.instances.note_change();
    }
}

#[async_trait]
impl Chore for Feed {
    fn schedule(&self) -> &Schedule {
        &self.progress.schedule
    }

    async fn round(self: Arc<Self>) -> Duration {
        let look = self.registry.source.members(&self.service, self.progress.take_cursor()).await;
        let Some(Look { mut found, rest, .. }) = self.progress.note(look, self.source(), &self.service) else {
            return REST_AFTER_FAILURE;
        };
        found.iter_mut().for_each(|member| member.address.is_tls |= self.is_tls);
        found.sort_by(|a, b| a.address.cmp(&b.address));
        if found != self.state.lock().members {
            let lookups: Vec<_> = found.iter().map(|member| self.registry.dialer.found_host(&member.address)).collect();
            let hosts = futures_util::stream::iter(lookups).buffer_unordered(LOOKUPS_AT_ONCE).collect().await;
            // A large ring takes a while to build.
            tokio::task::spawn_blocking(move || self.publish(found, hosts)).await.ok();
        }
        rest
    }
}
