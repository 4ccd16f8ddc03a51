//! What the gateways on one Redis tell each other: bans, forced breakers, resets, and how many they are.

pub mod orders;
pub mod sync;

pub use orders::FleetEvent;
