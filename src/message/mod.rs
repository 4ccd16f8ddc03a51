//! What filters see: requests, responses, bodies and failures. Nothing here touches a socket.

mod body;
mod body_copy;
mod chain;
mod context;
mod error_body;
mod failure;
pub mod grpc;
mod header_map;
pub mod headers;
mod key;
pub mod memory;
mod networks;
pub mod path;
mod regex_budget;
mod replay;
mod request;
mod resend;
mod template;
mod upload;
mod uri;
mod verdict;

pub use body::{Body, BodyEnd, Chunk, Source};
pub use body_copy::BodyCopy;
pub use chain::{Around, BoxFuture, Edit, Filter, Next, Outcome, Router, Target};
pub use context::{
    Allowance, ClientHandle, Context, LimitLabel, Mirrored, Peer, Principal, Refusal,
};
pub use error_body::{ErrorBody, timestamp};
pub use failure::Failure;
pub use header_map::{AsName, AsValue, Headers, Name, Value};
pub use key::{Key, KeySpec};
pub use networks::{Networks, is_private, parse_network};
pub use regex_budget::RegexBudget;
pub use replay::Replay;
pub use request::{Request, Response};
pub use resend::{Delivery, Resend, may_resend};
pub use template::{Template, Variable};
pub use upload::UploadTimer;
pub use uri::PathAndQuery;
pub use verdict::{Judge, Verdict};
