//! SQL, on SQLite, PostgreSQL and MySQL.
//!
//! A server may be sharded, so nothing here rests on a transaction that spans two codes: a statement stands alone,
//! and is harmless if it is repeated or applied in part.
//!
//! A [`Database`] opens its [`Store`] when first needed. The store lends a [`Session`], which has a method for each query.
//!
//! | Files | Hold |
//! |---|---|
//! | `url`, `parameters`, `connect`, `setup`, `file` | from the `database` setting to a connection |
//! | `pool`, `sql`, `coalescer`, `errors` | connections in use, statements, those that many requests share, and their failures |
//! | `links`, `rows`, `claims`, `edits` | links |
//! | `search`, `index`, `words`, `tags`, `titles`, `campaigns` | finding links, and the counts of many at once |
//! | `changes`, `follower`, `counter`, `tidy` | logs of changes, reading one, counting in batches, and removing old rows |
//! | `consumers`, `consumer_keys`, `usage` | consumers, their keys, and what callers have used |
//! | `code`, `imports` | the stored form of any code, and the record of each import |
//! | `counts`, `counters`, `settings` | counts of visits, the counters behind IDs, and what a fleet shares |
//! | `logins` | the sessions of `Login`, where there is no Redis |
//! | `intact`, `history`, `marker` | noticing a restore, or a database that was swapped |
//! | `schema`, `copy` | migrations, `db copy` and `db backup` |

mod campaigns;
mod changes;
mod claims;
mod coalescer;
mod code;
mod connect;
mod consumer_keys;
mod consumers;
pub mod copy;
mod counter;
mod counters;
mod counts;
mod database;
mod edits;
mod errors;
mod file;
mod follower;
mod history;
mod imports;
mod index;
mod intact;
mod links;
mod logins;
mod marker;
mod parameters;
mod pool;
mod rows;
pub mod schema;
mod search;
mod settings;
mod sql;
mod tags;
mod tidy;
mod titles;
mod url;
mod usage;
mod words;

use parking_lot::Mutex;

pub use self::campaigns::CountedDay;
pub use self::changes::{ChangeLog, Phase};
pub use self::claims::{Claim, Holders};
pub use self::coalescer::{Coalesced, Coalescer};
pub use self::code::stored_code;
pub use self::consumer_keys::{ConsumerKey, KeyDigest};
pub use self::consumers::{Consumer, ConsumerUpdate};
pub use self::counter::{Batch, Count, Counter};
pub use self::counts::{Click, DayRow, day_number, month_of};
pub use self::database::{Database, DatabaseSettings};
pub use self::errors::{DatabaseError, describe};
use self::file::DatabaseFile;
pub use self::follower::{Cursor, LogFollower, Subscriber};
pub use self::history::{History, Observation};
pub use self::imports::ImportRecord;
pub use self::logins::LoginRecord;
pub use self::pool::Session;
use self::pool::{Pool, Workload};
pub use self::rows::{
    ImportMark, Link, LinkOptions, LinkRef, LinkState, Variant, code_in_name, link_name,
};
pub use self::search::Search;
pub use self::sql::{Dialect, padded};
pub use self::tags::{MAX_TAG_LENGTH, is_same_tag};
pub use self::tidy::Tidying;
pub use self::url::DatabaseUrl;
pub use self::usage::{MAX_COST, UsageQuery, UsageRow};
pub use self::words::{WordQuery, title_terms};

/// Rows in one statement. Many rows a statement cost a sixth of one each.
pub const ROWS_AT_ONCE: usize = 500;

/// The driver's error. Outside the store it becomes a [`DatabaseError`].
pub type Error = sqlx::Error;
pub type Result<T> = sqlx::Result<T>;

pub struct Store {
    readers: Pool,
    writers: Pool,
    replicas: Vec<Pool>,
    /// Keys the codes and the visitor hashes.
    pub secret: [u8; 32],
    /// Tells this database from every other, its copies included.
    pub identity: String,
    /// `None` on a server.
    file: Option<DatabaseFile>,
    is_spider: bool,
    /// What [`Self::check_intact`] last found wrong.
    damage: Mutex<Option<String>>,
}

