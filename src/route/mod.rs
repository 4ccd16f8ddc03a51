//! From specs to an immutable table that finds and runs a request's route.

mod builder;
pub mod catalog;
mod compile;
mod description;
mod index;
mod located;
mod reference;
mod table;
mod target;

pub use compile::{Compiled, Rejected, Runtime, Startup, count, load, relocate};
pub use description::Description;
pub use reference::reference;
pub use table::{Route, Table};
