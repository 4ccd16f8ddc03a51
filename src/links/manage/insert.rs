//! Stores new links in rounds: read who holds their codes and claims, write what is free, and look again after a clash.
//! No round needs a transaction, so racing gateways and writes that were applied in part come to the same end.

use std::sync::atomic::Ordering;

use ahash::AHashSet;
use compact_str::CompactString;

use super::Created;
use crate::api_error::{ApiError, Result};
use crate::links::{CreateSource, Links, Policy};
use crate::store::{Claim, Holders, Link, Session, State};

const MAX_ROUNDS: usize = 100;

/// The links of one statement's worth.
pub struct Batch<'a> {
    pub links: &'a Links,
    pub policy: &'a Policy,
    pub door: CreateSource,
    pub dry_run: bool,
    pub session: &'a mut Session,
    /// Snowflake IDs for codes, fetched before the session was.
    pub numbers: &'a mut Vec<i64>,
    /// The names that have changed, with the number of the log's entry.
    pub changed: &'a mut Vec<(Vec<CompactString>, i64)>,
}

#[derive(Clone, Copy)]
struct Pending {
    at: usize,
    is_custom: bool,
    tries: u8,
}

enum Step<'a> {
    /// Write the link, in the place of a deleted one if there is one.
    Insert(Option<&'a Link>),
    /// This stored link is the one, and needs only its claim.
    Claim(&'a Link),
    Settled(Result<&'a Link>),
    OtherCode,
}

/// What one round writes, by position in the results.
#[derive(Default)]
struct Writes<'a> {
    removed: Vec<&'a Link>,
    inserted: Vec<usize>,
    claiming: Vec<usize>,
    names: Vec<CompactString>,
}

impl Batch<'_> {
    pub async fn store(&mut self, results: &mut [Result<Created>]) -> Result<()> {
        let pending = |(at, result): (usize, &Result<Created>)| {
            Some(Pending {
                at,
                is_custom: !result.as_ref().ok()?.link.code.is_empty(),
                tries: 0,
            })
        };
        let mut pending: Vec<_> = results.iter().enumerate().filter_map(pending).collect();
        for _ in 0..MAX_ROUNDS {
            if pending.is_empty() {
                return Ok(());
            }
            self.number(results, &pending).await?;
            pending = self.round(results, pending).await?;
        }
        Err(ApiError::unavailable(
            "too many others are creating the same links; try again",
        ))
    }

    /// Gives an id, and a code, to those that have none.
    async fn number(&mut self, results: &mut [Result<Created>], pending: &[Pending]) -> Result<()> {
        let lacking: Vec<_> = pending
            .iter()
            .filter(|one| {
                results[one.at]
                    .as_ref()
                    .is_ok_and(|created| created.link.id == 0)
            })
            .collect();
        // A dry run takes no ids, and one that is negative is no stored link's.
        let first = if self.dry_run || lacking.is_empty() {
            -rand::random_range(1 << 20..1 << 40)
        } else {
            let last_id = &self.links.last_id;
            let first = self
                .session
                .take_link_ids(lacking.len(), last_id.load(Ordering::Relaxed))
                .await?;
            last_id.fetch_max(first + lacking.len() as i64 - 1, Ordering::Relaxed);
            first
        };
        for (one, id) in lacking.into_iter().zip(first..) {
            let Ok(Created { link, .. }) = &mut results[one.at] else {
                continue;
            };
            link.id = id;
            if !one.is_custom {
                link.code = self.links.codes.make(
                    self.policy.codes,
                    link,
                    one.tries == 0,
                    self.numbers.pop(),
                );
            }
        }
        Ok(())
    }

    /// Returns those that need another round.
    async fn round(
        &mut self,
        results: &mut [Result<Created>],
        pending: Vec<Pending>,
    ) -> Result<Vec<Pending>> {
        let holders = Holders::read(
            self.session,
            &links_at(results, pending.iter().map(|one| one.at)),
        )
        .await?;
        let mut writes = Writes::default();
        let mut written = Vec::new();
        let mut again = Vec::new();
        let mut wanted_names = AHashSet::new();
        let mut wanted_claims = AHashSet::new();
        for one in pending {
            let Ok(Created { link, is_new }) = &mut results[one.at] else {
                continue;
            };
            let name = link.name();
            let claim = link.claim();
            let own_row = holders
                .by_name
                .get(&name)
                .filter(|stored| *is_new && stored.id == link.id);
            match judge(&holders, link, claim.as_deref(), one.is_custom, self.door) {
                Step::Settled(holder) => {
                    let is_own = holder
                        .as_ref()
                        .is_ok_and(|holder| own_row.is_some_and(|own| own.id == holder.id));
                    writes.removed.extend(own_row.filter(|_| !is_own));
                    // A create that died before it told the fleet may have made it.
                    writes
                        .names
                        .extend(holder.as_ref().map(|holder| holder.name()));
                    results[one.at] = holder.map(|link| Created {
                        link: link.clone(),
                        is_new: is_own,
                    });
                }
                Step::OtherCode => {
                    self.links.codes.move_elsewhere();
                    link.id = 0;
                    again.push(Pending { tries: 1, ..one });
                }
                _ if self.dry_run => {}
                // An earlier link of the batch wants the same. The next round will find that one stored.
                _ if wanted_names.contains(&name)
                    || claim
                        .as_ref()
                        .is_some_and(|claim| wanted_claims.contains(claim)) =>
                {
                    link.id = if one.is_custom || own_row.is_some() {
                        link.id
                    } else {
                        0
                    };
                    again.push(Pending { tries: 1, ..one });
                }
                step => {
                    match step {
                        Step::Claim(stored) => {
                            (*link, *is_new) = (stored.clone(), own_row.is_some())
                        }
                        Step::Insert(deleted) => {
                            writes.removed.extend(deleted);
                            writes.inserted.push(one.at);
                        }
                        _ => {}
                    }
                    wanted_names.insert(name.clone());
                    wanted_claims.extend(claim);
                    writes.names.push(name);
                    writes.claiming.push(one.at);
                    written.push(one);
                }
            }
        }
        if !self.dry_run && !self.write(writes, &holders.stale, results).await? {
            again.splice(0..0, written);
        }
        Ok(again)
    }

    /// Returns whether all of it went in.
    async fn write(
        &mut self,
        mut writes: Writes<'_>,
        stale: &[Claim],
        results: &[Result<Created>],
    ) -> Result<bool> {
        writes
            .names
            .extend(writes.removed.iter().map(|link| link.name()));
        if writes.names.is_empty() {
            return Ok(true);
        }
        let session = &mut *self.session;
        let is_writing = !writes.claiming.is_empty() || !writes.removed.is_empty();
        let begun = if is_writing {
            session.log_change(&writes.names, None).await?
        } else {
            0
        };
        for link in writes.removed {
            session.remove_link(link).await?;
        }
        for claim in stale {
            session.remove_claim(claim).await?;
        }
        let is_whole = session
            .insert_links(&links_at(results, writes.inserted))
            .await?
            && session
                .insert_claims(&links_at(results, writes.claiming))
                .await?;
        let number = session.log_change(&writes.names, Some(begun)).await?;
        self.changed.push((writes.names, number));
        Ok(is_whole)
    }
}

