//! One connection, held for a few statements. Hold one at a time, or tasks could wait for each other's.

use std::time::Duration;

use futures_util::stream::BoxStream;
use futures_util::{FutureExt, StreamExt, TryFutureExt, TryStreamExt};
use sqlx::pool::PoolConnection;
use sqlx::{AssertSqlSafe, Executor, MySql, Postgres, Sqlite};

use super::errors::is_lost_race;
use super::pool::{Loan, Pool};
use super::sql::{Row, Sql, Value};
use super::{Dialect, Error, Result};

pub enum Connection {
    Sqlite(PoolConnection<Sqlite>),
    Postgres(PoolConnection<Postgres>),
    MySql(PoolConnection<MySql>),
}

pub struct Session {
    /// `None` only while it is being dropped.
    connection: Option<Connection>,
    pub(super) dialect: Dialect,
    pool: Pool,
    _loan: Loan,
    patience: Duration,
    /// A statement was sent to a server and has not been answered.
    is_waiting: bool,
    transactions: u8,
}

/// Expands `$work` for each engine, with `$row` as the function that wraps its rows.
macro_rules! on_each {
    ($session:expr, |$connection:ident, $row:pat_param| $work:expr) => {
        match $session.connection.as_mut() {
            Some(Connection::Sqlite(held)) => {
                let ($connection, $row) = (&mut **held, Row::Sqlite);
                $work
            }
            Some(Connection::Postgres(held)) => {
                let ($connection, $row) = (&mut **held, Row::Postgres);
                $work
            }
            Some(Connection::MySql(held)) => {
                let ($connection, $row) = (&mut **held, Row::MySql);
                $work
            }
            None => return Err(Error::PoolClosed),
        }
    };
}

macro_rules! query {
    ($sql:ident, $dialect:expr) => {
        $sql.values.into_iter().fold(sqlx::query(Sql::spelled($sql.text, $dialect)), |query, value| match value {
            Value::Int(number) => query.bind(number),
            // PostgreSQL refuses a NUL. No stored text has one, so a search for it finds nothing.
            Value::Text(Some(text)) if text.contains('\0') => query.bind(text.replace('\0', "\u{fffd}")),
            Value::Text(text) => query.bind(text),
            Value::Bytes(bytes) => query.bind(bytes),
        })
    };
}

/// Awaits `$work` within the session's patience.
macro_rules! timed {
    ($session:ident, $work:expr) => {{
        $session.is_waiting = $session.is_shared();
        let (patience, work) = ($session.is_waiting.then_some($session.patience), $work);
        let answer = within(patience, work).await.inspect_err(|error| $session.pool.fail(error))?;
        $session.is_waiting = false;
        answer
    }};
}

async fn within<T>(patience: Option<Duration>, work: impl Future<Output = T>) -> Result<T> {
    let Some(patience) = patience else { return Ok(work.await) };
    let late = |_| std::io::Error::new(std::io::ErrorKind::TimedOut, format!("no answer in {patience:?}")).into();
    tokio::time::timeout(patience, work).await.map_err(late)
}

impl Session {
    pub(super) fn new(connection: Connection, pool: Pool, loan: Loan, patience: Duration) -> Self {
        let dialect = match connection {
            Connection::Sqlite(_) => Dialect::Sqlite,
            Connection::Postgres(_) => Dialect::Postgres,
            Connection::MySql(_) => Dialect::MySql,
        };
        Self { connection: Some(connection), dialect, pool, _loan: loan, patience, is_waiting: false, transactions: 0 }
    }

    pub(super) fn is_shared(&self) -> bool {
        self.dialect != Dialect::Sqlite
    }

    pub(super) async fn rows(&mut self, sql: Sql<'_>) -> Result<Vec<Row>> {
        timed!(self, self.stream(sql)?.try_collect())
    }

