//! Reads the cost from a response as it passes. It keeps none of the body but the value that it looks for.

use http::{StatusCode, header};

use super::events::{self, Events, Piece};
use super::finder::{Finder, Paths};
use super::llm::{Call, Usage};
use super::{Source, parse_amount};
use crate::message::{Response, headers};

pub enum Meter {
    Bytes(u64),
    /// The head has told it, or nothing will.
    Told(Option<u64>),
    /// In a stream, the last event that has the value counts.
    Json(Reader, Option<u64>),
    Llm(Reader, Usage),
}

/// Finds values in a JSON body, or in each event of a stream.
pub struct Reader {
    finder: Finder,
    events: Option<Events>,
}

pub enum Found<'a> {
    /// At the path with this position.
    Value(usize, &'a [u8]),
    EndOfEvent,
    /// OpenAI's `[DONE]`.
    EndOfStream,
}

impl Reader {
    fn new(paths: &Paths, response: &Response) -> Self {
        Self {
            finder: Finder::new(paths.clone()),
            events: events::is_stream(&response.headers).then(Events::default),
        }
    }

    fn read(&mut self, bytes: &[u8], mut report: impl FnMut(Found)) {
        let finder = &mut self.finder;
        let Some(events) = &mut self.events else {
            return finder.read(bytes, |path, value| report(Found::Value(path, value)));
        };
        events.read(bytes, |piece| match piece {
            Piece::Data { bytes, is_first } => {
                if is_first && bytes.trim_ascii() == b"[DONE]" {
                    report(Found::EndOfStream);
                }
                finder.read(bytes, |path, value| report(Found::Value(path, value)));
            }
            Piece::End => {
                finder.reset();
                report(Found::EndOfEvent);
            }
        });
    }
}

impl Meter {
    pub fn new(source: &Source, call: &Call, response: &Response) -> Self {
        let mut codings = headers::items(&response.headers, header::CONTENT_ENCODING);
        let is_readable = codings.all(|coding| coding.eq_ignore_ascii_case(b"identity"))
            && response.status != StatusCode::SWITCHING_PROTOCOLS;
        match source {
            Source::Bytes => Self::Bytes(0),
            Source::Header(name) => {
                let amounts = response.headers.get_all(name);
                Self::Told(
                    amounts
                        .filter_map(|line| parse_amount(line.as_bytes()))
                        .max(),
                )
            }
            _ if !is_readable => Self::Told(None),
            Source::Json(path) => Self::Json(Reader::new(path, response), None),
            Source::LlmTokens => {
                let reader = Reader::new(Usage::paths(), response);
                Self::Llm(reader, Usage::new(call))
            }
        }
    }

    pub fn read(&mut self, bytes: &[u8]) {
        match self {
            Self::Bytes(count) => *count += bytes.len() as u64,
            Self::Told(_) => {}
            Self::Json(reader, cost) => reader.read(bytes, |found| {
                if let Found::Value(_, value) = found {
                    *cost = parse_amount(value).or(*cost);
                }
            }),
            Self::Llm(reader, usage) => reader.read(bytes, |found| usage.note(found)),
        }
    }

    /// Whether the response has said that it is over.
    pub fn is_done(&self) -> bool {
        matches!(self, Self::Llm(_, usage) if usage.is_done)
    }

    /// `None` unless the response has told its whole cost.
    pub fn cost(&self, is_complete: bool) -> Option<u64> {
        match self {
            Self::Bytes(count) => is_complete.then_some(*count),
            Self::Told(cost) | Self::Json(_, cost) => cost.filter(|_| is_complete),
            Self::Llm(_, usage) => usage.total(is_complete),
        }
    }

    /// What the response has cost so far.
    pub fn at_least(&self) -> u64 {
        match self {
            Self::Bytes(count) => *count,
            Self::Told(cost) | Self::Json(_, cost) => cost.unwrap_or(0),
            Self::Llm(_, usage) => usage.so_far(),
        }
    }
}
