//! `server.max-buffer-memory`: one budget for all the bodies that are held in memory.
//!
//! Whatever can do without memory may take only a share of the budget. So slow uploads and stalled readers make
//! others stream in smaller pieces, and leave room for the filters that need a body whole.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;

pub const MAX_DEFAULT_BUDGET: usize = 256 << 20;

static BUDGET: AtomicUsize = AtomicUsize::new(MAX_DEFAULT_BUDGET);
static USED: AtomicUsize = AtomicUsize::new(0);
static USED_BY_PURPOSE: [AtomicUsize; 5] = [const { AtomicUsize::new(0) }; 5];

pub fn set_budget(bytes: usize) {
    BUDGET.store(bytes, Relaxed);
}

pub fn used() -> usize {
    USED.load(Relaxed)
}

#[derive(Clone, Copy, Debug)]
pub enum Purpose {
    /// Reading a body in large pieces. Without it they are small.
    LargeRead,
    /// What an HTTP/2 client may send ahead. Without it that is little.
    Window,
    /// A copy of a body for a retry, a mirror or the cache, or a compressor's state. Without it there is none.
    Optional,
    /// A body that a filter needs whole. Without it the request is refused.
    WholeBody,
    /// The response of a registry or a key server. It counts but is never refused, so no client can cut those off.
    OwnCall,
}

impl Purpose {
    fn share(self) -> usize {
        let budget = BUDGET.load(Relaxed);
        match self {
            Self::LargeRead => budget / 16,
            Self::Window => budget / 4,
            Self::Optional => budget / 2,
            Self::WholeBody | Self::OwnCall => budget,
        }
    }

    fn used(self) -> &'static AtomicUsize {
        &USED_BY_PURPOSE[self as usize]
    }

    /// A forecast, which reserves nothing.
    pub fn has_room(self, bytes: usize) -> bool {
        self.used().load(Relaxed) + bytes <= self.share() && used() + bytes <= BUDGET.load(Relaxed)
    }
}

/// A part of the budget, which goes back when it is dropped.
#[derive(Debug)]
pub struct Reservation {
    purpose: Purpose,
    bytes: usize,
}

impl Reservation {
    pub fn new(purpose: Purpose, bytes: usize) -> Option<Self> {
        let mut reservation = Self { purpose, bytes: 0 };
        reservation.grow(bytes).then_some(reservation)
    }

    /// For memory that is in use already.
    pub fn overdraw(purpose: Purpose, bytes: usize) -> Self {
        purpose.used().fetch_add(bytes, Relaxed);
        USED.fetch_add(bytes, Relaxed);
        Self { purpose, bytes }
    }

    fn grow(&mut self, bytes: usize) -> bool {
        let mut more = Self::overdraw(self.purpose, bytes);
        let fits = matches!(self.purpose, Purpose::OwnCall) || self.purpose.has_room(0);
        if fits {
            self.bytes += std::mem::take(&mut more.bytes);
        }
        fits
    }

    /// Bytes that stay reserved until the last slice of them is dropped.
    pub fn attach(self, data: Vec<u8>) -> Bytes {
        Bytes::from_owner(Buffer {
            data,
            reservation: self,
        })
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        if self.bytes > 0 {
            self.purpose.used().fetch_sub(self.bytes, Relaxed);
            USED.fetch_sub(self.bytes, Relaxed);
        }
    }
}

/// Bytes that grow within the budget.
pub struct Buffer {
    data: Vec<u8>,
    reservation: Reservation,
}

impl Buffer {
    pub fn new(purpose: Purpose) -> Self {
        Self {
            data: Vec::new(),
            reservation: Reservation { purpose, bytes: 0 },
        }
    }

    /// Adds nothing and returns `false` if the budget is used up. It keeps no room beyond `max_length`, and grows
    /// only as bytes arrive, so a length that is only promised costs nothing.
    #[must_use]
    pub fn push(&mut self, bytes: &[u8], max_length: u64) -> bool {
        let needed = self.data.len() + bytes.len();
        if needed > self.reservation.bytes {
            let max_capacity = usize::try_from(max_length).unwrap_or(usize::MAX);
            let capacity = (2 * self.reservation.bytes).min(max_capacity).max(needed);
            if !self.reservation.grow(capacity - self.reservation.bytes) {
                return false;
            }
            self.data.reserve_exact(capacity - self.data.len());
        }
        self.data.extend_from_slice(bytes);
        true
    }

    pub fn len(&self) -> usize {
        self.data.len()
    }

    pub fn freeze(self) -> Bytes {
        Bytes::from_owner(self)
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        &self.data
    }
}

/// A body in a cache, which has a size of its own. Readers may outlast its eviction, and it then counts here.
pub struct Cached {
    bytes: Bytes,
    after_eviction: Arc<OnceLock<Reservation>>,
}

struct CachedData {
    data: Box<[u8]>,
    _after_eviction: Arc<OnceLock<Reservation>>,
}

impl Cached {
    pub fn new(data: &[u8]) -> Self {
        let after_eviction = Arc::<OnceLock<_>>::default();
        let bytes = Bytes::from_owner(CachedData {
            data: data.into(),
            _after_eviction: after_eviction.clone(),
        });
        Self {
            bytes,
            after_eviction,
        }
    }

    pub fn bytes(&self) -> &Bytes {
        &self.bytes
    }
}

impl Drop for Cached {
    fn drop(&mut self) {
        self.after_eviction
            .get_or_init(|| Reservation::overdraw(Purpose::Optional, self.bytes.len()));
    }
}

impl AsRef<[u8]> for CachedData {
    fn as_ref(&self) -> &[u8] {
        &self.data
    }
}
