//! Every key and consumer in this gateway's memory, so that checking a key calls nothing.
//!
//! The copy is filled a page at a time while the gateway serves, and is then kept right by the change log. A restore
//! starts a new *epoch*: what was read before it is in doubt until it has been read again, and what the next filling
//! does not find is removed.

use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use ahash::{AHashSet, RandomState};
use compact_str::{CompactString, format_compact};
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::message::Principal;
use crate::store::{
    self, Consumer, ConsumerKey, KeyDigest, ROWS_AT_ONCE, Session, Store, Subscriber,
};
use crate::telemetry::metrics::{CONSUMER_KEYS, CONSUMER_KEYS_LOADED, CONSUMER_LOG_READS};

/// A change waits for one page at most.
const PAGE_SIZE: usize = 2000;
/// Past this many changes that wait, everything is read again instead.
const MAX_STALE: usize = 200_000;
const AFTER_FAILURE: Duration = Duration::from_millis(500);

/// What an entry of the log names.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum RowName {
    Consumer(i64),
    Key(KeyDigest),
}

impl RowName {
    pub fn to_text(self) -> CompactString {
        match self {
            Self::Consumer(id) => format_compact!("c{id}"),
            Self::Key(digest) => format_compact!("k{}", hex::encode(digest)),
        }
    }

    fn parse(text: &str) -> Option<Self> {
        match text.split_at_checked(1)? {
            ("c", id) => id.parse().ok().map(Self::Consumer),
            ("k", digits) => hex::decode_to_array(digits).ok().map(Self::Key),
            _ => None,
        }
    }
}

struct KeyEntry {
    consumer_id: i64,
    /// In milliseconds since 1970.
    expires_at: i64,
    epoch: u32,
    /// The minute of the last use that was passed on to be stored.
    used_in: AtomicU32,
}

struct ConsumerEntry {
    name: CompactString,
    plan: Option<CompactString>,
    claims: CompactString,
    is_enabled: bool,
    epoch: u32,
    /// Made at its first request, since it takes several times the memory.
    principal: OnceLock<Arc<Principal>>,
}

impl ConsumerEntry {
    fn principal(&self) -> Arc<Principal> {
        let make = || super::principal(&self.name, self.plan.as_deref(), &self.claims);
        self.principal.get_or_init(make).clone()
    }
}

/// What the copy says of a key that it has.
pub struct Verdict {
    /// `None` if the key has expired, or its consumer is disabled.
    pub principal: Option<Arc<Principal>>,
    /// It was read in this epoch.
    pub is_current: bool,
    pub is_first_use_this_minute: bool,
}

#[derive(Default)]
pub struct Directory {
    keys: papaya::HashMap<KeyDigest, KeyEntry, RandomState>,
    consumers: papaya::HashMap<i64, ConsumerEntry, RandomState>,
    /// To be read again at the end of the next read of the log.
    stale: Mutex<AHashSet<RowName>>,
    epoch: AtomicU32,
    /// The last one in which everything was read.
    filled_epoch: AtomicU32,
    epoch_begun: Notify,
    /// Held from a query until its rows are in the maps, so that an older row never replaces a newer one.
    reading: tokio::sync::Mutex<()>,
}

impl Directory {
    pub fn check(&self, digest: &KeyDigest, now_ms: i64) -> Option<Verdict> {
        let keys = self.keys.pin();
        let key = keys.get(digest)?;
        let consumers = self.consumers.pin();
        let consumer = consumers.get(&key.consumer_id)?;
        let is_valid = consumer.is_enabled && now_ms < key.expires_at;
        let minute = (now_ms / 60_000) as u32;
        // Reading first keeps the workers from contending for a busy key.
        let is_first_use_this_minute = is_valid
            && key.used_in.load(Ordering::Relaxed) != minute
            && key.used_in.swap(minute, Ordering::Relaxed) != minute;
        let epoch = self.epoch();
        Some(Verdict {
            principal: is_valid.then(|| consumer.principal()),
            is_current: key.epoch == epoch && consumer.epoch == epoch,
            is_first_use_this_minute,
        })
    }

    /// Whether or not the key is in force. It does not count as a use.
    pub fn holder_of(&self, digest: &KeyDigest) -> Option<Arc<Principal>> {
        let consumer_id = self.keys.pin().get(digest)?.consumer_id;
        let consumers = self.consumers.pin();
        consumers.get(&consumer_id).map(ConsumerEntry::principal)
    }

    /// Reads through every consumer, so it is not for requests.
    pub fn named(&self, name: &str) -> Option<Arc<Principal>> {
        let consumers = self.consumers.pin();
        let found = consumers.values().find(|consumer| consumer.name == name);
        found.map(ConsumerEntry::principal)
    }

    /// Whether a key that it lacks was not in the database at the last read of the log.
    pub fn is_complete(&self) -> bool {
        self.filled_epoch.load(Ordering::SeqCst) == self.epoch()
    }

    /// Has the next read of the log fetch this key too. Returns `false` if too many are waiting.
    pub fn ask_for(&self, digest: KeyDigest) -> bool {
        let mut stale = self.stale.lock();
        let has_room = stale.len() < MAX_STALE / 2;
        if has_room {
            stale.insert(RowName::Key(digest));
        }
        has_room
    }

    fn epoch(&self) -> u32 {
        self.epoch.load(Ordering::SeqCst)
    }

    /// For when the filling is about to read all that has changed so far.
    pub fn forget_changes(&self) {
        self.stale.lock().clear();
    }

