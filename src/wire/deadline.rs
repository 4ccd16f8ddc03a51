//! One timer for all the waits of a connection.

use std::pin::Pin;
use std::task::Context;
use std::time::{Duration, Instant};

use tokio::time::Sleep;

/// Deadlines mostly move later, so the timer is left running and is only moved when it fires too soon.
#[derive(Default)]
pub struct Deadline(Option<Pin<Box<Sleep>>>);

impl Deadline {
    /// Whether `deadline` has passed. If it has not, the task is woken by then.
    pub fn has_passed(&mut self, deadline: Instant, cx: &mut Context<'_>) -> bool {
        let deadline = tokio::time::Instant::from_std(deadline);
        let timer = self
            .0
            .get_or_insert_with(|| Box::pin(tokio::time::sleep_until(deadline)));
        if deadline < timer.deadline() {
            timer.as_mut().reset(deadline);
        }
        while timer.as_mut().poll(cx).is_ready() {
            if timer.deadline() >= deadline {
                return true;
            }
            timer.as_mut().reset(deadline);
        }
        false
    }
}

/// A limit on the time between two steps of progress.
#[derive(Default)]
pub struct Stall {
    since: Option<(u64, Instant)>,
}

impl Stall {
    /// When `progress` first had its present value.
    pub fn began(&mut self, progress: u64) -> Instant {
        match self.since {
            Some((seen, since)) if seen == progress => since,
            _ => self.since.insert((progress, Instant::now())).1,
        }
    }
}

/// A [`Stall`] with a timer of its own, for a body that cannot use its connection's.
pub struct StallTimer {
    timeout: Duration,
    stall: Stall,
    deadline: Deadline,
}

impl StallTimer {
    pub fn new(timeout: Duration) -> Self {
        Self {
            timeout,
            stall: Stall::default(),
            deadline: Deadline::default(),
        }
    }

    /// Whether `progress` has stood still for the whole timeout. If not, the task is woken by then.
    pub fn has_expired(&mut self, progress: u64, cx: &mut Context<'_>) -> bool {
        self.deadline
            .has_passed(self.stall.began(progress) + self.timeout, cx)
    }
}
