//! Why no ID was issued.

use crate::store::{self, DatabaseError};

pub type Result<T, E = IdError> = std::result::Result<T, E>;

#[derive(Clone, Debug, thiserror::Error)]
pub enum IdError {
    #[error("a key is 1 to 128 of letters, digits, `_`, `-`, `.` and `:`")]
    BadKey,
    #[error("a Snowflake ID is a whole number from 0 to 9223372036854775807")]
    NotASnowflake,
    #[error("there are 10,000 keys already, which is the most")]
    TooManyKeys,
    #[error("this key has used up its 63 bits")]
    KeyExhausted,
    #[error("these IDs need the `redis` section")]
    NoRedis,
    #[error("Redis is unavailable")]
    RedisUnavailable,
    #[error("Redis must allow INFO, by which a restart or a failover is noticed")]
    RedisDeniesInfo,
    #[error(
        "all 32 Snowflake worker ids of this `ids.datacenter` are leased, or the clock is far behind"
    )]
    NoWorkerId,
    #[error("the clock is {} s behind IDs that may exist, because it stepped back or `ids.epoch` moved", milliseconds / 1000)]
    ClockBehind { milliseconds: i64 },
    #[error("Snowflake's 69 years since `ids.epoch` are over")]
    EpochOver,
    #[error("cannot read {path}: {cause}; remove it, unless the database has just gone back")]
    UnreadableCeilings { path: String, cause: String },
    #[error("the gateway is stopping")]
    Stopping,
    #[error(transparent)]
    Database(#[from] DatabaseError),
}

impl From<store::Error> for IdError {
    fn from(error: store::Error) -> Self {
        Self::Database(error.into())
    }
}
