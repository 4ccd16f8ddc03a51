//! Headers to and from the wire: HTTP/1's bytes, and the map that HTTP/2's library takes.

use http::{HeaderMap, HeaderName, HeaderValue};

use super::field::{Field, Tag};
use super::{Headers, SPARE_BYTES, SPARE_FIELDS};

impl Headers {
    /// Indexes the `lines` that httparse found in `head`, which ends with its empty line.
    pub(crate) fn from_head(head: &[u8], lines: &[httparse::Header]) -> Self {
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
    pub(crate) fn from_irregular_lines(lines: &[httparse::Header]) -> Self {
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
    pub(crate) fn write_to(&self, out: &mut Vec<u8>) {
        for run in self.fields.chunk_by(|line, next| line.end == next.start) {
            out.extend_from_slice(self.slice(run[0].start, run[run.len() - 1].end));
        }
    }

    /// At least what [`Self::write_to`] appends.
    pub(crate) fn size(&self) -> usize {
        self.text.len()
    }

    /// A copy, as the map of the `http` crate.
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
}
