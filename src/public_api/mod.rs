//! The APIs that a route can serve: `shortlink://api` and `id://api`.

pub use crate::ids::IdApi;
pub use crate::links::PublicApi as LinkApi;
