//! Why a call about links failed.

use http::StatusCode;

use crate::store;

#[derive(Clone, Debug)]
pub struct LinkError {
    pub status: StatusCode,
    pub message: String,
}

pub type Result<T> = std::result::Result<T, LinkError>;

impl LinkError {
    pub fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Self { status, message: message.into() }
    }

    /// The message names the rule that was broken.
    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    pub fn conflict(message: impl Into<String>) -> Self {
        Self::new(StatusCode::CONFLICT, message)
    }

    pub fn not_found() -> Self {
        Self::new(StatusCode::NOT_FOUND, "there is no such link")
    }

    pub fn unavailable(message: impl Into<String>) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, message)
    }
}

impl From<store::Error> for LinkError {
    fn from(error: store::Error) -> Self {
        crate::telemetry::metrics::DATABASE_ERRORS.inc();
        match store::is_full(&error) {
            true => Self::new(StatusCode::INSUFFICIENT_STORAGE, "the database cannot be written: its disk is full"),
            false => Self::unavailable(format!("the database failed: {error}")),
        }
    }
}

impl From<std::io::Error> for LinkError {
    fn from(error: std::io::Error) -> Self {
        Self::unavailable(error.to_string())
    }
}
