//! Why something could not be done with a link.

use compact_str::CompactString;

use crate::broken_rule::BrokenRule;
use crate::ids::IdError;
use crate::sheet::SheetError;
use crate::store::{self, DatabaseError};

pub type Result<T, E = LinkError> = std::result::Result<T, E>;

#[derive(Clone, Debug, thiserror::Error)]
pub enum LinkError {
    /// The input breaks the rule that the text names.
    #[error("{0}")]
    Invalid(String),
    /// The same, with what the dashboard needs to say it in the user's language.
    #[error("{0}")]
    BreaksRule(String, Box<BrokenRule>),
    #[error("the link has been changed since that `version`; read it again")]
    EditedMeanwhile,
    #[error("{matched} links match now, and not {expected}; nothing was changed")]
    CountChanged { expected: usize, matched: usize },
    #[error("{cause}; at least {changed} of the {matched} links were changed before that")]
    BulkStopped {
        cause: Box<LinkError>,
        changed: usize,
        matched: usize,
    },
    #[error("there is no such link")]
    NotFound,
    /// A link was looked for on a domain that has none. The text says so.
    #[error("{0}")]
    UnknownDomain(String),
    #[error("the code `{0}` is taken")]
    CodeTaken(CompactString),
    #[error("the code `{0}` was deleted; only a create on the admin port can take it again")]
    CodeDeleted(CompactString),
    #[error(
        "an earlier row has the code `{0}`; if its column does not hold short codes, ignore that column"
    )]
    RepeatedCode(CompactString),
    #[error(
        "the code `{0}` is already here, and works in only one letter case; undo its import first"
    )]
    CodeHasCase(CompactString),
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
    #[error("there is no such import")]
    UnknownImport,
    #[error("the import was undone while it ran")]
    ImportUndone,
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

    /// Names the request's field, and the rule that it breaks.
    pub fn breaking(self, field: &'static str, rule: &'static str) -> Self {
        match self {
            Self::Invalid(message) => {
                Self::BreaksRule(message, Box::new(BrokenRule::new(field, rule)))
            }
            other => other,
        }
    }

    /// Adds a value that the rule's text leaves open.
    pub fn with(mut self, name: &'static str, value: impl ToString) -> Self {
        if let Self::BreaksRule(_, rule) = &mut self {
            rule.values.insert(name, value.to_string());
        }
        self
    }

    /// For a check that serves several fields.
    pub fn in_field(mut self, field: &'static str) -> Self {
        if let Self::BreaksRule(_, rule) = &mut self {
            rule.field = field;
        }
        self
    }

    pub fn broken_rule(&self) -> Option<BrokenRule> {
        let rule = BrokenRule::new;
        Some(match self {
            Self::BreaksRule(_, rule) => (**rule).clone(),
            Self::NotFound | Self::UnknownDomain(_) => rule("code", "no_such_link"),
            Self::CodeTaken(code) => rule("customCode", "code_taken").with("code", code),
            Self::CodeDeleted(code) => rule("customCode", "code_deleted").with("code", code),
            Self::RepeatedCode(code) => rule("customCode", "repeated_code").with("code", code),
            Self::ExternalIdTaken => rule("externalId", "external_id_taken"),
            Self::LocalShortUrl(url) => rule("code", "local_short_url").with("url", url),
            Self::ScannerUnavailable => rule("longUrl", "scanner_unavailable"),
            Self::EditedMeanwhile => rule("version", "edited_meanwhile"),
            Self::CountChanged { matched, .. } => {
                rule("expected", "count_changed").with("matched", matched)
            }
            Self::BulkStopped {
                cause,
                changed,
                matched,
            } => rule("action", "bulk_stopped")
                .with("cause", cause)
                .with("changed", changed)
                .with("matched", matched),
            _ => return None,
        })
    }
}

impl From<store::Error> for LinkError {
    fn from(error: store::Error) -> Self {
        Self::Database(error.into())
    }
}

impl From<SheetError> for LinkError {
    fn from(error: SheetError) -> Self {
        match error {
            SheetError::Io(error) => error.into(),
            SheetError::Invalid(text) => Self::Invalid(text),
            SheetError::NotUnicode => {
                Self::invalid(error.to_string()).breaking("encoding", "not_unicode")
            }
        }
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
