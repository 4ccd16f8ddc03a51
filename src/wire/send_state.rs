//! How far the sending of a body has got, in either version of HTTP.

use std::task::Poll;

use crate::message::Failure;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SendState {
    Finished,
    /// Nothing has been sent yet, and the task will be polled again.
    Yielded,
    AwaitingBody,
    AwaitingSocket,
    BodyFailed(Failure),
    SocketFailed,
}

impl SendState {
    /// For an answer: whether it is over, and what went wrong if anything did.
    pub fn ending(self) -> Poll<Option<Failure>> {
        match self {
            Self::Finished => Poll::Ready(None),
            Self::BodyFailed(failure) => Poll::Ready(Some(failure)),
            Self::SocketFailed => Poll::Ready(Some(Failure::ClientGone)),
            Self::Yielded | Self::AwaitingBody | Self::AwaitingSocket => Poll::Pending,
        }
    }

    /// Takes an unfinished upload a step on. An upstream that stops reading may still answer, so only the body's
    /// own failure ends the call.
    pub fn upload(&mut self, step: impl FnOnce() -> Self) -> Result<(), Failure> {
        if self.ending().is_pending() {
            *self = step();
        }
        if let Self::BodyFailed(failure) = *self {
            Err(failure)
        } else {
            Ok(())
        }
    }
}
