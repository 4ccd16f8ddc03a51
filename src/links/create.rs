//! Creating links, one or many.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use ahash::{AHashMap, AHashSet};
use futures_util::StreamExt;
use serde_json::{Value, json};

use super::draft::{self, NewLink};
use super::error::{LinkError, Result};
use super::target::Targets;
use super::{Links, Policy};
use crate::store::{Change, Link, ROWS_AT_ONCE, State};
use crate::telemetry::metrics::LINKS_CREATED;

const LARGEST_BATCH: usize = 10_000;
/// For the largest batch of the longest URLs.
pub const LARGEST_BODY: usize = 32 << 20;
const SCANS_AT_ONCE: usize = 16;

static SCANNER: LazyLock<reqwest::Result<reqwest::Client>> = LazyLock::new(|| {
    reqwest::Client::builder()
        .no_proxy()
        .redirect(reqwest::redirect::Policy::none())
        .timeout(Duration::from_secs(5))
        .build()
});

/// The way that a link comes in.
#[derive(Clone, Copy, PartialEq)]
pub enum Door {
    Admin,
    Public,
    Import,
}

pub struct Created {
    pub link: Link,
    /// `false` when a link that was already there is handed back.
    pub is_new: bool,
}

fn parse<'a, T: serde::Deserialize<'a>>(json: &'a [u8]) -> Result<T> {
    serde_json::from_slice(json).map_err(|error| LinkError::invalid(format!("the body is not as expected: {error}")))
}

fn answer(link: &Link, policy: &Policy) -> Value {
    let mut answer =
        json!({"shortUrl": policy.short_url(&link.domain, &link.code), "shortCode": link.code, "longUrl": link.url});
    if link.state == State::Review {
        answer["state"] = json!(link.state);
    }
    answer
}

impl Links {
    pub async fn shorten(self: &Arc<Self>, policy: &Arc<Policy>, body: &[u8], door: Door) -> Result<Value> {
        let draft = parse::<NewLink>(body)?.check(&Targets::new(policy), door, true);
        let created =
            self.create(policy, vec![Ok(draft?)], door, false).await?.pop().ok_or_else(LinkError::not_found)??;
        Ok(answer(&created.link, policy))
    }

    pub async fn shorten_batch(
        self: &Arc<Self>,
        policy: &Arc<Policy>,
        body: bytes::Bytes,
        door: Door,
    ) -> Result<Value> {
        let rules = policy.clone();
        // Checking ten thousand links takes too long for a thread that serves requests.
        let drafts = self.blocking(move || {
            let items: Vec<&serde_json::value::RawValue> = parse(&body)?;
            if items.len() > LARGEST_BATCH {
                return Err(LinkError::invalid("a batch takes at most 10,000 links"));
            }
            let targets = Targets::new(&rules);
            Ok(items
                .into_iter()
                .map(|item| parse::<NewLink>(item.get().as_bytes())?.check(&targets, door, false))
                .collect())
        });
        let results = self.create(policy, drafts.await?, door, false).await?.into_iter();
        let failed = |error: LinkError| json!({"error": error.message, "status": error.status.as_u16()});
        Ok(results.map(|result| result.map_or_else(failed, |created| answer(&created.link, policy))).collect())
    }

    /// Stores the drafts that passed their checks, in one transaction. The results are in the same order.
    pub(super) async fn create(
        self: &Arc<Self>,
        policy: &Arc<Policy>,
        drafts: Vec<Result<Link>>,
        door: Door,
        dry_run: bool,
    ) -> Result<Vec<Result<Created>>> {
        let (links, policy) = (self.clone(), policy.clone());
        self.to_the_end(async move {
            let verdicts = scan(&policy, drafts.iter().flatten()).await;
            let scanned = drafts
                .into_iter()
                .map(|draft| draft.and_then(|link| verdicts.of(&link).map(|()| Created { link, is_new: true })));
            let mut results: Vec<_> = scanned.collect();
            let mut writer = links.store.writer().await;
            let mut change = writer.begin().await?;
            let first_id = change.take_ids(0).await?;
            for chunk in results.chunks_mut(ROWS_AT_ONCE) {
                links.insert(&mut change, &policy, chunk, door).await?;
            }
            if !dry_run {
                let new = || results.iter().flatten().filter(|created| created.is_new).map(|created| &created.link);
                change.index(first_id..=i64::MAX).await?;
                links.cache.expect(new());
                change.commit().await?;
                new().for_each(|link| links.cache.forget(link));
                LINKS_CREATED.inc_by(new().count() as u64);
            }
            Ok(results)
        })
        .await
    }

