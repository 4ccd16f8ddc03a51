//! Checks a key against the [`Directory`], and decides when that is not enough.
//!
//! | The key | The gateway |
//! |---|---|
//! | is in memory | answers from there |
//! | is not, and the copy is still being filled | has the next read of the log fetch it; all who wait share that read |
//! | is not, and bears this database's signature | reads the log once, in case it was issued a moment ago |
//! | is anything else | refuses it, and calls nothing |

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::directory::{Directory, Verdict};
use super::key::KeySigner;
use crate::auth::sha256;
use crate::message::{Failure, Principal};
use crate::store::{
    Batch, ChangeLog, Count, Counter, Database, DatabaseError, KeyDigest, LogFollower,
    ROWS_AT_ONCE, Session, Store,
};

const MAX_RETIRED: usize = 100_000;

pub struct KeyChecker {
    pub(super) directory: Directory,
    follower: LogFollower,
    signer: KeySigner,
    /// Signed keys that a read of the log did not bring. They were revoked, and are not worth another.
    retired: quick_cache::sync::Cache<KeyDigest, ()>,
    uses: Counter<KeyUse>,
}

impl KeyChecker {
    /// The keys are read after it has returned.
    pub async fn start(
        database: &Arc<Database>,
        store: Arc<Store>,
    ) -> Result<Arc<Self>, DatabaseError> {
        let runtime = database.runtime().await?;
        let directory = Directory::default();
        let (follower, cursor) =
            LogFollower::start(&ChangeLog::CONSUMERS, &store, &directory).await?;
        directory.forget_changes();
        let checker = Arc::new(Self {
            directory,
            follower,
            signer: KeySigner::of(&store),
            retired: quick_cache::sync::Cache::new(MAX_RETIRED),
            uses: Counter::new(database.clone(), format!("key-uses-{}-", store.file_tag())),
        });
        let shared = checker.clone();
        runtime.spawn(async move {
            tokio::join!(
                shared.follower.run(cursor, &store, &shared.directory),
                shared.directory.keep_filled(&store),
                shared.uses.keep_written(),
                store.keep_tidy("the log of changes to consumers", PurgeLog)
            )
        });
        Ok(checker)
    }

    pub async fn check(&self, key: &[u8]) -> Result<Arc<Principal>, Failure> {
        let digest = sha256(key);
        let verdict = match self.look_up(&digest) {
            Some(verdict) if verdict.is_current => Some(verdict),
            // Boxed, so that the future of every request does not carry its size.
            doubtful => Box::pin(self.look_further(key, digest, doubtful)).await?,
        };
        verdict
            .and_then(|verdict| verdict.principal)
            .ok_or(Failure::Unauthenticated)
    }

    fn look_up(&self, digest: &KeyDigest) -> Option<Verdict> {
        let now = Timestamp::now();
        let verdict = self.directory.check(digest, now.as_millisecond())?;
        if verdict.is_first_use_this_minute {
            self.uses.add(|uses, has_room| {
                if !has_room {
                    return 0;
                }
                uses.push(KeyUse {
                    second: now.as_second(),
                    digest: *digest,
                });
                size_of::<KeyUse>()
            });
        }
        Some(verdict)
    }

    async fn look_further(
        &self,
        key: &[u8],
        digest: KeyDigest,
        doubtful: Option<Verdict>,
    ) -> Result<Option<Verdict>, Failure> {
        if !self.directory.is_complete() {
            if self.directory.ask_for(digest) && self.follower.catch_up().await.is_ok() {
                return Ok(self.look_up(&digest));
            }
            // While the database is down, what was known stays in force.
            return doubtful.map(Some).ok_or(Failure::AuthUnavailable);
        }
        if !self.signer.has_issued(key) || self.retired.get(&digest).is_some() {
            // The filling may have brought it, and ended, since the first look.
            return Ok(self.look_up(&digest));
        }
        self.follower
            .catch_up()
            .await
            .map_err(|_| Failure::AuthUnavailable)?;
        let verdict = self.look_up(&digest);
        if verdict.is_none() {
            self.retired.insert(digest, ());
        }
        Ok(verdict)
    }

    /// Waits until every key is in memory, but no longer than `timeout`.
    pub async fn wait_until_filled(&self, timeout: Duration) {
        let filled = async {
            while !self.directory.is_complete() {
                tokio::time::sleep(Duration::from_millis(2)).await;
            }
        };
        tokio::time::timeout(timeout, filled).await.ok();
    }

    /// Applies the changes that have been logged so far. If it cannot, the next poll does.
    pub async fn catch_up(&self) {
        self.follower.catch_up().await.ok();
    }

    /// Brings the keys' last uses up to date for a reader.
    pub async fn flush(&self) {
        self.uses.flush_if_quick().await;
    }

    pub async fn close(&self) {
        self.uses.close().await;
    }
}

struct PurgeLog;

impl crate::store::Tidying for PurgeLog {
    type Error = DatabaseError;

    async fn step(&self, session: &mut Session) -> Result<bool, DatabaseError> {
        Ok(ChangeLog::CONSUMERS.purge(session).await?)
    }
}

/// A gateway notes one a minute for each key.
#[derive(Serialize, Deserialize, PartialEq, Eq, PartialOrd, Ord)]
struct KeyUse {
    second: i64,
    digest: KeyDigest,
}

impl Count for KeyUse {
    type Buffer = Vec<Self>;
    type Error = DatabaseError;

    const NAME: &'static str = "uses of API keys";
    const MAX_BYTES: usize = 8 << 20;

    fn arrange(uses: &mut Vec<Self>) {
        uses.sort_unstable();
    }

    async fn write(batch: &Batch<Self>, session: &mut Session) -> Result<(), DatabaseError> {
        let seconds: Vec<_> = batch.events.chunk_by(|a, b| a.second == b.second).collect();
        for uses in seconds {
            let digests: Vec<_> = uses.iter().map(|used| used.digest).collect();
            for page in digests.chunks(ROWS_AT_ONCE) {
                session.note_key_use(page, uses[0].second * 1000).await?;
            }
        }
        Ok(session.commit().await?)
    }
}
