//! Creating links, one or many.

use std::sync::Arc;

use super::body::{parse, unreadable};
use super::draft::NewLink;
use super::insert::Inserter;
use super::scanner::scan;
use super::{CreateSource, Created};
use crate::links::codes::CodeStyle;
use crate::links::error::{LinkError, Result};
use crate::links::long_url::UrlChecker;
use crate::links::views::Shortened;
use crate::links::{Links, Policy};
use crate::store::{Link, ROWS_AT_ONCE};
use crate::telemetry::metrics::LINKS_CREATED;

const MAX_BATCH_SIZE: usize = 10_000;
/// For the largest batch of the longest URLs.
pub const MAX_BODY_SIZE: usize = 32 << 20;

impl Links {
    pub async fn shorten(
        self: &Arc<Self>,
        policy: &Arc<Policy>,
        body: &[u8],
        source: CreateSource,
    ) -> Result<Shortened> {
        let draft = parse::<NewLink>(body)?.check(&UrlChecker::new(policy), source, true)?;
        let mut results = self.create(policy, vec![Ok(draft)], source, false).await?;
        let created = results.pop().ok_or(LinkError::NotFound)??;
        Ok(Shortened::new(created.link, policy))
    }

    pub async fn shorten_batch(
        self: &Arc<Self>,
        policy: &Arc<Policy>,
        body: bytes::Bytes,
        source: CreateSource,
    ) -> Result<Vec<Result<Shortened>>> {
        let rules = policy.clone();
        // Checking ten thousand links takes too long for a thread that serves requests.
        let drafts = self.blocking(move || {
            let items: Vec<&serde_json::value::RawValue> =
                serde_json::from_slice(&body).map_err(|error| unreadable(&error))?;
            if items.len() > MAX_BATCH_SIZE {
                return Err(LinkError::invalid("a batch takes at most 10,000 links"));
            }
            let checker = UrlChecker::new(&rules);
            Ok(items
                .into_iter()
                .map(|item| parse::<NewLink>(item.get().as_bytes())?.check(&checker, source, false))
                .collect())
        });
        let results = self.create(policy, drafts.await?, source, false).await?;
        let shortened = |created: Created| Shortened::new(created.link, policy);
        Ok(results
            .into_iter()
            .map(|result| result.map(shortened))
            .collect())
    }

    /// Stores the drafts that passed their checks. The results are in the same order.
    pub async fn create(
        self: &Arc<Self>,
        policy: &Arc<Policy>,
        drafts: Vec<Result<Link>>,
        source: CreateSource,
        dry_run: bool,
    ) -> Result<Vec<Result<Created>>> {
        let links = self.clone();
        let policy = policy.clone();
        self.database.check_writable().await?;
        let store = async move { links.scan_and_store(&policy, drafts, source, dry_run).await };
        self.database.run_to_completion(store).await
    }

    async fn scan_and_store(
        &self,
        policy: &Policy,
        drafts: Vec<Result<Link>>,
        source: CreateSource,
        dry_run: bool,
    ) -> Result<Vec<Result<Created>>> {
        let verdicts = scan(policy, drafts.iter().flatten()).await;
        let passed = |draft: Result<Link>| {
            let link = draft?;
            verdicts.of(&link)?;
            Ok(Created { link, is_new: true })
        };
        let mut results: Vec<_> = drafts.into_iter().map(passed).collect();

        let mut snowflakes = Vec::new();
        if policy.codes == CodeStyle::Snowflake && !dry_run && source != CreateSource::Import {
            for _ in 0..results.len() {
                snowflakes.push(self.ids.snowflake.next().await?);
            }
            snowflakes.reverse();
        }

        let mut session = self.store.write().await?;
        let mut inserter = Inserter {
            links: self,
            policy,
            source,
            dry_run,
            session: &mut session,
            snowflakes,
            logged: Vec::new(),
            written: Default::default(),
        };
        for chunk in results.chunks_mut(ROWS_AT_ONCE) {
            inserter.store(chunk).await?;
        }
        let logged = inserter.logged;
        session.commit().await?;

        for change in logged {
            self.invalidate(&change.names, change.number);
        }
        if !dry_run {
            let new = results.iter().flatten().filter(|created| created.is_new);
            LINKS_CREATED.inc_by(new.count() as u64);
        }
        Ok(results)
    }
}
