//! Changing many links with one call.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use super::draft;
use super::edit::{editable, even_null};
use super::list::Listing;
use crate::broken_rule::BrokenRule;
use crate::links::error::{LinkError, Result};
use crate::links::{Links, Policy};
use crate::store::{Link, LinkRef, LinkState, Phase, ROWS_AT_ONCE, is_same_tag, stored_code};

const MAX_NAMED: usize = 10_000;
const MAX_MATCHING: usize = 1_000_000;
const MAX_ERRORS: usize = 100;
const LINKS_PER_PAGE: usize = 5000;

#[derive(Clone, Copy, PartialEq, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
enum BulkAction {
    Tag,
    Untag,
    Enable,
    Disable,
    Expire,
    Delete,
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct BulkChange {
    action: BulkAction,
    /// For `tag` and `untag`.
    tag: Option<String>,
    /// For `expire`. `null` removes the expiry.
    #[serde(default, deserialize_with = "even_null")]
    expire_time: Option<Value>,
    /// Up to 10,000 links by name.
    links: Option<Vec<BulkLink>>,
    /// Or every link that a search finds, up to 1,000,000.
    matching: Option<Listing>,
    /// Only count the links.
    #[serde(default)]
    dry_run: bool,
    /// The `matched` of a dry run, needed with `matching`. If it differs now, the answer is 409 and nothing changes.
    expected: Option<usize>,
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct BulkLink {
    short_code: String,
    domain: Option<String>,
}

#[derive(Default, Serialize, ToSchema)]
pub struct BulkReport {
    /// The links that were found.
    pub matched: usize,
    pub changed: usize,
    /// They were as asked already.
    pub unchanged: usize,
    /// They do not exist, or were deleted meanwhile.
    pub missing: usize,
    pub failed: usize,
    /// The first 100.
    errors: Vec<BulkFailure>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct BulkFailure {
    short_code: String,
    message: String,
    #[serde(flatten)]
    #[schema(value_type = Object)]
    rule: Option<BrokenRule>,
}

impl BulkReport {
    /// Returns whether the link is to be stored.
    fn count(&mut self, link: &Link, outcome: Result<bool>) -> bool {
        match &outcome {
            Ok(true) => self.changed += 1,
            Ok(false) => self.unchanged += 1,
            Err(_) => self.failed += 1,
        }
        if let Err(error) = &outcome
            && self.errors.len() < MAX_ERRORS
        {
            self.errors.push(BulkFailure {
                short_code: link.shown_code().into(),
                message: error.to_string(),
                rule: error.broken_rule(),
            });
        }
        outcome.unwrap_or(false)
    }
}

/// Changes a link, and returns whether there was anything to change.
type Step = Box<dyn Fn(&mut Link) -> Result<bool> + Send + Sync>;

fn add_tag(link: &mut Link, tag: &str) -> Result<bool> {
    let tags = &mut link.options.tags;
    if tags.iter().any(|known| is_same_tag(known, tag)) {
        return Ok(false);
    }
    tags.push(tag.to_owned());
    *tags = draft::tags(std::mem::take(tags))?;
    Ok(true)
}

fn remove_tag(link: &mut Link, tag: &str) -> bool {
    let tags = &mut link.options.tags;
    let before = tags.len();
    tags.retain(|known| !is_same_tag(known, tag));
    tags.len() < before
}

fn set_state(state: LinkState) -> Step {
    Box::new(move |link| Ok(std::mem::replace(&mut link.state, state) != state))
}

impl BulkChange {
    fn tag(&self) -> Result<String> {
        let given = Vec::from_iter(self.tag.clone());
        let missing =
            || LinkError::invalid("`tag` is missing").breaking("tag", "link_field_missing");
        let mut tags = draft::tags(given).map_err(|error| error.in_field("tag"))?;
        tags.pop().ok_or_else(missing)
    }

    fn step(&self, policy: &Policy) -> Result<Step> {
        Ok(match self.action {
            BulkAction::Tag => {
                let tag = self.tag()?;
                Box::new(move |link| add_tag(link, &tag))
            }
            BulkAction::Untag => {
                let tag = self.tag()?;
                Box::new(move |link| Ok(remove_tag(link, &tag)))
            }
            BulkAction::Enable => set_state(LinkState::Enabled),
            BulkAction::Disable => set_state(LinkState::Disabled),
            BulkAction::Expire => {
                let missing = || LinkError::invalid("`expireTime` is missing; `null` removes it");
                let time = draft::expiry(self.expire_time.as_ref().ok_or_else(missing)?, policy)?;
                Box::new(move |link| Ok(std::mem::replace(&mut link.expires_at, time) != time))
            }
            BulkAction::Delete => Box::new(|link| {
                *link = link.deleted();
                Ok(true)
            }),
        })
    }
}

fn too_many(field: &'static str, max: usize) -> LinkError {
    LinkError::invalid(format!("`{field}` may come to at most {max} links"))
        .breaking(field, "too_many_links")
        .with("max", max)
}

impl Links {
    pub async fn bulk(self: &Arc<Self>, policy: &Policy, change: BulkChange) -> Result<BulkReport> {
        let step = if change.dry_run {
            None
        } else {
            Some(change.step(policy)?)
        };
        let (links, missing) = match (&change.links, &change.matching) {
            (Some(names), None) => self.named(policy, names).await?,
            (None, Some(_)) if step.is_some() && change.expected.is_none() => {
                let message = "`matching` needs `expected`, the `matched` that `dryRun` gives";
                return Err(LinkError::invalid(message));
            }
            (None, Some(listing)) => (self.matching(policy, listing).await?, 0),
            _ => return Err(LinkError::invalid("give either `links` or `matching`")),
        };
        let matched = links.len();
        let Some(step) = step else {
            return Ok(BulkReport {
                matched,
                missing,
                ..BulkReport::default()
            });
        };
        if let Some(expected) = change.expected.filter(|&expected| expected != matched) {
            return Err(LinkError::CountChanged { expected, matched });
        }
        self.flush_counts().await;
        let mut report = self.change_many(links, step).await?;
        report.missing += missing;
        Ok(report)
    }

    /// The links, and how many of the names are those of none.
    async fn named(&self, policy: &Policy, names: &[BulkLink]) -> Result<(Vec<LinkRef>, usize)> {
        if names.len() > MAX_NAMED {
            return Err(too_many("links", MAX_NAMED));
        }
        let mut wanted = Vec::new();
        for name in names {
            let domain = draft::domain(name.domain.as_deref(), policy)?;
            wanted.push((stored_code(&name.short_code).into_owned(), domain));
        }
        wanted.sort_unstable();
        wanted.dedup();
        let mut found = Vec::new();
        let mut session = self.store.report().await?;
        for page in wanted.chunks(ROWS_AT_ONCE) {
            let codes = page.iter().map(|(code, _)| code.as_str()).collect();
            for link in session.links_with_codes(codes).await? {
                if page.iter().any(|(code, domain)| link.is_at(domain, code)) {
                    found.push(link.reference());
                }
            }
        }
        let missing = wanted.len() - found.len();
        Ok((found, missing))
    }

    /// All are found before any is changed, since a change may take a link out of the search.
    async fn matching(&self, policy: &Policy, listing: &Listing) -> Result<Vec<LinkRef>> {
        if listing.is_paged() {
            return Err(LinkError::invalid(
                "`matching` takes no `limit` or `cursor`",
            ));
        }
        let mut searches = listing.searches(policy)?;
        let mut found = Vec::new();
        loop {
            let page = self.search_any(&searches, LINKS_PER_PAGE).await?;
            found.extend(page.iter().map(Link::reference));
            if found.len() > MAX_MATCHING {
                return Err(too_many("matching", MAX_MATCHING));
            }
            let Some(last) = page.get(LINKS_PER_PAGE - 1) else {
                return Ok(found);
            };
            for search in &mut searches {
                search.after = Some(last.id);
            }
        }
    }

    /// `apply` gets each link as it is now, and returns whether to store it. Other writers get a turn between batches.
    pub async fn change_many(
        self: &Arc<Self>,
        links: Vec<LinkRef>,
        apply: impl Fn(&mut Link) -> Result<bool> + Send + Sync + 'static,
    ) -> Result<BulkReport> {
        self.database.check_writable().await?;
        let service = self.clone();
        let work = async move {
            let mut report = BulkReport {
                matched: links.len(),
                ..BulkReport::default()
            };
            for batch in links.chunks(service.store.links_per_transaction()) {
                let changed = report.changed;
                if let Err(cause) = service.change_batch(batch, &apply, &mut report).await {
                    return Err(LinkError::BulkStopped {
                        cause: Box::new(cause),
                        changed,
                        matched: report.matched,
                    });
                }
            }
            report.missing = report.matched - report.changed - report.unchanged - report.failed;
            Ok(report)
        };
        self.database.run_to_completion(work).await
    }

    async fn change_batch(
        &self,
        batch: &[LinkRef],
        apply: &(dyn Fn(&mut Link) -> Result<bool> + Send + Sync),
        report: &mut BulkReport,
    ) -> Result<()> {
        let mut session = self.store.write().await?;
        let codes = batch.iter().map(|link| link.code.as_str()).collect();
        let stored = session.links_with_codes(codes).await?;
        let names: Vec<_> = stored.iter().map(Link::name).collect();
        let begun = session.log_change(&names, Phase::Begins).await?;
        let mut change = |old: &Link| {
            let mut new = editable(old);
            report.count(old, apply(&mut new)).then_some(new)
        };
        session.change_links(batch, &mut change).await?;
        let number = session.log_change(&names, Phase::Settles(begun)).await?;
        session.commit().await?;
        self.invalidate(&names, number);
        Ok(())
    }
}
