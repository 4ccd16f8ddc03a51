//! The headers of a message, kept as the bytes that HTTP/1 sends, with an index.
//!
//! Nothing is copied into a map. Removing a header drops its entry from the index, and adding one writes a line
//! at the end of the text. Lines that still stand next to each other leave with one copy, and names keep their case.

mod convert;
mod field;
mod parts;

use std::fmt;

use http::HeaderValue;

use self::field::{Field, Tag};
pub use self::parts::{AsName, AsValue, Name, Value, escape};

/// For the lines that a proxy adds, so that neither list has to grow.
const SPARE_BYTES: usize = 256;
const SPARE_FIELDS: usize = 8;

/// The header lines of a message, in order. Names are compared without regard to case.
///
/// A name is a `HeaderName` or a literal, and a value is a `HeaderValue` or a literal. Other text goes through
/// [`Self::insert_text`] or [`Self::append_text`].
#[derive(Clone, Default)]
pub struct Headers {
    /// Whole lines, each ending in CRLF. Those that were removed stay here, unused.
    text: Vec<u8>,
    fields: Vec<Field>,
    /// One bit for each tag that has been added, so that asking for an absent name is mostly a bit test.
    present: u64,
}

impl Headers {
    /// With room for the headers of one of the gateway's own responses.
    pub(crate) fn with_room() -> Self {
        Self {
            text: Vec::with_capacity(2 * SPARE_BYTES),
            fields: Vec::with_capacity(SPARE_FIELDS),
            present: 0,
        }
    }

    /// Whether there is no line.
    pub fn is_empty(&self) -> bool {
        self.fields.is_empty()
    }

    /// The first line of that name.
    #[inline]
    pub fn get(&self, name: impl AsName) -> Option<Value<'_>> {
        self.position(name.name_bytes())
            .map(|position| self.value(&self.fields[position]))
    }

    /// Every line of that name, in order.
    #[inline]
    pub fn get_all(&self, name: impl AsName) -> Values<'_> {
        let fields = self
            .position(name.name_bytes())
            .map_or(&[][..], |first| &self.fields[first..]);
        Values {
            headers: self,
            first: fields.first(),
            fields: fields.iter(),
        }
    }

    /// Whether there is a line of that name.
    #[inline]
    pub fn contains_key(&self, name: impl AsName) -> bool {
        self.position(name.name_bytes()).is_some()
    }

    /// Every line, in order.
    pub fn iter(&self) -> impl Iterator<Item = (Name<'_>, Value<'_>)> {
        self.fields
            .iter()
            .map(|field| (self.name(field), self.value(field)))
    }

    /// The name of every line, so a repeated one comes again.
    pub fn names(&self) -> impl Iterator<Item = Name<'_>> {
        self.fields.iter().map(|field| self.name(field))
    }

    /// Adds a line after any others of that name.
    #[inline]
    pub fn append(&mut self, name: impl AsName, value: impl AsValue) {
        self.push(name.name_bytes(), |text| {
            text.extend_from_slice(value.value_bytes())
        });
    }

    /// Adds a line whose value is these pieces of text. Control characters are percent-encoded, so it stays one line.
    #[inline]
    pub fn append_text(&mut self, name: impl AsName, pieces: &[&str]) {
        self.push(name.name_bytes(), |text| {
            for piece in pieces {
                text.extend_from_slice(escape(piece).as_bytes());
            }
        });
    }

    /// Adds one line that holds all of `values`, unless there are none.
    pub(crate) fn append_joined(
        &mut self,
        name: impl AsName,
        values: impl IntoIterator<Item: AsValue>,
        between: &'static str,
    ) {
        let mut values = values.into_iter();
        let Some(first) = values.next() else { return };
        self.push(name.name_bytes(), |text| {
            text.extend_from_slice(first.value_bytes());
            for value in values {
                text.extend_from_slice(between.as_bytes());
                text.extend_from_slice(value.value_bytes());
            }
        });
    }

    /// Replaces every line of that name.
    #[inline]
    pub fn insert(&mut self, name: impl AsName, value: impl AsValue) {
        self.remove(&name);
        self.append(name, value);
    }

    /// Replaces every line of that name with this text. Control characters are percent-encoded, so it stays one line.
    pub fn insert_text(&mut self, name: impl AsName, text: &str) {
        self.remove(&name);
        self.append_text(name, &[text]);
    }

    /// Adds a line, unless there is one of that name.
    #[inline]
    pub fn insert_if_absent(&mut self, name: impl AsName, value: impl AsValue) {
        if !self.contains_key(&name) {
            self.append(name, value);
        }
    }

    /// Removes every line of that name, and says whether there was one.
    #[inline]
    pub fn remove(&mut self, name: impl AsName) -> bool {
        let name = name.name_bytes();
        let is_present = self.position(name).is_some();
        if is_present {
            self.remove_matching(|own| own.0.eq_ignore_ascii_case(name));
        }
        is_present
    }

    /// Removes every line of that name, and returns the first.
    pub fn take(&mut self, name: impl AsName) -> Option<HeaderValue> {
        let first = self.get(&name)?.to_owned();
        self.remove(name);
        Some(first)
    }

    /// Removes every line whose name `is_unwanted`.
    pub fn remove_matching(&mut self, mut is_unwanted: impl FnMut(Name) -> bool) {
        let text = &self.text;
        self.fields.retain(|field| {
            !is_unwanted(Name(&text[field.start as usize..field.name_end as usize]))
        });
    }

    #[inline]
    fn position(&self, name: &[u8]) -> Option<usize> {
        let tag = Tag::of(name);
        if self.present & tag.bit() == 0 {
            None
        } else {
            self.search(tag, name)
        }
    }

    fn search(&self, tag: Tag, name: &[u8]) -> Option<usize> {
        self.fields
            .iter()
            .position(|field| field.tag == tag && self.name(field).0.eq_ignore_ascii_case(name))
    }

    #[inline]
    fn push(&mut self, name: &[u8], write_value: impl FnOnce(&mut Vec<u8>)) {
        let start = self.text.len() as u32;
        self.text.extend_from_slice(name);
        self.text.extend_from_slice(b": ");
        let value_start = self.text.len() as u32;
        write_value(&mut self.text);
        let value_end = self.text.len() as u32;
        self.text.extend_from_slice(b"\r\n");
        let tag = Tag::of(name);
        self.present |= tag.bit();
        self.fields.push(Field {
            tag,
            start,
            name_end: value_start - 2,
            value_start,
            value_end,
            end: value_end + 2,
        });
    }

    fn slice(&self, start: u32, end: u32) -> &[u8] {
        &self.text[start as usize..end as usize]
    }

    fn name(&self, field: &Field) -> Name<'_> {
        Name(self.slice(field.start, field.name_end))
    }

    fn value(&self, field: &Field) -> Value<'_> {
        Value(self.slice(field.value_start, field.value_end))
    }
}

