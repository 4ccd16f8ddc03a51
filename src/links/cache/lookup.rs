//! Finds a link: in this process, then in Redis, then on a replica, then in the database.
//!
//! A copy carries the position in the log at which it was read, and is trusted only if the link has not changed since.
//! So nothing in Redis is ever deleted, and a slow read, a lagging replica or a restored Redis brings no old target back.

use std::time::Duration;

use compact_str::CompactString;

use super::cached_link::CachedLink;
use super::follower::{Follower, ReadAt};
use super::loader::Miss;
use super::local::CacheEntry;
use crate::links::Links;
use crate::links::error::Result;
use crate::store::{Link, link_name};
use crate::telemetry::metrics::{
    LINK_CACHE_HITS, LINK_CODES_RULED_OUT, LINK_QUERIES, LINK_REDIS_HITS, LINK_REPLICA_HITS,
};

const REDIS_TTL: Duration = Duration::from_mins(10);

impl Links {
    pub async fn find(&self, domain: &str, code: &str) -> Result<CacheEntry> {
        let name = link_name(domain, code);
        // In a takeover the other process may change the file, and there is no log to say so.
        if self.database.is_overlapping() {
            let link = Box::pin(self.load(&name, domain, code)).await?;
            return Ok(link.map(CachedLink::new));
        }
        if let Some(Some(link)) = self.cache.get(&name) {
            LINK_CACHE_HITS.inc();
            return Ok(Some(link));
        }
        Box::pin(self.find_uncached(&name, domain, code)).await
    }

    /// `false` only if no link has this stored code, or another gateway has only just made it.
    pub fn may_exist(&self, code: &str) -> bool {
        self.database.is_overlapping() || !self.cache.rules_out(code)
    }

    async fn find_uncached(
        &self,
        name: &CompactString,
        domain: &str,
        code: &str,
    ) -> Result<CacheEntry> {
        let look = async || {
            if self.cache.rules_out(code) {
                return Ok(None);
            }
            let load = async { Ok(self.load(name, domain, code).await?.map(CachedLink::new)) };
            self.cache.get_or_load(name, load).await
        };
        let mut found = look().await?;
        // Another gateway may have created it a moment ago.
        if found.is_none()
            && let Some(follower) = &self.follower
        {
            follower.catch_up().await?;
            found = look().await?;
        }
        if found.is_none() && self.cache.rules_out(code) {
            LINK_CODES_RULED_OUT.inc();
        }
        Ok(found)
    }

    async fn load(&self, name: &str, domain: &str, code: &str) -> Result<Option<Link>> {
        let from_database = async || {
            LINK_QUERIES.inc();
            let miss = Miss {
                domain: domain.into(),
                code: code.into(),
            };
            Ok(self.loader.run(&self.store, miss).await?)
        };
        let Some(follower) = &self.follower else {
            return from_database().await;
        };
        if let Some(link) = self.load_from_redis(follower, name).await {
            LINK_REDIS_HITS.inc();
            return Ok(Some(link));
        }
        let mark;
        let link;
        if let Some((position, found)) = self.load_from_replica(follower, name, domain, code).await
        {
            mark = follower.mark(position.min(follower.position()));
            link = Some(found);
        } else {
            // The mark is taken first, so an edit during the query makes the copy count as old.
            mark = follower.mark(follower.position());
            link = from_database().await?;
        }
        if let Some(mark) = mark
            && let Some(link) = &link
        {
            self.store_in_redis(name, mark, link);
        }
        Ok(link)
    }

    async fn load_from_replica(
        &self,
        follower: &Follower,
        name: &str,
        domain: &str,
        code: &str,
    ) -> Option<(i64, Link)> {
        let (mut replica, position) = self.store.replica(follower.last_change_of(name)).await?;
        let link = replica.link(domain, code).await.ok()??;
        LINK_REPLICA_HITS.inc();
        Some((position, link))
    }

    async fn load_from_redis(&self, follower: &Follower, name: &str) -> Option<Link> {
        let redis = self.database.redis.as_ref()?;
        let copy: Vec<u8> = redis
            .try_command(redis::cmd("GET").arg(self.redis_key(name)?))
            .await?;
        let (mark, link) = serde_json::from_slice(&copy).ok()?;
        follower.is_current(name, mark).then_some(link)
    }

    /// Does not wait for Redis, and does not mind if it fails.
    fn store_in_redis(&self, name: &str, mark: ReadAt, link: &Link) -> Option<()> {
        let redis = self.database.redis.clone()?;
        let mut set = redis::cmd("SET");
        set.arg(self.redis_key(name)?)
            .arg(serde_json::to_vec(&(mark, link)).ok()?)
            .arg("EX")
            .arg(REDIS_TTL.as_secs());
        tokio::spawn(async move { redis.try_command::<()>(&set).await });
        Some(())
    }

    fn redis_key(&self, name: &str) -> Option<String> {
        Some(format!(
            "{}:link:{}:{name}",
            self.database.redis.as_ref()?.settings.key_prefix,
            self.store.identity
        ))
    }

    /// Tells this gateway's caches of a change that is stored, and is in the log under `number`.
    pub fn invalidate(&self, names: &[CompactString], number: i64) {
        if let Some(follower) = &self.follower {
            follower.record_change(names, number);
        }
        self.cache.invalidate(names);
    }
}