    /// Rows as they arrive, with no time limit.
    pub(super) fn stream(&mut self, sql: Sql<'_>) -> Result<BoxStream<'_, Result<Row>>> {
        Ok(on_each!(self, |connection, row| query!(sql, self.dialect).fetch(connection).map_ok(row).boxed()))
    }

    /// Holds one row at a time. The session's patience is for each.
    pub(super) async fn for_each<E: From<Error>>(
        &mut self,
        sql: Sql<'_>,
        mut each: impl FnMut(&Row) -> std::result::Result<(), E>,
    ) -> std::result::Result<(), E> {
        self.is_waiting = self.is_shared();
        let patience = self.is_waiting.then_some(self.patience);
        let mut rows = self.stream(sql)?;
        while let Some(row) = within(patience, rows.try_next()).await?? {
            each(&row)?;
        }
        drop(rows);
        self.is_waiting = false;
        Ok(())
    }

    pub(super) async fn all<T>(&mut self, sql: Sql<'_>, read: impl Fn(&Row) -> Result<T>) -> Result<Vec<T>> {
        self.rows(sql).await?.iter().map(read).collect()
    }

    /// The first value of the first row, unless there is none or it is null.
    pub(super) async fn number(&mut self, sql: Sql<'_>) -> Result<Option<i64>> {
        self.rows(sql).await?.first().map_or(Ok(None), |row| row.get(0))
    }

    /// Returns how many rows it matched. On Spider that is not true of a delete or an upsert.
    pub(super) async fn execute(&mut self, sql: Sql<'_>) -> Result<u64> {
        timed!(
            self,
            on_each!(self, |connection, _| {
                query!(sql, self.dialect).execute(connection).map_ok(|done| done.rows_affected()).boxed()
            })
        )
    }

    /// Runs statements that take no values.
    pub(super) async fn script(&mut self, text: &str) -> Result<()> {
        let text = AssertSqlSafe(text.to_owned());
        timed!(self, on_each!(self, |connection, _| connection.execute(text).map_ok(drop).boxed()))
    }

    /// Returns whether every row went in. If a key was taken, any of the others may have.
    pub(super) async fn try_insert<'a, R: IntoIterator<Item = Value<'a>>>(
        &mut self,
        into: &str,
        rows: Vec<R>,
    ) -> Result<bool> {
        let count = rows.len() as u64;
        if count == 0 {
            return Ok(true);
        }
        // Spider counts an ignored row as inserted, so on MySQL only the error is believed.
        let ending = if self.dialect == Dialect::MySql { "" } else { " ON CONFLICT DO NOTHING" };
        match self.execute(Sql::insert(into, rows).and(ending, [])).await {
            Ok(inserted) => Ok(inserted == count),
            Err(error) if is_lost_race(&error) => Ok(false),
            Err(error) => Err(error),
        }
    }

    /// Inserts the rows that are not there yet. Each has a `code`.
    pub(super) async fn insert_missing<'a, R: IntoIterator<Item = Value<'a>>>(
        &mut self,
        into: &str,
        mut rows: Vec<R>,
    ) -> Result<()> {
        let ending = if self.dialect == Dialect::MySql {
            " ON DUPLICATE KEY UPDATE code = code"
        } else {
            " ON CONFLICT DO NOTHING"
        };
        while !rows.is_empty() {
            let sql = Sql::insert(into, rows.drain(..rows.len().min(super::ROWS_AT_ONCE)));
            self.execute(sql.and(ending, [])).await?;
        }
        Ok(())
    }

    /// Starts a transaction, or joins the one under way. On a server it must keep to one code.
    pub(super) async fn begin(&mut self) -> Result<()> {
        self.transactions += 1;
        let begin = if self.is_shared() { "BEGIN" } else { "BEGIN IMMEDIATE" };
        if self.transactions == 1 { self.script(begin).await } else { Ok(()) }
    }

    pub async fn commit(&mut self) -> Result<()> {
        if self.transactions == 1 {
            self.script("COMMIT").await?;
        }
        self.transactions = self.transactions.saturating_sub(1);
        Ok(())
    }
}

/// A connection that is not at rest is closed, which rolls its transaction back.
impl Drop for Session {
    fn drop(&mut self) {
        match self.connection.take().filter(|_| self.is_waiting || self.transactions > 0) {
            Some(Connection::Sqlite(held)) => drop(held.detach()),
            Some(Connection::Postgres(held)) => drop(held.detach()),
            Some(Connection::MySql(held)) => drop(held.detach()),
            None => {}
        }
    }
}