impl<N: AsName, V: AsValue> Extend<(N, V)> for Headers {
    /// Appends each line.
    fn extend<I: IntoIterator<Item = (N, V)>>(&mut self, lines: I) {
        for (name, value) in lines {
            self.append(name, value);
        }
    }
}

impl<N: AsName, V: AsValue> FromIterator<(N, V)> for Headers {
    fn from_iter<I: IntoIterator<Item = (N, V)>>(lines: I) -> Self {
        let mut headers = Self::with_room();
        headers.extend(lines);
        headers
    }
}

impl fmt::Debug for Headers {
    /// Only the names, since values may be secret.
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.debug_list()
            .entries(self.names().map(Name::to_lowercase))
            .finish()
    }
}

/// The lines of one name.
#[derive(Clone)]
pub struct Values<'a> {
    headers: &'a Headers,
    first: Option<&'a Field>,
    fields: std::slice::Iter<'a, Field>,
}

impl<'a> Values<'a> {
    fn value_if_named(&self, field: &Field) -> Option<Value<'a>> {
        let first = self.first?;
        let is_named = field.start == first.start
            || (field.tag == first.tag && self.headers.name(field) == self.headers.name(first));
        is_named.then(|| self.headers.value(field))
    }
}

impl<'a> Iterator for Values<'a> {
    type Item = Value<'a>;

    fn next(&mut self) -> Option<Value<'a>> {
        loop {
            let field = self.fields.next()?;
            if let Some(value) = self.value_if_named(field) {
                return Some(value);
            }
        }
    }
}

impl<'a> DoubleEndedIterator for Values<'a> {
    fn next_back(&mut self) -> Option<Value<'a>> {
        loop {
            let field = self.fields.next_back()?;
            if let Some(value) = self.value_if_named(field) {
                return Some(value);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(head: &str) -> Headers {
        let mut lines = [httparse::EMPTY_HEADER; 8];
        let (_, lines) = httparse::parse_headers(head.as_bytes(), &mut lines)
            .expect("it is sound")
            .unwrap();
        Headers::from_head(head.as_bytes(), lines)
    }

    fn written(headers: &Headers) -> String {
        let mut out = Vec::new();
        headers.write_to(&mut out);
        String::from_utf8_lossy(&out).into_owned()
    }

    #[test]
    fn untouched_lines_are_written_as_they_came() {
        let mut headers = parse("SOAPAction:  a \r\nGone: 1\r\nEmpty:\r\nGONE: 2\r\n\r\n");
        headers.remove("gone");
        headers.append("New", "b");
        assert_eq!(written(&headers), "SOAPAction:  a \r\nEmpty:\r\nNew: b\r\n");
    }

    #[test]
    fn a_bare_line_feed_is_never_passed_on() {
        for head in [
            "A: 1\nB: 2\r\n\r\n",
            "A: 1\r\nB: 2\n\r\n",
            "A: 1\r\nB: 2\r\n\n",
        ] {
            assert_eq!(written(&parse(head)), "A: 1\r\nB: 2\r\n", "{head:?}");
        }
    }

    #[test]
    fn names_with_one_tag_are_told_apart() {
        let headers = parse("X-Abcde: 1\r\nX-Zbcde: 2\r\nx-abcde: 3\r\n\r\n");
        let values: Vec<_> = headers
            .get_all("X-ABCDE")
            .rev()
            .filter_map(Value::to_str)
            .collect();
        assert_eq!(values, ["3", "1"]);
        assert!(!headers.contains_key("X-Qbcde"));
    }

    #[test]
    fn text_cannot_start_another_line() {
        let mut headers = Headers::default();
        headers.append_text("A", &["1\r\n", "B: 2"]);
        assert_eq!(written(&headers), "A: 1%0D%0AB: 2\r\n");
    }
}
