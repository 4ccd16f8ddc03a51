//! Small records that expire, in Redis where there is one, and else in the database.
//!
//! Every call touches one record, so a Cluster or a sharded database needs nothing more. Each write draws a new version,
//! and succeeds only over the version that its writer has read.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::queries::{Extension, Read};
use super::session::{Name, after, now};
use crate::message::Failure;
use crate::redis::{Redis, Script};
use crate::store::{Coalesced, Coalescer, Database, DatabaseError, LoginRecord, Session, Tidying};
use crate::telemetry::OutageLog;

static REPLACE: LazyLock<Script> =
    LazyLock::new(|| Script::new(include_str!("../../lua/login.lua")));

const MAX_UPDATE_ATTEMPTS: u64 = 30;

pub type Result<T> = std::result::Result<T, Failure>;

pub fn new_record(content: Vec<u8>) -> LoginRecord {
    LoginRecord {
        version: rand::random(),
        content,
    }
}

pub struct Records {
    database: Arc<Database>,
    reads: Arc<Coalescer<Read>>,
    extensions: Arc<Coalescer<Extension>>,
    reading: Access,
    writing: Access,
}

/// Reads and writes are logged apart, since a store that is locked or full still answers reads.
struct Access {
    verb: &'static str,
    outage: OutageLog,
}

impl Access {
    fn new(verb: &'static str) -> Self {
        Self {
            verb,
            outage: OutageLog::default(),
        }
    }

    fn note_redis<T>(&self, reply: Option<T>) -> Result<T> {
        self.note(reply.ok_or("Redis failed"))
    }

    fn note_database<T>(&self, result: std::result::Result<T, DatabaseError>) -> Result<T> {
        self.note(result)
    }

    fn note<T>(&self, result: std::result::Result<T, impl std::fmt::Display>) -> Result<T> {
        let Self { verb, outage } = self;
        match &result {
            Ok(_) => outage.succeeded(format_args!("login sessions can be {verb} again")),
            Err(error) => outage.failed(format_args!("login sessions cannot be {verb}: {error}")),
        }
        result.map_err(|_| Failure::AuthUnavailable)
    }
}

struct Expired;

impl Tidying for Expired {
    type Error = DatabaseError;

    async fn step(&self, session: &mut Session) -> std::result::Result<bool, DatabaseError> {
        Ok(session.purge_login_records(now()).await?)
    }
}

fn key(redis: &Redis, name: &Name) -> String {
    format!("{}:login:{}", redis.settings.key_prefix, hex::encode(name))
}

fn millis(ttl: Duration) -> u64 {
    (ttl.as_millis() as u64).max(1)
}

impl Records {
    pub fn new(database: Arc<Database>) -> Self {
        Self {
            database,
            reads: Arc::default(),
            extensions: Arc::default(),
            reading: Access::new("read"),
            writing: Access::new("written"),
        }
    }

    pub async fn get(&self, name: &Name) -> Result<Option<LoginRecord>> {
        let Some(redis) = &self.database.redis else {
            let read = self.coalesce(&self.reads, Read(*name));
            return self.reading.note_database(read.await);
        };
        let mut command = redis::cmd("HMGET");
        command.arg(key(redis, name)).arg("version").arg("content");
        let (version, content): (Option<i64>, Option<Vec<u8>>) =
            self.reading.note_redis(redis.command(&command).await)?;
        Ok(version
            .zip(content)
            .map(|(version, content)| LoginRecord { version, content }))
    }

