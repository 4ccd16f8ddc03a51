//! The target of a request: its path and its query.

use std::fmt;
use std::str::FromStr;

use compact_str::CompactString;
use http::Method;
use percent_encoding::{AsciiSet, utf8_percent_encode};

use super::Failure;

/// The target of a request. Unlike the type of the `http` crate, it takes the quotes and angle brackets that clients leave
/// raw in a query.
#[derive(Clone, Debug, PartialEq)]
pub struct PathAndQuery {
    text: CompactString,
    path_length: usize,
}

impl PathAndQuery {
    pub(crate) fn root() -> Self {
        Self {
            text: CompactString::const_new("/"),
            path_length: 1,
        }
    }

    /// As a client sends it. `OPTIONS *` asks about the server as a whole.
    pub(crate) fn of_request(method: &Method, target: &str) -> Result<Self, Failure> {
        if target == "*" && method == Method::OPTIONS {
            return Ok(Self {
                text: CompactString::const_new("*"),
                path_length: 1,
            });
        }
        target.parse()
    }

    /// Whether it is the `*` of `OPTIONS *`.
    pub fn is_asterisk(&self) -> bool {
        self.text == "*"
    }

    /// The path, and the query after its `?`.
    pub fn as_str(&self) -> &str {
        &self.text
    }

    /// The path, with its percent-escapes.
    pub fn path(&self) -> &str {
        &self.text[..self.path_length]
    }

    /// What follows the `?`, with its percent-escapes.
    pub fn query(&self) -> Option<&str> {
        self.text.get(self.path_length + 1..)
    }

    /// For HTTP/2, whose library wants those characters escaped.
    pub(crate) fn to_strict(&self) -> Option<http::uri::PathAndQuery> {
        const REFUSED: &AsciiSet = &AsciiSet::EMPTY.add(b'"').add(b'<').add(b'>');
        self.text
            .parse()
            .or_else(|_| utf8_percent_encode(&self.text, REFUSED).to_string().parse())
            .ok()
    }
}

impl FromStr for PathAndQuery {
    type Err = Failure;

    /// A fragment is cut off.
    fn from_str(text: &str) -> Result<Self, Failure> {
        let mut path_length = None;
        let mut length = text.len();
        for (position, byte) in text.bytes().enumerate() {
            match byte {
                ..=b' ' | 0x7f => return Err(Failure::BadPath),
                b'<' | b'>' | b'`' if path_length.is_none() => return Err(Failure::BadPath),
                b'?' if path_length.is_none() => path_length = Some(position),
                b'#' => {
                    length = position;
                    break;
                }
                _ => {}
            }
        }
        if !text.starts_with('/') {
            return Err(Failure::BadPath);
        }
        Ok(Self {
            text: text[..length].into(),
            path_length: path_length.unwrap_or(length),
        })
    }
}

impl fmt::Display for PathAndQuery {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&self.text)
    }
}
