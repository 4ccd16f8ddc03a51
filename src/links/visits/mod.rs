//! Counting visits, and reporting on them.
//!
//! A redirect works out who the [`visitor`] is and hands an event to the [`counter`]. Every few seconds the counter adds
//! its [`batch`] of events to the stored [`tally`] of each link and day, in which a [`sketch`] counts distinct visitors.
//! What the database cannot take before a stop waits on disk, in [`unwritten`]. [`stats`] adds tallies up for reports,
//! and [`cleanup`] rolls old days into months.

mod batch;
pub mod cleanup;
pub mod counter;
mod sketch;
pub mod stats;
pub mod tally;
mod unwritten;
pub mod visitor;

pub use self::batch::{Details, Event};
