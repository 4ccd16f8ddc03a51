//! Short links: creating, redirecting, counting, and moving in and out.

mod cache;
mod codes;
mod counter;
mod create;
mod dates;
mod draft;
mod error;
pub mod export;
pub mod import;
mod manage;
mod pages;
mod policy;
mod public;
pub mod qr;
mod redirect;
mod service;
mod sketch;
pub mod stats;
mod tally;
mod target;
mod visitor;

pub use create::{Door, LARGEST_BODY};
pub use error::LinkError;
pub use manage::{Edit, Listing};
pub use policy::{Entrance, Policy};
pub use public::PublicApi;
pub use redirect::Redirect;
pub use service::{LinkService, Links, StoreSettings};
