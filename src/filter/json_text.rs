//! Steps through JSON as it is written, so that a part can be cut out or replaced while the rest stays as it was.

use std::borrow::Cow;

use serde::Deserialize;
use serde_json::value::RawValue;

/// Passes over `sign` if it is next, and over the space around it.
pub fn skip(rest: &mut &str, sign: char) -> bool {
    *rest = rest.trim_ascii_start();
    rest.strip_prefix(sign)
        .map(|after| *rest = after.trim_ascii_start())
        .is_some()
}

/// Takes the next value, if it is valid.
pub fn take_value<'a>(rest: &mut &'a str) -> Option<&'a str> {
    if let Some(string) = take_plain_string(rest) {
        return Some(string);
    }
    let mut parser = serde_json::Deserializer::from_str(rest);
    let value = <&RawValue>::deserialize(&mut parser).ok()?.get();
    *rest = rest.get(value.len()..)?;
    Some(value)
}

/// Takes a member's name and its colon. Returns the name as it is written, and what it means.
pub fn take_name<'a>(rest: &mut &'a str) -> Option<(&'a str, Cow<'a, str>)> {
    let name = match take_plain_string(rest) {
        Some(quoted) => (quoted, Cow::Borrowed(&quoted[1..quoted.len() - 1])),
        None => {
            let quoted = take_value(rest)?;
            (quoted, Cow::Owned(serde_json::from_str(quoted).ok()?))
        }
    };
    skip(rest, ':').then_some(name)
}

/// Most of a document is short strings with no escape, for which setting up a parser costs more than reading them.
fn take_plain_string<'a>(rest: &mut &'a str) -> Option<&'a str> {
    let (string, after) = rest.split_at(plain_string_length(rest.as_bytes())?);
    *rest = after;
    Some(string)
}

/// Of the string that `bytes` begins with, quotes included, if it is whole and has no escape.
#[inline]
pub fn plain_string_length(bytes: &[u8]) -> Option<usize> {
    let inside = bytes.strip_prefix(b"\"")?;
    let is_special = |byte: &u8| matches!(byte, b'"' | b'\\' | ..b' ');
    let length = inside.iter().position(is_special)?;
    (inside[length] == b'"').then_some(length + 2)
}
