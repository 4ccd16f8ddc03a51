//! Each link's counts by day, and the optional row for each click.

use std::ops::RangeInclusive;

use ahash::AHashMap;
use jiff::Timestamp;
use jiff::civil::Date;
use serde::{Deserialize, Serialize};

use super::sql::{Row, Sql, Value, bound, sql};
use super::{Dialect, LinkRef, Result, Session};

const DAY_COLUMNS: &str = "link_id, code, day, writer, batch, pv, tally";
/// A statement must fit MySQL's packet, and a busy link's day is 64 KiB or more.
const BYTES_AT_ONCE: usize = 2 << 20;

/// What one process has counted for a link on a day.
pub struct DayRow {
    pub link: LinkRef,
    pub day: i32,
    pub writer: i64,
    /// The writer's last batch that is in it.
    pub batch: i64,
    pub pv: i64,
    pub tally: Vec<u8>,
}

#[derive(Clone, Debug, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Click {
    /// Rises with the time, and is the same when a write is tried again.
    #[serde(skip)]
    pub number: i64,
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

/// The day that stands for a whole month, once its days are rolled up: 20270100.
pub fn month_of(day: i32) -> i32 {
    day / 100 * 100
}

impl DayRow {
    fn from_row(row: &Row) -> Result<Self> {
        let link = LinkRef::from_row(row)?;
        let day = row.get::<i64>(2)? as i32;
        Ok(Self {
            link,
            day,
            writer: row.get(3)?,
            batch: row.get(4)?,
            pv: row.get(5)?,
            tally: row.get(6)?,
        })
    }

    fn to_row(&self) -> [Value<'_>; 7] {
        bound![
            self.link.id,
            &self.link.code,
            self.day,
            self.writer,
            self.batch,
            self.pv,
            &self.tally[..]
        ]
    }
}

