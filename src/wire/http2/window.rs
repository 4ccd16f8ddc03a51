//! How much a client may send ahead, which is memory that we must hold if the upstream does not read.
//!
//! The connection's window is the sum of what its uploads are allowed. While the budget lasts, each is allowed its
//! whole stream window, so one that is stuck cannot hold up the rest. Past that each adds only a little.

use bytes::Bytes;
use h2::server::Connection;
use tokio::io::{AsyncRead, AsyncWrite};

use super::STREAM_WINDOW;
use crate::message::memory::{Purpose, Reservation};

/// A connection gets this for its streams once it has announced an upload that is larger.
const WIDE_STREAM_WINDOW: u32 = 256 << 10;
const WITHOUT_BUDGET: u32 = 8 << 10;

#[derive(Default)]
pub struct Window {
    allowed: u32,
    /// What h2 was last told.
    announced: u32,
    wants_wide_streams: bool,
    has_wide_streams: bool,
}

/// One upload's part of the window.
#[derive(Default)]
pub struct WindowGrant {
    bytes: u32,
    _reservation: Option<Reservation>,
}

impl Window {
    pub fn allow(&mut self, length: Option<u64>) -> WindowGrant {
        let is_large = length.is_some_and(|length| length > WIDE_STREAM_WINDOW.into());
        let stream_window = if is_large || self.wants_wide_streams {
            WIDE_STREAM_WINDOW
        } else {
            STREAM_WINDOW
        };
        let wanted = length.unwrap_or(u64::MAX).min(stream_window.into()) as u32;
        let reservation = Reservation::new(Purpose::Window, wanted as usize);
        self.wants_wide_streams |= is_large && reservation.is_some();
        let bytes = if reservation.is_some() {
            wanted
        } else {
            wanted.min(WITHOUT_BUDGET)
        };
        self.allowed += bytes;
        WindowGrant {
            bytes,
            _reservation: reservation,
        }
    }

    pub fn release(&mut self, grant: WindowGrant) {
        self.allowed -= grant.bytes;
    }

    pub fn announce(
        &mut self,
        connection: &mut Connection<impl AsyncRead + AsyncWrite + Unpin, Bytes>,
    ) {
        if self.announced != self.allowed {
            self.announced = self.allowed;
            // No connection's window starts below the protocol's default.
            connection.set_target_window_size(STREAM_WINDOW + self.allowed);
        }
        if self.wants_wide_streams && !self.has_wide_streams {
            // It fails while our first settings wait for their acknowledgement.
            self.has_wide_streams = connection
                .set_initial_window_size(WIDE_STREAM_WINDOW)
                .is_ok();
        }
    }
}
