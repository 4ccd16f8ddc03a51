//! The work in the background: lookups, registries and health checks.
//!
//! A task is *registered* while a file compiles, *started* (run once) when that file goes into use, and then
//! *repeated* until its last holder goes. So a file that is only checked, or is rejected, contacts nothing.

use std::sync::{Arc, Weak};
use std::time::Duration;

use async_trait::async_trait;
use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::sync::{Notify, OnceCell};
use tokio::time::{sleep, timeout};

use crate::retained::WeakList;

/// A start or a reload goes ahead after this long, with whatever has been found.
const WARM_UP_TIMEOUT: Duration = Duration::from_secs(3);
/// However often a task is woken, it waits this long between runs.
pub const MIN_INTERVAL: Duration = Duration::from_millis(500);

#[async_trait]
pub trait BackgroundTask: Send + Sync {
    fn schedule(&self) -> &Schedule;

    /// Whether requests should wait for its first run.
    fn is_awaited(&self) -> bool {
        true
    }

    /// Does the work once, and gives the delay until the next run.
    async fn run_once(self: Arc<Self>) -> Duration;
}

#[derive(Default)]
pub struct Schedule {
    first_run: OnceCell<()>,
    wake: Arc<Notify>,
}

impl Schedule {
    /// Brings the next run forward.
    pub fn wake(&self) {
        self.wake.notify_one();
    }
}

#[derive(Default)]
pub struct BackgroundTasks {
    registered: Mutex<WeakList<dyn BackgroundTask>>,
    /// Those that are not being repeated yet, each with the delay until its second run.
    started: Mutex<Vec<(Weak<dyn BackgroundTask>, Duration)>>,
    has_started: Notify,
}

impl BackgroundTasks {
    pub fn register(&self, task: Arc<dyn BackgroundTask>) {
        self.registered.lock().push(&task);
    }

    /// Returns once the task has had its first run.
    pub async fn start(&self, task: Arc<dyn BackgroundTask>) {
        let first_run = async || {
            let delay = task.clone().run_once().await;
            self.started.lock().push((Arc::downgrade(&task), delay));
            self.has_started.notify_one();
        };
        task.schedule().first_run.get_or_init(first_run).await;
    }

    pub async fn start_registered(self: &Arc<Self>) {
        let registered = std::mem::take(&mut *self.registered.lock());
        let mut awaited = Vec::new();
        for task in registered.all() {
            let tasks = self.clone();
            let is_awaited = task.is_awaited();
            let first_run = tokio::spawn(async move { tasks.start(task).await });
            if is_awaited {
                awaited.push(first_run);
            }
        }
        timeout(WARM_UP_TIMEOUT, join_all(awaited)).await.ok();
    }

    /// Repeats each task that has started, on this thread.
    pub async fn repeat_all(&self) {
        loop {
            for (task, delay) in std::mem::take(&mut *self.started.lock()) {
                tokio::spawn(repeat(task, delay));
            }
            self.has_started.notified().await;
        }
    }
}

async fn repeat(task: Weak<dyn BackgroundTask>, mut delay: Duration) {
    let Some(wake) = task.upgrade().map(|task| task.schedule().wake.clone()) else {
        return;
    };
    loop {
        sleep(delay.min(MIN_INTERVAL)).await;
        timeout(delay.saturating_sub(MIN_INTERVAL), wake.notified())
            .await
            .ok();
        let Some(task) = task.upgrade() else { return };
        delay = task.run_once().await;
    }
}
