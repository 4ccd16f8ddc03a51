//! The index that finds a part of a Chinese or Japanese title.
//!
//! It says which *blocks* of 256 link ids have a term, such as `促销`. A search reads the links of the blocks that have
//! all its terms, and tests each. So an entry that an edit left behind does no harm, and a campaign whose links share
//! a title takes a few rows a block.
//!
//! Nothing writes it while links are created. It is filled in the background, and its [`Progress`] says how far:
//!
//! | Not yet indexed | Known by |
//! |---|---|
//! | new links, and all that were there before the index | an id above `last_link` |
//! | on a server, edits and creates that finished late | the change log after `last_change` |
//! | in a file, edits | a trigger, which gives the block the term [`EDITED`] |
//!
//! A search reads those links too, so it does not wait for the index. None of this needs the writer to know of the
//! index, so it also holds for what a gateway of an older release writes.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use super::rows::{COLUMNS, code_in_name};
use super::sql::{Sql, bound, sql};
use super::words::{WordQuery, title_terms};
use super::{ChangeLog, Dialect, Link, Phase, ROWS_AT_ONCE, Result, Session};

/// SQLite's trigger has it too.
const BLOCK_SIZE: i64 = 256;
const EDITED: i64 = 0;
/// One step reads this many ids, or stops at this many titles.
const IDS_PER_STEP: i64 = 20_000;
const TITLES_PER_STEP: usize = 1000;
const CHANGES_PER_STEP: usize = 200;
const NAMES_PER_STEP: usize = 2000;
/// How many steps of the change log a search takes itself, before it reads every title instead.
const MAX_STEPS_IN_SEARCH: usize = 4;
/// How many of the newest links a search for whole words reads while they wait to be indexed.
const MAX_UNINDEXED_FOR_WORDS: i64 = 5000;

#[derive(Clone, Copy, Default, PartialEq)]
pub struct Progress {
    pub last_link: i64,
    last_change: i64,
}

fn ids_of(block: i64) -> RangeInclusive<i64> {
    block * BLOCK_SIZE..=(block + 1) * BLOCK_SIZE - 1
}

/// The ids of the blocks and of all links after `last_link`, in order, with neighbours joined.
fn id_ranges(blocks: BTreeSet<i64>, last_link: i64) -> Vec<RangeInclusive<i64>> {
    let indexed = blocks
        .into_iter()
        .map(ids_of)
        .take_while(|ids| *ids.start() <= last_link);
    let mut ranges: Vec<RangeInclusive<i64>> = Vec::new();
    for ids in indexed.chain(std::iter::once(last_link + 1..=i64::MAX)) {
        match ranges.last_mut() {
            Some(last) if last.end() + 1 >= *ids.start() => *last = *last.start()..=*ids.end(),
            _ => ranges.push(ids),
        }
    }
    ranges
}

