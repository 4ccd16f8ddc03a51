//! What has been read from a connection and not used yet. An idle connection holds no buffer.

use std::cell::RefCell;
use std::io;
use std::ops::Range;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, BufMut, Bytes};
use tokio::io::AsyncRead;

use crate::message::memory::{Purpose, Reservation};

/// What a connection may hold whatever the budget says.
pub const SMALL_READ: usize = 16 << 10;
const LARGE_READ: usize = 128 << 10;

thread_local! {
    /// Every read goes here. A small one is copied out, and a large one takes the buffer with it.
    static SCRATCH: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
}

#[derive(Default)]
pub struct ReadBuffer {
    data: Vec<u8>,
    /// How much of it has been used.
    start: usize,
    /// For a large read.
    reservation: Option<Reservation>,
}

impl ReadBuffer {
    pub fn unread(&self) -> &[u8] {
        &self.data[self.start..]
    }

    pub fn unread_mut(&mut self) -> &mut [u8] {
        &mut self.data[self.start..]
    }

    pub fn is_empty(&self) -> bool {
        self.data.is_empty()
    }

    pub fn consume(&mut self, count: usize) {
        self.start += count;
        if self.start == self.data.len() {
            *self = Self::default();
        }
    }

    /// Consumes `count` bytes, and returns `piece` of them. It copies the piece or what follows, whichever is small.
    pub fn take(&mut self, piece: Range<usize>, count: usize) -> Bytes {
        let rest = &self.unread()[count..];
        if piece.len() <= SMALL_READ && (!rest.is_empty() || self.reservation.is_some()) {
            let bytes = Bytes::copy_from_slice(&self.unread()[piece]);
            self.consume(count);
            return bytes;
        }
        let rest = Self {
            data: rest.to_vec(),
            start: 0,
            reservation: None,
        };
        let Self {
            mut data,
            start,
            reservation,
        } = std::mem::replace(self, rest);
        data.truncate(start + piece.end);
        let mut bytes = match reservation {
            Some(reservation) => reservation.attach(data),
            None => Bytes::from(data),
        };
        bytes.advance(start + piece.start);
        bytes
    }

    /// Reads once, and says how many bytes came. 0 is the end.
    pub fn poll_fill(
        &mut self,
        stream: &mut (impl AsyncRead + Unpin),
        cx: &mut Context<'_>,
    ) -> Poll<io::Result<usize>> {
        SCRATCH.with_borrow_mut(|scratch| {
            let may_be_large = self.is_empty() && Purpose::LargeRead.has_room(LARGE_READ);
            scratch.clear();
            scratch.reserve_exact(LARGE_READ);
            let mut room =
                (&mut *scratch).limit(if may_be_large { LARGE_READ } else { SMALL_READ });
            let count = ready!(tokio_util::io::poll_read_buf(
                Pin::new(stream),
                cx,
                &mut room
            ))?;
            if count > SMALL_READ {
                self.data = std::mem::take(scratch);
                self.reservation = Some(Reservation::overdraw(Purpose::LargeRead, LARGE_READ));
            } else {
                self.append(scratch);
            }
            Poll::Ready(Ok(count))
        })
    }

    fn append(&mut self, bytes: &[u8]) {
        if self.start > 0 {
            *self = Self {
                data: self.unread().to_vec(),
                start: 0,
                reservation: None,
            };
        }
        self.data.extend_from_slice(bytes);
    }
}
