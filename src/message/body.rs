//! An owned message body: empty, whole, or a stream.

use std::future::poll_fn;
use std::task::{Context, Poll};

use bytes::Bytes;
use http::HeaderMap;

use super::Failure;

/// The next piece of a body, or `None` at its end. A piece is never empty.
pub type Chunk = Result<Option<Bytes>, Failure>;

/// Where a streamed body comes from. To change or watch another body, use [`Body::pipe`].
pub trait Source: Send {
    fn poll_chunk(&mut self, cx: &mut Context<'_>) -> Poll<Chunk>;

    /// Does the work that must go on while the reader has no room for a chunk.
    fn poll_background(&mut self, _cx: &mut Context<'_>) {}

    /// The headers that came after the last chunk.
    fn take_trailers(&mut self) -> Option<HeaderMap> {
        None
    }
}

/// Only the chunks go through `step`, so no filter can lose the rest of a body.
struct Pipe<F> {
    inner: Body,
    step: F,
}

impl<F: FnMut(&mut Body, &mut Context<'_>) -> Poll<Chunk> + Send> Source for Pipe<F> {
    fn poll_chunk(&mut self, cx: &mut Context<'_>) -> Poll<Chunk> {
        (self.step)(&mut self.inner, cx)
    }

    fn poll_background(&mut self, cx: &mut Context<'_>) {
        self.inner.poll_background(cx);
    }

    fn take_trailers(&mut self) -> Option<HeaderMap> {
        self.inner.take_trailers()
    }
}

/// How a stream came to its end.
pub enum BodyEnd<'a> {
    /// With these trailers.
    Complete(Option<&'a HeaderMap>),
    Broken(Failure),
    /// Its reader had no use for the rest.
    Dropped,
}

struct OnEnd<F: FnOnce(BodyEnd<'_>)> {
    source: Box<dyn Source>,
    observer: Option<F>,
    trailers: Option<HeaderMap>,
}

impl<F: FnOnce(BodyEnd<'_>) + Send> Source for OnEnd<F> {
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

    fn take_trailers(&mut self) -> Option<HeaderMap> {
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

#[derive(Default)]
pub struct Body {
    content: Content,
    length: Option<u64>,
    guards: Vec<Box<dyn Send>>,
    trailers: Option<Box<HeaderMap>>,
}

#[derive(Default)]
enum Content {
    #[default]
    Ended,
    Whole(Bytes),
    Stream(Box<dyn Source>),
    /// A broken body fails on every read, so that it can never look complete.
    Broken(Failure),
}

impl Body {
    pub fn stream(source: impl Source + 'static, length: Option<u64>) -> Self {
        Self { content: Content::Stream(Box::new(source)), length, ..Self::default() }
    }

    /// From now on its chunks come from `step`, which is given the body as it was.
    pub fn pipe(
        &mut self,
        length: Option<u64>,
        step: impl FnMut(&mut Self, &mut Context<'_>) -> Poll<Chunk> + Send + 'static,
    ) {
        *self = Self::stream(Pipe { inner: std::mem::take(self), step }, length);
    }

    /// Tells `observer` how a stream ends. A body that is no stream is left alone.
    pub fn on_end(&mut self, observer: impl FnOnce(BodyEnd<'_>) + Send + 'static) {
        self.content = match std::mem::take(&mut self.content) {
            Content::Stream(source) => {
                Content::Stream(Box::new(OnEnd { source, observer: Some(observer), trailers: None }))
            }
            other => other,
        };
    }

    /// Tells `observer` each time that the reader starts or stops waiting for a chunk.
    pub fn on_wait(&mut self, mut observer: impl FnMut(bool) + Send + 'static) {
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
    pub fn put_back(&mut self, mut start: Bytes) {
        if self.is_spent() {
            return *self = start.into();
        }
        let length = if self.is_ended() { Some(start.len() as u64) } else { self.length };
        self.pipe(length, move |rest, cx| {
            if start.is_empty() { rest.poll_chunk(cx) } else { Poll::Ready(Ok(Some(std::mem::take(&mut start)))) }
        });
    }

    /// Whether nothing is left, not even trailers.
    pub fn is_spent(&self) -> bool {
        self.is_ended() && self.trailers.is_none()
    }

    /// The length of an unread body, where it is known in advance.
    pub fn length(&self) -> Option<u64> {
        if self.is_ended() { Some(0) } else { self.length }
    }

    pub fn is_ended(&self) -> bool {
        matches!(self.content, Content::Ended)
    }

    /// Whether more of it has yet to arrive.
    pub fn is_streaming(&self) -> bool {
        matches!(self.content, Content::Stream(_))
    }

    /// Keeps `guard` alive until the body has been sent or abandoned.
    pub fn hold(&mut self, guard: impl Send + 'static) {
        self.guards.push(Box::new(guard));
    }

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
        self.content = chunk.as_ref().map_or_else(|failure| Content::Broken(*failure), |_| Content::Ended);
        Poll::Ready(chunk)
    }

    pub fn take_trailers(&mut self) -> Option<HeaderMap> {
        self.trailers.take().map(|trailers| *trailers)
    }

    pub fn poll_background(&mut self, cx: &mut Context<'_>) {
        if let Content::Stream(source) = &mut self.content {
            source.poll_background(cx);
        }
    }

    /// Reads the whole body, or fails as soon as it is known to be longer than `cap` bytes.
    pub async fn collect(&mut self, cap: usize) -> Result<Bytes, Failure> {
        if self.length().is_some_and(|length| length > cap as u64) {
            return Err(Failure::BodyTooLarge);
        }
        let mut whole = Vec::new();
        while let Some(chunk) = poll_fn(|cx| self.poll_chunk(cx)).await? {
            if whole.len() + chunk.len() > cap {
                return Err(Failure::BodyTooLarge);
            }
            whole.extend_from_slice(&chunk);
        }
        Ok(whole.into())
    }
}

impl<T: Into<Bytes>> From<T> for Body {
    fn from(bytes: T) -> Self {
        let bytes = bytes.into();
        let length = Some(bytes.len() as u64);
        let content = if bytes.is_empty() { Content::Ended } else { Content::Whole(bytes) };
        Self { content, length, ..Self::default() }
    }
}
