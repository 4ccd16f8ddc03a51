//! From specs to an immutable table that finds and runs a request's route.

pub mod catalog;
mod compile;
mod index;
mod table;
mod target;

pub use compile::{Compiled, Rejected, Runtime, Startup, count, load};
pub use table::{Description, Route, Table};
