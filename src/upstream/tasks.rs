//! The work in the background: lookups, registries and health checks. A chore ends when its last holder goes.

use std::sync::{Arc, Weak};
use std::time::Duration;

use async_trait::async_trait;
use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::sync::{Notify, OnceCell};
use tokio::time::{sleep, timeout};

/// A start or a reload goes ahead after this long, with whatever has been found.
const WARM_UP_TIMEOUT: Duration = Duration::from_secs(3);
/// However often a chore is hurried, it rests this long between rounds.
pub const MIN_INTERVAL: Duration = Duration::from_millis(500);

#[async_trait]
pub trait BackgroundTask: Send + Sync {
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
    wake: Arc<Notify>,
}

impl Schedule {
    /// Brings the next round forward.
    pub fn wake(&self) {
        self.wake.notify_one();
    }
}

#[derive(Default)]
pub struct BackgroundTasks {
    /// Those of a file that has been compiled. They wait, since it may only be checked, or be rejected.
    enlisted: Mutex<Vec<Weak<dyn BackgroundTask>>>,
    /// Those that have had their first round, each with its rest.
    begun: Mutex<Vec<(Weak<dyn BackgroundTask>, Duration)>>,
    has_begun: Notify,
}

impl BackgroundTasks {
    pub fn register(&self, task: &Arc<impl BackgroundTask + 'static>) {
        let mut enlisted = self.enlisted.lock();
        if enlisted.len() == enlisted.capacity() {
            enlisted.retain(|task| task.strong_count() > 0);
        }
        enlisted.push(Arc::downgrade(task) as _);
    }

    /// Returns once the chore has had its first round.
    pub async fn begin(&self, task: Arc<dyn BackgroundTask>) {
        let first_round = async || {
            let rest = task.clone().round().await;
            self.begun.lock().push((Arc::downgrade(&task), rest));
            self.has_begun.notify_one();
        };
        task.schedule().first_round.get_or_init(first_round).await;
    }

    pub async fn begin_enlisted(self: &Arc<Self>) {
        let enlisted = std::mem::take(&mut *self.enlisted.lock());
        let begin = |task: Arc<dyn BackgroundTask>| {
            let tasks = self.clone();
            let is_awaited = task.is_awaited();
            let task = tokio::spawn(async move { tasks.begin(task).await });
            is_awaited.then_some(task)
        };
        timeout(
            WARM_UP_TIMEOUT,
            join_all(enlisted.iter().filter_map(Weak::upgrade).filter_map(begin)),
        )
        .await
        .ok();
    }

    /// Repeats each chore that has begun, on this thread.
    pub async fn repeat_all(&self) {
        loop {
            for (task, rest) in std::mem::take(&mut *self.begun.lock()) {
                tokio::spawn(repeat(task, rest));
            }
            self.has_begun.notified().await;
        }
    }
}

async fn repeat(task: Weak<dyn BackgroundTask>, mut rest: Duration) -> Option<()> {
    let wake = task.upgrade()?.schedule().wake.clone();
    loop {
        sleep(rest.min(MIN_INTERVAL)).await;
        timeout(rest.saturating_sub(MIN_INTERVAL), wake.notified())
            .await
            .ok();
        rest = task.upgrade()?.round().await;
    }
}
