//! Follows one service in one registry, and keeps the last good list of its instances.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use futures_util::StreamExt;
use parking_lot::Mutex;

use super::{Member, Metadata, RETRY_INTERVAL, Registry, Snapshot};
use crate::retained::WeakList;
use crate::telemetry::OutageLog;
use crate::telemetry::metrics::DISCOVERY_ERRORS;
use crate::upstream::call::Host;
use crate::upstream::tasks::{BackgroundTask, Schedule};

/// How long instances outlast a registry that lists none. Eureka's clients report this often.
pub const EMPTY_GRACE_PERIOD: Duration = Duration::from_secs(30);
const MAX_CONCURRENT_LOOKUPS: usize = 64;

/// A service that takes its instances from a feed. During a reload a feed has two.
pub trait Follower: Send + Sync {
    fn on_change(&self, members: &[Member]);

    /// Whether every instance is ejected or down.
    fn has_only_failing_instances(&self) -> bool;
}

/// How the polls of a provider have been going.
#[derive(Default)]
pub struct PollState {
    pub schedule: Schedule,
    cursor: AtomicU64,
    error: Mutex<Option<String>>,
    outage: OutageLog,
    has_answered: AtomicBool,
}

impl PollState {
    /// After a failure it starts afresh.
    pub fn take_cursor(&self) -> u64 {
        self.cursor.swap(0, Relaxed)
    }

    /// Logs the start and the end of an outage.
    pub(super) fn note<T>(
        &self,
        snapshot: Result<Snapshot<T>, String>,
        registry: &Registry,
        subject: &str,
    ) -> Option<Snapshot<T>> {
        let kind = registry.kind;
        *self.error.lock() = snapshot.as_ref().err().cloned();
        match snapshot {
            Ok(snapshot) => {
                self.outage
                    .succeeded(format_args!("{kind} answers about {subject} again"));
                self.cursor.store(snapshot.cursor, Relaxed);
                log::debug!(
                    "{kind} lists {} for {subject}, and is asked again in {:?}",
                    snapshot.found.len(),
                    snapshot.delay
                );
                let is_first = !self.has_answered.swap(true, Relaxed);
                if is_first
                    && snapshot.found.is_empty()
                    && let Some(hint) = registry.provider.hint_when_empty()
                {
                    log::warn!("{kind} lists nothing for {subject}; {hint}");
                }
                Some(snapshot)
            }
            Err(error) => {
                self.outage.failed(format_args!(
                    "cannot get {subject} from {kind}, so the last list stays: {error}"
                ));
                log::debug!("asking {kind} about {subject} failed: {error}");
                DISCOVERY_ERRORS.with_label_values(&[kind]).inc();
                None
            }
        }
    }
}

pub struct Feed {
    registry: Arc<Registry>,
    service: String,
    /// The instances are called over TLS, whatever the registry says.
    is_tls: bool,
    poll: PollState,
    state: Mutex<FeedState>,
}

#[derive(Default)]
struct FeedState {
    members: Vec<Member>,
    /// Held so that their names stay resolved for a later follower.
    _hosts: Vec<Arc<Host>>,
    followers: WeakList<dyn Follower>,
    empty_since: Option<Instant>,
}

impl Feed {
    pub(super) fn new(registry: Arc<Registry>, service: &str, is_tls: bool) -> Self {
        Self {
            registry,
            service: service.to_owned(),
            is_tls,
            poll: PollState::default(),
            state: Mutex::default(),
        }
    }

