//! Rate limits, quotas and concurrency limits, for one gateway or for a fleet that shares a Redis.
//!
//! A limiter keeps a *bucket* for each key, such as each client, whatever its algorithm. A *node* is one gateway
//! process. [`Limits::take`] decides a request:
//!
//! 1. The node's own traffic goes through the algorithm in memory. If that alone is over the limit, the request is
//!    refused. With no Redis, this is all.
//! 2. A refusal that Redis gave in the last second refuses it, and a leased token admits it. Neither waits.
//! 3. Otherwise it waits for the key's next call to Redis.
//! 4. If Redis is down, the node's share of the limit decides, and Redis is charged later.
//!
//! | Module | Holds |
//! |---|---|
//! | `units`, `clock` | times and amounts |
//! | `algorithm` | the five algorithms, each with a twin in `lua/` |
//! | `decision` | what a request is told, and the ticket that gives its tokens back |
//! | `own_usage`, `spending` | a node's own count of a bucket; what it saves of a quota |
//! | `shared` | steps 2 to 4 for one bucket. **It opens with the journey of a leased token** |
//! | `entry`, `memory` | all that a node has of one bucket; all of its buckets, under a maximum size |
//! | `driver` | [`Limits`], and all the I/O: calls to Redis, timers and the heartbeat |
//! | `history`, `recent` | how often each key was refused; some of the refused requests |
//! | `simulation` | takes the driver's place in tests, to run whole fleets on a simulated clock |
//!
//! Each uses only those above it, and those above `driver` do no I/O.

pub mod algorithm;
mod clock;
mod decision;
mod driver;
mod entry;
mod history;
mod memory;
mod own_usage;
mod recent;
mod shared;
#[cfg(test)]
mod simulation;
mod spending;
mod units;

pub use clock::{Clock, Now, SystemClock};
pub use decision::{DecidedBy, Decision, Ticket};
pub use driver::{
    HEARTBEAT_INTERVAL, Heartbeats, ImportedQuotas, LimitSettings, Limits, Reading, SavedQuota,
};
pub use history::{History, HistoryRows, Refusals};
pub use memory::BucketId;
pub use recent::{RecentRefusals, RefusedCaller, RefusedRequest};
pub use shared::WriteBack;
pub use units::{Amount, Micros};
