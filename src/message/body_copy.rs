//! Keeps a body as it passes, so that it can be sent again. It never holds up the first sending.

use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use parking_lot::Mutex;

use super::memory::{Buffer, Purpose};
use super::{Body, Chunk, Headers, Source};

/// A recording is played in pieces, since each is copied.
const MAX_PLAYED_PIECE: usize = 16 << 10;

pub struct BodyCopy(Kept);

enum Kept {
    Whole(Bytes),
    Tape(Arc<Mutex<Tape>>),
}

/// The part of a body that has been read so far, and the rest of it.
struct Tape {
    /// `None` once the body has outgrown the cap or the budget, or has broken.
    recorded: Option<Buffer>,
    rest: Body,
    trailers: Option<Headers>,
    length: Option<u64>,
    cap: usize,
}

impl BodyCopy {
    /// A body that nothing has read can be replayed whatever its size. Once read, only `cap` bytes of it are kept.
    pub fn record(body: &mut Body, cap: usize) -> Self {
        if let Some(whole) = body.whole().filter(|whole| whole.len() <= cap) {
            return Self(Kept::Whole(whole));
        }
        let rest = std::mem::take(body);
        let recorded = Some(Buffer::new(Purpose::Optional));
        let tape = Arc::new(Mutex::new(Tape {
            recorded,
            length: rest.length(),
            rest,
            trailers: None,
            cap,
        }));
        *body = Player::body(&tape);
        Self(Kept::Tape(tape))
    }

    pub fn is_intact(&self) -> bool {
        match &self.0 {
            Kept::Whole(_) => true,
            Kept::Tape(tape) => tape.lock().recorded.is_some(),
        }
    }

    /// The body from its start, unless some of it is lost.
    pub fn replay(&self) -> Option<Body> {
        match &self.0 {
            Kept::Whole(whole) => Some(whole.clone().into()),
            Kept::Tape(tape) => self.is_intact().then(|| Player::body(tape)),
        }
    }
}

struct Player {
    tape: Arc<Mutex<Tape>>,
    position: usize,
}

impl Player {
    fn body(tape: &Arc<Mutex<Tape>>) -> Body {
        Body::stream(
            Self {
                tape: tape.clone(),
                position: 0,
            },
            tape.lock().length,
        )
    }
}

impl Tape {
    fn unplayed(&self, position: usize) -> &[u8] {
        self.recorded
            .as_ref()
            .and_then(|all| all.as_ref().get(position..))
            .unwrap_or_default()
    }

    fn record(&mut self, piece: &[u8]) {
        let cap = self.cap as u64;
        let max_length = self.length.unwrap_or(cap).min(cap);
        self.recorded.take_if(|recorded| {
            recorded.len() + piece.len() > self.cap || !recorded.push(piece, max_length)
        });
    }
}

impl Source for Player {
    fn poll_chunk(&mut self, cx: &mut Context<'_>) -> Poll<Chunk> {
        let can_be_replayed = Arc::strong_count(&self.tape) > 1;
        let tape = &mut *self.tape.lock();
        if let Some(piece) = tape.unplayed(self.position).chunks(MAX_PLAYED_PIECE).next() {
            self.position += piece.len();
            return Poll::Ready(Ok(Some(Bytes::copy_from_slice(piece))));
        }
        if !can_be_replayed {
            tape.recorded = None;
        }
        let chunk = ready!(tape.rest.poll_chunk(cx));
        match &chunk {
            Ok(Some(piece)) => {
                tape.record(piece);
                self.position += piece.len();
            }
            Ok(None) => {}
            Err(_) => tape.recorded = None,
        }
        Poll::Ready(chunk)
    }

    fn poll_background(&mut self, cx: &mut Context<'_>) {
        self.tape.lock().rest.poll_background(cx);
    }

    fn has_arrived(&self) -> bool {
        let tape = self.tape.lock();
        tape.unplayed(self.position).is_empty() && tape.rest.has_arrived()
    }

    fn take_trailers(&mut self) -> Option<Headers> {
        let tape = &mut *self.tape.lock();
        if let Some(trailers) = tape.rest.take_trailers() {
            tape.trailers = Some(trailers);
        }
        tape.trailers.clone()
    }
}
