//! The counts of many links at once.
//!
//! A campaign's ids are read first, and its days are then fetched by those ids. A join would leave the order to the
//! planner, whose statistics know neither a campaign that was just imported nor today.

use std::ops::RangeInclusive;

use super::rows::url_hash;
use super::sql::{Sql, bound, sql};
use super::{Dialect, Result, Session, month_of};

const IDS_AT_ONCE: usize = 5000;

/// One writer's counts of a link on a day.
pub struct CountedDay<'a> {
    pub link_id: i64,
    pub day: i32,
    pub tally: &'a [u8],
}

fn with_commas(ids: &[i64]) -> String {
    let texts: Vec<_> = ids.iter().map(i64::to_string).collect();
    texts.join(",")
}

impl Session {
    /// The column `link_id` of a query, in no order.
    pub(super) async fn ids(&mut self, mut select: Sql<'_>) -> Result<Vec<i64>> {
        if self.is_shared() {
            return self.all(select, |row| row.get(0)).await;
        }
        // SQLite's driver hands over each row from another thread.
        select.text = format!(
            "SELECT ifnull(group_concat(link_id), '') FROM ({})",
            select.text
        );
        let joined = self.all(select, |row| row.get::<String>(0)).await?.concat();
        Ok(joined.split(',').filter_map(|id| id.parse().ok()).collect())
    }

    /// Adds a test for being one of `ids`. Where it can, it sends `joined` instead, so that one plan serves all pages.
    fn among<'a>(&self, sql: Sql<'a>, ids: &[i64], joined: &'a str) -> Sql<'a> {
        let test = match self.dialect {
            Dialect::Sqlite => " IN (SELECT value FROM json_each('[' || ? || ']'))",
            Dialect::Postgres => {
                " = ANY (ARRAY(SELECT CAST(unnest(string_to_array(?, ',')) AS BIGINT)))"
            }
            Dialect::MySql => return sql.and(" IN ", []).list(ids.iter().copied()),
        };
        sql.and(test, bound![joined])
    }

    /// Until the commit. A plan that PostgreSQL made while a table was small would go on to scan all of it.
    async fn begin_using_indexes(&mut self) -> Result<()> {
        if self.dialect != Dialect::Postgres {
            return Ok(());
        }
        self.begin().await?;
        self.script("SET LOCAL enable_seqscan = off; SET LOCAL jit = off")
            .await
    }

    /// The ids of all links that have counts on these days. A visit may be written after its link was deleted.
    pub async fn counted_ids(&mut self, days: &RangeInclusive<i32>) -> Result<Vec<i64>> {
        let select = sql!(
            "SELECT DISTINCT link_id FROM link_days WHERE day BETWEEN ? AND ? OR day = ?",
            *days.start(),
            *days.end(),
            month_of(*days.start())
        );
        let mut ids = self.ids(select).await?;
        let deleted = sql!(
            "SELECT id AS link_id FROM links WHERE url_hash = ? AND state = 3",
            url_hash("")
        );
        let deleted = ahash::AHashSet::from_iter(self.ids(deleted).await?);
        ids.retain(|id| !deleted.contains(id));
        ids.sort_unstable();
        Ok(ids)
    }

    pub async fn count_links(&mut self) -> Result<i64> {
        // A deleted link has no URL, and that column has an index.
        let deleted = sql!(
            "SELECT count(*) FROM links WHERE url_hash = ?",
            url_hash("")
        );
        let deleted = self.number(deleted).await?.unwrap_or(0);
        let all = self.number(sql!("SELECT count(*) FROM links")).await?;
        Ok(all.unwrap_or(0) - deleted)
    }

    /// How many of [`Self::tagged_ids`] are those of links.
    pub async fn count_tagged(&mut self, ids: &[i64]) -> Result<i64> {
        if !self.is_shared() {
            return Ok(ids.len() as i64);
        }
        let mut count = 0;
        self.begin_using_indexes().await?;
        for ids in ids.chunks(IDS_AT_ONCE) {
            let joined = with_commas(ids);
            let select = self.among(sql!("SELECT count(*) FROM links WHERE id"), ids, &joined);
            count += self.number(select).await?.unwrap_or(0);
        }
        self.commit().await?;
        Ok(count)
    }

    /// One row at a time, in no order. A rolled-up month is among them if the range touches it.
    pub async fn for_each_counted_day<E: From<super::Error>>(
        &mut self,
        ids: &[i64],
        days: &RangeInclusive<i32>,
        mut each: impl FnMut(CountedDay<'_>) -> std::result::Result<(), E>,
    ) -> std::result::Result<(), E> {
        let (first, last) = (*days.start(), *days.end());
        // Each planner is kept from the index of days, which holds every other campaign too.
        let (index, day) = match self.dialect {
            Dialect::Sqlite => ("INDEXED BY link_days_by_link", "day"),
            _ => ("", "day + 0"),
        };
        let select = format!(
            "SELECT link_id, day, tally FROM link_days {index} \
             WHERE {day} BETWEEN ? AND ? AND ({day} >= ? OR {day} = ?) AND link_id"
        );
        self.begin_using_indexes().await?;
        for ids in ids.chunks(IDS_AT_ONCE) {
            let joined = with_commas(ids);
            let in_range = sql!(&select, month_of(first), last, first, month_of(first));
            let select = self.among(in_range, ids, &joined);
            self.for_each(select, |row| {
                each(CountedDay {
                    link_id: row.get(0)?,
                    day: row.get::<i64>(1)? as i32,
                    tally: row.get(2)?,
                })
            })
            .await?;
        }
        Ok(self.commit().await?)
    }
}
