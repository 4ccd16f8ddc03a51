//! Stores new links without a transaction, which a sharded server could not give.
//!
//! A link needs a free code. If it has an external id or is reusable, it also needs its *claim*, a row in another table.
//! Each round reads who holds those, chooses a [`Step`] for every link, and writes: first the links, then their claims.
//! If any insert clashes, the round does not ask which. The next one reads again, and sees what went in.
//!
//! | A round finds | Step | The link is then |
//! |---|---|---|
//! | its code and its claim free | `Insert` | done, unless the write clashes |
//! | its own row, or an equal one, with no claim | `Claim` | the same |
//! | its claim held by a link to the same URL | `Existing` | done: that link is the answer |
//! | its claim or its custom code held by another link | `Refuse` | failed |
//! | its code held by a link from the same imported row | `Existing`, or `Insert` if that import was undone | done |
//! | its generated code taken | `OtherCode` | pending, with a new code |
//!
//! # Example
//!
//! Gateways A and B are both asked for a link to one URL with `externalId: 7`.
//!
//! 1. Both find the claim free. A inserts the link `aaaaaaa` and then the claim, and is done. B inserts `bbbbbbb`, but
//!    its claim clashes with A's.
//! 2. B finds the claim held by `aaaaaaa`, for the same URL. It removes its own row, and answers `aaaaaaa` as A did.
//!
//! If B dies between its rounds, another gateway finds the unsettled entry in the change log, and removes `bbbbbbb` in
//! [`Session::finish_creates`].

use std::sync::atomic::Ordering;

use ahash::AHashSet;
use compact_str::CompactString;

use super::{CreateSource, Created};
use crate::links::error::{LinkError, Result};
use crate::links::{Links, Policy, codes};
use crate::store::{Claim, Holders, Link, LinkState, Phase, Session, link_name, stored_code};

const MAX_ROUNDS: usize = 100;
/// The id of a link that has not been given one.
const NO_ID: i64 = 0;

pub struct Inserter<'a> {
    pub links: &'a Links,
    pub policy: &'a Policy,
    pub source: CreateSource,
    pub dry_run: bool,
    pub session: &'a mut Session,
    /// For codes, last first. They were fetched before the session was, since a task may hold only one.
    pub snowflakes: Vec<i64>,
    /// What the caller must invalidate once it has committed.
    pub logged: Vec<LoggedChange>,
    /// The names in `logged`, of which the cache has not heard yet.
    pub written: AHashSet<CompactString>,
}

pub struct LoggedChange {
    pub names: Vec<CompactString>,
    /// Of the entry in the change log.
    pub number: i64,
}

/// A link that is not done yet.
#[derive(Clone, Copy)]
struct Pending {
    /// Its place in the results.
    index: usize,
    has_custom_code: bool,
    /// How often it has had to give way to another link.
    retries: u32,
}

impl Pending {
    fn retry(self) -> Self {
        Self {
            retries: self.retries + 1,
            ..self
        }
    }
}

enum Step<'a> {
    /// Write the link, in the place of a deleted one if there is one.
    Insert {
        replaces: Option<&'a Link>,
    },
    /// This stored link is the one, and needs only its claim.
    Claim(&'a Link),
    /// This stored link is the answer.
    Existing(&'a Link),
    Refuse(LinkError),
    OtherCode,
}

/// What one round writes.
#[derive(Default)]
struct Writes<'a> {
    removed: Vec<&'a Link>,
    inserted: Vec<Pending>,
    /// Those that are inserted, and those that need only their claim.
    claiming: Vec<Pending>,
    /// For the change log.
    names: Vec<CompactString>,
    /// What `claiming` will hold, so that no two links of a round ask for the same.
    reserved_names: AHashSet<CompactString>,
    reserved_claims: AHashSet<Vec<u8>>,
}

impl Writes<'_> {
    fn is_reserved(&self, link: &Link, claim: Option<&Vec<u8>>) -> bool {
        self.reserved_names.contains(&link.name())
            || claim.is_some_and(|claim| self.reserved_claims.contains(claim))
    }

    fn reserve(&mut self, pending: Pending, name: CompactString, claim: Option<Vec<u8>>) {
        self.reserved_names.insert(name.clone());
        self.reserved_claims.extend(claim);
        self.names.push(name);
        self.claiming.push(pending);
    }
}

