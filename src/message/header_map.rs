//! The headers of a message, kept as the bytes that HTTP/1 sends, with an index.
//!
//! Nothing is copied into a map. Removing a header drops its entry from the index, and adding one writes a line
//! at the end of the text. Lines that still stand next to each other leave with one copy, and names keep their case.

use std::fmt;

use http::{HeaderMap, HeaderName, HeaderValue};

/// For the lines that a proxy adds, so that neither list has to grow.
const SPARE_BYTES: usize = 256;
const SPARE_FIELDS: usize = 8;

#[derive(Clone, Default)]
pub struct Headers {
    /// Whole lines, each ending in CRLF. Those that were removed stay here, unused.
    text: Vec<u8>,
    fields: Vec<Field>,
    /// One bit for each tag that has been added, so that asking for an absent name is mostly a bit test.
    present: u64,
}

/// Where one line lies in the text.
#[derive(Clone, Copy)]
struct Field {
    tag: Tag,
    start: u32,
    name_end: u32,
    value_start: u32,
    value_end: u32,
    end: u32,
}

/// The length and three letters of a name. Names that differ only in case have the same tag.
#[derive(Clone, Copy, PartialEq)]
struct Tag(u32);

impl Tag {
    #[inline]
    fn of(name: &[u8]) -> Self {
        let Some(&last) = name.last() else {
            return Self(0);
        };
        let sample = [name.len() as u8, name[0], name[name.len() / 2], last];
        Self(u32::from_le_bytes(sample) | 0x2020_2000)
    }

    #[inline]
    fn bit(self) -> u64 {
        1 << (self.0.wrapping_mul(0x9e37_79b1) >> 26)
    }
}

/// What is known to be a header's name.
pub trait AsName {
    fn name_bytes(&self) -> &[u8];
}

/// What is known to be a header's value, so that it cannot start another line.
pub trait AsValue {
    fn value_bytes(&self) -> &[u8];
}

impl Headers {
    /// With room for the headers of one of the gateway's own answers.
    pub fn with_room() -> Self {
        Self {
            text: Vec::with_capacity(2 * SPARE_BYTES),
            fields: Vec::with_capacity(SPARE_FIELDS),
            present: 0,
        }
    }

    /// Indexes the `lines` that httparse found in `head`, which ends with its empty line.
    pub fn from_head(head: &[u8], lines: &[httparse::Header]) -> Self {
        Self::from_regular_head(head, lines).unwrap_or_else(|| Self::from_irregular_lines(lines))
    }

    /// `None` if a line ends in a bare LF, which the next hop might not take for the end of a line.
    fn from_regular_head(head: &[u8], lines: &[httparse::Header]) -> Option<Self> {
        let first = lines.first()?.name.as_ptr().addr();
        let section = head
            .strip_suffix(b"\r\n")?
            .get(first - head.as_ptr().addr()..)?;
        let mut fields = Vec::with_capacity(lines.len() + SPARE_FIELDS);
        let mut present = 0;
        for (number, line) in lines.iter().enumerate() {
            let start = line.name.as_ptr().addr() - first;
            let name_end = start + line.name.len();
            let end = lines
                .get(number + 1)
                .map_or(section.len(), |next| next.name.as_ptr().addr() - first);
            let value_start = if line.value.is_empty() {
                name_end
            } else {
                line.value.as_ptr().addr() - first
            };
            if !section.get(..end)?.ends_with(b"\r\n") {
                return None;
            }
            let tag = Tag::of(line.name.as_bytes());
            present |= tag.bit();
            fields.push(Field {
                tag,
                start: start as u32,
                name_end: name_end as u32,
                value_start: value_start as u32,
                value_end: (value_start + line.value.len()) as u32,
                end: end as u32,
            });
        }
        let mut text = Vec::with_capacity(section.len() + SPARE_BYTES);
        text.extend_from_slice(section);
        Some(Self {
            text,
            fields,
            present,
        })
    }

