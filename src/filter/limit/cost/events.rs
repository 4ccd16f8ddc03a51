//! Splits a stream of server-sent events as it passes, however it is cut into chunks. It holds none of it.

use crate::message::{Headers, headers};

pub const DATA: &[u8] = b"data:";

pub fn is_stream(head: &Headers) -> bool {
    headers::media_type(head) == "text/event-stream"
}

pub enum Piece<'a> {
    /// Some of an event's data.
    Data { bytes: &'a [u8], is_first: bool },
    /// The end of an event that had data.
    End,
}

#[derive(Default)]
pub struct Events {
    /// The length of the line so far.
    column: usize,
    /// The line is a comment, or another field than `data`.
    is_other: bool,
    has_data: bool,
    /// A line feed that comes next belongs to the same line break.
    follows_return: bool,
}

impl Events {
    pub fn read(&mut self, mut bytes: &[u8], mut report: impl FnMut(Piece)) {
        while let Some((&first, rest)) = bytes.split_first() {
            let follows_return = std::mem::replace(&mut self.follows_return, first == b'\r');
            if first != b'\r' && first != b'\n' {
                let end = memchr::memchr2(b'\r', b'\n', bytes).unwrap_or(bytes.len());
                self.read_text(&bytes[..end], &mut report);
                bytes = &bytes[end..];
                continue;
            }
            bytes = rest;
            if first == b'\n' && follows_return {
                continue;
            }
            if self.column == 0 && std::mem::take(&mut self.has_data) {
                report(Piece::End);
            }
            self.column = 0;
            self.is_other = false;
        }
    }

    fn read_text(&mut self, text: &[u8], report: &mut impl FnMut(Piece)) {
        let expected = DATA.get(self.column..).unwrap_or_default();
        let (name, data) = text.split_at(expected.len().min(text.len()));
        self.is_other |= !expected.starts_with(name);
        self.column += text.len();
        if !self.is_other && !data.is_empty() {
            let is_first = !std::mem::replace(&mut self.has_data, true);
            report(Piece::Data {
                bytes: data,
                is_first,
            });
        }
    }
}
