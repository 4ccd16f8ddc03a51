//! An owned message body: empty, whole, or a stream.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::task::{Context, Poll};

use bytes::Bytes;

use super::memory::Purpose;
use super::{Collector, Failure, Headers, Overflow, headers};

/// The next piece of a body, or `None` at its end. A piece is never empty.
pub type Chunk = Result<Option<Bytes>, Failure>;

/// Where a streamed body comes from. To change or watch another body, use [`Body::pipe`].
pub trait BodySource: Send {
    fn poll_chunk(&mut self, cx: &mut Context<'_>) -> Poll<Chunk>;

    /// Does the work that must go on while the reader has no room for a chunk.
    fn poll_background(&mut self, _cx: &mut Context<'_>) {}

    /// Whether the last piece is at hand, so that the end of the body can leave with it. It is only a hint.
    fn has_arrived(&self) -> bool {
        false
    }

    /// The headers that came after the last chunk.
    fn take_trailers(&mut self) -> Option<Headers> {
        None
    }
}

/// Only the chunks go through `step`, so no filter can lose the rest of a body.
struct Pipe<F> {
    inner: Body,
    step: F,
}

impl<F: FnMut(&mut Body, &mut Context<'_>) -> Poll<Chunk> + Send> BodySource for Pipe<F> {
    fn poll_chunk(&mut self, cx: &mut Context<'_>) -> Poll<Chunk> {
        (self.step)(&mut self.inner, cx)
    }

    fn poll_background(&mut self, cx: &mut Context<'_>) {
        self.inner.poll_background(cx);
    }

    fn take_trailers(&mut self) -> Option<Headers> {
        self.inner.take_trailers()
    }
}

/// How a stream came to its end.
pub enum BodyEnd<'a> {
    /// With these trailers.
    Complete(Option<&'a Headers>),
    Broken(Failure),
    /// Its reader had no use for the rest.
    Dropped,
}

struct OnEnd<F: FnOnce(BodyEnd<'_>)> {
    source: Box<dyn BodySource>,
    observer: Option<F>,
    trailers: Option<Headers>,
}

impl<F: FnOnce(BodyEnd<'_>) + Send> BodySource for OnEnd<F> {
    fn poll_chunk(&mut self, cx: &mut Context<'_>) -> Poll<Chunk> {
        let chunk = std::task::ready!(self.source.poll_chunk(cx));
        let end = match &chunk {
            Ok(Some(_)) => return Poll::Ready(chunk),
            Ok(None) => {
                self.trailers = self.source.take_trailers();
                BodyEnd::Complete(self.trailers.as_ref())
            }
            Err(failure) => BodyEnd::Broken(*failure),
        };
        if let Some(observer) = self.observer.take() {
            observer(end);
        }
        Poll::Ready(chunk)
    }

    fn poll_background(&mut self, cx: &mut Context<'_>) {
        self.source.poll_background(cx);
    }

    fn has_arrived(&self) -> bool {
        self.source.has_arrived()
    }

    fn take_trailers(&mut self) -> Option<Headers> {
        self.trailers.take()
    }
}

impl<F: FnOnce(BodyEnd<'_>)> Drop for OnEnd<F> {
    fn drop(&mut self) {
        if let Some(observer) = self.observer.take() {
            observer(BodyEnd::Dropped);
        }
    }
}

/// The body of a request or a response: empty, whole, or a stream. Make one from a `String`, a `Vec<u8>` or `Bytes`.
#[derive(Default)]
pub struct Body {
    content: Content,
    length: Option<u64>,
    guards: Vec<Box<dyn Send>>,
    trailers: Option<Box<Headers>>,
    drops_checksums: bool,
}

#[derive(Default)]
enum Content {
    #[default]
    Ended,
    Whole(Bytes),
    Stream(Box<dyn BodySource>),
    /// A broken body fails on every read, so that it can never look complete.
    Broken(Failure),
}

impl Body {
    #[doc(hidden)]
    pub fn stream(source: impl BodySource + 'static, length: Option<u64>) -> Self {
        Self {
            content: Content::Stream(Box::new(source)),
            length,
            ..Self::default()
        }
    }

    /// From now on its chunks come from `step`, which is given the body as it was.
    pub(crate) fn pipe(
        &mut self,
        length: Option<u64>,
        step: impl FnMut(&mut Self, &mut Context<'_>) -> Poll<Chunk> + Send + 'static,
    ) {
        let guards = std::mem::take(&mut self.guards);
        let inner = std::mem::take(self);
        *self = Self::stream(Pipe { inner, step }, length);
        self.guards = guards;
    }

    /// Tells `observer` how a stream ends. A body that is no stream is left alone.
    pub(crate) fn on_end(&mut self, observer: impl FnOnce(BodyEnd<'_>) + Send + 'static) {
        self.content = match std::mem::take(&mut self.content) {
            Content::Stream(source) => Content::Stream(Box::new(OnEnd {
                source,
                observer: Some(observer),
                trailers: None,
            })),
            other => other,
        };
    }

    /// Tells `observer` each time that the reader starts or stops waiting for a chunk.
    pub(crate) fn on_wait(&mut self, mut observer: impl FnMut(bool) + Send + 'static) {
        let mut is_waiting = false;
        self.pipe(self.length(), move |body, cx| {
            let chunk = body.poll_chunk(cx);
            if chunk.is_pending() != is_waiting {
                is_waiting = chunk.is_pending();
                observer(is_waiting);
            }
            chunk
        });
    }

    /// Puts `start` in the place of what has been read, before the other chunks and the trailers.
    pub(crate) fn put_back(&mut self, start: Bytes) {
        self.put_back_all([start].into());
    }

    pub(crate) fn put_back_all(&mut self, mut pieces: VecDeque<Bytes>) {
        pieces.retain(|piece| !piece.is_empty());
        if self.is_spent() && pieces.len() <= 1 {
            let guards = std::mem::take(&mut self.guards);
            *self = pieces.pop_front().unwrap_or_default().into();
            self.guards = guards;
            return;
        }
        // A body of no stated length stays so, since only then can HTTP/1 carry its trailers.
        let held = pieces.iter().map(|piece| piece.len() as u64).sum();
        let length = self
            .length
            .map(|length| if self.is_ended() { held } else { length });
        self.pipe(length, move |rest, cx| match pieces.pop_front() {
            Some(piece) => Poll::Ready(Ok(Some(piece))),
            None => rest.poll_chunk(cx),
        });
    }

    /// Whether nothing is left, not even trailers.
    pub(crate) fn is_spent(&self) -> bool {
        self.is_ended() && self.trailers.is_none()
    }

    /// The length of an unread body, where it is known in advance.
    pub fn length(&self) -> Option<u64> {
        if self.is_ended() {
            Some(0)
        } else {
            self.length
        }
    }

    pub(crate) fn is_ended(&self) -> bool {
        matches!(self.content, Content::Ended)
    }

    /// Whether more of it has yet to arrive.
    pub(crate) fn is_streaming(&self) -> bool {
        matches!(self.content, Content::Stream(_))
    }

    /// See [`BodySource::has_arrived`].
    pub(crate) fn has_arrived(&self) -> bool {
        if let Content::Stream(source) = &self.content {
            source.has_arrived()
        } else {
            true
        }
    }

    /// All of it, if it is at hand and has no trailers.
    pub(crate) fn whole(&self) -> Option<Bytes> {
        match &self.content {
            Content::Whole(bytes) => Some(bytes.clone()),
            _ => self.is_spent().then(Bytes::new),
        }
    }

    /// For a filter that changes the body.
    pub(crate) fn drop_checksum_trailers(&mut self) {
        self.drops_checksums = true;
    }

    /// Keeps `guard` alive until the body has been sent or abandoned.
    pub fn hold(&mut self, guard: impl Send + 'static) {
        self.guards.push(Box::new(guard));
    }

    #[doc(hidden)]
    pub fn poll_chunk(&mut self, cx: &mut Context<'_>) -> Poll<Chunk> {
        let chunk = match &mut self.content {
            Content::Ended => Ok(None),
            Content::Broken(failure) => Err(*failure),
            Content::Whole(bytes) => Ok(Some(std::mem::take(bytes))),
            Content::Stream(source) => match std::task::ready!(source.poll_chunk(cx)) {
                Ok(Some(bytes)) => return Poll::Ready(Ok(Some(bytes))),
                end => {
                    self.trailers = source.take_trailers().map(Box::new);
                    end
                }
            },
        };
        self.content = match chunk {
            Ok(_) => Content::Ended,
            Err(failure) => Content::Broken(failure),
        };
        Poll::Ready(chunk)
    }

    #[doc(hidden)]
    pub fn take_trailers(&mut self) -> Option<Headers> {
        let mut trailers = *self.trailers.take()?;
        if self.drops_checksums {
            trailers.remove_matching(headers::is_checksum);
        }
        Some(trailers).filter(|trailers| !trailers.is_empty())
    }

    pub(crate) fn poll_background(&mut self, cx: &mut Context<'_>) {
        if let Content::Stream(source) = &mut self.content {
            source.poll_background(cx);
        }
    }

    /// Reads the whole body, and leaves it in place to be passed on. It fails as [`Self::collect`] does.
    ///
    /// A body that was read only in part fails from then on, so that the rest cannot pass for all of it.
    pub async fn read(&mut self, cap: usize) -> Result<Bytes, Failure> {
        if self.length().is_some_and(|length| length > cap as u64) {
            return Err(Failure::BodyTooLarge);
        }
        let whole = self.collect(cap).await;
        match &whole {
            Ok(bytes) => self.put_back(bytes.clone()),
            Err(failure) => self.fail_with(*failure),
        }
        whole
    }

    /// Every later read gets this failure.
    pub(crate) fn fail_with(&mut self, failure: Failure) {
        self.pipe(None, move |_, _| Poll::Ready(Err(failure)));
    }

    /// Takes the whole body, which is then empty. To pass it on as well, use [`Self::read`].
    ///
    /// Fails with [`Failure::BodyTooLarge`] as soon as it is known to be longer than `cap` bytes, and with
    /// [`Failure::Overloaded`] if `server.max-buffer-memory` is used up.
    pub async fn collect(&mut self, cap: usize) -> Result<Bytes, Failure> {
        self.collect_for(Purpose::WholeBody, cap).await
    }

    pub(crate) async fn collect_for(
        &mut self,
        purpose: Purpose,
        cap: usize,
    ) -> Result<Bytes, Failure> {
        let length = self.length();
        if length.is_some_and(|length| length > cap as u64) {
            return Err(Failure::BodyTooLarge);
        }
        if let Content::Whole(_) = self.content {
            return Ok(self.next_chunk().await?.unwrap_or_default());
        }
        let mut whole = Collector::new(purpose, cap, length);
        while let Some(chunk) = self.next_chunk().await? {
            whole.push(&chunk).map_err(Overflow::failure)?;
        }
        Ok(whole.finish())
    }

    /// Reads and drops about `cap` bytes at most. A body that ends within them leaves its connection usable.
    pub(crate) async fn discard(&mut self, cap: usize) {
        let mut discarded = 0;
        while discarded <= cap
            && let Ok(Some(chunk)) = self.next_chunk().await
        {
            discarded += chunk.len();
        }
    }

    /// The next piece, or `None` at the end. A piece is never empty.
    pub async fn next_chunk(&mut self) -> Chunk {
        poll_fn(|cx| self.poll_chunk(cx)).await
    }
}

impl<T: Into<Bytes>> From<T> for Body {
    fn from(bytes: T) -> Self {
        let bytes = bytes.into();
        let length = Some(bytes.len() as u64);
        let content = if bytes.is_empty() {
            Content::Ended
        } else {
            Content::Whole(bytes)
        };
        Self {
            content,
            length,
            ..Self::default()
        }
    }
}
