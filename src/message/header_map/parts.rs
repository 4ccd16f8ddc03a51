//! The two halves of a header line, and what may be used as each.

use std::borrow::Cow;

use http::{HeaderName, HeaderValue};
use percent_encoding::{CONTROLS, utf8_percent_encode};

/// Text that cannot start another line: control characters are percent-encoded.
#[inline]
pub fn escape(text: &str) -> Cow<'_, str> {
    let has_control = text.bytes().fold(false, |found, byte| {
        found | (byte.is_ascii_control() & (byte != b'\t'))
    });
    if has_control {
        utf8_percent_encode(text, CONTROLS).into()
    } else {
        text.into()
    }
}

/// What is known to be a header's name.
pub trait AsName {
    /// The name, which holds only the characters of a token.
    fn name_bytes(&self) -> &[u8];
}

/// What is known to be a header's value, so that it cannot start another line.
pub trait AsValue {
    /// The value, which holds no line break.
    fn value_bytes(&self) -> &[u8];
}

/// A header's name as it was sent. Every comparison ignores case.
#[derive(Clone, Copy)]
pub struct Name<'a>(pub(super) &'a [u8]);

impl<'a> Name<'a> {
    pub(crate) fn of(name: &'a impl AsName) -> Self {
        Self(name.name_bytes())
    }

    /// In the sender's case.
    pub fn as_sent(self) -> &'a [u8] {
        self.0
    }

    /// A copy in lower case.
    pub fn to_lowercase(self) -> String {
        String::from_utf8_lossy(self.0).to_ascii_lowercase()
    }

    /// Whether it begins with `prefix`.
    pub fn starts_with(self, prefix: &str) -> bool {
        self.0
            .get(..prefix.len())
            .is_some_and(|start| start.eq_ignore_ascii_case(prefix.as_bytes()))
    }

    /// As [`Self::starts_with`], with `_` and `-` alike, as backends that follow CGI read them.
    pub(crate) fn starts_like(self, prefix: &str) -> bool {
        let plain = |byte: &u8| {
            if *byte == b'_' {
                b'-'
            } else {
                byte.to_ascii_lowercase()
            }
        };
        self.0.get(..prefix.len()).is_some_and(|start| {
            start
                .iter()
                .map(plain)
                .eq(prefix.as_bytes().iter().map(plain))
        })
    }

    /// Whether it is that name, with `_` and `-` alike.
    pub(crate) fn is_like(self, name: &str) -> bool {
        self.0.len() == name.len() && self.starts_like(name)
    }

    #[inline]
    pub(crate) fn is_any(self, names: &[&str]) -> bool {
        names
            .iter()
            .any(|name| self.0.eq_ignore_ascii_case(name.as_bytes()))
    }
}

impl<'a> From<&'a HeaderName> for Name<'a> {
    fn from(name: &'a HeaderName) -> Self {
        Self(name.as_ref())
    }
}

impl<N: AsName> PartialEq<N> for Name<'_> {
    fn eq(&self, other: &N) -> bool {
        self.0.eq_ignore_ascii_case(other.name_bytes())
    }
}

/// A header's value, borrowed from its message.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Value<'a>(pub(super) &'a [u8]);

impl<'a> Value<'a> {
    pub(crate) fn of_number(number: u64, digits: &'a mut itoa::Buffer) -> Self {
        Self(digits.format(number).as_bytes())
    }

    /// The bytes, without the spaces around them.
    pub fn as_bytes(self) -> &'a [u8] {
        self.0
    }

    /// `None` unless it is ASCII.
    pub fn to_str(self) -> Option<&'a str> {
        str::from_utf8(self.0).ok().filter(|text| text.is_ascii())
    }

    /// A copy that does not borrow from the message.
    pub fn to_owned(self) -> HeaderValue {
        HeaderValue::from_bytes(self.0).unwrap_or(HeaderValue::from_static(""))
    }

    /// The number of bytes.
    pub fn len(self) -> usize {
        self.0.len()
    }

    /// Whether it has no bytes.
    pub fn is_empty(self) -> bool {
        self.0.is_empty()
    }
}

impl<'a> From<&'a HeaderValue> for Value<'a> {
    fn from(value: &'a HeaderValue) -> Self {
        Self(value.as_bytes())
    }
}

impl PartialEq<&str> for Value<'_> {
    fn eq(&self, other: &&str) -> bool {
        self.0 == other.as_bytes()
    }
}

impl AsName for HeaderName {
    #[inline]
    fn name_bytes(&self) -> &[u8] {
        self.as_ref()
    }
}

/// A literal in the source. It is sent in the case that it is written in.
impl AsName for &'static str {
    #[inline]
    fn name_bytes(&self) -> &[u8] {
        self.as_bytes()
    }
}

impl AsName for Name<'_> {
    fn name_bytes(&self) -> &[u8] {
        self.0
    }
}

impl<N: AsName> AsName for &N {
    #[inline]
    fn name_bytes(&self) -> &[u8] {
        N::name_bytes(self)
    }
}

impl AsValue for HeaderValue {
    fn value_bytes(&self) -> &[u8] {
        self.as_bytes()
    }
}

/// A literal in the source.
impl AsValue for &'static str {
    fn value_bytes(&self) -> &[u8] {
        self.as_bytes()
    }
}

impl AsValue for Value<'_> {
    fn value_bytes(&self) -> &[u8] {
        self.0
    }
}

impl<V: AsValue> AsValue for &V {
    fn value_bytes(&self) -> &[u8] {
        V::value_bytes(self)
    }
}
