//! Keeps a body as it passes, so that it can be sent again. It never holds up the first sending.

use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use parking_lot::Mutex;

use super::memory::Purpose;
use super::{Body, BodySource, Chunk, Collector, Headers};

/// A recording is played in pieces, since each is copied.
const MAX_PLAYED_PIECE: usize = 16 << 10;

pub struct BodyCopy(Kept);

enum Kept {
    Whole(Bytes),
    Recording(Arc<Mutex<Recording>>),
}

/// The part of a body that has been read so far, and the rest of it.
struct Recording {
    /// `None` once the body has outgrown the cap or the budget, or has broken.
    recorded: Option<Collector>,
    rest: Body,
    trailers: Option<Headers>,
    length: Option<u64>,
}

impl BodyCopy {
    /// A body that nothing has read can be replayed whatever its size. Once read, only `cap` bytes of it are kept.
    pub fn record(body: &mut Body, cap: usize) -> Self {
        if let Some(whole) = body.whole().filter(|whole| whole.len() <= cap) {
            return Self(Kept::Whole(whole));
        }
        let rest = std::mem::take(body);
        let recorded = Some(Collector::new(Purpose::Optional, cap, rest.length()));
        let recording = Arc::new(Mutex::new(Recording {
            recorded,
            length: rest.length(),
            rest,
            trailers: None,
        }));
        *body = Player::body(&recording);
        Self(Kept::Recording(recording))
    }

    pub fn is_intact(&self) -> bool {
        match &self.0 {
            Kept::Whole(_) => true,
            Kept::Recording(recording) => recording.lock().recorded.is_some(),
        }
    }

    /// The body from its start, unless some of it is lost.
    pub fn replay(&self) -> Option<Body> {
        match &self.0 {
            Kept::Whole(whole) => Some(whole.clone().into()),
            Kept::Recording(recording) => self.is_intact().then(|| Player::body(recording)),
        }
    }
}

struct Player {
    recording: Arc<Mutex<Recording>>,
    position: usize,
}

impl Player {
    fn body(recording: &Arc<Mutex<Recording>>) -> Body {
        Body::stream(
            Self {
                recording: recording.clone(),
                position: 0,
            },
            recording.lock().length,
        )
    }
}

impl Recording {
    fn unplayed(&self, position: usize) -> &[u8] {
        self.recorded
            .as_ref()
            .and_then(|all| all.as_bytes().get(position..))
            .unwrap_or_default()
    }

    fn record(&mut self, piece: &[u8]) {
        if let Some(recorded) = &mut self.recorded
            && recorded.push(piece).is_err()
        {
            self.recorded = None;
        }
    }
}

impl BodySource for Player {
    fn poll_chunk(&mut self, cx: &mut Context<'_>) -> Poll<Chunk> {
        let can_be_replayed = Arc::strong_count(&self.recording) > 1;
        let recording = &mut *self.recording.lock();
        if let Some(piece) = recording
            .unplayed(self.position)
            .chunks(MAX_PLAYED_PIECE)
            .next()
        {
            self.position += piece.len();
            return Poll::Ready(Ok(Some(Bytes::copy_from_slice(piece))));
        }
        if !can_be_replayed {
            recording.recorded = None;
        }
        let chunk = ready!(recording.rest.poll_chunk(cx));
        match &chunk {
            Ok(Some(piece)) => {
                recording.record(piece);
                self.position += piece.len();
            }
            Ok(None) => {}
            Err(_) => recording.recorded = None,
        }
        Poll::Ready(chunk)
    }

    fn poll_background(&mut self, cx: &mut Context<'_>) {
        self.recording.lock().rest.poll_background(cx);
    }

    fn has_arrived(&self) -> bool {
        let recording = self.recording.lock();
        recording.unplayed(self.position).is_empty() && recording.rest.has_arrived()
    }

    fn take_trailers(&mut self) -> Option<Headers> {
        let recording = &mut *self.recording.lock();
        if let Some(trailers) = recording.rest.take_trailers() {
            recording.trailers = Some(trailers);
        }
        recording.trailers.clone()
    }
}
