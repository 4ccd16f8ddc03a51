//! A fleet through outages and lost data, on a simulated clock.
//!
//! The decisions are the real code's: [`Entry`](super::entry::Entry), [`MasterMonitor`](super::driver::monitor::MasterMonitor) and
//! [`FleetSize`](crate::fleet::size::FleetSize). Only what does I/O is simulated: the network, the timers, the disk and
//! Redis, whose answers a test compares with those of the real scripts.
//!
//! A failure names its seed. To replay it, with each event printed:
//!
//! ```sh
//! SEED=1234 cargo test --lib limit::simulation::tests::NAME -- --nocapture
//! ```
//!
//! `SEEDS=100000` runs more than the usual number.

mod bounds;
mod conformance;
mod gateway;
mod lease_example;
mod outcome;
mod redis;
mod scenario;
mod tests;
mod world;
