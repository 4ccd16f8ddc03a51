//! Limiters, breakers and bans: pure algorithms that are given the time, and the stores that hold their state.

pub mod adaptive;
pub mod algorithm;
mod bans;
pub mod breaker;
mod budget;
mod clock;
mod entry;
mod fleet;
mod history;
mod lane;
mod limits;
mod memory;
mod offline;
mod protection;
mod script;
mod seen;
mod shared;
mod time_limit;

pub use bans::{Ban, Bans};
pub use budget::RetryBudget;
pub use clock::{Clock, Now, SystemClock};
pub use entry::{Decision, Store, Ticket};
pub use fleet::Event;
pub use history::{History, Refusals};
pub use limits::{LimitSettings, Limits, Reading};
pub use memory::Slot;
pub use protection::Protection;
pub use time_limit::run_within;
