//! Follows one service in one source, and keeps the last good list of its instances.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use futures_util::StreamExt;
use parking_lot::Mutex;

use super::{Look, Member, Metadata, Registry};
use crate::telemetry::metrics::DISCOVERY_ERRORS;
use crate::upstream::Service;
use crate::upstream::host::Host;
use crate::upstream::tasks::{BackgroundTask, Schedule};

pub const REST_AFTER_FAILURE: Duration = Duration::from_secs(2);
/// How long instances outlast a registry that lists none. Eureka's clients report this often.
pub const KEPT_WHEN_EMPTY: Duration = Duration::from_secs(30);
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
    pub(super) fn note<T>(
        &self,
        look: Result<Look<T>, String>,
        kind: &str,
        subject: &str,
    ) -> Option<Look<T>> {
        let was_failing =
            std::mem::replace(&mut *self.error.lock(), look.as_ref().err().cloned()).is_some();
        match &look {
            Ok(_) if was_failing => log::info!("{kind} answers about {subject} again"),
            Err(error) if !was_failing => {
                log::warn!("cannot get {subject} from {kind}, so the last list stays: {error}")
            }
            _ => {}
        }
        let look = look
            .inspect_err(|_| DISCOVERY_ERRORS.with_label_values(&[kind]).inc())
            .ok()?;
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
    empty_since: Option<Instant>,
}

impl Feed {
    pub(super) fn new(registry: Arc<Registry>, service: &str, is_tls: bool) -> Self {
        Self {
            registry,
            service: service.to_owned(),
            is_tls,
            progress: Progress::default(),
            state: Mutex::default(),
        }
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
        state
            .followers
            .retain(|follower| follower.strong_count() > 0);
        state.followers.push(Arc::downgrade(service));
        service.seat(&state.members);
    }

    pub(super) fn has_members(&self) -> bool {
        !self.state.lock().members.is_empty()
    }

    /// How much longer the old instances stay in place of what was found. They do not once they all fail.
    fn reprieve(&self, found: &[Member]) -> Option<Duration> {
        let state = &mut *self.state.lock();
        if !found.is_empty() || state.members.is_empty() || !self.registry.source.may_forget() {
            state.empty_since = None;
            return None;
        }
        let since = state.empty_since.get_or_insert_with(|| {
            log::warn!(
                "{} lists no instance of {}, so the last list stays for up to {KEPT_WHEN_EMPTY:?}",
                self.source(),
                self.service
            );
            Instant::now()
        });
        let services: Vec<_> = state.followers.iter().filter_map(Weak::upgrade).collect();
        let all_fail = !services.is_empty()
            && services
                .iter()
                .all(|service| service.has_only_failing_instances());
        KEPT_WHEN_EMPTY
            .checked_sub(since.elapsed())
            .filter(|_| !all_fail)
    }

    fn publish(&self, members: Vec<Member>, hosts: Vec<Arc<Host>>) {
        let mut state = self.state.lock();
        for service in state.followers.iter().filter_map(Weak::upgrade) {
            service.seat(&members);
            service.count_instances();
            service.checks.wake();
        }
        log::info!(
            "instances of {} in {}: {}",
            self.service,
            self.source(),
            members.len()
        );
        (state.members, state._hosts) = (members, hosts);
        self.registry.dialer.instances.note_change();
    }
}

#[async_trait]
impl BackgroundTask for Feed {
    fn schedule(&self) -> &Schedule {
        &self.progress.schedule
    }

    async fn round(self: Arc<Self>) -> Duration {
        let look = self
            .registry
            .source
            .members(&self.service, self.progress.take_cursor())
            .await;
        let Some(Look {
            mut found, rest, ..
        }) = self.progress.note(look, self.source(), &self.service)
        else {
            return REST_AFTER_FAILURE;
        };
        if let Some(time_left) = self.reprieve(&found) {
            // The next look must not wait for a change.
            self.progress.take_cursor();
            return rest.max(REST_AFTER_FAILURE).min(time_left);
        }
        found
            .iter_mut()
            .for_each(|member| member.address.is_tls |= self.is_tls);
        found.sort_by(|a, b| a.address.cmp(&b.address));
        if found != self.state.lock().members {
            let lookups: Vec<_> = found
                .iter()
                .map(|member| self.registry.dialer.found_host(&member.address))
                .collect();
            let hosts = futures_util::stream::iter(lookups)
                .buffer_unordered(LOOKUPS_AT_ONCE)
                .collect()
                .await;
            // A large ring takes a while to build.
            tokio::task::spawn_blocking(move || self.publish(found, hosts))
                .await
                .ok();
        }
        rest
    }
}
