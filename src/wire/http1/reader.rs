//! Feeds the codec from a socket. Clients and upstreams are read alike.

use std::task::{Context, Poll, ready};

use bytes::Bytes;

use super::decoder::{Decoded, Decoder};
use super::head::Parsed;
use crate::message::Failure;
use crate::wire::socket::{End, Socket};

pub enum ReadError {
    /// The connection ended before the message did.
    Cut,
    Malformed(Failure),
}

/// Reads one head.
#[derive(Default)]
pub struct HeadReader {
    /// How much of the read buffer is known not to hold the head's end.
    searched: usize,
}

impl HeadReader {
    pub fn has_begun(&self) -> bool {
        self.searched > 0
    }

    /// Returns the head and its size. `parse` must not ask for more once it has `max_size` bytes.
    pub fn poll<Head>(
        &mut self,
        socket: &mut Socket,
        max_size: usize,
        parse: impl Fn(&[u8], usize) -> Parsed<Head>,
        cx: &mut Context<'_>,
    ) -> Poll<Result<(Head, usize), ReadError>> {
        loop {
            if !self.has_begun() {
                skip_empty_lines(socket);
            }
            let input = socket.read_buffer.unread();
            // Parsing again for each byte of a head that drips in would cost the square of its size.
            let is_worth_parsing = match &input[self.searched..] {
                [] => false,
                news => !self.has_begun() || news.contains(&b'\n') || input.len() >= max_size,
            };
            if is_worth_parsing
                && let Some((head, size)) = parse(input, max_size).map_err(ReadError::Malformed)?
            {
                socket.read_buffer.consume(size);
                self.searched = 0;
                return Poll::Ready(Ok((head, size)));
            }
            self.searched = input.len();
            ready!(socket.poll_read(cx)).map_err(|_| ReadError::Cut)?;
        }
    }
}

/// Some senders put one after a body. It does not begin a message (RFC 9112, section 2.2).
fn skip_empty_lines(socket: &mut Socket) {
    let count = socket
        .read_buffer
        .unread()
        .iter()
        .take_while(|byte| matches!(byte, b'\r' | b'\n'))
        .count();
    if count > 0 {
        socket.read_buffer.consume(count);
    }
}

/// The next piece of a body, or `None` at its end.
pub fn poll_body(
    socket: &mut Socket,
    decoder: &mut Decoder,
    cx: &mut Context<'_>,
) -> Poll<Result<Option<Bytes>, ReadError>> {
    loop {
        if let Some(piece) = take_arrived(socket, decoder)? {
            return Poll::Ready(Ok(Some(piece)));
        }
        if decoder.is_done() {
            return Poll::Ready(Ok(None));
        }
        match ready!(socket.poll_read(cx)) {
            Ok(()) => {}
            Err(End::Closed) => decoder.close().map_err(|_| ReadError::Cut)?,
            Err(End::Broken) => return Poll::Ready(Err(ReadError::Cut)),
        }
    }
}

/// What the read buffer holds of a body.
pub fn take_arrived(
    socket: &mut Socket,
    decoder: &mut Decoder,
) -> Result<Option<Bytes>, ReadError> {
    if socket.read_buffer.is_empty() {
        return Ok(None);
    }
    let decoded = decoder.decode(socket.read_buffer.unread_mut());
    let Decoded { data, consumed } = decoded.map_err(|_| ReadError::Malformed(Failure::BadBody))?;
    if data.is_empty() {
        socket.read_buffer.consume(consumed);
        return Ok(None);
    }
    Ok(Some(socket.read_buffer.take(data, consumed)))
}
