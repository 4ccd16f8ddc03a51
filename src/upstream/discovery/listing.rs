//! Follows every service of a registry, for the discovery locator.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::future::join_all;
use parking_lot::Mutex;

use super::feed::{Progress, REST_AFTER_FAILURE};
use super::{Feed, Look, Metadata, Registry};
use crate::config::Locator;
use crate::upstream::chores::{Chore, Schedule};

const MOST_SERVICES: usize = 2_000;

pub struct Listing {
    registry: Arc<Registry>,
    progress: Progress,
    feeds: Mutex<BTreeMap<String, Arc<Feed>>>,
}

impl Listing {
    pub(in crate::upstream) fn of(registry: &Arc<Registry>) -> Arc<Self> {
        let instances = &registry.dialer.instances;
        let make = || Self { registry: registry.clone(), progress: Progress::default(), feeds: Mutex::default() };
        let listing = instances.listings.get_or_insert_with(registry.fingerprint, make);
        instances.chores.enlist(&listing);
        listing
    }

    /// Each service, with the metadata of each of its instances.
    pub fn services(&self) -> Vec<(String, Vec<Metadata>)> {
        self.feeds.lock().iter().map(|(name, feed)| (name.clone(), feed.metadata())).collect()
    }

    async fn names(&self) -> Result<Look<String>, String> {
        let mut look = self.registry.source.names(self.progress.take_cursor()).await?;
        look.found.retain(|name| Locator::is_plain_name(name));
        if look.found.len() > MOST_SERVICES { Err(format!("it lists over {MOST_SERVICES}")) } else { Ok(look) }
    }
}

#[async_trait]
impl Chore for Listing {
    fn schedule(&self) -> &Schedule {
        &self.progress.schedule
    }

    async fn round(self: Arc<Self>) -> Duration {
        let Some(look) = self.progress.note(self.names().await, self.registry.kind, "the services") else {
            return REST_AFTER_FAILURE;
        };
        let feeds: BTreeMap<_, _> =
            look.found.iter().map(|name| (name.clone(), self.registry.feed(name, false))).collect();
        let instances = &self.registry.dialer.instances;
        if !std::mem::replace(&mut *self.feeds.lock(), feeds.clone()).keys().eq(feeds.keys()) {
            instances.note_change();
        }
        join_all(feeds.into_values().map(|feed| instances.chores.begin(feed))).await;
        look.rest
    }
}
