//! What waits to be sent on a connection. An idle connection holds no buffer.

use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use smallvec::SmallVec;
use tokio::io::AsyncWrite;

use super::read_buffer::SMALL_READ;

/// Up to this size, copying a piece behind its head is cheaper than a write from two places.
const MAX_COPIED: usize = SMALL_READ;

#[derive(Default)]
pub struct WriteBuffer {
    /// Large pieces, with the text before each. They leave first.
    pieces: VecDeque<Bytes>,
    text: Vec<u8>,
    /// How much of the text has left.
    text_sent: usize,
    /// All the bytes that have left.
    pub total_sent: u64,
}

impl WriteBuffer {
    /// To append to.
    pub fn text(&mut self) -> &mut Vec<u8> {
        &mut self.text
    }

    /// With room for `bytes`, and for a body of that length if it will be copied.
    pub fn text_with_room(&mut self, bytes: usize, body_length: Option<u64>) -> &mut Vec<u8> {
        let copied = body_length
            .filter(|&length| length <= MAX_COPIED as u64)
            .unwrap_or(0);
        self.text.reserve(bytes + copied as usize);
        &mut self.text
    }

    pub fn push(&mut self, piece: Bytes) {
        if piece.len() <= MAX_COPIED {
            self.text.extend_from_slice(&piece);
            return;
        }
        if !self.text.is_empty() {
            let mut text = Bytes::from(std::mem::take(&mut self.text));
            text.advance(std::mem::take(&mut self.text_sent));
            self.pieces.push_back(text);
        }
        self.pieces.push_back(piece);
    }

    pub fn backlog(&self) -> usize {
        self.pieces.iter().map(Bytes::len).sum::<usize>() + self.text.len() - self.text_sent
    }

    /// Ready once all has been handed to the system.
    pub fn poll_send(
        &mut self,
        stream: &mut (impl AsyncWrite + Unpin),
        cx: &mut Context<'_>,
    ) -> Poll<io::Result<()>> {
        while !self.pieces.is_empty() || !self.text.is_empty() {
            let text = &self.text[self.text_sent..];
            let written = if self.pieces.is_empty() {
                ready!(Pin::new(&mut *stream).poll_write(cx, text))?
            } else {
                let all = self.pieces.iter().map(|piece| &piece[..]).chain([text]);
                let slices: SmallVec<[IoSlice; 4]> = all.map(IoSlice::new).collect();
                ready!(Pin::new(&mut *stream).poll_write_vectored(cx, &slices))?
            };
            if written == 0 {
                return Poll::Ready(Err(io::ErrorKind::WriteZero.into()));
            }
            self.advance(written);
        }
        Pin::new(stream).poll_flush(cx)
    }

    fn advance(&mut self, mut written: usize) {
        self.total_sent += written as u64;
        while let Some(piece) = self.pieces.front_mut() {
            if written < piece.len() {
                return piece.advance(written);
            }
            written -= piece.len();
            self.pieces.pop_front();
        }
        self.text_sent += written;
        if self.text_sent == self.text.len() {
            self.text = Vec::new();
            self.text_sent = 0;
        }
    }
}
