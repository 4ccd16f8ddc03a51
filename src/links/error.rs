//! Why something could not be done with a link.

use compact_str::CompactString;

use crate::ids::IdError;
use crate::store::{self, DatabaseError};

pub type Result<T, E = LinkError> = std::result::Result<T, E>;

#[derive(Clone, Debug, thiserror::Error)]
pub enum LinkError {
    /// The input breaks the rule that the text names.
    #[error("{0}")]
    Invalid(String),
    #[error("there is no such link")]
    NotFound,
    /// A link was looked for on a domain that has none. The text says so.
    #[error("{0}")]
    UnknownDomain(String),
    #[error("the code `{0}` is taken")]
    CodeTaken(CompactString),
    #[error("the code `{0}` was deleted; only a create on the admin port can take it again")]
    CodeDeleted(CompactString),
    #[error("the `externalId` belongs to another link")]
    ExternalIdTaken,
    #[error("another link is already the reusable one for this URL")]
    ReuseKeyTaken,
    #[error(
        "{0} is a local address, so a printed code would lead nowhere; set `shortlinks.base-url` to the public one"
    )]
    LocalShortUrl(String),
    #[error("too many others are creating the same links; try again")]
    Contended,
    #[error("the URL scanner gave no verdict")]
    ScannerUnavailable,
    #[error("stored counts cannot be read: {0}")]
    UnreadableCounts(String),
    #[error("reading or writing failed: {0}")]
    Io(String),
    #[error("the gateway is stopping")]
    Stopping,
    /// `progress` says which rows were stored before it.
    #[error("{cause}; {progress}")]
    ImportStopped {
        cause: Box<LinkError>,
        progress: String,
    },
    #[error(transparent)]
    Database(#[from] DatabaseError),
    #[error(transparent)]
    Id(#[from] IdError),
}

impl LinkError {
    pub fn invalid(rule: impl Into<String>) -> Self {
        Self::Invalid(rule.into())
    }
}

impl From<store::Error> for LinkError {
    fn from(error: store::Error) -> Self {
        Self::Database(error.into())
    }
}

impl From<std::io::Error> for LinkError {
    fn from(error: std::io::Error) -> Self {
        Self::Io(error.to_string())
    }
}

impl From<tokio::task::JoinError> for LinkError {
    fn from(error: tokio::task::JoinError) -> Self {
        std::io::Error::from(error).into()
    }
}
