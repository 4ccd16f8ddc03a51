//! Follows every service of a registry, for the discovery locator.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use futures_util::future::join_all;
use parking_lot::Mutex;

use super::feed::{KEPT_WHEN_EMPTY, Progress, REST_AFTER_FAILURE};
use super::{Feed, Look, Metadata, Registry};
use crate::config::Locator;
use crate::upstream::tasks::{BackgroundTask, Schedule};

const MAX_SERVICES: usize = 2_000;

pub struct Listing {
    registry: Arc<Registry>,
    progress: Progress,
    feeds: Mutex<BTreeMap<String, Arc<Feed>>>,
    /// Since when each service that is still followed has not been listed.
    unlisted: Mutex<BTreeMap<String, Instant>>,
}

impl Listing {
    pub(in crate::upstream) fn of(registry: &Arc<Registry>) -> Arc<Self> {
        let instances = &registry.dialer.instances;
        let make = || Self {
            registry: registry.clone(),
            progress: Progress::default(),
            feeds: Mutex::default(),
            unlisted: Mutex::default(),
        };
        let listing = instances
            .listings
            .get_or_insert_with(registry.fingerprint, make);
        instances.tasks.register(&listing);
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
            if !feeds.contains_key(name) && feed.has_members() && since.elapsed() < KEPT_WHEN_EMPTY
            {
                unlisted.insert(name.clone(), since);
                feeds.insert(name.clone(), feed.clone());
            }
        }
        feeds
    }

    async fn names(&self) -> Result<Look<String>, String> {
        let mut look = self
            .registry
            .source
            .names(self.progress.take_cursor())
            .await?;
        look.found.retain(|name| Locator::is_plain_name(name));
        if look.found.len() > MAX_SERVICES {
            Err(format!("it lists over {MAX_SERVICES}"))
        } else {
            Ok(look)
        }
    }
}

#[async_trait]
impl BackgroundTask for Listing {
    fn schedule(&self) -> &Schedule {
        &self.progress.schedule
    }

    async fn round(self: Arc<Self>) -> Duration {
        let Some(look) = self
            .progress
            .note(self.names().await, self.registry.kind, "the services")
        else {
            return REST_AFTER_FAILURE;
        };
        let feeds = self.feeds_for(&look.found);
        let instances = &self.registry.dialer.instances;
        if !std::mem::replace(&mut *self.feeds.lock(), feeds.clone())
            .keys()
            .eq(feeds.keys())
        {
            instances.note_change();
        }
        join_all(feeds.into_values().map(|feed| instances.tasks.begin(feed))).await;
        look.rest
    }
}