    pub fn source(&self) -> &'static str {
        self.registry.kind
    }

    /// Why the last poll failed, if it did.
    pub fn error(&self) -> Option<String> {
        self.poll.error.lock().clone()
    }

    /// Why the instances in use may not be those that the service has.
    pub fn hint(&self) -> Option<String> {
        let source = self.source();
        if !self.poll.has_answered.load(Relaxed) {
            return Some(format!("{source} has not answered yet"));
        }
        let state = self.state.lock();
        if state.members.is_empty() {
            let hint = self.registry.provider.hint_when_empty()?;
            return Some(format!("{source} lists no instance; {hint}"));
        }
        state
            .empty_since
            .map(|_| format!("{source} lists no instance, so the last list stays for a while"))
    }

    pub(super) fn metadata(&self) -> Vec<Metadata> {
        Member::metadata_of(&self.state.lock().members)
    }

    /// `begin` gets the present list, before any change can reach the follower.
    pub fn add_follower(&self, follower: Arc<dyn Follower>, begin: impl FnOnce(&[Member])) {
        let mut state = self.state.lock();
        state.followers.push(&follower);
        begin(&state.members);
    }

    pub(super) fn has_members(&self) -> bool {
        !self.state.lock().members.is_empty()
    }

    /// How much longer the old instances stay in place of what was found. They do not once they all fail.
    fn grace_period_left(&self, found: &[Member]) -> Option<Duration> {
        let state = &mut *self.state.lock();
        if !found.is_empty() || state.members.is_empty() || !self.registry.provider.may_forget() {
            state.empty_since = None;
            return None;
        }
        let since = state.empty_since.get_or_insert_with(|| {
            log::warn!(
                "{} lists no instance of {}, so the last list stays for up to {EMPTY_GRACE_PERIOD:?}",
                self.source(),
                self.service
            );
            Instant::now()
        });
        let services = state.followers.all();
        let all_fail = !services.is_empty()
            && services
                .iter()
                .all(|service| service.has_only_failing_instances());
        EMPTY_GRACE_PERIOD
            .checked_sub(since.elapsed())
            .filter(|_| !all_fail)
    }

    /// Both lists are in the order of their addresses. Metadata is left out, since it may hold secrets.
    fn log_changes(&self, before: &[Member], after: &[Member]) {
        for (these, others, verb) in [(after, before, "joined"), (before, after, "left")] {
            for Member { address, .. } in these {
                let found = others.binary_search_by(|other| other.address.cmp(address));
                if found.is_err() {
                    log::debug!("{address} has {verb} {} in {}", self.service, self.source());
                }
            }
        }
    }

    fn publish(&self, members: Vec<Member>, hosts: Vec<Arc<Host>>) {
        let mut state = self.state.lock();
        for follower in state.followers.all() {
            follower.on_change(&members);
        }
        log::info!(
            "instances of {} in {}: {}",
            self.service,
            self.source(),
            members.len()
        );
        if log::log_enabled!(log::Level::Debug) {
            self.log_changes(&state.members, &members);
        }
        state.members = members;
        state._hosts = hosts;
        self.registry.state.note_change();
    }
}

#[async_trait]
impl BackgroundTask for Feed {
    fn schedule(&self) -> &Schedule {
        &self.poll.schedule
    }

    async fn run_once(self: Arc<Self>) -> Duration {
        let snapshot = self
            .registry
            .provider
            .members(&self.service, self.poll.take_cursor())
            .await;
        let Some(Snapshot {
            mut found, delay, ..
        }) = self.poll.note(snapshot, &self.registry, &self.service)
        else {
            return RETRY_INTERVAL;
        };
        if let Some(time_left) = self.grace_period_left(&found) {
            // The next poll must not wait for a change.
            self.poll.take_cursor();
            return delay.max(RETRY_INTERVAL).min(time_left);
        }
        for member in &mut found {
            member.address.is_tls |= self.is_tls;
        }
        found.sort_by(|a, b| a.address.cmp(&b.address));
        if found != self.state.lock().members {
            let lookups: Vec<_> = found
                .iter()
                .map(|member| self.registry.dialer.discovered_host(&member.address))
                .collect();
            let hosts = futures_util::stream::iter(lookups)
                .buffer_unordered(MAX_CONCURRENT_LOOKUPS)
                .collect()
                .await;
            // A large ring takes a while to build.
            tokio::task::spawn_blocking(move || self.publish(found, hosts))
                .await
                .ok();
        }
        delay
    }
}