    /// Returns whether it still had the version `expected`, or with `None` whether it was missing. A replacement whose
    /// outcome is not known may be sent again.
    pub async fn replace(
        &self,
        name: &Name,
        expected: Option<i64>,
        record: &LoginRecord,
        ttl: Duration,
    ) -> Result<bool> {
        let Some(redis) = &self.database.redis else {
            let write = async {
                let mut session = self.writer().await?;
                let is_written = match expected {
                    Some(version) => {
                        session
                            .replace_login_record(name, version, record, after(ttl))
                            .await?
                    }
                    None => {
                        session
                            .insert_login_record(name, record, now(), after(ttl))
                            .await?
                    }
                };
                session.commit().await?;
                Ok(is_written)
            };
            return self.writing.note_database(write.await);
        };
        let expected = expected
            .map(|version| version.to_string())
            .unwrap_or_default();
        let arguments = (expected, record.version, &record.content[..], millis(ttl));
        let reply = redis.eval(&REPLACE, &[key(redis, name)], arguments).await;
        self.writing.note_redis(reply)
    }

    /// A store that takes no writes only makes the record expire sooner, so a failure is logged and not returned.
    pub async fn extend(&self, name: &Name, ttl: Duration) {
        let Some(redis) = &self.database.redis else {
            let extension = Extension { name: *name, ttl };
            let write = self.coalesce(&self.extensions, extension);
            self.writing.note_database(write.await).ok();
            return;
        };
        let mut command = redis::cmd("PEXPIRE");
        command.arg(key(redis, name)).arg(millis(ttl));
        let reply = redis.command(&command).await;
        self.writing.note_redis::<()>(reply).ok();
    }

    /// Returns whether there was one.
    pub async fn remove(&self, name: &Name) -> Result<bool> {
        let Some(redis) = &self.database.redis else {
            let write = async {
                let mut session = self.writer().await?;
                let was_there = session.remove_login_record(name).await?;
                session.commit().await?;
                Ok(was_there)
            };
            return self.writing.note_database(write.await);
        };
        let mut command = redis::cmd("DEL");
        command.arg(key(redis, name));
        self.writing.note_redis(redis.command(&command).await)
    }

    /// Whether the last read or the last write failed.
    pub fn is_failing(&self) -> bool {
        self.reading.outage.is_failing() || self.writing.outage.is_failing()
    }

    /// Keeps removing those that have expired, which Redis does by itself.
    pub async fn keep_tidy(&self) {
        if self.database.redis.is_none()
            && let Some(store) = self.database.if_open()
        {
            store.keep_tidy("the login sessions", Expired).await;
        }
    }

    /// A record that holds a list. One that is missing is empty.
    pub async fn list<T: DeserializeOwned>(&self, name: &Name) -> Result<Vec<T>> {
        Ok(items_of(self.get(name).await?.as_ref()))
    }

    /// `change` runs again if another writer came first. It returns how long the list is to be kept.
    pub async fn update_list<T: Serialize + DeserializeOwned>(
        &self,
        name: &Name,
        mut change: impl FnMut(&mut Vec<T>) -> Duration,
    ) -> Result<()> {
        for attempt in 1..=MAX_UPDATE_ATTEMPTS {
            let found = self.get(name).await?;
            let mut items = items_of(found.as_ref());
            let ttl = change(&mut items);
            let record = new_record(postcard::to_stdvec(&items).unwrap_or_default());
            if self
                .replace(name, found.map(|found| found.version), &record, ttl)
                .await?
            {
                return Ok(());
            }
            tokio::time::sleep(Duration::from_millis(rand::random_range(0..5 * attempt))).await;
        }
        Err(Failure::AuthUnavailable)
    }

    async fn coalesce<Q: Coalesced>(
        &self,
        coalescer: &Arc<Coalescer<Q>>,
        query: Q,
    ) -> std::result::Result<Q::Output, DatabaseError> {
        coalescer.run(self.database.open().await?, query).await
    }

    async fn writer(&self) -> std::result::Result<Session, DatabaseError> {
        Ok(self.database.open().await?.write_urgently().await?)
    }
}

fn items_of<T: DeserializeOwned>(record: Option<&LoginRecord>) -> Vec<T> {
    record
        .and_then(|record| postcard::from_bytes(&record.content).ok())
        .unwrap_or_default()
}