impl Session {
    /// A server finds rows by their shard key, so it may also give those of the same code on another domain.
    fn days_of<'a>(&self, columns: &str, links: &'a [LinkRef]) -> Sql<'a> {
        let select = sql!(format!("SELECT {columns} FROM link_days WHERE "));
        if self.is_shared() {
            let codes = links.iter().map(|link| &link.code);
            select.and("code IN ", []).list(codes)
        } else {
            let ids = links.iter().map(|link| link.id);
            select.and("link_id IN ", []).list(ids)
        }
    }

    async fn for_each_day_where<E: From<super::Error>>(
        &mut self,
        links: &[LinkRef],
        condition: Sql<'static>,
        mut each: impl FnMut(DayRow) -> std::result::Result<(), E>,
    ) -> std::result::Result<(), E> {
        let select = self
            .days_of(DAY_COLUMNS, links)
            .and(condition.text, condition.values);
        let ids = ahash::AHashSet::from_iter(links.iter().map(|link| link.id));
        self.for_each(select, |row| {
            let row = DayRow::from_row(row)?;
            if ids.contains(&row.link.id) {
                each(row)?;
            }
            Ok(())
        })
        .await
    }

    /// The rows of some links, one at a time and in no order. A rolled-up month is among them if the range touches it.
    pub async fn for_each_day<E: From<super::Error>>(
        &mut self,
        links: &[LinkRef],
        days: RangeInclusive<i32>,
        each: impl FnMut(DayRow) -> std::result::Result<(), E>,
    ) -> std::result::Result<(), E> {
        let (first, last) = days.into_inner();
        let in_range = " AND day BETWEEN ? AND ? AND (day >= ? OR day = ?)";
        let condition = sql!(in_range, month_of(first), last, first, month_of(first));
        self.for_each_day_where(links, condition, each).await
    }

    /// Every link's rows of these days, one at a time.
    pub async fn for_each_row_of<E: From<super::Error>>(
        &mut self,
        days: Vec<i32>,
        mut each: impl FnMut(DayRow) -> std::result::Result<(), E>,
    ) -> std::result::Result<(), E> {
        let select = sql!(format!("SELECT {DAY_COLUMNS} FROM link_days WHERE day IN ")).list(days);
        self.for_each(select, |row| each(DayRow::from_row(row)?))
            .await
    }

    /// One writer's rows for one day, by link.
    pub async fn own_rows(
        &mut self,
        links: &[LinkRef],
        day: i32,
        writer: i64,
    ) -> Result<Vec<DayRow>> {
        let mut rows = Vec::new();
        if self.dialect == Dialect::Postgres {
            rows = self
                .all(rows_by_key(links, day, writer), DayRow::from_row)
                .await?;
        } else {
            let condition = sql!(" AND day = ? AND writer = ?", day, writer);
            let collect = |row| {
                rows.push(row);
                Result::Ok(())
            };
            self.for_each_day_where(links, condition, collect).await?;
        }
        rows.sort_unstable_by_key(|row| row.link.id);
        Ok(rows)
    }

    /// The visits of all days, by link id.
    pub async fn visits(&mut self, links: &[LinkRef]) -> Result<AHashMap<i64, i64>> {
        let whole = self.dialect.whole_number();
        let select = self
            .days_of(&format!("link_id, CAST(sum(pv) AS {whole})"), links)
            .and(" GROUP BY link_id", []);
        Ok(self
            .all(select, |row| Ok((row.get(0)?, row.get(1)?)))
            .await?
            .into_iter()
            .collect())
    }

    /// A write that was given up on may still arrive, so a row only ever moves to a later batch.
    pub async fn write_days(&mut self, mut rows: &[DayRow]) -> Result<()> {
        let update = "DO UPDATE SET pv = excluded.pv, tally = excluded.tally, batch = excluded.batch WHERE link_days.batch < excluded.batch";
        let ending = match self.dialect {
            Dialect::Sqlite => format!(" ON CONFLICT {update}"),
            Dialect::Postgres => format!(" ON CONFLICT (code, day, writer, link_id) {update}"),
            Dialect::MySql => {
                let set = |column| {
                    format!("{column} = IF(batch < VALUES(batch), VALUES({column}), {column})")
                };
                format!(
                    " ON DUPLICATE KEY UPDATE {}",
                    ["pv", "tally", "batch"].map(set).join(", ")
                )
            }
        };
        while let Some(page) = first_page(&mut rows, |row| row.tally.len()) {
            let insert = Sql::insert(
                &format!("link_days ({DAY_COLUMNS})"),
                page.iter().map(DayRow::to_row),
            );
            self.execute(insert.and(&ending, [])).await?;
        }
        Ok(())
    }

    /// The codes of the most visited links of the last two days that had visits.
    pub async fn hottest(&mut self, limit: usize) -> Result<Vec<String>> {
        let mut since = i64::MAX;
        for _ in 0..2 {
            since = self
                .number(sql!("SELECT max(day) FROM link_days WHERE day < ?", since))
                .await?
                .unwrap_or(0);
        }
        self.all(
            sql!(
                "SELECT code FROM link_days WHERE day >= ? ORDER BY pv DESC LIMIT ?",
                since,
                limit
            ),
            |row| row.get(0),
        )
        .await
    }

    /// The first day before `end` that has not been rolled up, with some of the links that were counted on it.
    pub async fn oldest_day(&mut self, end: i32) -> Result<Option<(i32, Vec<LinkRef>)>> {
        let mut day = 0;
        while day == month_of(day) {
            match self
                .number(sql!(
                    "SELECT min(day) FROM link_days WHERE day > ? AND day < ?",
                    day,
                    end
                ))
                .await?
            {
                Some(next) => day = next as i32,
                None => return Ok(None),
            }
        }
        let links = self
            .all(
                sql!(
                    "SELECT link_id, code FROM link_days WHERE day = ? LIMIT 200",
                    day
                ),
                LinkRef::from_row,
            )
            .await?;
        Ok(Some((day, links)))
    }

    /// Puts `month` in the place of the rows that it sums up. Gateways that do so together write the same row.
    pub async fn roll_up(&mut self, month: DayRow) -> Result<()> {
        let delete = "DELETE FROM link_days WHERE code = ? AND link_id = ? AND day BETWEEN ? AND ?";
        self.begin().await?;
        self.execute(sql!(
            delete,
            &month.link.code,
            month.link.id,
            month.day,
            month.day + 99
        ))
        .await?;
        self.write_days(&[month]).await?;
        self.commit().await
    }

    pub(super) async fn remove_counts(&mut self, links: &[LinkRef]) -> Result<()> {
        for table in ["link_days", "link_clicks"] {
            let mut delete = sql!(format!("DELETE FROM {table} WHERE "));
            if self.is_shared() {
                // The sum keeps a planner from trying each id with each code.
                let codes = links.iter().map(|link| &link.code);
                delete = delete.and("code IN ", []).list(codes).and(" AND 0 + ", []);
            }
            let ids = links.iter().map(|link| link.id);
            let delete = delete.and("link_id IN ", []).list(ids);
            self.execute(delete).await?;
        }
        Ok(())
    }

    /// A link's latest clicks before the one numbered `before`.
    pub async fn clicks(
        &mut self,
        link: &LinkRef,
        before: i64,
        limit: usize,
    ) -> Result<Vec<Click>> {
        let select =
            sql!("SELECT number, time, address, user_agent, referrer, device FROM link_clicks")
                .and(
                    " WHERE code = ? AND link_id = ? AND number < ? ORDER BY number DESC LIMIT ?",
                    bound![&link.code, link.id, before, limit],
                );
        self.all(select, |row| {
            let number = row.get(0)?;
            let time = super::rows::time(row.get(1)?)?;
            Ok(Click {
                number,
                time,
                address: row.get(2)?,
                user_agent: row.get(3)?,
                referrer: row.get(4)?,
                device: row.get(5)?,
            })
        })
        .await
    }

    pub async fn write_clicks(&mut self, clicks: &[(&LinkRef, &Click)]) -> Result<()> {
        let mut rows = Vec::new();
        for (link, click) in clicks {
            rows.push(bound![
                link.id,
                &link.code,
                click.number,
                click.time.as_millisecond(),
                &click.address,
                &click.user_agent,
                &click.referrer,
                &click.device
            ]);
        }
        self.insert_missing(
            "link_clicks (link_id, code, number, time, address, user_agent, referrer, device)",
            rows,
        )
        .await
    }

    /// Removes some of the clicks before `time`. Returns whether there may be more.
    pub async fn purge_clicks(&mut self, time: Timestamp) -> Result<bool> {
        let step = self
            .number(sql!(
                "SELECT time FROM link_clicks ORDER BY time LIMIT 1 OFFSET 10000"
            ))
            .await?;
        let last = step.unwrap_or(i64::MAX).min(time.as_millisecond());
        self.execute(sql!("DELETE FROM link_clicks WHERE time <= ?", last))
            .await?;
        Ok(step == Some(last))
    }
}

