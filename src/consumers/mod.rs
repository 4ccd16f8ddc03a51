//! Consumers: callers that live in the database, each with a plan, claims and API keys.
//!
//! | File | Job |
//! |---|---|
//! | [`manage`], [`fields`], [`views`] | the admin API's calls, the rules for their input, and their JSON |
//! | [`import`] | existing keys from CSV |
//! | [`key`] | a key's text, and what is stored of it |
//! | [`directory`], [`checker`] | this gateway's copy of every key, and checking a request's against it |
//!
//! A change reaches the other gateways through a change log, as an edit of a link does (`links/cache/mod.rs`). Only a
//! gateway with a route that takes these keys follows the log and holds the copy.

mod checker;
mod directory;
mod error;
mod fields;
pub mod import;
mod key;
mod manage;
pub mod views;

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use tokio::sync::{Notify, OnceCell};

use self::checker::KeyChecker;
pub use self::error::ConsumerError;
use self::error::Result;
use crate::auth::sha256;
use crate::message::{Failure, Principal};
use crate::store::{Consumer, ConsumerKey, Database, DatabaseError, Store};
use crate::telemetry::OutageLog;

/// For each consumer, not counting revoked ones.
const MAX_KEYS: i64 = 1000;
/// A start waits this long for the keys. Past it they are read while the gateway serves.
const FILL_TIMEOUT: Duration = Duration::from_millis(300);
const BETWEEN_TRIES: Duration = Duration::from_millis(500);

pub struct Consumers {
    database: Arc<Database>,
    /// For an expiry that names none.
    timezone: TimeZone,
    checker: OnceCell<Arc<KeyChecker>>,
    is_needed: Notify,
}

impl Consumers {
    /// Touches no file.
    pub fn new(database: Arc<Database>, timezone: TimeZone) -> Self {
        Self {
            database,
            timezone,
            checker: OnceCell::new(),
            is_needed: Notify::new(),
        }
    }

    /// The caller who has this key, if it is in force.
    pub async fn authenticate(&self, key: &[u8]) -> Result<Arc<Principal>, Failure> {
        let checker = match self.checker.get() {
            Some(checker) => checker,
            None => Box::pin(self.checker())
                .await
                .map_err(|_| Failure::AuthUnavailable)?,
        };
        checker.check(key).await
    }

    async fn checker(&self) -> Result<&Arc<KeyChecker>, DatabaseError> {
        let store = self.database.open().await?;
        let start = || KeyChecker::start(&self.database, store.clone());
        self.checker.get_or_try_init(start).await
    }

    /// Begins to read the keys into memory, and waits a moment for that.
    pub async fn open(&self) -> Result<(), DatabaseError> {
        self.checker().await?.wait_until_filled(FILL_TIMEOUT).await;
        Ok(())
    }

    /// A route that takes consumers' keys is going into use.
    pub fn announce(&self) {
        self.is_needed.notify_one();
    }

    /// Reads the keys as soon as a route needs them and the database answers, without waiting for a request.
    pub async fn keep_up(&self) {
        self.is_needed.notified().await;
        let outage = OutageLog::default();
        while let Err(error) = self.checker().await {
            outage.failed(format_args!(
                "consumers' keys cannot be checked, and get 503: {error}"
            ));
            tokio::time::sleep(BETWEEN_TRIES).await;
        }
        outage.succeeded("consumers' keys are checked again");
    }

    /// Writes the keys' last uses.
    pub async fn close(&self) {
        if let Some(checker) = self.checker.get() {
            checker.close().await;
        }
    }

    /// `None` if there is no database yet, since a question must not make one.
    async fn existing_store(&self) -> Result<Option<&Arc<Store>>> {
        if self.database.if_open().is_none() && !self.database.is_expected() {
            return Ok(None);
        }
        Ok(Some(self.database.open().await?))
    }

    /// A disabled consumer too.
    pub async fn principal_named(&self, name: &str) -> Result<Option<Arc<Principal>>> {
        Ok(self.find_named(name).await?.as_ref().map(principal_of))
    }

    /// `None` if there is no such consumer.
    pub async fn is_disabled(&self, name: &str) -> Result<Option<bool>> {
        let found = self.find_named(name).await?;
        Ok(found.map(|consumer| !consumer.is_enabled))
    }

    async fn find_named(&self, name: &str) -> Result<Option<Consumer>> {
        let Some(store) = self.existing_store().await? else {
            return Ok(None);
        };
        Ok(store.read().await?.consumers_named(&[name]).await?.pop())
    }

    /// Whether or not the key is in force. It does not count as a use.
    pub async fn principal_with_key(&self, key: &str) -> Result<Option<Arc<Principal>>> {
        let found = self.find_key(key).await?;
        Ok(found.map(|(consumer, _)| principal_of(&consumer)))
    }

    /// The holder of a key in the copy that requests are checked against, for when the database is down.
    pub fn remembered_with_key(&self, key: &str) -> Option<Arc<Principal>> {
        let directory = &self.checker.get()?.directory;
        directory.holder_of(&sha256(key.as_bytes()))
    }

    /// The same by a consumer's name.
    pub fn remembered_named(&self, name: &str) -> Option<Arc<Principal>> {
        self.checker.get()?.directory.named(name)
    }

    /// Why a key that a consumer has or had is not in force.
    pub async fn why_refused(&self, key: &str) -> Result<Option<&'static str>> {
        let Some((consumer, key)) = self.find_key(key).await? else {
            return Ok(None);
        };
        Ok(if key.revoked_at.is_some() {
            Some("key_revoked")
        } else if key.expires_at.is_some_and(|time| time <= now()) {
            Some("key_expired")
        } else {
            (!consumer.is_enabled).then_some("consumer_disabled")
        })
    }

    async fn find_key(&self, key: &str) -> Result<Option<(Consumer, ConsumerKey)>> {
        let Some(store) = self.existing_store().await? else {
            return Ok(None);
        };
        let mut session = store.read().await?;
        let Some(key) = session
            .keys_with_digests(&[sha256(key.as_bytes())])
            .await?
            .pop()
        else {
            return Ok(None);
        };
        let consumer = session.consumers_with_ids(&[key.consumer_id]).await?.pop();
        Ok(consumer.map(|consumer| (consumer, key)))
    }
}

/// The plan is the claim `plan`, as for the callers in a file.
fn principal(name: &str, plan: Option<&str>, claims: &str) -> Arc<Principal> {
    let mut claims: serde_json::Map<_, _> = serde_json::from_str(claims).unwrap_or_default();
    if let Some(plan) = plan {
        claims.insert("plan".to_owned(), plan.into());
    }
    Arc::new(Principal {
        name: name.to_owned(),
        claims,
    })
}

fn principal_of(consumer: &Consumer) -> Arc<Principal> {
    principal(&consumer.name, consumer.plan.as_deref(), &consumer.claims)
}

/// As exact as the database keeps it.
fn now() -> Timestamp {
    let now = Timestamp::now();
    Timestamp::from_millisecond(now.as_millisecond()).unwrap_or(now)
}
