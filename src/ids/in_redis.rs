//! IDs that rise across the whole fleet, counted in Redis within blocks that the database grants.

use std::sync::{Arc, LazyLock};

use super::error::{IdError, Result};
use super::range::{Range, Ranges, check_key};
use crate::redis::Script;

const BLOCK: i64 = 1_000_000;

static SCRIPT: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("../../lua/ids.lua")));

pub struct InRedis {
    ranges: Arc<Ranges>,
    /// One caller at a time fetches a block, or each would fetch its own and waste it.
    fetching: tokio::sync::Mutex<()>,
}

impl InRedis {
    pub fn new(ranges: Arc<Ranges>) -> Self {
        Self {
            ranges,
            fetching: Default::default(),
        }
    }

    pub async fn take(&self, key: &str, count: u32) -> Result<Range> {
        check_key(key)?;
        if let Some(range) = self.call(key, count, None).await? {
            return Ok(range);
        }
        let _turn = self.fetching.lock().await;
        if let Some(range) = self.call(key, count, None).await? {
            return Ok(range);
        }
        // A block is offered once only. If the answer is lost, so is the block.
        let block = self.ranges.grant(key, BLOCK).await?;
        self.call(key, count, Some(block))
            .await?
            .ok_or(IdError::KeyExhausted)
    }

    /// `None` if Redis needs a block.
    async fn call(&self, key: &str, count: u32, offer: Option<Range>) -> Result<Option<Range>> {
        let database = &self.ranges.database;
        let redis = database.redis.as_ref().ok_or(IdError::NoRedis)?;
        let name = format!(
            "{}:ids:{}:{key}",
            redis.settings.key_prefix,
            database.open().await?.identity
        );
        let arguments = (
            count,
            offer.map(|block| (block.first, block.stride, block.count)),
        );
        let answer = redis.eval::<Vec<i64>>(&SCRIPT, &[name], arguments).await;
        match answer.ok_or(IdError::RedisUnavailable)?[..] {
            [first, stride, used] => Ok(Some(Range {
                first: first + used * stride,
                stride,
                count: count.into(),
            })),
            [] => Ok(None),
            _ => Err(IdError::RedisDeniesInfo),
        }
    }
}
