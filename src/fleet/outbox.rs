//! Events wait here until Redis has them.

use std::collections::VecDeque;
use std::sync::Arc;

use ahash::AHashSet;
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};

use super::event::{FleetEvent, VersionedEvent};
use crate::bans::Bans;
use crate::limit::BucketId;

/// There is room to write every event back, besides what was waiting.
const MAX_WAITING: usize = 3 * Bans::MAX;

#[derive(Default)]
pub struct Outbox {
    waiting: Mutex<VecDeque<Outgoing>>,
    /// Notified when there is something to send.
    pub wake: Notify,
    sent: watch::Sender<()>,
}

#[derive(Clone)]
pub struct Outgoing {
    pub versioned: Arc<VersionedEvent>,
    /// A reset empties its bucket in Redis when it is published, and not when it is written back.
    is_new: bool,
}

impl Outgoing {
    pub fn bucket_to_reset(&self) -> Option<&BucketId> {
        match &self.versioned.event {
            FleetEvent::Reset(bucket) if self.is_new => Some(bucket),
            _ => None,
        }
    }
}

impl Outbox {
    pub fn publish(&self, versioned: Arc<VersionedEvent>) {
        self.push(Outgoing {
            versioned,
            is_new: true,
        });
    }

    pub fn write_back(&self, versioned: Arc<VersionedEvent>) {
        self.push(Outgoing {
            versioned,
            is_new: false,
        });
    }

    fn push(&self, outgoing: Outgoing) {
        let mut waiting = self.waiting.lock();
        if waiting.len() < MAX_WAITING {
            waiting.push_back(outgoing);
        }
        self.wake.notify_one();
    }

    /// Up to `count` of the oldest. They stay until [`Self::remove_oldest`].
    pub fn oldest(&self, count: usize) -> Vec<Outgoing> {
        self.waiting.lock().iter().take(count).cloned().collect()
    }

    /// Those of them that were `postponed` go to the back.
    pub fn remove_oldest(&self, count: usize, postponed: Vec<Outgoing>) {
        let mut waiting = self.waiting.lock();
        waiting.drain(..count);
        let has_sent_any = postponed.len() < count;
        if has_sent_any && !waiting.is_empty() {
            self.wake.notify_one();
        }
        waiting.extend(postponed);
    }

    /// Has those who wait in [`Self::emptied`] look again.
    pub fn notify_sent(&self) {
        self.sent.send_replace(());
    }

    pub async fn emptied(&self) {
        let mut sent = self.sent.subscribe();
        sent.wait_for(|()| self.waiting.lock().is_empty())
            .await
            .ok();
    }

    /// Whether nothing waits, or only resets that may be held up by a master that is down.
    pub fn has_only_resets(&self) -> bool {
        let waiting = self.waiting.lock();
        waiting.iter().all(|each| each.bucket_to_reset().is_some())
    }

    pub fn ids(&self) -> AHashSet<String> {
        let waiting = self.waiting.lock();
        waiting
            .iter()
            .filter_map(|each| each.versioned.event.id())
            .collect()
    }
}
