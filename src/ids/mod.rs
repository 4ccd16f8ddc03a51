//! Unique IDs: Snowflake, ranges from SQL, ranges from Redis, and UUIDs.
//!
//! [`snowflake`] leases a worker id and counts along a [`timeline`]. [`segment`] and [`in_redis`] hand out a [`range`]
//! that the database granted. [`recovery`] keeps all of them unique when the database goes back in time, with the
//! [`ceilings`] that each gateway remembers.

mod ceilings;
mod error;
mod in_redis;
mod range;
mod recovery;
mod segment;
mod settings;
mod snowflake;
mod timeline;

use std::sync::Arc;

use uuid::Uuid;

pub use self::error::IdError;
use self::error::Result;
use self::in_redis::InRedis;
pub use self::range::{Ranges, check_key, continue_from};
use self::recovery::Recovery;
pub use self::segment::Segments;
pub use self::settings::IdSettings;
pub use self::snowflake::{Decoded, Snowflake};
use crate::config::{FromText, choice, choice_name};
use crate::store::Database;
use crate::telemetry::metrics::{ID_FAILURES, IDS_ISSUED};

/// What the names of the keys' counters start with, in the database.
const KEY_PREFIX: &str = "key ";

#[derive(Clone, Copy, PartialEq)]
pub enum IdKind {
    Snowflake,
    Segment,
    Redis,
    Uuid7,
    Uuid4,
}

const KINDS: [(&str, IdKind); 5] = [
    ("snowflake", IdKind::Snowflake),
    ("segment", IdKind::Segment),
    ("redis", IdKind::Redis),
    ("uuid", IdKind::Uuid7),
    ("uuid4", IdKind::Uuid4),
];

impl FromText for IdKind {
    const EXPECTED: &str = "snowflake, segment, redis, uuid or uuid4";

    fn parse(text: &str) -> Result<Self, Option<String>> {
        choice(text, &KINDS)
    }

    fn to_text(&self) -> Option<String> {
        choice_name(self, &KINDS)
    }
}

pub struct Ids {
    pub snowflake: Arc<Snowflake>,
    pub segments: Segments,
    in_redis: InRedis,
    database: Arc<Database>,
    recovery: Arc<Recovery>,
    issued: [prometheus::IntCounter; KINDS.len()],
}

impl Ids {
    pub fn new(settings: IdSettings, database: Arc<Database>) -> Self {
        let recovery = Arc::new(Recovery::new(&settings.ranges));
        let ranges = Arc::new(Ranges::new(
            settings.ranges,
            database.clone(),
            recovery.clone(),
        ));
        Self {
            snowflake: Arc::new(Snowflake::new(
                settings.snowflake,
                database.clone(),
                recovery.clone(),
            )),
            segments: Segments::new(ranges.clone()),
            in_redis: InRedis::new(ranges),
            database,
            recovery,
            issued: KINDS.map(|(name, _)| IDS_ISSUED.with_label_values(&[name])),
        }
    }

    /// Watches for a database that has gone back. It never ends.
    pub async fn keep_up(&self) {
        self.recovery.watch(&self.database).await;
    }

    /// `count` IDs, one a line. Only segments and Redis use the key.
    pub async fn issue(&self, kind: IdKind, key: &str, count: u32) -> Result<String> {
        let issued = self.write(kind, key, count).await;
        match &issued {
            Ok(_) => self.issued[kind as usize].inc_by(count.into()),
            Err(_) => ID_FAILURES
                .with_label_values(&[KINDS[kind as usize].0])
                .inc(),
        }
        issued
    }

    async fn write(&self, kind: IdKind, key: &str, count: u32) -> Result<String> {
        let mut text = String::with_capacity(count as usize * 20);
        let mut line = |id: &str| text.extend([id, "\n"]);
        let mut number = |id: i64| line(itoa::Buffer::new().format(id));
        if !matches!(kind, IdKind::Uuid7 | IdKind::Uuid4) {
            self.database.check_writable().await?;
        }
        match kind {
            IdKind::Snowflake => {
                for _ in 0..count {
                    number(self.snowflake.next().await?);
                }
            }
            IdKind::Segment => {
                let sequence = self.segments.of(key)?;
                for _ in 0..count {
                    number(sequence.next().await?);
                }
            }
            IdKind::Redis => {
                for id in Box::pin(self.in_redis.take(key, count)).await? {
                    number(id);
                }
            }
            IdKind::Uuid7 | IdKind::Uuid4 => {
                for _ in 0..count {
                    let id = if kind == IdKind::Uuid7 {
                        Uuid::now_v7()
                    } else {
                        Uuid::new_v4()
                    };
                    line(id.hyphenated().encode_lower(&mut Uuid::encode_buffer()));
                }
            }
        }
        text.pop();
        Ok(text)
    }
}
