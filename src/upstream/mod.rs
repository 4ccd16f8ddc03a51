//! The backends: their addresses, the choice among them, and what a proxied request carries.

mod forwarding;
mod instance;
mod proxy;
mod service;

pub use forwarding::describe_origin;
pub use instance::{Address, Instance, Instances};
pub use proxy::{Anywhere, Caller, Dialer, Endpoint, Proxy, Rehearsal};
pub use service::{Service, Services};
