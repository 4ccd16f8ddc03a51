//! Why a call to one of the gateway's own APIs failed. This is the one place where the errors of links, IDs and the
//! database get their HTTP status.

use http::StatusCode;

use crate::broken_rule::BrokenRule;
use crate::consumers::ConsumerError;
use crate::ids::IdError;
use crate::links::LinkError;
use crate::message::error_format::ApiFailure;
use crate::message::{Context, Response};
use crate::store::{self, DatabaseError};
use crate::usage::report::ReportError;

#[derive(Clone, Debug)]
pub struct ApiError {
    pub status: StatusCode,
    pub message: String,
    pub broken_rule: Option<Box<BrokenRule>>,
}

pub type Result<T> = std::result::Result<T, ApiError>;

impl ApiError {
    pub fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Self {
            status,
            message: message.into(),
            broken_rule: None,
        }
    }

    pub fn breaking(mut self, rule: BrokenRule) -> Self {
        self.broken_rule = Some(Box::new(rule));
        self
    }

    /// The message names the rule that was broken.
    pub fn bad_request(message: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    pub fn check_length(field: &'static str, text: &str, max_bytes: usize) -> Result<()> {
        if text.len() <= max_bytes {
            return Ok(());
        }
        let rule = BrokenRule::new(field, "too_many_bytes").with("max", max_bytes);
        Err(Self::bad_request(format!("`{field}` holds at most {max_bytes} bytes")).breaking(rule))
    }

    pub fn conflict(message: impl Into<String>) -> Self {
        Self::new(StatusCode::CONFLICT, message)
    }

    pub fn not_found(message: impl Into<String>) -> Self {
        Self::new(StatusCode::NOT_FOUND, message)
    }

    /// A 404 for a name that an operator has typed, with the one that was probably meant.
    pub fn no_such<'a>(kind: &str, name: &str, known: impl IntoIterator<Item = &'a str>) -> Self {
        let mut known = known.into_iter().peekable();
        let advice = match known.peek() {
            Some(_) => crate::config::suggest(name, known),
            None => "this gateway has none".to_owned(),
        };
        Self::not_found(format!("there is no {kind} `{name}`; {advice}"))
    }

    pub fn unavailable(message: impl Into<String>) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, message)
    }

    /// The answer on a route. What follows the colon of a 503, such as the database's own words, is for the operator.
    pub fn in_public(self, ctx: &mut Context) -> Response {
        let Self {
            status,
            mut message,
            ..
        } = self;
        if status == StatusCode::SERVICE_UNAVAILABLE
            && let Some(colon) = message.find(": ")
        {
            message.truncate(colon);
        }
        let failure = ApiFailure { status, message };
        let response = Response::json(status, &failure.body(ctx));
        ctx.state.insert(failure);
        response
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

impl From<store::Error> for ApiError {
    fn from(error: store::Error) -> Self {
        DatabaseError::from(error).into()
    }
}

impl From<DatabaseError> for ApiError {
    fn from(error: DatabaseError) -> Self {
        Self::new(database_status(&error), error.to_string())
    }
}

impl From<IdError> for ApiError {
    fn from(error: IdError) -> Self {
        Self::new(id_status(&error), error.to_string())
    }
}

impl From<LinkError> for ApiError {
    fn from(error: LinkError) -> Self {
        Self {
            broken_rule: error.broken_rule().map(Box::new),
            ..Self::new(link_status(&error), error.to_string())
        }
    }
}

impl From<ConsumerError> for ApiError {
    fn from(error: ConsumerError) -> Self {
        let mut converted = Self::new(consumer_status(&error), error.to_string());
        converted.broken_rule = match error {
            ConsumerError::Invalid(_, rule) => rule,
            ConsumerError::NameTaken => Some(Box::new(BrokenRule::new("name", "name_taken"))),
            _ => None,
        };
        converted
    }
}

impl From<ReportError> for ApiError {
    fn from(error: ReportError) -> Self {
        let status = match &error {
            ReportError::Invalid(_) => StatusCode::BAD_REQUEST,
            ReportError::Busy | ReportError::NotCounted => StatusCode::SERVICE_UNAVAILABLE,
            ReportError::Database(cause) => database_status(cause),
        };
        Self::new(status, error.to_string())
    }
}

fn consumer_status(error: &ConsumerError) -> StatusCode {
    match error {
        ConsumerError::Invalid(..) => StatusCode::BAD_REQUEST,
        ConsumerError::NotFound | ConsumerError::UnknownKey => StatusCode::NOT_FOUND,
        ConsumerError::NameTaken | ConsumerError::TooManyKeys => StatusCode::CONFLICT,
        ConsumerError::Contended => StatusCode::SERVICE_UNAVAILABLE,
        ConsumerError::ImportStopped { cause, .. } => consumer_status(cause),
        ConsumerError::Database(cause) => database_status(cause),
    }
}

fn database_status(error: &DatabaseError) -> StatusCode {
    match error {
        DatabaseError::NotSharedWithFleet => StatusCode::CONFLICT,
        DatabaseError::DiskFull => StatusCode::INSUFFICIENT_STORAGE,
        DatabaseError::CannotOpen { .. } | DatabaseError::Failed(_) | DatabaseError::Task(_) => {
            StatusCode::SERVICE_UNAVAILABLE
        }
    }
}

fn id_status(error: &IdError) -> StatusCode {
    match error {
        IdError::BadKey | IdError::NotASnowflake => StatusCode::BAD_REQUEST,
        IdError::TooManyKeys | IdError::KeyExhausted | IdError::NoRedis => StatusCode::CONFLICT,
        IdError::RedisUnavailable
        | IdError::RedisDeniesInfo
        | IdError::NoWorkerId
        | IdError::ClockBehind { .. }
        | IdError::EpochOver
        | IdError::UnreadableCeilings { .. }
        | IdError::Stopping => StatusCode::SERVICE_UNAVAILABLE,
        IdError::Database(cause) => database_status(cause),
    }
}

fn link_status(error: &LinkError) -> StatusCode {
    match error {
        LinkError::Invalid(_) | LinkError::BreaksRule(..) => StatusCode::BAD_REQUEST,
        LinkError::NotFound | LinkError::UnknownImport | LinkError::UnknownDomain(_) => {
            StatusCode::NOT_FOUND
        }
        LinkError::CodeTaken(_)
        | LinkError::CodeDeleted(_)
        | LinkError::RepeatedCode(_)
        | LinkError::CodeHasCase(_)
        | LinkError::ImportUndone
        | LinkError::EditedMeanwhile
        | LinkError::CountChanged { .. }
        | LinkError::ExternalIdTaken
        | LinkError::ReuseKeyTaken
        | LinkError::LocalShortUrl(_) => StatusCode::CONFLICT,
        LinkError::Contended
        | LinkError::ScannerUnavailable
        | LinkError::UnreadableCounts(_)
        | LinkError::Io(_) => StatusCode::SERVICE_UNAVAILABLE,
        LinkError::ImportStopped { cause, .. } => link_status(cause),
        LinkError::BulkStopped { cause, .. } => link_status(cause),
        LinkError::Database(cause) => database_status(cause),
        LinkError::Id(cause) => id_status(cause),
    }
}
