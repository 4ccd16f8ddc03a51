//! One connection, held for a few statements. Hold one at a time, or tasks could wait for each other's.
//!
//! Behind a pooler, only a transaction keeps to one of the server's connections. So there each statement runs in one,
//! which carries our settings, and no prepared statement outlives it.

use std::time::Duration;

use futures_util::stream::BoxStream;
use futures_util::{FutureExt, StreamExt, TryFutureExt, TryStreamExt};
use sqlx::pool::PoolConnection;
use sqlx::{AssertSqlSafe, Executor, MySql, Postgres, Sqlite};

use super::{InUseGuard, Pool, Workload, setup};
use crate::store::errors::is_lost_race;
use crate::store::sql::{Row, Sql, Value};
use crate::store::{Dialect, Error, Result};

pub enum Connection {
    Sqlite(PoolConnection<Sqlite>),
    Postgres(PoolConnection<Postgres>),
    MySql(PoolConnection<MySql>),
}

pub struct Session {
    /// `None` only while it is being dropped.
    connection: Option<Connection>,
    pub(in crate::store) dialect: Dialect,
    pool: Pool,
    _in_use: InUseGuard,
    workload: Workload,
    is_behind_pooler: bool,
    /// A statement was sent to a server and has not been answered.
    is_waiting: bool,
    transactions: u8,
    has_written: bool,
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
    ($sql:ident, $session:ident) => {{
        let query = sqlx::query(Sql::for_dialect($sql.text, $session.dialect)).persistent(!$session.is_behind_pooler);
        $sql.values.into_iter().fold(query, |query, value| match value {
            Value::Int(number) => query.bind(number),
            // PostgreSQL refuses a NUL. No stored text has one, so a search for it finds nothing.
            Value::Text(Some(text)) if text.contains('\0') => query.bind(text.replace('\0', "\u{fffd}")),
            Value::Text(text) => query.bind(text),
            Value::Bytes(bytes) => query.bind(bytes),
        })
    }};
}

/// Awaits `$work` within the session's timeout.
macro_rules! timed {
    ($session:ident, $work:expr) => {{
        let timeout = $session.start_waiting()?;
        let work = $work;
        let answer = within(timeout, work)
            .await
            .inspect_err(|error| $session.pool.fail(error))?;
        $session.is_waiting = false;
        answer
    }};
}

async fn within<T>(timeout: Option<Duration>, work: impl Future<Output = T>) -> Result<T> {
    let Some(timeout) = timeout else {
        return Ok(work.await);
    };
    let late = |_| {
        std::io::Error::new(
            std::io::ErrorKind::TimedOut,
            format!("no answer in {timeout:?}"),
        )
        .into()
    };
    tokio::time::timeout(timeout, work).await.map_err(late)
}

impl Session {
    pub(in crate::store) fn new(
        connection: Connection,
        pool: Pool,
        in_use: InUseGuard,
        workload: Workload,
        is_behind_pooler: bool,
    ) -> Self {
        let dialect = match connection {
            Connection::Sqlite(_) => Dialect::Sqlite,
            Connection::Postgres(_) => Dialect::Postgres,
            Connection::MySql(_) => Dialect::MySql,
        };
        Self {
            connection: Some(connection),
            dialect,
            pool,
            _in_use: in_use,
            workload,
            is_behind_pooler,
            is_waiting: false,
            transactions: 0,
            has_written: false,
        }
    }

    pub(in crate::store) fn is_shared(&self) -> bool {
        self.dialect != Dialect::Sqlite
    }

    /// Returns how long the answer may take. A file has no limit.
    fn start_waiting(&mut self) -> Result<Option<Duration>> {
        if self.is_waiting {
            return Err(std::io::Error::other("an earlier statement was not answered").into());
        }
        self.is_waiting = self.is_shared();
        Ok(self.is_shared().then_some(self.workload.timeout()))
    }

    async fn before_statement(&mut self) -> Result<()> {
        if self.is_behind_pooler {
            Box::pin(self.begin()).await
        } else {
            Ok(())
        }
    }

    async fn after_statement<T>(&mut self, answer: Result<T>) -> Result<T> {
        if let Err(error) = &answer {
            self.pool.note_error(error);
        }
        if !self.is_behind_pooler {
            return answer;
        }
        // PostgreSQL rolls back a transaction that has failed.
        let ended = Box::pin(self.commit()).await;
        answer.and_then(|answer| ended.map(|()| answer))
    }

    fn fetch(&mut self, sql: Sql<'_>) -> Result<BoxStream<'_, Result<Row>>> {
        Ok(on_each!(self, |connection, row| query!(sql, self)
            .fetch(connection)
            .map_ok(row)
            .boxed()))
    }

    pub(in crate::store) async fn rows(&mut self, sql: Sql<'_>) -> Result<Vec<Row>> {
        self.before_statement().await?;
        let rows = timed!(self, self.fetch(sql)?.try_collect());
        self.after_statement(rows).await
    }

    /// Rows as they arrive, with no time limit. It is the session's last statement.
    pub(in crate::store) async fn stream(
        &mut self,
        sql: Sql<'_>,
    ) -> Result<BoxStream<'_, Result<Row>>> {
        self.before_statement().await?;
        self.fetch(sql)
    }

