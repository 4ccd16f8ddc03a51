//! Caps retries at a share of the traffic, so that a failing backend is not buried under them.

use std::time::Instant;

use parking_lot::Mutex;

/// Retries a second that need no traffic behind them, for quiet routes.
const FREE_PER_SECOND: f64 = 10.0;
const MAX_SAVED: f64 = 100.0;

#[derive(Default)]
pub struct RetryBudget(Mutex<State>);

#[derive(Default)]
struct State {
    /// Below the full [`MAX_SAVED`].
    spent: f64,
    last_withdrawal: Option<Instant>,
}

impl RetryBudget {
    /// Each request earns `share` of a retry.
    pub fn deposit(&self, share: f64) {
        let state = &mut *self.0.lock();
        state.spent = (state.spent - share).max(0.0);
    }

    /// Returns whether there was a retry to take.
    pub fn withdraw(&self, now: Instant) -> bool {
        let state = &mut *self.0.lock();
        let last = state.last_withdrawal.unwrap_or(now);
        let elapsed = now.saturating_duration_since(last).as_secs_f64();
        state.last_withdrawal = Some(now);
        state.spent = (state.spent - elapsed * FREE_PER_SECOND).max(0.0);
        let is_covered = state.spent + 1.0 <= MAX_SAVED;
        if is_covered {
            state.spent += 1.0;
        }
        is_covered
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn when_every_request_fails_retries_settle_at_their_share() {
        let budget = RetryBudget::default();
        let now = Instant::now();
        let retries = (0..10_000).flat_map(|_| {
            budget.deposit(0.2);
            (0..3).filter(|_| budget.withdraw(now))
        });
        assert!((2000..=2100).contains(&retries.count()));
        assert!(budget.withdraw(now + std::time::Duration::from_millis(100)));
    }
}