    fn begin_epoch(&self) {
        self.epoch.fetch_add(1, Ordering::SeqCst);
        CONSUMER_KEYS_LOADED.set(0);
        self.epoch_begun.notify_one();
    }

    /// Fills the copy in each epoch. It never ends.
    pub async fn keep_filled(&self, store: &Store) {
        loop {
            if self.is_complete() {
                self.epoch_begun.notified().await;
            } else if self.fill(store, self.epoch()).await.is_err() {
                tokio::time::sleep(AFTER_FAILURE).await;
            }
        }
    }

    async fn fill(&self, store: &Store, epoch: u32) -> store::Result<()> {
        let mut last_id = Some(0);
        while let Some(id) = last_id {
            let mut session = store.read().await?;
            let _turn = self.reading.lock().await;
            let epoch = self.epoch();
            let page = session.consumers_after(id, PAGE_SIZE).await?;
            last_id = page.last().map(|consumer| consumer.id);
            self.put_consumers(page, epoch);
        }
        let mut last_digest = Some(Vec::new());
        while let Some(digest) = last_digest {
            let mut session = store.read().await?;
            let _turn = self.reading.lock().await;
            let epoch = self.epoch();
            let page = session.keys_after(&digest, PAGE_SIZE).await?;
            last_digest = page.last().map(|key| key.digest.to_vec());
            self.put_keys(&page, epoch);
        }
        // In the middle of a restore, a row that was not found may be still to come.
        store.check_intact(&mut store.read().await?).await?;
        if self.epoch() == epoch {
            self.keys.pin().retain(|_, key| key.epoch == epoch);
            self.consumers
                .pin()
                .retain(|_, consumer| consumer.epoch == epoch);
            self.filled_epoch.store(epoch, Ordering::SeqCst);
            CONSUMER_KEYS.set(self.keys.len() as i64);
            CONSUMER_KEYS_LOADED.set(1);
        }
        Ok(())
    }

    fn put_consumers(&self, rows: Vec<Consumer>, epoch: u32) {
        let consumers = self.consumers.pin();
        for row in rows {
            let entry = ConsumerEntry {
                name: row.name.as_str().into(),
                plan: row.plan.as_deref().map(Into::into),
                claims: row.claims.as_str().into(),
                is_enabled: row.is_enabled,
                epoch,
                principal: OnceLock::new(),
            };
            consumers.insert(row.id, entry);
        }
    }

    fn put_keys(&self, rows: &[ConsumerKey], epoch: u32) {
        let keys = self.keys.pin();
        for row in rows {
            if row.revoked_at.is_some() {
                keys.remove(&row.digest);
                continue;
            }
            let entry = KeyEntry {
                consumer_id: row.consumer_id,
                expires_at: row
                    .expires_at
                    .map_or(i64::MAX, |time| time.as_millisecond()),
                epoch,
                used_in: AtomicU32::new(0),
            };
            keys.insert(row.digest, entry);
        }
    }

    async fn reload(&self, session: &mut Session, names: &[RowName]) -> store::Result<()> {
        let mut digests = Vec::new();
        let mut ids = Vec::new();
        for name in names {
            match *name {
                RowName::Consumer(id) => ids.push(id),
                RowName::Key(digest) => digests.push(digest),
            }
        }
        let _turn = self.reading.lock().await;
        let epoch = self.epoch();
        let mut keys = Vec::new();
        if !digests.is_empty() {
            keys = session.keys_with_digests(&digests).await?;
        }
        // A new consumer has no entry in the log, and comes with its first key.
        let is_known = |id: &i64| {
            self.consumers
                .pin()
                .get(id)
                .is_some_and(|known| known.epoch == epoch)
        };
        ids.extend(
            keys.iter()
                .map(|key| key.consumer_id)
                .filter(|id| !is_known(id)),
        );
        let mut consumers = Vec::new();
        if !ids.is_empty() {
            consumers = session.consumers_with_ids(&ids).await?;
        }

        // A row that is still there is replaced in one step, so that no request finds it missing.
        let found_keys = AHashSet::from_iter(keys.iter().map(|key| key.digest));
        for digest in digests
            .iter()
            .filter(|digest| !found_keys.contains(*digest))
        {
            self.keys.pin().remove(digest);
        }
        let found_ids = AHashSet::from_iter(consumers.iter().map(|consumer| consumer.id));
        for id in ids.iter().filter(|id| !found_ids.contains(*id)) {
            self.consumers.pin().remove(id);
        }
        self.put_consumers(consumers, epoch);
        self.put_keys(&keys, epoch);
        CONSUMER_KEYS.set(self.keys.len() as i64);
        Ok(())
    }
}

impl Subscriber for Directory {
    const ENTRIES_AT_START: i64 = 100;

    fn invalidate(&self, names: &[CompactString], _: i64) {
        let mut stale = self.stale.lock();
        if stale.len() < MAX_STALE {
            stale.extend(names.iter().filter_map(|name| RowName::parse(name)));
        } else {
            self.begin_epoch();
        }
    }

    fn reset(&self, _: i64) {
        self.begin_epoch();
    }

    async fn finish_read(&self, session: &mut Session) -> store::Result<()> {
        CONSUMER_LOG_READS.inc();
        let stale = Vec::from_iter(std::mem::take(&mut *self.stale.lock()));
        for (page, names) in stale.chunks(ROWS_AT_ONCE).enumerate() {
            if let Err(error) = self.reload(session, names).await {
                self.stale.lock().extend(&stale[page * ROWS_AT_ONCE..]);
                return Err(error);
            }
        }
        Ok(())
    }
}
