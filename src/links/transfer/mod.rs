//! Moving links in and out as CSV. What [`export`] writes, [`import`] reads back whole.

mod export;
pub mod import;
