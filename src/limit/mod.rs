//! Rate limits, quotas and concurrency limits: pure algorithms that are given the time, and the stores of their state.

pub mod algorithm;
mod clock;
pub(crate) mod driver;
mod entry;
mod history;
mod memory;
mod shared;
#[cfg(test)]
mod simulation;

pub use clock::{Clock, Now, SystemClock};
pub use driver::{LimitSettings, Limits, Reading};
pub use entry::{Decision, LimitStore, Ticket};
pub use history::{History, Refusals};
pub use memory::BucketId;
pub use shared::WriteBack;

pub use crate::protection::Protection;