pub fn code_taken(code: &str) -> ApiError {
    ApiError::conflict(format!("the code `{code}` is taken"))
}

pub fn external_id_taken() -> ApiError {
    ApiError::conflict("the `externalId` belongs to another link")
}

fn links_at(results: &[Result<Created>], positions: impl IntoIterator<Item = usize>) -> Vec<&Link> {
    positions
        .into_iter()
        .filter_map(|at| Some(&results[at].as_ref().ok()?.link))
        .collect()
}

/// What to do with a link, given who holds its code and its claim.
fn judge<'a>(
    holders: &'a Holders,
    link: &Link,
    claim: Option<&[u8]>,
    is_custom: bool,
    door: CreateSource,
) -> Step<'a> {
    let taken = |what: &str| Step::Settled(Err(ApiError::conflict(what)));
    if let Some(holder) = claim.and_then(|claim| holders.by_claim.get(claim)) {
        return match link.external_id {
            _ if holder.url == link.url && (!is_custom || holder.code == link.code) => {
                Step::Settled(Ok(holder))
            }
            Some(_) => Step::Settled(Err(external_id_taken())),
            None => taken("another link is already the reusable one for this URL"),
        };
    }
    match holders.by_name.get(&link.name()) {
        None => Step::Insert(None),
        Some(holder) if holder.id == link.id => Step::Claim(holder),
        // The same create is under way elsewhere, or was cut short.
        Some(holder)
            if claim.is_some() && holder.claim().as_deref() == claim && holder.url == link.url =>
        {
            Step::Claim(holder)
        }
        Some(_) if !is_custom => Step::OtherCode,
        Some(holder) if holder.state == State::Deleted && door == CreateSource::Admin => {
            Step::Insert(Some(holder))
        }
        Some(holder) if holder.state == State::Deleted && door == CreateSource::Import => {
            taken(&format!(
                "the code `{}` was deleted; only a create on the admin port can take it again",
                link.code
            ))
        }
        Some(holder) if holder.url == link.url && door == CreateSource::Import => {
            Step::Settled(Ok(holder))
        }
        Some(_) => Step::Settled(Err(code_taken(&link.code))),
    }
}