/// Finds each row through PostgreSQL's primary key. Its statistics never know today, so given `day = ?` it expects next
/// to no rows, and reads all of the day's for each page of links. The order here is one that only the primary key has.
fn rows_by_key(links: &[LinkRef], day: i32, writer: i64) -> Sql<'_> {
    let mut select = sql!("SELECT found.* FROM (VALUES ");
    for (at, link) in links.iter().enumerate() {
        select = select
            .and(if at == 0 { "" } else { "," }, [])
            .list(bound![&link.code, link.id]);
    }
    let key = "code, day, writer, link_id";
    let first_from_key = format!(
        ") wanted (wanted_code, wanted_id), LATERAL (SELECT {DAY_COLUMNS} FROM link_days \
         WHERE ({key}) >= (wanted_code, ?, ?, wanted_id) ORDER BY {key} LIMIT 1) found \
         WHERE ({key}) = (wanted_code, ?, ?, wanted_id)"
    );
    select.and(first_from_key, bound![day, writer, day, writer])
}

/// Takes as many rows off the front as go in one statement.
pub(super) fn first_page<'a, T>(rows: &mut &'a [T], size: impl Fn(&T) -> usize) -> Option<&'a [T]> {
    let mut bytes = 0;
    let fits = |row: &&T| {
        let before = bytes;
        bytes += size(row);
        before < BYTES_AT_ONCE
    };
    let count = rows
        .iter()
        .take(super::ROWS_AT_ONCE)
        .take_while(fits)
        .count();
    rows.split_off(..count).filter(|page| !page.is_empty())
}
