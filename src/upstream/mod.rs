//! The backends: their addresses, the choice among them, and what a proxied request carries.

mod forwarding;
mod instance;
mod proxy;
mod service;

pub use instance::{Address, Instance, Instances};
pub use proxy::Proxy;
pub use service::{Service, Services};
