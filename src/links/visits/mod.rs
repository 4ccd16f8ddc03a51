//! Counting visits, and reporting on them.
//!
//! A redirect works out who the [`visitor`] is and hands an event to the store's counter. Every few seconds that adds
//! its [`batch`] of events to the stored [`tally`] of each link and day, in which a [`sketch`] counts distinct visitors.
//! [`stats`] adds tallies up for reports, as [`campaign`] does for a tag. [`comparison`] judges an A/B test, and [`cleanup`] rolls old days into months.

mod batch;
mod campaign;
pub mod cleanup;
pub mod comparison;
mod sketch;
pub mod stats;
pub mod tally;
pub mod visitor;

pub use self::batch::{Details, Event};
