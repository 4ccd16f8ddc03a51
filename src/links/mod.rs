//! Short links: creating, redirecting, counting, and moving in and out.

mod cache;
mod codes;
mod counter;
mod create;
mod dates;
mod draft;
pub mod export;
mod follower;
pub mod import;
mod insert;
mod live;
mod loader;
mod lookup;
mod manage;
mod pages;
mod policy;
mod public;
pub mod qr;
mod redirect;
mod scanner;
mod service;
mod sketch;
pub mod stats;
mod tally;
mod target;
mod unwritten;
mod upkeep;
pub mod views;
mod visitor;

pub use create::{CreateSource, MAX_BODY_SIZE};
pub use draft::NewLink;
pub use manage::{Edit, Listing};
pub use policy::{Entrance, Policy};
pub use public::PublicApi;
pub use redirect::Redirect;
pub use service::{CacheSize, LinkService, Links};

fn no_link() -> crate::api_error::ApiError {
    crate::api_error::ApiError::not_found("there is no such link")
}
