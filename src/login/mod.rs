//! Signs browsers in with OpenID Connect, and keeps their sessions.
//!
//! A browser with no session asks for `/orders`:
//!
//! 1. The `Login` filter sends it to `/oauth2/authorization/ID`, which sets an *attempt* cookie and sends it on to the
//!    provider. Nothing is stored yet, so anonymous callers cannot fill the store.
//! 2. It returns to `/login/oauth2/code/ID`, on any gateway. The code is exchanged for tokens, which are stored under a
//!    key that only the new *session* cookie gives.
//! 3. Each gateway reads the session from the store about once a minute, and serves requests from its copy. A logout
//!    reaches the copies through a short list in the store.
//!
//! Each row uses only the rows above it.
//!
//! | Files | Hold |
//! |---|---|
//! | `registration`, `browser`, `cookies`, `warnings` | the settings; what a request says of its sender; our cookies; the log |
//! | `claims`, `grant`, `provider`, `attempt`, `client` | the protocol: the rules for tokens, what they say, metadata and calls, one login's secrets, and the flows |
//! | `session`, `records`, `queries`, `cache` | a session and its encryption; Redis or the database; the queries that requests share; this gateway's copies |
//! | `sessions`, `refresh` | starting, finding and ending sessions; one refresh for the whole fleet |
//! | `sign_in`, `sign_out`, `endpoints` | the paths that the gateway serves itself |

mod attempt;
mod browser;
mod cache;
mod claims;
mod client;
mod cookies;
mod endpoints;
mod grant;
mod provider;
mod queries;
mod records;
mod refresh;
mod registration;
mod session;
mod sessions;
mod sign_in;
mod sign_out;
mod warnings;

pub use browser::is_own_path;
pub use client::Client;
pub use cookies::hide_cookies;
pub use endpoints::Endpoints;
pub use grant::normalize_answer;
pub use registration::{Registration, SpringClients};
pub use session::Session;
pub use sessions::Sessions;
pub use sign_in::ask_to_sign_in;
