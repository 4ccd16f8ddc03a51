//! Limiters, breakers and bans: pure algorithms that are given the time, and the stores that hold their state.

pub mod adaptive;
pub mod algorithm;
mod bans;
mod batcher;
pub mod breaker;
mod budget;
mod clock;
mod disk;
mod entry;
mod fleet;
mod heartbeat;
mod history;
mod limits;
mod memory;
mod monitor;
mod orders;
mod protection;
mod question;
mod saved_quotas;
mod script;
mod shared;
#[cfg(test)]
mod simulation;
mod time_limit;

pub use bans::{Ban, Bans};
pub use budget::RetryBudget;
pub use clock::{Clock, Now, SystemClock};
pub use entry::{Decision, Store, Ticket};
pub use history::{History, Refusals};
pub use limits::{LimitSettings, Limits, Reading};
pub use memory::Slot;
pub use orders::Event;
pub use protection::Protection;
pub use time_limit::run_within;