    /// Writes each line anew. One that was folded becomes a single line (RFC 9112, section 5.2).
    pub fn from_irregular_lines(lines: &[httparse::Header]) -> Self {
        let mut headers = Self::with_room();
        for line in lines {
            headers.push(line.name.as_bytes(), |text| {
                let unfolded = |&byte| {
                    if matches!(byte, b'\r' | b'\n') {
                        b' '
                    } else {
                        byte
                    }
                };
                text.extend(line.value.trim_ascii().iter().map(unfolded));
            });
        }
        headers
    }

    /// Appends every line as HTTP/1 sends it.
    pub fn write_to(&self, out: &mut Vec<u8>) {
        for run in self.fields.chunk_by(|line, next| line.end == next.start) {
            out.extend_from_slice(self.slice(run[0].start, run[run.len() - 1].end));
        }
    }

    /// At least what [`Self::write_to`] appends.
    pub fn size(&self) -> usize {
        self.text.len()
    }

    pub fn is_empty(&self) -> bool {
        self.fields.is_empty()
    }

    /// The first line of that name.
    #[inline]
    pub fn get(&self, name: impl AsName) -> Option<Value<'_>> {
        self.position(name.name_bytes())
            .map(|position| self.value(&self.fields[position]))
    }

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
                text.extend_from_slice(super::headers::escape(piece).as_bytes());
            }
        });
    }

    /// Adds one line that holds all of `values`, unless there are none.
    pub fn append_joined(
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

    pub fn remove_matching(&mut self, mut is_unwanted: impl FnMut(Name) -> bool) {
        let text = &self.text;
        self.fields.retain(|field| {
            !is_unwanted(Name(&text[field.start as usize..field.name_end as usize]))
        });
    }

    /// For HTTP/2, whose library takes a map.
    pub fn to_map(&self) -> HeaderMap {
        // One buffer serves all the values.
        let text = bytes::Bytes::copy_from_slice(&self.text);
        let mut map = HeaderMap::try_with_capacity(self.fields.len()).unwrap_or_default();
        for field in &self.fields {
            let name = HeaderName::from_bytes(self.name(field).0);
            let value = HeaderValue::from_maybe_shared(
                text.slice(field.value_start as usize..field.value_end as usize),
            );
            if let (Ok(name), Ok(value)) = (name, value) {
                map.try_append(name, value).ok();
            }
        }
        map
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

/// A header's name as it was sent. Every comparison ignores case.
#[derive(Clone, Copy)]
pub struct Name<'a>(&'a [u8]);

impl<'a> Name<'a> {
    /// In the sender's case.
    pub fn as_sent(self) -> &'a [u8] {
        self.0
    }

    pub fn to_lowercase(self) -> String {
        String::from_utf8_lossy(self.0).to_ascii_lowercase()
    }

    pub fn starts_with(self, prefix: &str) -> bool {
        self.0
            .get(..prefix.len())
            .is_some_and(|start| start.eq_ignore_ascii_case(prefix.as_bytes()))
    }

    /// As [`Self::starts_with`], with `_` and `-` alike, as backends that follow CGI read them.
    pub fn starts_like(self, prefix: &str) -> bool {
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
    pub fn is_like(self, name: &str) -> bool {
        self.0.len() == name.len() && self.starts_like(name)
    }

    #[inline]
    pub fn is_any(self, names: &[&str]) -> bool {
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

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Value<'a>(&'a [u8]);

impl<'a> Value<'a> {
    pub fn of_number(number: u64, digits: &'a mut itoa::Buffer) -> Self {
        Self(digits.format(number).as_bytes())
    }

    pub fn as_bytes(self) -> &'a [u8] {
        self.0
    }

    /// `None` unless it is ASCII.
    pub fn to_str(self) -> Option<&'a str> {
        str::from_utf8(self.0).ok().filter(|text| text.is_ascii())
    }

    pub fn to_owned(self) -> HeaderValue {
        HeaderValue::from_bytes(self.0).unwrap_or(HeaderValue::from_static(""))
    }

    pub fn len(self) -> usize {
        self.0.len()
    }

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
