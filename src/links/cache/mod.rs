//! Finding a link quickly, and keeping every copy of it right.

pub mod cached_link;
pub mod follower;
pub mod loader;
pub mod local;
mod lookup;