impl Inserter<'_> {
    /// Takes as many links as fit in one statement, and puts each one's outcome in its place.
    pub async fn store(&mut self, results: &mut [Result<Created>]) -> Result<()> {
        let mut pending = Vec::new();
        for (index, result) in results.iter().enumerate() {
            if let Ok(created) = result {
                pending.push(Pending {
                    index,
                    has_custom_code: !created.link.code.is_empty(),
                    retries: 0,
                });
            }
        }
        for round in 0..MAX_ROUNDS {
            if pending.is_empty() {
                return Ok(());
            }
            self.assign_ids(results, &pending).await?;
            let codes = self.codes_to_read(results, &pending, round == 0);
            pending = self.round(results, pending, &codes).await?;
        }
        Err(LinkError::Contended)
    }

    /// Gives an id, and a code, to those that have none.
    async fn assign_ids(
        &mut self,
        results: &mut [Result<Created>],
        pending: &[Pending],
    ) -> Result<()> {
        let lacks_id = |one: &&Pending| {
            results[one.index]
                .as_ref()
                .is_ok_and(|created| created.link.id == NO_ID)
        };
        let lacking: Vec<_> = pending.iter().filter(lacks_id).collect();
        if lacking.is_empty() {
            return Ok(());
        }
        let first_id = self.take_ids(lacking.len()).await?;
        for (one, id) in lacking.into_iter().zip(first_id..) {
            let Ok(Created { link, .. }) = &mut results[one.index] else {
                continue;
            };
            link.id = id;
            if one.has_custom_code {
                continue;
            }
            let codes = &self.links.codes;
            link.code = match link.fingerprint() {
                Some(row) => codes.for_row(row, one.retries),
                None => codes.make(
                    self.policy.codes,
                    link,
                    one.retries == 0,
                    self.snowflakes.pop(),
                ),
            };
        }
        Ok(())
    }

    /// Those of the links, and in lower case those of any that ignore case and so hold the same.
    fn codes_to_read(
        &self,
        results: &[Result<Created>],
        pending: &[Pending],
        is_first_round: bool,
    ) -> Vec<CompactString> {
        // A file has no other writer, so its filter of codes can stand in for the query.
        let trusts_filter = is_first_round && !self.links.store.is_shared();
        let mut codes = Vec::new();
        for one in pending {
            let Ok(Created { link, .. }) = &results[one.index] else {
                continue;
            };
            let may_exist = |code: &str| {
                self.links.may_exist(code) || self.written.contains(&link_name(&link.domain, code))
            };
            if !trusts_filter || may_exist(&link.code) {
                codes.push(link.code.clone());
            }
            codes.extend(lower_code(link).filter(|lower| one.has_custom_code || may_exist(lower)));
        }
        codes
    }

    /// Returns the first of `count` ids in a row.
    async fn take_ids(&mut self, count: usize) -> Result<i64> {
        if self.dry_run {
            // It must use none up, and a negative id is no stored link's.
            return Ok(-rand::random_range(1 << 20..1 << 40));
        }
        let last_id = &self.links.last_id;
        let first = self
            .session
            .take_link_ids(count, last_id.load(Ordering::Relaxed))
            .await?;
        last_id.fetch_max(first + count as i64 - 1, Ordering::Relaxed);
        Ok(first)
    }

    /// Returns those that need another round.
    async fn round(
        &mut self,
        results: &mut [Result<Created>],
        pending: Vec<Pending>,
        codes: &[CompactString],
    ) -> Result<Vec<Pending>> {
        let holders = Holders::read(self.session, &links_of(results, &pending), codes).await?;
        let mut writes = Writes::default();
        let mut next_round = Vec::new();
        for one in pending {
            let result = &mut results[one.index];
            let Ok(Created { link, is_new }) = result else {
                continue;
            };
            let name = link.name();
            let claim = link.claim();
            // What an earlier round inserted for this link.
            let own_row = holders
                .by_name
                .get(&name)
                .filter(|stored| *is_new && stored.id == link.id);
            match choose_step(
                &holders,
                link,
                claim.as_deref(),
                one.has_custom_code,
                self.source,
            ) {
                Step::Existing(holder) => {
                    let is_own = own_row.is_some_and(|own| own.id == holder.id);
                    if !is_own {
                        writes.removed.extend(own_row);
                    }
                    // A create that died before it told the fleet may have made it.
                    writes.names.push(holder.name());
                    *link = holder.clone();
                    *is_new = is_own;
                }
                Step::Refuse(error) => {
                    writes.removed.extend(own_row);
                    *result = Err(error);
                }
                Step::OtherCode => {
                    self.links.codes.move_elsewhere();
                    link.id = NO_ID;
                    next_round.push(one.retry());
                }
                Step::Insert { .. } | Step::Claim(_) if self.dry_run => {}
                // An earlier link of this round wants the same. The next round will find that one stored.
                Step::Insert { .. } | Step::Claim(_)
                    if writes.is_reserved(link, claim.as_ref()) =>
                {
                    if !one.has_custom_code && own_row.is_none() {
                        link.id = NO_ID;
                    }
                    next_round.push(one.retry());
                }
                Step::Insert { replaces } => {
                    writes.removed.extend(replaces);
                    writes.inserted.push(one);
                    writes.reserve(one, name, claim);
                }
                Step::Claim(stored) => {
                    *link = stored.clone();
                    *is_new = own_row.is_some();
                    writes.reserve(one, name, claim);
                }
            }
        }
        if self.dry_run || self.write(&mut writes, &holders.stale, results).await? {
            return Ok(next_round);
        }
        Ok([writes.claiming, next_round].concat())
    }

    /// Returns whether all of it went in.
    async fn write(
        &mut self,
        writes: &mut Writes<'_>,
        stale: &[Claim],
        results: &[Result<Created>],
    ) -> Result<bool> {
        let mut names = std::mem::take(&mut writes.names);
        names.extend(writes.removed.iter().map(|link| link.name()));
        if names.is_empty() {
            return Ok(true);
        }
        let session = &mut *self.session;
        let ending = if writes.claiming.is_empty() && writes.removed.is_empty() {
            Phase::Invalidates
        } else {
            Phase::Settles(session.log_change(&names, Phase::Begins).await?)
        };
        for link in &writes.removed {
            session.remove_link(link).await?;
        }
        for claim in stale {
            session.remove_claim(claim).await?;
        }
        let is_whole = session
            .insert_links(&links_of(results, &writes.inserted))
            .await?
            && session
                .insert_claims(&links_of(results, &writes.claiming))
                .await?;
        let number = session.log_change(&names, ending).await?;
        self.written.extend(names.iter().cloned());
        self.logged.push(LoggedChange { names, number });
        Ok(is_whole)
    }
}