    /// Holds one row at a time. The session's timeout is for each.
    pub(in crate::store) async fn for_each<E: From<Error>>(
        &mut self,
        sql: Sql<'_>,
        mut each: impl FnMut(&Row) -> std::result::Result<(), E>,
    ) -> std::result::Result<(), E> {
        self.before_statement().await?;
        let timeout = self.start_waiting()?;
        let mut rows = self.fetch(sql)?;
        while let Some(row) = within(timeout, rows.try_next()).await?? {
            each(&row)?;
        }
        drop(rows);
        self.is_waiting = false;
        Ok(self.after_statement(Ok(())).await?)
    }

    pub(in crate::store) async fn all<T>(
        &mut self,
        sql: Sql<'_>,
        read: impl Fn(&Row) -> Result<T>,
    ) -> Result<Vec<T>> {
        self.rows(sql).await?.iter().map(read).collect()
    }

    /// The first value of the first row, unless there is none or it is null.
    pub(in crate::store) async fn number(&mut self, sql: Sql<'_>) -> Result<Option<i64>> {
        self.rows(sql)
            .await?
            .first()
            .map_or(Ok(None), |row| row.get(0))
    }

    /// Returns how many rows it matched. On Spider that is not true of a delete or an upsert.
    pub(in crate::store) async fn execute(&mut self, sql: Sql<'_>) -> Result<u64> {
        self.before_statement().await?;
        let matched = timed!(
            self,
            on_each!(self, |connection, _| {
                query!(sql, self)
                    .execute(connection)
                    .map_ok(|done| done.rows_affected())
                    .boxed()
            })
        );
        let matched = self.after_statement(matched).await?;
        self.has_written |= matched > 0;
        self.report_writes();
        Ok(matched)
    }

    /// Only a write that is committed shows that the database takes them.
    fn report_writes(&mut self) {
        if self.transactions == 0 && std::mem::take(&mut self.has_written) {
            self.pool.note_write();
        }
    }

    /// Runs statements that take no values. Behind a pooler, only a transaction gives them our settings.
    pub(in crate::store) async fn script(&mut self, text: &str) -> Result<()> {
        let text = AssertSqlSafe(text.to_owned());
        timed!(
            self,
            on_each!(self, |connection, _| connection
                .execute(text)
                .map_ok(drop)
                .boxed())
        )
    }

    /// Returns whether every row went in. If a key was taken, any of the others may have.
    pub(in crate::store) async fn try_insert<'a, R: IntoIterator<Item = Value<'a>>>(
        &mut self,
        into: &str,
        rows: Vec<R>,
    ) -> Result<bool> {
        let count = rows.len() as u64;
        if count == 0 {
            return Ok(true);
        }
        // Spider counts an ignored row as inserted, so on MySQL only the error is believed.
        let insert = match self.dialect {
            Dialect::MySql => Sql::insert(into, rows),
            dialect => Sql::insert_missing(dialect, into, rows),
        };
        match self.execute(insert).await {
            Ok(inserted) => Ok(inserted == count),
            Err(error) if is_lost_race(&error) => Ok(false),
            Err(error) => Err(error),
        }
    }

    /// Inserts the rows that are not there yet.
    pub(in crate::store) async fn insert_missing<'a, R: IntoIterator<Item = Value<'a>>>(
        &mut self,
        into: &str,
        mut rows: Vec<R>,
    ) -> Result<()> {
        while !rows.is_empty() {
            let chunk = rows.drain(..rows.len().min(crate::store::ROWS_AT_ONCE));
            let insert = Sql::insert_missing(self.dialect, into, chunk);
            self.execute(insert).await?;
        }
        Ok(())
    }

    /// Starts a transaction, or joins the one under way. On a server it must keep to one code.
    pub(in crate::store) async fn begin(&mut self) -> Result<()> {
        self.transactions += 1;
        if self.transactions > 1 {
            Ok(())
        } else if self.is_behind_pooler {
            self.script(&setup::begin_behind_pooler(self.workload))
                .await
        } else {
            self.script(if self.is_shared() {
                "BEGIN"
            } else {
                "BEGIN IMMEDIATE"
            })
            .await
        }
    }

    pub async fn commit(&mut self) -> Result<()> {
        if self.transactions == 1 {
            self.script("COMMIT")
                .await
                .inspect_err(|error| self.pool.note_error(error))?;
        }
        self.transactions = self.transactions.saturating_sub(1);
        self.report_writes();
        Ok(())
    }
}

/// A connection that is not at rest is closed, which rolls its transaction back.
impl Drop for Session {
    fn drop(&mut self) {
        // In a pooler's session mode, each idle connection keeps one of the server's from the other gateways.
        if let Some(Connection::Postgres(held)) = &mut self.connection
            && self.is_behind_pooler
            && self.pool.has_idle_connection(self.workload)
        {
            held.close_on_drop();
        }
        match self
            .connection
            .take()
            .filter(|_| self.is_waiting || self.transactions > 0)
        {
            Some(Connection::Sqlite(held)) => drop(held.detach()),
            Some(Connection::Postgres(held)) => drop(held.detach()),
            Some(Connection::MySql(held)) => drop(held.detach()),
            None => {}
        }
    }
}
