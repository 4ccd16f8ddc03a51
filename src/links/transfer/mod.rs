//! Moving links in and out as sheets. What [`export`] writes, [`import`] reads back whole.

mod export;
pub mod import;
