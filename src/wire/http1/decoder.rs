//! Finds a body's bytes and its end, for requests and responses alike (RFC 9112, sections 6 and 7).
//!
//! It does no I/O. It is given what has arrived, takes all that it can, and is given the rest again with more.
//! A chunked body goes round `ChunkSize`, `ChunkData` and `ChunkEnd` until a size is 0, and then to `Trailers`.
//! Given `2\r\nab\r\n1\r\nc\r\n0\r`, it moves `c` up behind `ab`, returns `abc`, and leaves `0\r` for the next time.
//!
//! It is strict, since a proxy in front of us must not find another end: every line ends in CRLF and nothing else.

use std::ops::Range;

use crate::message::Headers;
use crate::wire::framing::Framing;

const MAX_SIZE_LINE: usize = 4 << 10;
const MAX_SIZE_DIGITS: usize = 16;
const MAX_TRAILER_BYTES: usize = 16 << 10;
const MAX_TRAILERS: usize = 64;

#[derive(Debug, PartialEq)]
pub struct BadFraming;

#[derive(Default)]
pub struct Decoder {
    state: State,
    trailers: Option<Box<Headers>>,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum State {
    /// So many bytes are left.
    Length(u64),
    UntilClose,
    ChunkSize,
    ChunkData(u64),
    ChunkEnd,
    Trailers,
    #[default]
    Done,
}

pub struct Decoded {
    /// Where the body's bytes now lie in the input.
    pub data: Range<usize>,
    /// How much of the input is used up.
    pub consumed: usize,
}

impl Decoder {
    pub fn new(framing: Framing) -> Self {
        let state = match framing {
            Framing::Length(0) => State::Done,
            Framing::Length(length) => State::Length(length),
            Framing::Chunked => State::ChunkSize,
            Framing::Unstated => State::UntilClose,
        };
        Self {
            state,
            trailers: None,
        }
    }

    pub fn is_done(&self) -> bool {
        self.state == State::Done
    }

    /// The other side has closed. That ends a body with no framing, and cuts any other short.
    pub fn close(&mut self) -> Result<(), BadFraming> {
        match self.state {
            State::UntilClose | State::Done => self.state = State::Done,
            _ => return Err(BadFraming),
        }
        Ok(())
    }

    pub fn take_trailers(&mut self) -> Option<Headers> {
        self.trailers.take().map(|trailers| *trailers)
    }

    pub fn decode(&mut self, input: &mut [u8]) -> Result<Decoded, BadFraming> {
        let mut data = 0..0;
        let mut consumed = 0;
        while consumed < input.len() {
            let rest = &input[consumed..];
            let Some(step) = self.step(rest)? else { break };
            if step.is_data {
                if data.is_empty() {
                    data = consumed..consumed;
                } else {
                    input.copy_within(consumed..consumed + step.length, data.end);
                }
                data.end += step.length;
            }
            consumed += step.length;
        }
        Ok(Decoded { data, consumed })
    }

    /// `None` if it needs more input, or is done.
    fn step(&mut self, input: &[u8]) -> Result<Option<Step>, BadFraming> {
        let available = input.len() as u64;
        let (step, next) = match self.state {
            State::Done => return Ok(None),
            State::UntilClose => (Step::data(available), State::UntilClose),
            State::Length(left) if left <= available => (Step::data(left), State::Done),
            State::Length(left) => (Step::data(available), State::Length(left - available)),
            State::ChunkData(left) if left <= available => (Step::data(left), State::ChunkEnd),
            State::ChunkData(left) => (Step::data(available), State::ChunkData(left - available)),
            State::ChunkEnd => match input {
                [b'\r', b'\n', ..] => (Step::framing(2), State::ChunkSize),
                [b'\r'] => return Ok(None),
                _ => return Err(BadFraming),
            },
            State::ChunkSize => {
                let Some(line) = first_line(input, MAX_SIZE_LINE)? else {
                    return Ok(None);
                };
                let next = match chunk_size(line)? {
                    0 => State::Trailers,
                    size => State::ChunkData(size),
                };
                (Step::framing(line.len() + 2), next)
            }
            State::Trailers => {
                let Some(section) = trailer_section(input)? else {
                    return Ok(None);
                };
                self.trailers = parse_trailers(section)?;
                (Step::framing(section.len()), State::Done)
            }
        };
        self.state = next;
        Ok(Some(step))
    }
}

struct Step {
    length: usize,
    is_data: bool,
}

impl Step {
    fn data(length: u64) -> Self {
        Self {
            length: length as usize,
            is_data: true,
        }
    }

    fn framing(length: usize) -> Self {
        Self {
            length,
            is_data: false,
        }
    }
}

/// Without its CRLF, with which it is at most `max` bytes long.
fn first_line(input: &[u8], max: usize) -> Result<Option<&[u8]>, BadFraming> {
    match input.iter().take(max).position(|&byte| byte == b'\n') {
        Some(end) => input[..end].strip_suffix(b"\r").map(Some).ok_or(BadFraming),
        None if input.len() < max => Ok(None),
        None => Err(BadFraming),
    }
}

/// Extensions are dropped, so it is enough that nothing in them could be taken for the end of the line.
fn chunk_size(line: &[u8]) -> Result<u64, BadFraming> {
    let digit_count = line
        .iter()
        .take_while(|byte| byte.is_ascii_hexdigit())
        .count();
    let (digits, rest) = line.split_at(digit_count);
    let is_text = rest
        .iter()
        .all(|&byte| byte == b'\t' || !byte.is_ascii_control());
    if !is_text
        || digits.len() > MAX_SIZE_DIGITS
        || !matches!(rest.trim_ascii_start(), [] | [b';', ..])
    {
        return Err(BadFraming);
    }
    let digits = str::from_utf8(digits).map_err(|_| BadFraming)?;
    u64::from_str_radix(digits, 16).map_err(|_| BadFraming)
}

/// Up to and with its empty line.
fn trailer_section(input: &[u8]) -> Result<Option<&[u8]>, BadFraming> {
    let mut length = 0;
    while let Some(line) = first_line(&input[length..], MAX_TRAILER_BYTES - length)? {
        length += line.len() + 2;
        if line.is_empty() {
            return Ok(Some(&input[..length]));
        }
    }
    Ok(None)
}

fn parse_trailers(section: &[u8]) -> Result<Option<Box<Headers>>, BadFraming> {
    if section == b"\r\n" {
        return Ok(None);
    }
    let mut lines = [httparse::EMPTY_HEADER; MAX_TRAILERS];
    match httparse::parse_headers(section, &mut lines) {
        Ok(httparse::Status::Complete((length, lines))) if length == section.len() => {
            Ok(Some(Box::new(Headers::from_head(section, lines))))
        }
        _ => Err(BadFraming),
    }
}