impl Session {
    /// A quick test for links whose options are not all ASCII.
    pub(super) fn has_wide_text(&self) -> &'static str {
        match self.dialect {
            Dialect::Sqlite => "length(CAST(options AS BLOB)) > length(options)",
            Dialect::Postgres => "options ~ '[^ -~]'",
            Dialect::MySql => "length(options) > char_length(CONVERT(options USING utf8mb4))",
        }
    }

    /// Selects links that may have title terms. A further condition follows.
    fn with_wide_text<'a>(&self) -> Sql<'a> {
        let test = self.has_wide_text();
        sql!(format!("SELECT {COLUMNS} FROM links WHERE {test} AND "))
    }

    /// `None` before the first step.
    async fn title_progress(&mut self) -> Result<Option<Progress>> {
        let select = sql!("SELECT last_link, last_change FROM link_title_progress WHERE id = 1");
        let rows = self.all(select, |row| {
            Ok(Progress {
                last_link: row.get(0)?,
                last_change: row.get(1)?,
            })
        });
        Ok(rows.await?.pop())
    }

    /// Where the index stands once it is whole.
    pub async fn title_goal(&mut self) -> Result<Progress> {
        let last_change = if self.is_shared() {
            self.last_change().await?
        } else {
            0
        };
        let last_link = self.number(sql!("SELECT max(id) FROM links")).await?;
        Ok(Progress {
            last_link: last_link.unwrap_or(0),
            last_change,
        })
    }

    async fn edited_blocks(&mut self) -> Result<Vec<i64>> {
        if self.is_shared() {
            return Ok(Vec::new());
        }
        let select = "SELECT block AS link_id FROM link_title_terms WHERE term = ?";
        self.ids(sql!(select, EDITED)).await
    }

    /// The links with wide text that the next entries of the log name, and the last entry that was read.
    /// `None` if the log no longer has the entry after `position`.
    async fn changed_titles(&mut self, position: i64) -> Result<Option<(Vec<Link>, i64)>> {
        let changes = ChangeLog::LINKS
            .read(self, position + 1, CHANGES_PER_STEP)
            .await?;
        if changes.first().map(|change| change.number) != Some(position + 1) {
            return Ok(None);
        }
        let mut codes = Vec::new();
        let mut reached = position;
        for change in &changes {
            if codes.len() >= NAMES_PER_STEP {
                break;
            }
            if change.phase != Phase::Begins {
                codes.extend(change.names.iter().map(|name| code_in_name(name)));
            }
            reached = change.number;
        }
        let mut links = Vec::new();
        for codes in codes.chunks(ROWS_AT_ONCE) {
            let select = self.with_wide_text().and("code IN ", []);
            let select = select.list(codes.iter().copied());
            links.extend(self.all(select, Link::from_row).await?);
        }
        Ok(Some((links, reached)))
    }

    /// The blocks of the links that changed between two positions, unless there are too many to tell quickly.
    async fn changed_blocks(&mut self, mut position: i64, end: i64) -> Result<Option<Vec<i64>>> {
        let mut blocks = Vec::new();
        for _ in 0..MAX_STEPS_IN_SEARCH {
            if position >= end {
                break;
            }
            let Some((links, reached)) = self.changed_titles(position).await? else {
                break;
            };
            blocks.extend(links.iter().map(|link| link.id / BLOCK_SIZE));
            position = reached;
        }
        Ok((position >= end).then_some(blocks))
    }

    /// The ids among which a search must look, in order.
    pub(super) async fn title_candidates(
        &mut self,
        query: &WordQuery,
    ) -> Result<Vec<RangeInclusive<i64>>> {
        // In this order, since the indexer writes terms before it removes a mark or moves on.
        let progress = self.title_progress().await?.unwrap_or_default();
        let mut blocks = BTreeSet::from_iter(self.edited_blocks().await?);
        let goal = self.title_goal().await?;
        let mut last_link = progress.last_link;
        if last_link > 0 {
            let changed = self.changed_blocks(progress.last_change, goal.last_change);
            match changed.await? {
                Some(changed) => blocks.extend(changed),
                None if query.parts.is_empty() => {}
                None => last_link = 0,
            }
        }
        // Every search for a word comes here, and most find their links by the index of words.
        if query.parts.is_empty() {
            last_link = last_link.max(goal.last_link - MAX_UNINDEXED_FOR_WORDS);
        }
        let terms = query.title_terms();
        let select = sql!("SELECT block AS link_id FROM link_title_terms WHERE term IN ")
            .list(terms.iter().copied())
            .and(" GROUP BY block HAVING count(*) = ?", bound![terms.len()]);
        blocks.extend(self.ids(select).await?);
        Ok(id_ranges(blocks, last_link))
    }

    pub async fn are_titles_indexed(&mut self, goal: Progress) -> Result<bool> {
        let progress = self.title_progress().await?.unwrap_or_default();
        Ok(progress.last_link >= goal.last_link
            && progress.last_change == goal.last_change
            && self.edited_blocks().await?.is_empty())
    }

    /// Takes one step. Gateways may do so together, and one of them moves the progress.
    pub async fn index_titles(&mut self) -> Result<()> {
        let stored = self.title_progress().await?;
        let goal = self.title_goal().await?;
        let afresh = Progress {
            last_link: 0,
            last_change: goal.last_change,
        };
        let Some(old) = stored else {
            let into = "link_title_progress (id, last_link, last_change)";
            let row = bound![1_i64, afresh.last_link, afresh.last_change];
            return self.try_insert(into, vec![row]).await.map(drop);
        };
        if let Some(block) = self.edited_blocks().await?.pop() {
            self.index_titles_in(ids_of(block)).await?;
            let delete = "DELETE FROM link_title_terms WHERE term = ? AND block = ?";
            return self.execute(sql!(delete, EDITED, block)).await.map(drop);
        }
        let mut new = old;
        if old.last_change != goal.last_change {
            match self.changed_titles(old.last_change).await? {
                Some((mut links, reached)) => {
                    links.retain(|link| link.id <= old.last_link);
                    self.add_title_terms(&links).await?;
                    new.last_change = reached;
                }
                None => new = afresh,
            }
        }
        if new.last_link < goal.last_link {
            let end = goal.last_link.min(new.last_link + IDS_PER_STEP);
            new.last_link = self.index_titles_in(new.last_link + 1..=end).await?;
        }
        let update = sql!(
            "UPDATE link_title_progress SET last_link = ?, last_change = ? \
             WHERE id = 1 AND last_link = ? AND last_change = ?",
            new.last_link,
            new.last_change,
            old.last_link,
            old.last_change
        );
        self.execute(update).await.map(drop)
    }

    /// Returns the id up to which it got.
    async fn index_titles_in(&mut self, ids: RangeInclusive<i64>) -> Result<i64> {
        let select = self.with_wide_text().and(
            "id BETWEEN ? AND ? ORDER BY id LIMIT ?",
            bound![*ids.start(), *ids.end(), TITLES_PER_STEP],
        );
        let links = self.all(select, Link::from_row).await?;
        self.add_title_terms(&links).await?;
        let last_of_full_step = links.get(TITLES_PER_STEP - 1);
        Ok(last_of_full_step.map_or(*ids.end(), |link| link.id))
    }

    async fn add_title_terms(&mut self, links: &[Link]) -> Result<()> {
        // In order, so that two gateways that write the same rows cannot deadlock.
        let mut entries = BTreeSet::new();
        for link in links {
            for term in title_terms(&link.options.title) {
                entries.insert((term, link.id / BLOCK_SIZE));
            }
        }
        let rows = entries
            .into_iter()
            .map(|(term, block)| bound![term, block])
            .collect();
        self.insert_missing("link_title_terms (term, block)", rows)
            .await
    }
}