    async fn insert(
        &self,
        change: &mut Change<'_>,
        policy: &Policy,
        results: &mut [Result<Created>],
        door: Door,
    ) -> Result<()> {
        let mut pending: Vec<(usize, bool)> = (0..)
            .zip(&*results)
            .filter_map(|(at, result)| Some((at, !result.as_ref().ok()?.link.code.is_empty())))
            .collect();
        let mut is_first_try = true;
        while !pending.is_empty() {
            for (&(at, is_custom), id) in pending.iter().zip(change.take_ids(pending.len()).await?..) {
                if let Ok(Created { link, .. }) = &mut results[at] {
                    link.id = id;
                    if !is_custom {
                        link.code = policy.codes.make(id as u64, &link.url, is_first_try, &self.code_key);
                    }
                }
            }
            let batch: Vec<_> = pending.iter().filter_map(|&(at, _)| Some(&results[at].as_ref().ok()?.link)).collect();
            let holders = change.insert(&batch).await?;
            let holders = Holders::new(&holders);
            let mut again = Vec::new();
            for (at, is_custom) in pending {
                let Ok(Created { link, .. }) = &results[at] else { continue };
                match holders.judge(link, is_custom, door) {
                    Clash::None => {}
                    Clash::Settled(result) => {
                        results[at] = result.map(|link| Created { link: link.clone(), is_new: false })
                    }
                    Clash::TryAgain { freeing } => {
                        if let Some(id) = freeing {
                            change.remove_remains(id).await?;
                        }
                        again.push((at, is_custom));
                    }
                }
            }
            (pending, is_first_try) = (again, false);
        }
        Ok(())
    }
}

/// The links that hold what a batch asked for.
struct Holders<'a> {
    by_code: AHashMap<(&'a str, &'a str), &'a Link>,
    by_external_id: AHashMap<&'a str, &'a Link>,
    by_reuse_key: AHashMap<&'a [u8], &'a Link>,
}

enum Clash<'a> {
    None,
    Settled(Result<&'a Link>),
    TryAgain { freeing: Option<i64> },
}

impl<'a> Holders<'a> {
    fn new(links: &'a [Link]) -> Self {
        Self {
            by_code: links.iter().map(|link| ((&*link.code, &*link.domain), link)).collect(),
            by_external_id: links.iter().filter_map(|link| Some((link.external_id.as_deref()?, link))).collect(),
            by_reuse_key: links.iter().filter_map(|link| Some((link.reuse_key.as_deref()?, link))).collect(),
        }
    }

    fn judge(&self, link: &Link, is_custom: bool, door: Door) -> Clash<'a> {
        let other = |holder: Option<&&'a Link>| holder.copied().filter(|holder| holder.id != link.id);
        let taken = |what: String| Clash::Settled(Err(LinkError::conflict(what)));
        if let Some(holder) = other(link.external_id.as_deref().and_then(|id| self.by_external_id.get(id))) {
            let is_same = holder.url == link.url && (!is_custom || holder.code == link.code);
            return if is_same {
                Clash::Settled(Ok(holder))
            } else {
                taken("the `externalId` belongs to another link".to_owned())
            };
        }
        if let Some(holder) = other(link.reuse_key.as_deref().and_then(|key| self.by_reuse_key.get(key))) {
            return if is_custom && holder.code != link.code {
                taken("another link is already the reusable one for this URL".to_owned())
            } else {
                Clash::Settled(Ok(holder))
            };
        }
        let holder = self.by_code.get(&(&*link.code, &*link.domain)).copied();
        match holder.filter(|holder| holder.id != link.id) {
            None => Clash::None,
            Some(_) if !is_custom => Clash::TryAgain { freeing: None },
            Some(holder) if holder.state == State::Deleted && door == Door::Admin => {
                Clash::TryAgain { freeing: Some(holder.id) }
            }
            Some(holder) if holder.state == State::Deleted && door == Door::Import => taken(format!(
                "the code `{}` was deleted; only a create on the admin port can take it again",
                link.code
            )),
            Some(holder) if holder.url == link.url && door == Door::Import => Clash::Settled(Ok(holder)),
            Some(_) => taken(format!("the code `{}` is taken", link.code)),
        }
    }
}

/// What the operator's scanner said against each URL.
pub struct Verdicts(AHashMap<String, LinkError>);

impl Verdicts {
    pub fn of(&self, link: &Link) -> Result<()> {
        draft::urls_of(link).find_map(|url| self.0.get(url)).cloned().map_or(Ok(()), Err)
    }
}

/// Asks about each distinct URL. Once the scanner has failed, the rest are refused without waiting for it.
pub async fn scan(policy: &Policy, links: impl Iterator<Item = &Link>) -> Verdicts {
    let Some(scanner) = &policy.check_url else { return Verdicts(AHashMap::new()) };
    let urls: AHashSet<String> = links.flat_map(draft::urls_of).cloned().collect();
    let has_failed = &std::sync::OnceLock::new();
    let ask = move |url: String| async move {
        let call = async {
            SCANNER
                .as_ref()
                .ok()
                .filter(|_| has_failed.get().is_none())?
                .post(scanner.clone())
                .json(&json!({"url": url}))
                .send()
                .await
                .ok()
        };
        let refusal = match call.await.map(|answer| answer.status().as_u16()) {
            Some(200..=299) => return None,
            Some(403) => LinkError::invalid("the URL scanner refused the long URL"),
            _ => has_failed.get_or_init(|| LinkError::unavailable("the URL scanner gave no verdict")).clone(),
        };
        Some((url, refusal))
    };
    let refusals: Vec<_> = futures_util::stream::iter(urls).map(ask).buffer_unordered(SCANS_AT_ONCE).collect().await;
    Verdicts(refusals.into_iter().flatten().collect())
}
