//! Creating links, one or many.

use std::sync::Arc;

use super::draft::NewLink;
use super::insert::Batch;
use super::scanner::scan;
use super::{CreateSource, Created};
use crate::api_error::{ApiError, Result};
use crate::links::codes::Codes;
use crate::links::target::Targets;
use crate::links::views::{BatchItem, Shortened};
use crate::links::{Links, Policy};
use crate::store::{Link, ROWS_AT_ONCE};
use crate::telemetry::metrics::LINKS_CREATED;

const MAX_BATCH_SIZE: usize = 10_000;
/// For the largest batch of the longest URLs.
pub const MAX_BODY_SIZE: usize = 32 << 20;

fn parse<'a, T: serde::Deserialize<'a>>(json: &'a [u8]) -> Result<T> {
    serde_json::from_slice(json)
        .map_err(|error| ApiError::bad_request(format!("the body is not as expected: {error}")))
}

impl Links {
    pub async fn shorten(
        self: &Arc<Self>,
        policy: &Arc<Policy>,
        body: &[u8],
        door: CreateSource,
    ) -> Result<Shortened> {
        let draft = parse::<NewLink>(body)?.check(&Targets::new(policy), door, true);
        let created = self
            .create(policy, vec![Ok(draft?)], door, false)
            .await?
            .pop()
            .ok_or_else(crate::links::no_link)??;
        Ok(Shortened::new(created.link, policy))
    }

    pub async fn shorten_batch(
        self: &Arc<Self>,
        policy: &Arc<Policy>,
        body: bytes::Bytes,
        door: CreateSource,
    ) -> Result<Vec<BatchItem>> {
        let rules = policy.clone();
        // Checking ten thousand links takes too long for a thread that serves requests.
        let drafts = self.blocking(move || {
            let items: Vec<&serde_json::value::RawValue> = parse(&body)?;
            if items.len() > MAX_BATCH_SIZE {
                return Err(ApiError::bad_request("a batch takes at most 10,000 links"));
            }
            let targets = Targets::new(&rules);
            Ok(items
                .into_iter()
                .map(|item| parse::<NewLink>(item.get().as_bytes())?.check(&targets, door, false))
                .collect())
        });
        let results = self
            .create(policy, drafts.await?, door, false)
            .await?
            .into_iter();
        let failed = |error: ApiError| BatchItem::Failed {
            error: error.message,
            status: error.status.as_u16(),
        };
        Ok(results
            .map(|result| {
                result.map_or_else(failed, |created| {
                    BatchItem::Shortened(Shortened::new(created.link, policy))
                })
            })
            .collect())
    }

    /// Stores the drafts that passed their checks. The results are in the same order.
    pub async fn create(
        self: &Arc<Self>,
        policy: &Arc<Policy>,
        drafts: Vec<Result<Link>>,
        door: CreateSource,
        dry_run: bool,
    ) -> Result<Vec<Result<Created>>> {
        let links = self.clone();
        let policy = policy.clone();
        self.database.check_writable().await?;
        self.database
            .to_the_end(async move {
                let verdicts = scan(&policy, drafts.iter().flatten()).await;
                let scanned = drafts.into_iter().map(|draft| {
                    draft.and_then(|link| {
                        verdicts.of(&link).map(|()| Created { link, is_new: true })
                    })
                });
                let mut results: Vec<_> = scanned.collect();
                let mut numbers = Vec::new();
                let mut changed = Vec::new();
                for _ in results
                    .iter()
                    .filter(|_| policy.codes == Codes::Snowflake && !dry_run)
                {
                    numbers.push(links.ids.snowflake.next().await?);
                }
                numbers.reverse();
                let session = &mut links.store.write().await?;
                let mut batch = Batch {
                    links: &links,
                    policy: &policy,
                    door,
                    dry_run,
                    session,
                    numbers: &mut numbers,
                    changed: &mut changed,
                };
                for chunk in results.chunks_mut(ROWS_AT_ONCE) {
                    batch.store(chunk).await?;
                }
                session.commit().await?;
                changed
                    .iter()
                    .for_each(|(names, number)| links.changed(names, *number));
                LINKS_CREATED.inc_by(
                    results
                        .iter()
                        .flatten()
                        .filter(|created| created.is_new && !dry_run)
                        .count() as u64,
                );
                Ok(results)
            })
            .await
    }
}
