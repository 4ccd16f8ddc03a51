//! What each caller has used, by day and route. Each process adds to rows of its own, and a report sums them.

use std::ops::RangeInclusive;

use compact_str::CompactString;
use futures_util::stream::BoxStream;
use futures_util::{StreamExt, TryStreamExt, future};
use serde::{Deserialize, Serialize};

use super::sql::{Row, Sql, bound, sql};
use super::{Dialect, ROWS_AT_ONCE, Result, Session};

/// A row's cost stops here, far from an overflow that would fail every later write.
pub const MAX_COST: i64 = 1 << 52;

/// Its JSON is a stored format. In a report, what the rows are not split by is empty or zero.
#[derive(Serialize, Deserialize)]
pub struct UsageRow {
    pub consumer: CompactString,
    pub day: i32,
    pub route: CompactString,
    pub requests: i64,
    pub refused: i64,
    pub cost: i64,
}

pub struct UsageQuery {
    pub consumer: Option<CompactString>,
    pub days: RangeInclusive<i32>,
    pub by_day: bool,
    pub by_route: bool,
}

impl UsageQuery {
    fn to_sql(&self, dialect: Dialect) -> Sql<'_> {
        let mut groups = vec!["consumer"];
        groups.extend(self.by_day.then_some("day"));
        groups.extend(self.by_route.then_some("route"));
        let groups = groups.join(", ");
        let whole = dialect.whole_number();
        let sums =
            ["requests", "refused", "cost"].map(|column| format!("CAST(sum({column}) AS {whole})"));
        let mut select = sql!(
            format!(
                "SELECT {}, {groups} FROM consumer_usage WHERE day BETWEEN ? AND ?",
                sums.join(", ")
            ),
            *self.days.start(),
            *self.days.end()
        );
        if let Some(consumer) = &self.consumer {
            select = select.and(" AND consumer = ?", bound![consumer]);
        }
        select.and(format!(" GROUP BY {groups} ORDER BY {groups}"), [])
    }

    fn read(&self, row: &Row) -> Result<UsageRow> {
        let day: i64 = if self.by_day { row.get(4)? } else { 0 };
        let route: &str = if self.by_route {
            row.get(4 + usize::from(self.by_day))?
        } else {
            ""
        };
        Ok(UsageRow {
            requests: row.get(0)?,
            refused: row.get(1)?,
            cost: row.get(2)?,
            consumer: row.get::<&str>(3)?.into(),
            day: day as i32,
            route: route.into(),
        })
    }
}

/// Adds to a row that is there, unless it has this batch already.
fn on_conflict(dialect: Dialect) -> String {
    if dialect == Dialect::MySql {
        // Each assignment sees those before it, so `batch` is the last.
        return format!(
            " ON DUPLICATE KEY UPDATE \
             requests = IF(batch < VALUES(batch), requests + VALUES(requests), requests), \
             refused = IF(batch < VALUES(batch), refused + VALUES(refused), refused), \
             cost = IF(batch < VALUES(batch), LEAST(cost + VALUES(cost), {MAX_COST}), cost), \
             batch = IF(batch < VALUES(batch), VALUES(batch), batch)"
        );
    }
    let least = if dialect == Dialect::Sqlite {
        "min"
    } else {
        "LEAST"
    };
    format!(
        " ON CONFLICT (consumer, day, route, writer) DO UPDATE SET \
         requests = consumer_usage.requests + excluded.requests, \
         refused = consumer_usage.refused + excluded.refused, \
         cost = {least}(consumer_usage.cost + excluded.cost, {MAX_COST}), \
         batch = excluded.batch \
         WHERE consumer_usage.batch < excluded.batch"
    )
}

impl Session {
    /// No two of the rows may have the same consumer, day and route.
    pub async fn add_usage(&mut self, writer: i64, batch: i64, rows: &[UsageRow]) -> Result<()> {
        let into = "consumer_usage (consumer, day, route, writer, batch, requests, refused, cost)";
        let ending = on_conflict(self.dialect);
        for page in rows.chunks(ROWS_AT_ONCE) {
            let mut values = Vec::new();
            for row in page {
                values.push(bound![
                    &row.consumer,
                    row.day,
                    &row.route,
                    writer,
                    batch,
                    row.requests,
                    row.refused,
                    row.cost
                ]);
            }
            self.execute(Sql::insert(into, values).and(&ending, []))
                .await?;
        }
        Ok(())
    }

    /// For a query with few rows, in the order of consumer, day and route.
    pub async fn usage(&mut self, query: &UsageQuery) -> Result<Vec<UsageRow>> {
        self.all(query.to_sql(self.dialect), |row| query.read(row))
            .await
    }

    /// The same as they arrive. It is the session's last statement.
    pub async fn stream_usage<'a>(
        &'a mut self,
        query: &'a UsageQuery,
    ) -> Result<BoxStream<'a, Result<UsageRow>>> {
        let select = query.to_sql(self.dialect);
        let rows = self.stream(select).await?;
        Ok(rows.and_then(|row| future::ready(query.read(&row))).boxed())
    }

    /// Removes some of the rows before the day `end`. Returns whether there were any.
    pub async fn purge_usage(&mut self, end: i32) -> Result<bool> {
        let select = sql!("SELECT min(day) FROM consumer_usage WHERE day < ?", end);
        let Some(day) = self.number(select).await? else {
            return Ok(false);
        };
        let select = sql!(
            "SELECT consumer FROM consumer_usage WHERE day = ? LIMIT ?",
            day,
            ROWS_AT_ONCE
        );
        let consumers: Vec<String> = self.all(select, |row| row.get(0)).await?;
        let delete = sql!(
            "DELETE FROM consumer_usage WHERE day = ? AND consumer IN ",
            day
        )
        .list(&consumers);
        self.execute(delete).await?;
        Ok(true)
    }
}
