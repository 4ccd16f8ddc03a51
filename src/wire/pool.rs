//! Idle upstream connections. Each worker thread has its own, so taking one needs no lock.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::time::{Duration, Instant};

use ahash::AHashMap;
use pingora::protocols::Stream;

use super::deadline::Deadline;
use super::socket::Socket;

/// Under the 5 s after which Node and Apache close, so that a request seldom crosses a close.
const LONGEST_IDLE: Duration = Duration::from_secs(4);
const MOST_IDLE_PER_ORIGIN: usize = 1024;

pub struct Connection {
    pub socket: Socket,
    pub deadline: Deadline,
}

struct Idle {
    connection: Connection,
    stream: Stream,
    since: Instant,
}

impl Idle {
    fn is_usable(&self, now: Instant) -> bool {
        now.duration_since(self.since) < LONGEST_IDLE && self.connection.socket.is_quiet()
    }
}

thread_local! {
    static IDLE: RefCell<AHashMap<u64, VecDeque<Idle>>> = RefCell::default();
}

/// The most recently used connection that is still sound, with the stream for its next session.
pub fn take(origin: u64, now: Instant) -> Option<(Connection, Stream)> {
    IDLE.with_borrow_mut(|pools| {
        let pool = pools.get_mut(&origin)?;
        std::iter::from_fn(|| pool.pop_back())
            .find(|idle| idle.is_usable(now))
            .map(|idle| (idle.connection, idle.stream))
    })
}

pub fn put(origin: u64, connection: Connection, stream: Stream) {
    IDLE.with_borrow_mut(|pools| {
        let pool = pools.entry(origin).or_default();
        if pool.len() == MOST_IDLE_PER_ORIGIN {
            pool.pop_front();
        }
        pool.push_back(Idle { connection, stream, since: Instant::now() });
    });
}

/// Closes this thread's connections that have been idle for too long.
pub fn sweep_idle_connections() {
    let now = Instant::now();
    IDLE.with_borrow_mut(|pools| {
        pools.retain(|_, pool| {
            pool.retain(|idle| idle.is_usable(now));
            !pool.is_empty()
        });
    });
}
