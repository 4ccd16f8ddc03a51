//! What filters see: requests, responses, bodies and failures. Nothing here touches a socket.

mod body;
mod chain;
mod context;
mod error_body;
mod failure;
pub mod headers;
mod key;
mod networks;
pub mod path;
mod replay;
mod request;
mod template;

pub use body::{Body, Chunk, Source};
pub use chain::{Around, BoxFuture, Edit, Filter, Next, Outcome, Router, Target};
pub use context::{Allowance, Context, Interim, LimitLabel, Peer, Principal, Refusal};
pub use error_body::{ErrorBody, timestamp};
pub use failure::Failure;
pub use key::{Key, KeySpec};
pub use networks::{Networks, is_private, parse_network};
pub use replay::Replay;
pub use request::{Request, Response};
pub use template::{Template, Variable};
