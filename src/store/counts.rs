//! Each link's counts by day, and the optional row for each click.

use std::ops::RangeInclusive;

use jiff::Timestamp;
use jiff::civil::Date;
use serde::Serialize;
use sqlx::{QueryBuilder, Sqlite};

use super::{Change, Result, Store};

#[derive(sqlx::FromRow)]
pub struct DayRow {
    pub day: i32,
    pub link_id: i64,
    pub pv: i64,
    pub tally: Vec<u8>,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Click {
    pub time: Timestamp,
    pub address: String,
    pub user_agent: String,
    pub referrer: String,
    pub device: String,
}

/// 20270131 for the last of January 2027.
pub fn day_number(date: Date) -> i32 {
    i32::from(date.year()) * 10_000 + i32::from(date.month()) * 100 + i32::from(date.day())
}

pub fn day_of(number: i32) -> Option<Date> {
    Date::new((number / 10_000) as i16, (number / 100 % 100) as i8, (number % 100) as i8).ok()
}

fn days_of_links(ids: impl IntoIterator<Item = i64>) -> QueryBuilder<Sqlite> {
    let mut query = QueryBuilder::new("SELECT day, link_id, pv, tally FROM link_days WHERE link_id IN (");
    let mut list = query.separated(",");
    ids.into_iter().for_each(|id| _ = list.push_bind(id));
    query.push(")");
    query
}

impl Store {
    /// The rows of some links, by link and then by day.
    pub async fn days(&self, ids: &[i64], days: RangeInclusive<i32>) -> Result<Vec<DayRow>> {
        let mut query = days_of_links(ids.iter().copied());
        query
            .push(" AND day BETWEEN ")
            .push_bind(*days.start())
            .push(" AND ")
            .push_bind(*days.end())
            .push(" ORDER BY link_id, day");
        query.build_query_as().fetch_all(&self.readers).await
    }

    /// The next links after `after` that have any counts, and have `tag` if one is given.
    pub async fn counted_links(&self, tag: Option<&str>, after: i64, limit: usize) -> Result<Vec<i64>> {
        let page = match tag {
            None => {
                "SELECT DISTINCT link_id FROM link_days CROSS JOIN links ON id = link_id WHERE link_id > ?1 AND state != 3 ORDER BY link_id LIMIT ?2"
            }
            Some(_) => {
                "SELECT link_id FROM link_tags AS tagged WHERE tag = ?3 AND link_id > ?1 \
                 AND EXISTS (SELECT 1 FROM link_days WHERE link_id = tagged.link_id) ORDER BY link_id LIMIT ?2"
            }
        };
        let query = sqlx::query_scalar(page).bind(after).bind(limit as i64);
        tag.into_iter().fold(query, |query, tag| query.bind(tag)).fetch_all(&self.readers).await
    }

    /// The most visited links of the last two days that had visits.
    pub async fn hottest(&self, limit: usize) -> Result<Vec<i64>> {
        let hottest = "SELECT link_id FROM link_days WHERE day >= ifnull((SELECT max(day) FROM link_days WHERE day < (SELECT max(day) FROM link_days)), 0) \
                       ORDER BY pv DESC LIMIT ?";
        sqlx::query_scalar(hottest).bind(limit as i64).fetch_all(&self.readers).await
    }

    /// A link's latest clicks before the row numbered `before`, each with its number.
    pub async fn clicks(&self, id: i64, before: i64, limit: usize) -> Result<Vec<(i64, Click)>> {
        let page = "SELECT rowid, time, address, user_agent, referrer, device FROM link_clicks WHERE link_id = ? AND rowid < ? ORDER BY rowid DESC LIMIT ?";
        let rows: Vec<(i64, i64, _, _, _, _)> =
            sqlx::query_as(page).bind(id).bind(before).bind(limit as i64).fetch_all(&self.readers).await?;
        let click = |(row, time, address, user_agent, referrer, device)| {
            Ok((row, Click { time: super::rows::time(time)?, address, user_agent, referrer, device }))
        };
        rows.into_iter().map(click).collect()
    }
}

impl Change<'_> {
    /// One day's rows of some links, by link.
    pub async fn day(&mut self, day: i32, ids: impl IntoIterator<Item = i64>) -> Result<Vec<DayRow>> {
        let mut query = days_of_links(ids);
        query
            .push(" AND day = ")
            .push_bind(day)
            .push(" ORDER BY link_id")
            .build_query_as()
            .fetch_all(&mut *self.0)
            .await
    }

    pub async fn write_days(&mut self, rows: Vec<DayRow>) -> Result<()> {
        let mut query = QueryBuilder::new("INSERT INTO link_days ");
        query.push_values(rows, |mut values, row| {
            _ = values.push_bind(row.day).push_bind(row.link_id).push_bind(row.pv).push_bind(row.tally)
        });
        query
            .push(" ON CONFLICT DO UPDATE SET pv = excluded.pv, tally = excluded.tally")
            .build()
            .execute(&mut *self.0)
            .await
            .map(drop)
    }

    pub async fn write_clicks(&mut self, clicks: &[(i64, &Click)]) -> Result<()> {
        let mut query = QueryBuilder::new("INSERT INTO link_clicks ");
        query.push_values(clicks, |mut values, (id, click)| {
            values.push_bind(id).push_bind(click.time.as_millisecond()).push_bind(&click.address);
            values.push_bind(&click.user_agent).push_bind(&click.referrer).push_bind(&click.device);
        });
        query.build().execute(&mut *self.0).await.map(drop)
    }

    /// Removes some of the clicks before `time`. Returns whether there were any.
    pub async fn purge_clicks(&mut self, time: Timestamp) -> Result<bool> {
        let purge = sqlx::query(
            "DELETE FROM link_clicks WHERE rowid IN (SELECT rowid FROM link_clicks WHERE time < ? LIMIT 10000)",
        );
        Ok(purge.bind(time.as_millisecond()).execute(&mut *self.0).await?.rows_affected() > 0)
    }
}
