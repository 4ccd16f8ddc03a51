//! Idle upstream connections. Each worker thread has its own, so taking one needs no lock.

use std::cell::RefCell;
use std::collections::VecDeque;

use ahash::AHashMap;
use pingora::protocols::Stream;

use super::deadline::Deadline;
use super::socket::Socket;

/// Sweeps are a second apart. This stays under the 5 s after which Node and Apache close,
/// so that a request seldom crosses a close.
const MOST_IDLE_SWEEPS: u8 = 3;
const MOST_IDLE_PER_ORIGIN: usize = 1024;

pub struct Connection {
    pub socket: Socket,
    pub deadline: Deadline,
}

struct Idle {
    connection: Connection,
    stream: Stream,
    sweeps: u8,
}

thread_local! {
    static IDLE: RefCell<AHashMap<u64, VecDeque<Idle>>> = RefCell::default();
}

/// The most recently used connection that is still sound, with the stream for its next session.
pub fn take(origin: u64) -> Option<(Connection, Stream)> {
    IDLE.with_borrow_mut(|pools| {
        let pool = pools.get_mut(&origin)?;
        std::iter::from_fn(|| pool.pop_back())
            .find(|idle| idle.connection.socket.is_quiet())
            .map(|idle| (idle.connection, idle.stream))
    })
}

pub fn put(origin: u64, connection: Connection, stream: Stream) {
    IDLE.with_borrow_mut(|pools| {
        let pool = pools.entry(origin).or_default();
        if pool.len() == MOST_IDLE_PER_ORIGIN {
            pool.pop_front();
        }
        pool.push_back(Idle { connection, stream, sweeps: 0 });
    });
}

pub fn sweep() {
    IDLE.with_borrow_mut(|pools| {
        pools.retain(|_, pool| {
            pool.retain_mut(|idle| {
                idle.sweeps += 1;
                idle.sweeps <= MOST_IDLE_SWEEPS && idle.connection.socket.is_quiet()
            });
            !pool.is_empty()
        });
    });
}
