//! The work in the background: lookups, registries and health checks. A chore ends when its last holder goes.

use std::sync::{Arc, Weak};
use std::time::Duration;

use async_trait::async_trait;
use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::sync::{Notify, OnceCell};
use tokio::time::{sleep, timeout};

/// A start or a reload goes ahead after this long, with whatever has been found.
const LONGEST_WARM_UP: Duration = Duration::from_secs(3);
/// However often a chore is hurried, it rests this long between rounds.
pub const SHORTEST_REST: Duration = Duration::from_millis(500);

#[async_trait]
pub trait Chore: Send + Sync {
    fn schedule(&self) -> &Schedule;

    /// Whether requests should wait for its first round.
    fn is_awaited(&self) -> bool {
        true
    }

    /// Does one round, and says how long to rest before the next.
    async fn round(self: Arc<Self>) -> Duration;
}

#[derive(Default)]
pub struct Schedule {
    first_round: OnceCell<()>,
    hurry: Arc<Notify>,
}

impl Schedule {
    /// Brings the next round forward.
    pub fn hurry(&self) {
        self.hurry.notify_one();
    }
}

#[derive(Default)]
pub struct Chores {
    /// Those of a file that has been compiled. They wait, since it may only be checked, or be rejected.
    enlisted: Mutex<Vec<Weak<dyn Chore>>>,
    /// Those that have had their first round, each with its rest.
    begun: Mutex<Vec<(Weak<dyn Chore>, Duration)>>,
    has_begun: Notify,
}

impl Chores {
    pub fn enlist(&self, chore: &Arc<impl Chore + 'static>) {
        let mut enlisted = self.enlisted.lock();
        if enlisted.len() == enlisted.capacity() {
            enlisted.retain(|chore| chore.strong_count() > 0);
        }
        enlisted.push(Arc::downgrade(chore) as _);
    }

    /// Returns once the chore has had its first round.
    pub async fn begin(&self, chore: Arc<dyn Chore>) {
        let first_round = async || {
            let rest = chore.clone().round().await;
            self.begun.lock().push((Arc::downgrade(&chore), rest));
            self.has_begun.notify_one();
        };
        chore.schedule().first_round.get_or_init(first_round).await;
    }

    pub async fn begin_enlisted(self: &Arc<Self>) {
        let enlisted = std::mem::take(&mut *self.enlisted.lock());
        let begin = |chore: Arc<dyn Chore>| {
            let (chores, is_awaited) = (self.clone(), chore.is_awaited());
            let task = tokio::spawn(async move { chores.begin(chore).await });
            is_awaited.then_some(task)
        };
        timeout(LONGEST_WARM_UP, join_all(enlisted.iter().filter_map(Weak::upgrade).filter_map(begin))).await.ok();
    }

    /// Repeats each chore that has begun, on this thread.
    pub async fn repeat_all(&self) {
        loop {
            for (chore, rest) in std::mem::take(&mut *self.begun.lock()) {
                tokio::spawn(repeat(chore, rest));
            }
            self.has_begun.notified().await;
        }
    }
}

async fn repeat(chore: Weak<dyn Chore>, mut rest: Duration) -> Option<()> {
    let hurry = chore.upgrade()?.schedule().hurry.clone();
    loop {
        sleep(rest.min(SHORTEST_REST)).await;
        timeout(rest.saturating_sub(SHORTEST_REST), hurry.notified()).await.ok();
        rest = chore.upgrade()?.round().await;
    }
}
