//! `LocalResponseCache`

mod callers;
mod storing;
