//! Follows every service of a registry, for the discovery locator.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use futures_util::future::join_all;
use parking_lot::Mutex;

use super::feed::{EMPTY_GRACE_PERIOD, Feed, PollState};
use super::{Metadata, RETRY_INTERVAL, Registry, Snapshot};
use crate::config::Locator;
use crate::upstream::tasks::{BackgroundTask, Schedule};

const MAX_SERVICES: usize = 2_000;

pub struct Listing {
    registry: Arc<Registry>,
    poll: PollState,
    feeds: Mutex<BTreeMap<String, Arc<Feed>>>,
    /// Since when each service that is still followed has not been listed.
    unlisted: Mutex<BTreeMap<String, Instant>>,
}

impl Listing {
    pub(in crate::upstream) fn of(registry: &Arc<Registry>) -> Arc<Self> {
        let make = || Self {
            registry: registry.clone(),
            poll: PollState::default(),
            feeds: Mutex::default(),
            unlisted: Mutex::default(),
        };
        let listing = registry
            .state
            .listings
            .get_or_insert_with(registry.fingerprint, make);
        registry.dialer.register_task(listing.clone());
        listing
    }

    /// Each service, with the metadata of each of its instances.
    pub fn services(&self) -> Vec<(String, Vec<Metadata>)> {
        self.feeds
            .lock()
            .iter()
            .map(|(name, feed)| (name.clone(), feed.metadata()))
            .collect()
    }

    /// The feeds of the listed services, and of those that the registry may only have forgotten.
    fn feeds_for(&self, listed: &[String]) -> BTreeMap<String, Arc<Feed>> {
        let mut feeds: BTreeMap<_, _> = listed
            .iter()
            .map(|name| (name.clone(), self.registry.feed(name, false)))
            .collect();
        let mut unlisted = self.unlisted.lock();
        let earlier = std::mem::take(&mut *unlisted);
        for (name, feed) in &*self.feeds.lock() {
            let since = earlier.get(name).copied().unwrap_or_else(Instant::now);
            if !feeds.contains_key(name)
                && feed.has_members()
                && since.elapsed() < EMPTY_GRACE_PERIOD
            {
                unlisted.insert(name.clone(), since);
                feeds.insert(name.clone(), feed.clone());
            }
        }
        feeds
    }

    async fn names(&self) -> Result<Snapshot<String>, String> {
        let mut snapshot = self
            .registry
            .provider
            .names(self.poll.take_cursor())
            .await?;
        snapshot.found.retain(|name| Locator::is_plain_name(name));
        if snapshot.found.len() > MAX_SERVICES {
            Err(format!("it lists over {MAX_SERVICES}"))
        } else {
            Ok(snapshot)
        }
    }
}

#[async_trait]
impl BackgroundTask for Listing {
    fn schedule(&self) -> &Schedule {
        &self.poll.schedule
    }

    async fn run_once(self: Arc<Self>) -> Duration {
        let Some(snapshot) = self
            .poll
            .note(self.names().await, &self.registry, "the services")
        else {
            return RETRY_INTERVAL;
        };
        let feeds = self.feeds_for(&snapshot.found);
        let earlier = std::mem::replace(&mut *self.feeds.lock(), feeds.clone());
        if !earlier.keys().eq(feeds.keys()) {
            self.registry.state.note_change();
        }
        let dialer = &self.registry.dialer;
        join_all(feeds.into_values().map(|feed| dialer.start_task(feed))).await;
        snapshot.delay
    }
}
