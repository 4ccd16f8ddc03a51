//! Finds a link: in this process, then in Redis, then on a replica, then in the database.
//!
//! A copy carries the position in the log at which it was read, and is believed only if the link has not changed since.
//! So nothing in Redis is ever deleted, and a slow read, a lagging replica or a restored Redis brings no old target back.

use std::time::Duration;

use compact_str::CompactString;

use super::cached_link::CachedLink;
use super::follower::{Follower, Mark};
use super::local::Entry;
use crate::api_error::Result;
use crate::links::Links;
use crate::store::{Link, link_name};
use crate::telemetry::metrics::{
    LINK_CACHE_HITS, LINK_CODES_RULED_OUT, LINK_QUERIES, LINK_REDIS_HITS, LINK_REPLICA_HITS,
};

const LIFE_IN_REDIS: Duration = Duration::from_mins(10);

impl Links {
    pub async fn find(&self, domain: &str, code: &str) -> Result<Entry> {
        let name = link_name(domain, code);
        match self.cache.get(&name) {
            _ if self.database.is_overlapping() => Ok(Box::pin(self.load(&name, domain, code))
                .await?
                .map(CachedLink::new)),
            Some(Some(live)) => {
                LINK_CACHE_HITS.inc();
                Ok(Some(live))
            }
            _ => Box::pin(self.find_uncached(&name, domain, code)).await,
        }
    }

    async fn find_uncached(&self, name: &CompactString, domain: &str, code: &str) -> Result<Entry> {
        let look = async || match self.cache.rules_out(code) {
            true => Ok(None),
            false => {
                self.cache
                    .get_or_load(name, async {
                        Ok(self.load(name, domain, code).await?.map(CachedLink::new))
                    })
                    .await
            }
        };
        let mut found = look().await?;
        // Another gateway may have created it a moment ago.
        if let (None, Some(follower)) = (&found, &self.follower) {
            follower.catch_up().await?;
            found = look().await?;
        }
        LINK_CODES_RULED_OUT.inc_by((found.is_none() && self.cache.rules_out(code)).into());
        Ok(found)
    }

    async fn load(&self, name: &str, domain: &str, code: &str) -> Result<Option<Link>> {
        let from_database = async || {
            LINK_QUERIES.inc();
            self.loader.load(&self.store, domain, code).await
        };
        let Some(follower) = &self.follower else {
            return from_database().await;
        };
        if let Some(link) = self.load_from_redis(follower, name).await {
            LINK_REDIS_HITS.inc();
            return Ok(Some(link));
        }
        let (mark, link) = match self.load_from_replica(follower, name, domain, code).await {
            Some((position, link)) => {
                (follower.mark(position.min(follower.position())), Some(link))
            }
            None => (follower.mark(follower.position()), from_database().await?),
        };
        if let Some((mark, link)) = mark.zip(link.as_ref()) {
            self.offer_to_redis(name, mark, link);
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
        follower.vouches_for(name, mark).then_some(link)
    }

    fn offer_to_redis(&self, name: &str, mark: Mark, link: &Link) -> Option<()> {
        let (redis, mut set) = (self.database.redis.clone()?, redis::cmd("SET"));
        set.arg(self.redis_key(name)?)
            .arg(serde_json::to_vec(&(mark, link)).ok()?)
            .arg("EX")
            .arg(LIFE_IN_REDIS.as_secs());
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
    pub fn changed(&self, names: &[CompactString], number: i64) {
        self.follower
            .iter()
            .for_each(|follower| follower.changed(names, number));
        self.cache.changed(names);
    }
}
