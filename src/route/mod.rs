//! From specs to an immutable table that finds and runs a request's route.

mod builder;
pub mod catalog;
mod compile;
mod description;
mod index;
mod located;
mod lost;
mod reference;
mod runtime;
mod table;
mod target;

pub use compile::{Compiled, Rejected, count, load};
pub use description::Description;
pub use lost::why_shadowed;
pub use reference::{json_schema, reference};
pub use runtime::{Runtime, Startup};
pub use table::{Route, Table};
