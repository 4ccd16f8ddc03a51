//! Why a call to one of the gateway's own APIs failed.

use http::StatusCode;

use crate::message::{Context, ErrorBody, Response};

#[derive(Clone, Debug)]
pub struct ApiError {
    pub status: StatusCode,
    pub message: String,
}

pub type Result<T> = std::result::Result<T, ApiError>;

impl ApiError {
    pub fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Self {
            status,
            message: message.into(),
        }
    }

    /// The message names the rule that was broken.
    pub fn bad_request(message: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    pub fn conflict(message: impl Into<String>) -> Self {
        Self::new(StatusCode::CONFLICT, message)
    }

    pub fn not_found(message: impl Into<String>) -> Self {
        Self::new(StatusCode::NOT_FOUND, message)
    }

    pub fn unavailable(message: impl Into<String>) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, message)
    }

    /// The answer on a route. What follows the colon of a 503, such as the database's own words, is for the operator.
    pub fn in_public(&self, ctx: &Context) -> Response {
        let told = self
            .message
            .split_once(": ")
            .filter(|_| self.status == StatusCode::SERVICE_UNAVAILABLE);
        let message = told.map_or(&*self.message, |(start, _)| start);
        Response::json(
            self.status,
            &ErrorBody::explaining(self.status, message, ctx.original_uri.path(), &ctx.id),
        )
    }
}

impl std::fmt::Display for ApiError {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.write_str(&self.message)
    }
}

impl std::error::Error for ApiError {}

impl From<std::io::Error> for ApiError {
    fn from(error: std::io::Error) -> Self {
        Self::unavailable(format!("reading or writing failed: {error}"))
    }
}

impl From<tokio::task::JoinError> for ApiError {
    fn from(error: tokio::task::JoinError) -> Self {
        std::io::Error::from(error).into()
    }
}
