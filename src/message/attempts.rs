//! The calls to upstreams that one request has made, for the access log and for traces.

use std::time::{Duration, Instant};

use compact_str::CompactString;
use http::StatusCode;

use super::{Failure, Outcome};

/// A client that leaves sooner has only changed its mind.
pub const MIN_STALL: Duration = Duration::from_millis(900);

pub struct Attempt {
    /// Such as `http://10.0.0.5:8080`.
    pub upstream: CompactString,
    pub started: Instant,
    /// Until the response's head, or the failure.
    pub took: Duration,
    /// `None` while the call is under way.
    pub result: Option<Result<StatusCode, Failure>>,
}

impl Attempt {
    pub fn status(&self) -> Option<StatusCode> {
        self.result?.ok()
    }

    pub fn failure(&self) -> Option<Failure> {
        self.result?.err()
    }

    /// Whether the upstream gave a 5xx or no response, or kept the client waiting until it left.
    pub fn has_failed(&self) -> bool {
        match self.result {
            Some(Ok(status)) => status.is_server_error(),
            Some(Err(Failure::ClientGone)) => self.took >= MIN_STALL,
            Some(Err(failure)) => failure.is_upstream_fault(),
            None => false,
        }
    }
}

/// Most requests make one, which needs no list.
#[derive(Default)]
pub struct Attempts {
    pub earlier: Vec<Attempt>,
    pub last: Option<Attempt>,
}

impl Attempts {
    pub fn begin(&mut self, upstream: &CompactString) {
        self.push(Attempt {
            upstream: upstream.clone(),
            started: Instant::now(),
            took: Duration::ZERO,
            result: None,
        });
    }

    /// Ends the attempt that is under way, if one is. Whoever drops a call says here what came of it.
    pub fn end(&mut self, outcome: &Outcome) {
        if let Some(last) = &mut self.last
            && last.result.is_none()
        {
            last.took = last.started.elapsed();
            last.result = Some(match outcome {
                Ok(response) => Ok(response.status),
                Err(failure) => Err(*failure),
            });
        }
    }

    /// The attempt under way has failed, and the request goes to the same upstream again.
    pub fn resend(&mut self, failure: Failure) {
        self.end(&Err(failure));
        if let Some(upstream) = self.last.as_ref().map(|last| last.upstream.clone()) {
            self.begin(&upstream);
        }
    }

    /// Adds those that a copy of the request has made.
    pub fn extend(&mut self, other: Self) {
        for attempt in other.earlier.into_iter().chain(other.last) {
            self.push(attempt);
        }
    }

    fn push(&mut self, attempt: Attempt) {
        if let Some(before) = self.last.replace(attempt) {
            self.earlier.push(before);
        }
    }

    pub fn count(&self) -> usize {
        self.earlier.len() + usize::from(self.last.is_some())
    }

    pub fn all(&self) -> impl Iterator<Item = &Attempt> {
        self.earlier.iter().chain(&self.last)
    }
}
