//! Extends sessions in the database. Each active one needs that once a minute, and a commit waits for the disk, so
//! those that arrive during one commit share the next.

use std::collections::BTreeMap;
use std::time::Duration;

use parking_lot::Mutex;

use super::session::{Name, after};
use crate::store::{Database, DatabaseError};

type Batch = BTreeMap<Name, Duration>;

#[derive(Default)]
pub struct Extensions {
    waiting: Mutex<Batch>,
    turn: tokio::sync::Mutex<()>,
}

impl Extensions {
    /// Returns once it is written or has failed. Only the caller that wrote a batch gets its result.
    pub async fn extend(
        &self,
        database: &Database,
        name: &Name,
        ttl: Duration,
    ) -> Option<Result<(), DatabaseError>> {
        self.waiting.lock().insert(*name, ttl);
        let _turn = self.turn.lock().await;
        if !self.waiting.lock().contains_key(name) {
            return None;
        }
        // They stay listed meanwhile, so that the next caller writes them if this one is dropped.
        let batch = self.waiting.lock().clone();
        let result = write(database, &batch).await;
        self.waiting
            .lock()
            .retain(|name, _| !batch.contains_key(name));
        Some(result)
    }
}

async fn write(database: &Database, batch: &Batch) -> Result<(), DatabaseError> {
    let mut by_ttl: BTreeMap<Duration, Vec<&[u8]>> = BTreeMap::new();
    for (name, ttl) in batch {
        by_ttl.entry(*ttl).or_default().push(name);
    }
    let mut session = database.open().await?.write_urgently().await?;
    for (ttl, names) in by_ttl {
        session.extend_login_records(&names, after(ttl)).await?;
    }
    Ok(session.commit().await?)
}
