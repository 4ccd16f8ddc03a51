//! What filters see: requests, responses, bodies and failures. Nothing here touches a socket.
//!
//! | Files | Hold |
//! |---|---|
//! | `chain` | the traits of filters and targets, and how a chain runs |
//! | `request`, `context`, `state`, `uri`, `header_map` | the two messages, and what is known about a request |
//! | `body`, `collector`, `body_copy`, `upload`, `memory` | bodies, and the budget for those held in memory |
//! | `failure`, `error_body`, `grpc` | the gateway's own errors |
//! | `facts` | what is known of a caller without its request |
//! | `verdict`, `resend`, `replay`, `attempts` | whether a call failed, whether it may be sent again, and how; the calls made |
//! | `path`, `headers`, `key`, `variable`, `template`, `networks`, `regex_budget` | reading and writing the parts of a request |

mod attempts;
mod body;
mod body_copy;
mod chain;
mod collector;
mod context;
pub mod cost;
mod error_body;
pub mod error_format;
mod facts;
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
mod state;
mod template;
mod upload;
mod uri;
mod variable;
mod verdict;

pub use attempts::{Attempt, Attempts, MIN_STALL};
pub use body::{Body, BodyEnd, BodySource, Chunk};
pub use body_copy::BodyCopy;
pub use chain::{Around, BoxFuture, Edit, Filter, Next, Outcome, Router, Target};
pub use collector::{Collector, Overflow};
pub use context::{
    Allowance, ClientHandle, Context, LimitLabel, Peer, Principal, Refusal, RenewedCookies,
};
pub use error_body::{ErrorBody, timestamp};
pub use facts::{CallerFacts, Derived};
pub use failure::{Failure, FailureCause};
pub use header_map::{AsName, AsValue, Headers, Name, Value};
pub use key::{KeySource, KeySpec, only};
pub use networks::{Networks, is_private, parse_network};
pub use regex_budget::RegexBudget;
pub use replay::Replay;
pub use request::{Request, Response};
pub use resend::{Delivery, Resend, may_resend};
pub use state::RequestState;
pub use template::{Template, TemplatePart};
pub use upload::UploadTimer;
pub use uri::PathAndQuery;
pub use variable::Variable;
pub use verdict::{Judge, Verdict};

/// A key as it is stored and shown. Each kind has its own form, so one kind cannot pose as another:
/// `10.0.0.1`, `2001:db8::/64`, `route`, `/a/path`, `principal:ann`, `var:7`, `claim:pro`, or `~` and a fingerprint.
pub type Key = compact_str::CompactString;