fn links_of<'a>(results: &'a [Result<Created>], pending: &[Pending]) -> Vec<&'a Link> {
    pending
        .iter()
        .filter_map(|one| results[one.index].as_ref().ok())
        .map(|created| &created.link)
        .collect()
}

/// The stored form of the link's code in lower case, if that is another.
fn lower_code(link: &Link) -> Option<CompactString> {
    if codes::is_plain(&link.code) {
        let mut lower = link.code.clone();
        lower.make_ascii_lowercase();
        return (lower != link.code).then_some(lower);
    }
    let lower = CompactString::from_str_to_lowercase(&link.shown_code());
    let stored = stored_code(&lower);
    (stored != link.code.as_str()).then(|| stored.into())
}

/// The link that has this one's code, in any letter case if it ignores that.
fn holder_of_code<'a>(holders: &'a Holders, link: &Link) -> Option<&'a Link> {
    if holders.by_name.is_empty() {
        return None;
    }
    holders.by_name.get(&link.name()).or_else(|| {
        let holder = holders
            .by_name
            .get(&link_name(&link.domain, &lower_code(link)?))?;
        holder.options.ignore_case.then_some(holder)
    })
}

/// What to do with a link, given who holds its claim and its code.
fn choose_step<'a>(
    holders: &'a Holders,
    link: &Link,
    claim: Option<&[u8]>,
    has_custom_code: bool,
    source: CreateSource,
) -> Step<'a> {
    if let Some(holder) = claim.and_then(|claim| holders.by_claim.get(claim)) {
        let is_same = holder.url == link.url && (!has_custom_code || holder.code == link.code);
        return if is_same {
            Step::Existing(holder)
        } else if link.external_id.is_some() {
            Step::Refuse(LinkError::ExternalIdTaken)
        } else {
            Step::Refuse(LinkError::ReuseKeyTaken)
        };
    }
    let Some(holder) = holder_of_code(holders, link) else {
        return Step::Insert { replaces: None };
    };
    // The same create is under way elsewhere, or was cut short.
    let is_same_create =
        claim.is_some() && holder.claim().as_deref() == claim && holder.url == link.url;
    if holder.id == link.id || is_same_create {
        return Step::Claim(holder);
    }
    let is_deleted = holder.state == LinkState::Deleted;
    if holder.is_same_row(link) && is_deleted {
        return Step::Insert {
            replaces: Some(holder),
        };
    }
    // An edit on a gateway of release 0.1.0 drops a link's fingerprint.
    let may_have_lost_mark = holder.version > 0 && holder.fingerprint().is_none();
    let is_same_target = holder.url == link.url && (has_custom_code || may_have_lost_mark);
    if source == CreateSource::Import && (holder.is_same_row(link) || is_same_target) {
        return if link.options.ignore_case && !holder.options.ignore_case {
            Step::Refuse(LinkError::CodeHasCase(link.shown_code().into()))
        } else {
            Step::Existing(holder)
        };
    }
    if !has_custom_code {
        return Step::OtherCode;
    }
    match source {
        CreateSource::Admin if is_deleted => Step::Insert {
            replaces: Some(holder),
        },
        CreateSource::Import if is_deleted => {
            Step::Refuse(LinkError::CodeDeleted(link.shown_code().into()))
        }
        _ => Step::Refuse(LinkError::CodeTaken(link.shown_code().into())),
    }
}