impl Store {
    /// Brings the schema up to date. Its sockets belong to the runtime that it is opened on.
    /// A file that another gateway has is refused, unless this one `is_overlapping` with it in a takeover.
    /// `if_empty` is the error for a database that must not be a new one.
    pub async fn open(
        url: &DatabaseUrl,
        replicas: &[DatabaseUrl],
        is_overlapping: bool,
        if_empty: Option<&str>,
    ) -> Result<Self> {
        let file = url
            .file()
            .map(|path| DatabaseFile::prepare(path, is_overlapping))
            .transpose()?;
        let readers = Pool::new(url)?;
        let writers = url
            .file()
            .map_or_else(|| readers.clone(), Pool::sqlite_writer);
        writers
            .session(Workload::Report)
            .await?
            .check_before_opening(if_empty)
            .await?;
        schema::migrate(&writers).await?;
        let mut session = writers.session(Workload::Write).await?;
        let secret = *blake3::hash(&session.random_setting(settings::SECRET).await?).as_bytes();
        let identity = blake3::hash(&session.random_setting(settings::IDENTITY).await?).to_hex()
            [..12]
            .to_owned();
        let is_spider = session.is_spider().await?;
        drop(session);
        let replicas = replicas.iter().map(Pool::new).collect::<Result<_>>()?;
        let store = Self {
            readers,
            writers,
            replicas,
            secret,
            identity,
            file,
            is_spider,
            damage: Mutex::default(),
        };
        // A standby or a full disk can still be read, and the first grant of IDs tries again.
        store.start_history().await.ok();
        Ok(store)
    }

    /// For the names of a gateway's own files about this database. Its backups and copies have the same.
    pub fn file_tag(&self) -> String {
        hex::encode(&blake3::derive_key("tidegate file tag", &self.secret)[..6])
    }

    /// Whether other gateways may be using it.
    pub fn is_shared(&self) -> bool {
        self.file.is_none()
    }

    /// For quick reads of what is true now.
    pub async fn read(&self) -> Result<Session> {
        self.readers.session(Workload::Lookup).await
    }

    /// For writing, until [`Session::commit`]. On SQLite that is one transaction, and keeps other writers waiting.
    pub async fn write(&self) -> Result<Session> {
        self.write_for(Workload::Write).await
    }

    /// For a small write that must not queue behind those of links.
    pub async fn write_urgently(&self) -> Result<Session> {
        self.write_for(Workload::Lookup).await
    }

    async fn write_for(&self, workload: Workload) -> Result<Session> {
        let mut session = self.writers.session(workload).await?;
        self.check_intact(&mut session).await?;
        if !self.is_shared() {
            session.begin().await?;
        }
        Ok(session)
    }

    /// For lists and counts. It has every link and edit that was answered before now, though counts may lag.
    pub async fn report(&self) -> Result<Session> {
        if !self.replicas.is_empty() {
            let latest = self.read().await?.last_change().await?;
            if let Some((replica, _)) = self.replica_for(Workload::Report, latest).await {
                return Ok(replica);
            }
        }
        self.report_from_primary().await
    }

    /// For lists and sums that must not lag.
    pub async fn report_from_primary(&self) -> Result<Session> {
        let mut session = self.readers.session(Workload::Report).await?;
        self.check_intact(&mut session).await?;
        Ok(session)
    }

    /// A replica that answers and has the change numbered `change`, with the number of its last.
    pub async fn replica(&self, change: i64) -> Option<(Session, i64)> {
        self.replica_for(Workload::Lookup, change).await
    }

    async fn replica_for(&self, workload: Workload, change: i64) -> Option<(Session, i64)> {
        let (earlier, later) = self
            .replicas
            .split_at(rand::random_range(0..self.replicas.len().max(1)));
        for replica in later.iter().chain(earlier) {
            if let Ok(mut session) = replica.session(Workload::Lookup).await
                && let Ok(reached) = session.last_change().await
                && reached >= change
            {
                return match workload {
                    Workload::Lookup => Some((session, reached)),
                    _ => {
                        drop(session);
                        Some((replica.session(workload).await.ok()?, reached))
                    }
                };
            }
        }
        None
    }

    /// Why the database is not answering or takes no writes, while that is so.
    pub fn outage(&self) -> Option<String> {
        self.readers
            .problem()
            .or_else(|| self.writers.problem())
            .or_else(|| self.damage.lock().clone())
    }

    /// Waits for the writes under way, refuses further ones, and leaves the file to the next gateway.
    /// The file is then whole without its log, unless another gateway `is_overlapping` and goes on with both.
    pub async fn close(&self, is_overlapping: bool) {
        let timeout = Workload::Lookup.timeout();
        if !self.is_shared() {
            // First, since the log is removed by the last connection to close, and only if that one can write.
            tokio::time::timeout(timeout, self.readers.close())
                .await
                .ok();
            if !is_overlapping && let Err(error) = self.checkpoint().await {
                log::error!(
                    "the database's file is not whole without its `-wal` file: {}",
                    describe(&error)
                );
            }
        }
        tokio::time::timeout(timeout, self.writers.close())
            .await
            .ok();
        if let Some(file) = &self.file {
            file.lock.unlock().ok();
        }
    }

    /// Moves SQLite's log into its file.
    async fn checkpoint(&self) -> Result<()> {
        let mut session = self.writers.session(Workload::Write).await?;
        match session
            .number(sql::sql!("PRAGMA wal_checkpoint(TRUNCATE)"))
            .await?
        {
            Some(0) => Ok(()),
            _ => Err(std::io::Error::other("another program is reading it").into()),
        }
    }
}
