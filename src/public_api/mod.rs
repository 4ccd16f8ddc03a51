//! The APIs that a route can serve: `shortlink://api` and `id://api`. The admin API has the same calls, and more.

pub mod ids;
pub mod links;

pub use self::ids::IdApi;
pub use self::links::LinkApi;
