//! Finds what a Spring project does in Java or Kotlin, since its files can load and leave that out.
//!
//! `sources` picks the files to read, `tokens` and `declarations` find their classes and beans, `findings` says what
//! each of those does in a gateway, and `check` reports the ones that the configuration has not replaced.

mod check;
mod declarations;
mod findings;
mod sources;
mod tokens;

pub use check::check_java;
pub use declarations::declarations;
pub(super) use findings::Scan;
pub use tokens::Language;
