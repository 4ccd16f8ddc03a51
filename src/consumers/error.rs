//! Why something could not be done with a consumer.

use crate::broken_rule::BrokenRule;
use crate::store::{self, DatabaseError};

pub type Result<T, E = ConsumerError> = std::result::Result<T, E>;

/// No message holds a key.
#[derive(Clone, Debug, thiserror::Error)]
pub enum ConsumerError {
    /// The input breaks the rule that the text names.
    #[error("{0}")]
    Invalid(String, Option<Box<BrokenRule>>),
    #[error("there is no such consumer")]
    NotFound,
    #[error("the consumer has no key with this id")]
    UnknownKey,
    #[error("there is a consumer with this name already")]
    NameTaken,
    #[error("a consumer may have {} keys; revoke one first", super::MAX_KEYS)]
    TooManyKeys,
    #[error("too many others are changing the same consumers; try again")]
    Contended,
    /// `progress` says which rows were stored before it.
    #[error("{cause}; {progress}")]
    ImportStopped {
        cause: Box<ConsumerError>,
        progress: String,
    },
    #[error(transparent)]
    Database(#[from] DatabaseError),
}

impl ConsumerError {
    pub fn invalid(message: impl Into<String>) -> Self {
        Self::Invalid(message.into(), None)
    }

    pub fn breaking(rule: BrokenRule, message: impl Into<String>) -> Self {
        Self::Invalid(message.into(), Some(Box::new(rule)))
    }
}

impl From<store::Error> for ConsumerError {
    fn from(error: store::Error) -> Self {
        Self::Database(error.into())
    }
}
