//! Idle upstream connections. Each worker thread has its own, so taking one needs no lock.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::sync::Weak;

use ahash::AHashMap;

use crate::message::Peer;
use crate::wire::deadline::Deadline;
use crate::wire::socket::Socket;

/// Sweeps are a second apart. This stays under the 5 s after which Node and Apache close,
/// so that a request seldom crosses a close.
const MAX_IDLE_SWEEPS: u8 = 3;
/// For a connection with an owner, who would have to sign in again.
const MAX_OWNED_IDLE_SWEEPS: u8 = 60;
const MAX_IDLE_PER_POOL: usize = 1024;

pub struct Connection {
    pub socket: Socket,
    pub deadline: Deadline,
    pub pool: u64,
    /// The client that may be signed in on it. It is closed when that client's connection is.
    pub owner: Option<Weak<Peer>>,
}

struct Idle {
    connection: Box<Connection>,
    sweeps: u8,
}

thread_local! {
    static IDLE: RefCell<AHashMap<u64, VecDeque<Idle>>> = RefCell::default();
}

/// The most recently used connection that is still sound.
pub fn take(pool: u64) -> Option<Box<Connection>> {
    IDLE.with_borrow_mut(|pools| {
        let idle = pools.get_mut(&pool)?;
        loop {
            let mut connection = idle.pop_back()?.connection;
            if connection.socket.is_quiet() {
                return Some(connection);
            }
        }
    })
}

pub fn put(connection: Box<Connection>) {
    IDLE.with_borrow_mut(|pools| {
        let idle = pools.entry(connection.pool).or_default();
        if idle.len() == MAX_IDLE_PER_POOL {
            idle.pop_front();
        }
        idle.push_back(Idle {
            connection,
            sweeps: 0,
        });
    });
}

pub fn sweep() {
    IDLE.with_borrow_mut(|pools| {
        pools.retain(|_, idle| {
            idle.retain_mut(Idle::survives_sweep);
            !idle.is_empty()
        });
    });
}

/// Frees their descriptors.
pub fn close_all() {
    IDLE.with_borrow_mut(|pools| pools.clear());
}

impl Idle {
    fn survives_sweep(&mut self) -> bool {
        self.sweeps += 1;
        let is_wanted = match &self.connection.owner {
            Some(owner) => owner.strong_count() > 0 && self.sweeps <= MAX_OWNED_IDLE_SWEEPS,
            None => self.sweeps <= MAX_IDLE_SWEEPS,
        };
        is_wanted && self.connection.socket.is_quiet()
    }
}
