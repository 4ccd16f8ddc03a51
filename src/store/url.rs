//! Where a database is.

use std::path::{Path, PathBuf};

use url::Url;

use super::{Dialect, parameters};
use crate::config::FromText;

#[derive(Clone, PartialEq)]
pub enum DatabaseUrl {
    File(PathBuf),
    Server(Dialect, Url),
}

impl Default for DatabaseUrl {
    fn default() -> Self {
        Self::File("data/tidegate.db".into())
    }
}

impl DatabaseUrl {
    pub fn file(&self) -> Option<&Path> {
        if let Self::File(path) = self {
            Some(path)
        } else {
            None
        }
    }

    pub fn dialect(&self) -> Dialect {
        if let Self::Server(dialect, _) = self {
            *dialect
        } else {
            Dialect::Sqlite
        }
    }
}

impl FromText for DatabaseUrl {
    const EXPECTED: &str =
        "sqlite://FILE, postgres://USER:PASSWORD@HOST/NAME or mysql://USER:PASSWORD@HOST/NAME";
    const IS_SECRET: bool = true;

    fn parse(text: &str) -> Result<Self, Option<String>> {
        let (scheme, rest) = text.trim().split_once(':').ok_or(None)?;
        let dialect = match &*scheme.to_ascii_lowercase() {
            "jdbc" => {
                return Err(Some(
                    "leave out `jdbc:`, and put the user and password before the host".to_owned(),
                ));
            }
            name => Dialect::parse(name).map_err(|_| None)?,
        };
        if dialect == Dialect::Sqlite {
            let path = rest.strip_prefix("//").unwrap_or(rest);
            return if path.is_empty() || path.contains(['?', ':']) {
                Err(None)
            } else {
                Ok(Self::File(path.into()))
            };
        }
        // A `/`, `?` or `#` in a password ends the host early, and the rest of the password would be shown as a name.
        let is_whole = |url: &Url| {
            url.fragment().is_none() && !url.path().contains('@') && url.path().len() > 1
        };
        let hint = "name one host (`localhost` for a socket), end it with the database's name, \
                    and percent-encode any `/`, `?` or `#` in the password";
        let url = Url::parse(text.trim())
            .ok()
            .filter(is_whole)
            .ok_or(Some(hint.to_owned()))?;
        parameters::check(dialect, &url).map_err(Some)?;
        Ok(Self::Server(dialect, url))
    }
}

/// With no secret in it.
impl std::fmt::Display for DatabaseUrl {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::File(path) => path.display().fmt(out),
            Self::Server(_, url) => {
                write!(
                    out,
                    "{}://{}",
                    url.scheme(),
                    &url[url::Position::BeforeHost..url::Position::AfterPath]
                )
            }
        }
    }
}
