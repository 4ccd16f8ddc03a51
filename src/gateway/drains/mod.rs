//! Instances that an operator has taken out, on every gateway and across restarts.
//!
//! An operator drains an instance on gateway A. A stops calling it, and writes the order to its disk, and to Redis and
//! the shared database where it has them. Every gateway reads those places each second, takes the later order for each
//! instance, and writes back what a place lacks. So B follows within a second, and a Redis that lost its data is filled
//! again. B's next report to the fleet has a fingerprint of what it has drained, and that is how A knows.

mod list;
mod order;

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::time::timeout;

use self::list::DrainList;
pub use self::list::DrainOrder;
pub use self::order::{DrainOutcome, DrainRequest};
use super::Gateway;
use crate::api_error::Result;
use crate::state_file::StateFile;
use crate::telemetry::OutageLog;

/// Of the setting in the database, and of the key in Redis.
const NAME: &str = "drains";
const SYNC_INTERVAL: Duration = Duration::from_secs(1);
/// How long a start or an operator waits for a place.
const SYNC_TIMEOUT: Duration = Duration::from_secs(3);

pub struct Drains {
    list: Mutex<DrainList>,
    file: StateFile,
    unreadable_file: OutageLog,
    /// One for each place, held while it is synced, so that an older list is never written over a newer one.
    turns: [tokio::sync::Mutex<()>; 3],
}

impl Default for Drains {
    fn default() -> Self {
        Self {
            list: Mutex::default(),
            file: StateFile::new("drains.json", "which instances are drained"),
            unreadable_file: OutageLog::default(),
            turns: Default::default(),
        }
    }
}

/// Where the list is kept.
#[derive(Clone, Copy, PartialEq, serde::Serialize, utoipa::ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum DrainStore {
    Disk,
    Redis,
    Database,
}

impl Gateway {
    pub fn drains_in_force(&self) -> Vec<DrainOrder> {
        self.drains.list.lock().in_force().cloned().collect()
    }

    /// The same on gateways that have drained the same instances.
    pub(super) fn drains_fingerprint(&self) -> String {
        let drained = serde_json::json!(self.runtime.instances.drained());
        blake3::hash(drained.to_string().as_bytes()).to_hex()[..8].to_owned()
    }

    /// It never ends.
    pub async fn follow_drains(&self) {
        let follow = async |store| {
            loop {
                tokio::time::sleep(SYNC_INTERVAL).await;
                self.sync_drains_with(store).await;
            }
        };
        futures_util::future::join_all(self.drain_stores().into_iter().map(follow)).await;
    }

    /// Returns the places that are not known to have the list now.
    pub async fn sync_drains(&self) -> Vec<DrainStore> {
        let attempts = self.drain_stores().into_iter().map(|store| async move {
            // Each call to a database that is down takes seconds to fail.
            if store == DrainStore::Database && self.is_database_down() {
                return Some(store);
            }
            let synced = timeout(SYNC_TIMEOUT, self.sync_drains_with(store)).await;
            (synced != Ok(true)).then_some(store)
        });
        let failed = futures_util::future::join_all(attempts).await;
        failed.into_iter().flatten().collect()
    }

    fn is_database_down(&self) -> bool {
        let database = &self.runtime.database;
        database.is_shared() && database.outage().is_some()
    }

    fn drain_stores(&self) -> Vec<DrainStore> {
        let database = &self.runtime.database;
        let mut stores = vec![DrainStore::Disk];
        if database.redis.is_some() {
            stores.push(DrainStore::Redis);
        }
        if database.is_shared() {
            stores.push(DrainStore::Database);
        }
        stores
    }

    /// Returns whether the place has the list now.
    async fn sync_drains_with(&self, store: DrainStore) -> bool {
        let _turn = self.drains.turns[store as usize].lock().await;
        match store {
            DrainStore::Disk => self.sync_drains_with_disk().await,
            DrainStore::Redis => self.sync_drains_with_redis().await.is_some(),
            DrainStore::Database => matches!(self.sync_drains_with_database().await, Ok(true)),
        }
    }

    /// It is read again and again, since in a takeover two processes write it.
    async fn sync_drains_with_disk(&self) -> bool {
        let Drains {
            file,
            unreadable_file,
            ..
        } = &self.drains;
        let stored = file.read().unwrap_or_else(|error| {
            let path = file.path().display();
            unreadable_file.failed(format_args!(
                "cannot read {path} ({error}), so the drains in it are forgotten"
            ));
            None
        });
        match self.merge_drains(&stored.unwrap_or_default()) {
            Some(newer) => file.write(newer).await,
            None => true,
        }
    }

    /// Of two gateways that write at once, one loses its order, and writes it again a second later.
    async fn sync_drains_with_redis(&self) -> Option<()> {
        let redis = self.runtime.database.redis.as_ref()?;
        let key = redis.fleet_key(NAME);
        // Unlike the reply to GET, this one tells a missing key from a failed call.
        let mut read = redis::cmd("GETRANGE");
        read.arg(&key).arg(0).arg(-1);
        let stored: Vec<u8> = redis.try_command(&read).await?;
        let Some(newer) = self.merge_drains(&parse(&stored)) else {
            return Some(());
        };
        let json = serde_json::json!(newer).to_string();
        let reply = redis
            .try_command::<String>(redis::cmd("SET").arg(&key).arg(json))
            .await;
        reply.map(drop)
    }

    /// Reporting to the fleet opens the database, so this need not wait for that.
    async fn sync_drains_with_database(&self) -> Result<bool> {
        let Some(store) = self.runtime.database.if_open() else {
            return Ok(false);
        };
        loop {
            let (version, stored) = store.setting(NAME).await?;
            let Some(newer) = self.merge_drains(&parse(&stored)) else {
                return Ok(true);
            };
            let json = serde_json::json!(newer).to_string();
            let mut session = store.write().await?;
            let is_stored = session
                .replace_setting(NAME, version, json.as_bytes())
                .await?;
            session.commit().await?;
            if is_stored {
                return Ok(true);
            }
        }
    }

    /// Takes on what a place has. Returns the list to write there, if that differs.
    fn merge_drains(&self, stored: &DrainList) -> Option<DrainList> {
        self.change_drains(|list| {
            list.merge(stored);
            list.sweep(Timestamp::now());
            (list != stored).then(|| list.clone())
        })
    }

    /// Applies the list under its lock, so that changes take effect in their order.
    fn change_drains<T>(&self, change: impl FnOnce(&mut DrainList) -> T) -> T {
        let mut list = self.drains.list.lock();
        let result = change(&mut list);
        let instances = &self.runtime.instances;
        let before = instances.drained();
        let after = Arc::new(list.drained());
        if after != before {
            instances.set_drained(after.clone());
            for (service, instance) in after.difference(&before) {
                log::warn!("service {service}: {instance} is drained, and gets no new requests");
            }
            for (service, instance) in before.difference(&after) {
                log::info!("service {service}: {instance} is no longer drained");
            }
            self.has_news.notify_one();
        }
        result
    }
}

/// What cannot be read counts as empty, and is written over.
fn parse(json: &[u8]) -> DrainList {
    serde_json::from_slice(json).unwrap_or_default()
}
