//! The rule for sending a request again. Every path that resends one asks here.

use http::Method;

use super::Outcome;

/// How far the last sending got.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Delivery {
    /// No upstream took it: there was no connection, nothing was written, or HTTP/2 turned the stream away.
    NotTaken,
    /// A pooled connection closed before any response. Most likely the upstream was closing it as idle.
    Unanswered,
    /// An upstream may have acted on it.
    Taken,
}

/// Who would send it again.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Resend {
    /// The pool, to the same instance.
    NewConnection,
    /// A service or a shard.
    OtherInstance,
    /// The Retry filter, which may have the request's method among its `methods`.
    Retry { is_listed: bool },
}

impl Delivery {
    pub fn after(outcome: &Outcome) -> Self {
        match outcome {
            Err(failure) if failure.found_no_connection() => Self::NotTaken,
            _ => Self::Taken,
        }
    }
}

/// Whether sending it again can do no harm that the operator has not accepted.
pub fn may_resend(method: &Method, delivery: Delivery, resend: Resend) -> bool {
    match (delivery, resend) {
        (Delivery::NotTaken, _) => true,
        (_, Resend::Retry { is_listed }) => is_listed,
        (Delivery::Unanswered, Resend::NewConnection) => method.is_idempotent(),
        // The instance is gone, and may have applied a write before it went.
        (Delivery::Unanswered, Resend::OtherInstance) => method.is_safe(),
        (Delivery::Taken, _) => false,
    }
}
