//! Takes the usage out of a stream whose client did not ask for it: the last event, which has no choices and would
//! break `choices[0]`, and `"usage":null` in the others.
//!
//! Each line goes on as soon as it is whole. A client can do nothing with less.

use std::ops::Range;
use std::sync::LazyLock;
use std::task::{Poll, ready};

use bytes::{Bytes, BytesMut};
use memchr::memmem::Finder;

use crate::filter::limit::cost::events::{self, DATA};
use crate::filter::limit::cost::members::{Member, members, outer_member_at};
use crate::message::{Response, headers};

/// A longer line goes on as it comes, unchanged.
const MAX_HELD: usize = 16 << 10;

static USAGE: LazyLock<Finder> = LazyLock::new(|| Finder::new(br#""usage""#));

pub fn hide_usage(response: &mut Response) {
    let is_compressed = response
        .headers
        .contains_key(http::header::CONTENT_ENCODING);
    if !events::is_stream(&response.headers) || is_compressed {
        return;
    }
    headers::forget_body(&mut response.headers);
    response.body.drop_checksum_trailers();
    let mut lines = Lines::default();
    response.body.pipe(None, move |body, cx| {
        loop {
            let Some(chunk) = ready!(body.poll_chunk(cx))? else {
                return Poll::Ready(Ok(lines.finish()));
            };
            let shown = lines.read(&chunk);
            if !shown.is_empty() {
                return Poll::Ready(Ok(Some(shown)));
            }
        }
    });
}

#[derive(Default)]
struct Lines {
    /// The start of a line whose end is yet to come.
    held: Vec<u8>,
    is_too_long: bool,
    /// The line breaks after an event that was dropped go too.
    drops_breaks: bool,
}

impl Lines {
    fn read(&mut self, mut bytes: &[u8]) -> Bytes {
        let mut shown = BytesMut::with_capacity(self.held.len() + bytes.len());
        while let Some(end) = memchr::memchr2(b'\r', b'\n', bytes) {
            self.end_line(&bytes[..end], &mut shown);
            if !self.drops_breaks {
                shown.extend_from_slice(&bytes[end..=end]);
            }
            bytes = &bytes[end + 1..];
        }
        self.is_too_long |= self.held.len() + bytes.len() > MAX_HELD;
        if self.is_too_long {
            self.drops_breaks = false;
            shown.extend_from_slice(&std::mem::take(&mut self.held));
            shown.extend_from_slice(bytes);
        } else {
            self.held.extend_from_slice(bytes);
        }
        shown.freeze()
    }

    fn finish(&mut self) -> Option<Bytes> {
        let mut shown = BytesMut::new();
        self.end_line(&[], &mut shown);
        (!shown.is_empty()).then(|| shown.freeze())
    }

    fn end_line(&mut self, rest: &[u8], shown: &mut BytesMut) {
        if std::mem::take(&mut self.is_too_long) {
            return shown.extend_from_slice(rest);
        }
        let mut held = std::mem::take(&mut self.held);
        let line = if held.is_empty() {
            rest
        } else {
            held.extend_from_slice(rest);
            &held
        };
        if line.is_empty() {
            return;
        }
        let hidden = hidden_part(line).unwrap_or_default();
        self.drops_breaks = hidden.len() == line.len();
        shown.extend_from_slice(&line[..hidden.start]);
        shown.extend_from_slice(&line[hidden.end..]);
    }
}

fn hidden_part(line: &[u8]) -> Option<Range<usize>> {
    let data = line.strip_prefix(DATA)?;
    let first_mention = USAGE.find(data)?;
    let json = str::from_utf8(data).ok()?;
    // Nearly every event has `,"usage":null` near its end, and what comes before need not be read.
    let null_usage = outer_member_at(json, first_mention.saturating_sub(1))
        .filter(|member| member.name == "usage" && member.value == "null");
    let usage = match null_usage {
        Some(usage) => usage,
        None => {
            let usage = members(json)
                .filter(|member| member.name == "usage")
                .last()?;
            if usage.value != "null" && !members(json).any(|member| has_content(&member)) {
                return Some(0..line.len());
            }
            usage
        }
    };
    let place = usage.place_with_comma(json);
    Some(DATA.len() + place.start..DATA.len() + place.end)
}

fn has_content(member: &Member) -> bool {
    matches!(&*member.name, "choices" | "error") && member.value.contains(['{', '"'])
}
