//! Configuration that is kept in Nacos, Consul or a Config Server.
//!
//! A load never waits for the network. It takes what the sources last answered, through a [`Snapshot`], and a source
//! that it names for the first time has no answer yet. So its caller fetches the new sources and loads again.
//!
//! | File | Holds |
//! |---|---|
//! | `source` | the interface that each kind of server implements |
//! | `nacos`, `consul`, `config_server` | Spring's settings for that server, and its protocol |
//! | `clients` | the HTTP clients, which the sources of one server share |
//! | `watch` | one source over time: its last answer, its last good copy and its polling |
//! | `snapshot` | what one load takes from the sources, and what it reports about them |

mod clients;
mod config_server;
mod consul;
mod nacos;
mod snapshot;
mod source;
mod watch;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use futures_util::future::join_all;

use self::clients::Clients;
pub use self::config_server::Answer;
pub use self::snapshot::{Preference, Snapshot};
use self::source::{ConfigSource, SourceKey};
pub use self::source::{Fetched, Format};
pub use self::watch::SourceHealth;
use self::watch::Watch;
use crate::retained::Retained;

/// The sources of one process. Each is followed for as long as a snapshot uses it.
pub struct RemoteSources {
    clients: Clients,
    watches: Retained<SourceKey, Watch>,
    /// Where the polling runs. `None` for a command, which follows nothing and leaves the copies alone.
    runtime: Option<tokio::runtime::Handle>,
    has_changed: Arc<AtomicBool>,
}

impl RemoteSources {
    /// For a gateway. Call it on a runtime that lasts as long as the process.
    pub fn followed() -> Arc<Self> {
        Self::new(Some(tokio::runtime::Handle::current()))
    }

    /// For a command.
    pub fn unfollowed() -> Arc<Self> {
        Self::new(None)
    }

    fn new(runtime: Option<tokio::runtime::Handle>) -> Arc<Self> {
        Arc::new(Self {
            clients: Clients::default(),
            watches: Retained::default(),
            runtime,
            has_changed: Arc::default(),
        })
    }

    /// Whether a source has had other documents since the last call.
    pub fn take_change(&self) -> bool {
        self.has_changed.swap(false, Ordering::Relaxed)
    }

    /// Asks every source now, also those that are not polled.
    pub async fn refresh(&self) {
        let watches = self.watches.all();
        join_all(watches.iter().map(|watch| watch.fetch_briefly())).await;
    }

    /// Keeps the addresses of the servers up to date. It never ends.
    pub async fn keep_resolving(&self) {
        self.clients.hosts.keep_resolving().await;
    }

    fn watch(&self, source: ConfigSource) -> Arc<Watch> {
        self.watches.get_or_insert_with(source.key.clone(), || {
            let keeps_copy = self.runtime.is_some();
            Watch::new(source, keeps_copy, self.has_changed.clone())
        })
    }
}
