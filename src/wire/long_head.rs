//! Takes the ordinary headers out of a long request head before Pingora reads it.
//!
//! Pingora keeps each header twice, for its letter case, which doubles the cost of a head with dozens. It still reads
//! the request line and every header that says where the request ends or whom it is for.

use std::mem::MaybeUninit;

use bytes::Bytes;
use http::header::{CONNECTION, CONTENT_LENGTH, EXPECT, HOST, TRANSFER_ENCODING, UPGRADE};
use http::{HeaderMap, HeaderName, HeaderValue};

/// Below these, reading the head a second time costs more than it saves.
const SHORTEST: usize = 512;
const FEWEST_HEADERS: usize = 16;
/// Pingora's own limit.
const MOST_HEADERS: usize = 256;
/// For those that Pingora reads and those that a proxy adds.
const SPARE_ROOM: usize = 8;

/// Returns those headers and the length of what is left of `input`, whose start is the start of a request.
/// Anything but a whole and sound head of at most `cap` bytes is left as it is.
pub fn thin(input: &mut [u8], cap: usize) -> Option<(HeaderMap, usize)> {
    if input.len() < SHORTEST {
        return None;
    }
    let (mut lines, mut request) = ([const { MaybeUninit::uninit() }; MOST_HEADERS], httparse::Request::new(&mut []));
    let httparse::Status::Complete(length) = request.parse_with_uninit_headers(input, &mut lines).ok()? else {
        return None;
    };
    let first = request.headers.first().filter(|_| request.headers.len() >= FEWEST_HEADERS && length <= cap)?;
    let offset_of = |part: &[u8]| part.as_ptr().addr() - input.as_ptr().addr();
    let (head, mut left) =
        (Bytes::copy_from_slice(&input[..length]), input[..offset_of(first.name.as_bytes())].to_vec());
    let mut taken = HeaderMap::with_capacity(request.headers.len() + SPARE_ROOM);
    for httparse::Header { name, value } in request.headers.iter() {
        match HeaderName::from_bytes(name.as_bytes()).ok()? {
            CONNECTION | CONTENT_LENGTH | EXPECT | HOST | TRANSFER_ENCODING | UPGRADE => {
                left.extend([name.as_bytes(), b":", value, b"\r\n"].into_iter().flatten());
            }
            name if value.is_empty() => _ = taken.append(name, HeaderValue::from_static("")),
            name => {
                let start = offset_of(value);
                taken.append(name, HeaderValue::from_maybe_shared(head.slice(start..start + value.len())).ok()?);
            }
        }
    }
    left.extend(b"\r\n");
    // Lines that ended in a bare LF have grown.
    input.get_mut(..length)?.get_mut(..left.len())?.copy_from_slice(&left);
    input.copy_within(length.., left.len());
    Some((taken, input.len() - length + left.len()))
}
