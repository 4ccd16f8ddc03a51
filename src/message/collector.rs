//! Collects the chunks of a body in memory, within a cap and within the budget.

use bytes::Bytes;

use super::Failure;
use super::memory::{Buffer, Purpose};

pub struct Collector {
    buffer: Buffer,
    cap: usize,
    /// No room is kept beyond this.
    expected_length: u64,
}

/// Why a chunk was not added.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Overflow {
    OverCap,
    OverBudget,
}

impl Collector {
    /// `length` is that of the body, if it is known.
    pub fn new(purpose: Purpose, cap: usize, length: Option<u64>) -> Self {
        Self {
            buffer: Buffer::new(purpose),
            cap,
            expected_length: length.unwrap_or(u64::MAX).min(cap as u64),
        }
    }

    /// Adds all of `chunk`, or nothing.
    pub fn push(&mut self, chunk: &[u8]) -> Result<(), Overflow> {
        if self.buffer.len() + chunk.len() > self.cap {
            return Err(Overflow::OverCap);
        }
        if !self.buffer.push(chunk, self.expected_length) {
            return Err(Overflow::OverBudget);
        }
        Ok(())
    }

    pub fn as_bytes(&self) -> &[u8] {
        self.buffer.as_ref()
    }

    pub fn finish(self) -> Bytes {
        self.buffer.freeze()
    }
}

impl Overflow {
    pub fn failure(self) -> Failure {
        match self {
            Self::OverCap => Failure::BodyTooLarge,
            Self::OverBudget => Failure::Overloaded,
        }
    }
}
