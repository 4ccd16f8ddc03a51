//! Gives a gateway a file and requests, and compares what comes of them with what Spring Cloud Gateway did.
//!
//! A difference passes only as a row of `docs/spring-differences.md`, in one of two ways:
//!
//! - A rule in `rules.rs` undoes exactly what its row describes, and the rest must then be equal. Rules are for
//!   differences that show in most exchanges, such as the request ID.
//! - A written request names the row in `differs`, and the record holds the very lines that differ.

pub mod bench;
pub mod corpus;
pub mod message;
pub mod record;
pub mod rules;

use std::path::{Path, PathBuf};

/// The folders of `corpus/`. Each has settings of its own, and so takes one start of a gateway.
pub const SUITES: [&str; 4] = ["plain", "proxied", "tuned", "versioned"];

pub fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}
