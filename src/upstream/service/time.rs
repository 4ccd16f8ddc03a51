//! Times as integers, so that they fit in atomics.

/// A length of time, or a moment on the monotonic clock.
pub type Micros = u64;

/// Never zero, which stands for "not yet".
pub fn now() -> Micros {
    crate::clock::monotonic().as_micros() as Micros + 1
}
