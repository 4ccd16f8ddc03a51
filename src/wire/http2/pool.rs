//! HTTP/2 connections to upstreams. A worker's calls to one origin share them.

use std::cell::RefCell;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Waker};

use ahash::AHashMap;
use bytes::Bytes;
use h2::client::SendRequest;

use super::{MAX_STREAMS, SEND_BUFFER, STREAM_WINDOW};
use crate::message::{Failure, FailureCause};
use crate::wire::Dial;
use crate::wire::dial::UpstreamProtocol;

const MAX_IDLE_SWEEPS: u8 = 30;
const MAX_HEAD: u32 = 128 << 10;

/// Each call under way holds a clone.
#[derive(Clone)]
pub struct Connection {
    pub requests: SendRequest<Bytes>,
    /// Whether the other side has answered in HTTP/2. The pool holds one reference, and each call another.
    speaks_http2: Arc<AtomicBool>,
    pool: u64,
    idle_sweeps: u8,
}

#[derive(Default)]
struct Pool {
    connections: Vec<Connection>,
    /// Held while one is opened, so that calls that arrive together share it.
    opening: Arc<tokio::sync::Mutex<()>>,
}

thread_local! {
    static POOLS: RefCell<AHashMap<u64, Pool>> = RefCell::default();
}

impl Connection {
    /// One with room for another call.
    pub async fn to(dial: Dial<'_>, protocol: UpstreamProtocol) -> Result<Self, Failure> {
        match Self::with_room(dial.pool()) {
            Some(connection) => Ok(connection),
            None => Box::pin(Self::open_in_turn(dial, protocol)).await,
        }
    }

    pub fn speaks_http2(&self) -> bool {
        self.speaks_http2.load(Ordering::Relaxed)
    }

    /// Takes it out of the pool. Its other calls go on.
    pub fn retire(&self) {
        POOLS.with_borrow_mut(|pools| {
            if let Some(pool) = pools.get_mut(&self.pool) {
                pool.connections
                    .retain(|other| !Arc::ptr_eq(&other.speaks_http2, &self.speaks_http2));
            }
        });
    }

    /// Counts a call for as long as it is kept.
    pub fn into_call_guard(self) -> impl Send {
        self.speaks_http2
    }

    fn calls(&self) -> usize {
        Arc::strong_count(&self.speaks_http2) - 1
    }

    fn is_open(&mut self) -> bool {
        !matches!(
            self.requests
                .poll_ready(&mut Context::from_waker(Waker::noop())),
            Poll::Ready(Err(_))
        )
    }

    fn has_room(&self) -> bool {
        let allowed = self.requests.current_max_send_streams();
        self.calls() < allowed.min(MAX_STREAMS as usize)
    }

    fn with_room(pool: u64) -> Option<Self> {
        POOLS.with_borrow_mut(|pools| {
            let connections = &mut pools.get_mut(&pool)?.connections;
            connections.retain_mut(Self::is_open);
            let connection = connections
                .iter_mut()
                .find(|connection| connection.has_room())?;
            connection.idle_sweeps = 0;
            Some(connection.clone())
        })
    }

    async fn open_in_turn(dial: Dial<'_>, protocol: UpstreamProtocol) -> Result<Self, Failure> {
        let pool = dial.pool();
        let opening = POOLS.with_borrow_mut(|pools| pools.entry(pool).or_default().opening.clone());
        let turn = tokio::time::timeout(dial.timeouts.connect, opening.lock());
        let _turn = turn.await.map_err(|_| Failure::ConnectTimeout)?;
        if let Some(connection) = Self::with_room(pool) {
            return Ok(connection);
        }
        let connection = Self::open(dial, pool, protocol).await?;
        POOLS.with_borrow_mut(|pools| {
            pools
                .entry(pool)
                .or_default()
                .connections
                .push(connection.clone())
        });
        Ok(connection)
    }

    async fn open(dial: Dial<'_>, pool: u64, protocol: UpstreamProtocol) -> Result<Self, Failure> {
        let mut options = h2::client::Builder::new();
        options.enable_push(false);
        options.initial_max_send_streams(MAX_STREAMS as usize);
        options.max_header_list_size(MAX_HEAD);
        options.max_send_buffer_size(SEND_BUFFER);
        // No caller's stream may end the connection for the others. The windows bound what can arrive.
        options.data_frame_budget(usize::MAX);
        // All its streams fit, so one stalled reader cannot hold up the rest.
        options.initial_connection_window_size(MAX_STREAMS * STREAM_WINDOW);
        let handshake = options.handshake(dial.connect(protocol).await?);
        let (requests, mut driver) = handshake
            .await
            .map_err(|_| Failure::UpstreamBroke(FailureCause::ConnectionClosed))?;
        let speaks_http2 = Arc::new(AtomicBool::new(protocol == UpstreamProtocol::Http2));
        // The handshake does not wait for the other side, but the answer to a ping shows what it speaks.
        if protocol == UpstreamProtocol::Http2Unconfirmed
            && let Some(mut pings) = driver.ping_pong()
        {
            let speaks_http2 = Arc::downgrade(&speaks_http2);
            tokio::spawn(async move {
                let pong = pings.ping(h2::Ping::opaque()).await;
                if pong.is_ok()
                    && let Some(speaks_http2) = speaks_http2.upgrade()
                {
                    speaks_http2.store(true, Ordering::Relaxed);
                }
            });
        }
        tokio::spawn(driver);
        Ok(Self {
            requests,
            speaks_http2,
            pool,
            idle_sweeps: 0,
        })
    }

    fn survives_sweep(&mut self) -> bool {
        self.idle_sweeps = if self.calls() == 0 {
            self.idle_sweeps + 1
        } else {
            0
        };
        self.idle_sweeps <= MAX_IDLE_SWEEPS && self.is_open()
    }
}

/// Closes this thread's connections that have been idle for too long. Call it once a second.
pub fn sweep() {
    POOLS.with_borrow_mut(|pools| {
        pools.retain(|_, pool| {
            pool.connections.retain_mut(Connection::survives_sweep);
            !pool.connections.is_empty() || Arc::strong_count(&pool.opening) > 1
        });
    });
}
