//! The logs from which gateways on one database learn which of their copies are out of date.
//!
//! An entry is inserted only after the one before it has been seen, so a reader never passes one that is still to come.
//! A change is logged when it begins and again when it is settled, so one whose gateway died between the two is noticed.
//! `links/cache/mod.rs` has the states of a change, and follows an edit from one gateway to the others.

use compact_str::CompactString;

use super::sql::{bound, sql};
use super::{Result, Session};

/// A day.
const RETENTION_MS: i64 = 86_400_000;
const MAX_PURGED_AT_ONCE: i64 = 10_000;

/// A log, and the tables that it tells of.
pub struct ChangeLog {
    /// What its entries name, for messages.
    pub subject: &'static str,
    table: &'static str,
    names_column: &'static str,
    pub(super) covered_tables: &'static [&'static str],
    /// Whether a SQLite file has it too.
    is_in_files: bool,
}

pub struct Change {
    pub number: i64,
    /// Tells it from another entry with its number, in a database that was restored.
    pub stamp: i64,
    pub phase: Phase,
    pub names: Vec<CompactString>,
}

/// What an entry says of the rows that it names.
#[derive(Clone, Copy, PartialEq)]
pub enum Phase {
    /// They are about to be written.
    Begins,
    /// The change that began in the entry with this number is over.
    Settles(i64),
    /// Copies of them may be out of date, though no change ends here.
    Invalidates,
}

impl Phase {
    /// As the `settles` column holds it.
    fn to_column(self) -> Option<i64> {
        match self {
            Self::Begins => None,
            Self::Invalidates => Some(0),
            Self::Settles(begun) => Some(begun),
        }
    }

    fn from_column(settles: Option<i64>) -> Self {
        match settles {
            None => Self::Begins,
            Some(0) => Self::Invalidates,
            Some(begun) => Self::Settles(begun),
        }
    }
}

impl ChangeLog {
    pub const LINKS: Self = Self {
        subject: "links",
        table: "link_changes",
        names_column: "link_names",
        covered_tables: &["links"],
        is_in_files: false,
    };

    pub const CONSUMERS: Self = Self {
        subject: "consumers",
        table: "consumer_changes",
        names_column: "row_names",
        covered_tables: &["consumers", "consumer_keys"],
        is_in_files: true,
    };

    fn is_in(&self, session: &Session) -> bool {
        self.is_in_files || session.is_shared()
    }

    /// The number of the last entry, or zero.
    pub async fn last(&self, session: &mut Session) -> Result<i64> {
        let select = sql!(format!("SELECT max(serial_no) FROM {}", self.table));
        Ok(session.number(select).await?.unwrap_or(0))
    }

    /// Returns the entry's number, or zero where there is no log. A name has no white space.
    pub async fn append(
        &self,
        session: &mut Session,
        names: &[CompactString],
        phase: Phase,
    ) -> Result<i64> {
        if !self.is_in(session) {
            return Ok(0);
        }
        let names = names.join(" ");
        let settles = phase.to_column();
        let time = jiff::Timestamp::now().as_millisecond();
        let into = format!(
            "{} (serial_no, stamp, time, settles, {})",
            self.table, self.names_column
        );
        loop {
            let number = self.last(session).await? + 1;
            let row = bound![number, rand::random::<i64>(), time, settles, &names];
            if session.try_insert(&into, vec![row]).await? {
                return Ok(number);
            }
        }
    }

    /// The entries from the one numbered `first` on.
    pub(super) async fn read(
        &self,
        session: &mut Session,
        first: i64,
        limit: usize,
    ) -> Result<Vec<Change>> {
        let select = format!(
            "SELECT serial_no, stamp, settles, {} FROM {} WHERE serial_no >= ? ORDER BY serial_no LIMIT ?",
            self.names_column, self.table
        );
        session
            .all(sql!(select, first, limit), |row| {
                let names = row
                    .get::<&str>(3)?
                    .split_whitespace()
                    .map(CompactString::from)
                    .collect();
                Ok(Change {
                    number: row.get(0)?,
                    stamp: row.get(1)?,
                    phase: Phase::from_column(row.get(2)?),
                    names,
                })
            })
            .await
    }

    /// Removes some old entries, and never the last. Returns whether there may be more.
    pub async fn purge(&self, session: &mut Session) -> Result<bool> {
        if !self.is_in(session) {
            return Ok(false);
        }
        let table = self.table;
        let lowest = || sql!(format!("SELECT min(serial_no) FROM {table}"));
        let first = session.number(lowest()).await?.unwrap_or(0);
        let end = self.last(session).await?.min(first + MAX_PURGED_AT_ONCE);
        let delete = format!(
            "DELETE FROM {table} WHERE serial_no < ? AND time < {} - ?",
            session.now()
        );
        session.execute(sql!(delete, end, RETENTION_MS)).await?;
        Ok(session.number(lowest()).await? > Some(first))
    }
}

/// The log of links. A file has one gateway, and so none.
impl Session {
    pub async fn last_change(&mut self) -> Result<i64> {
        ChangeLog::LINKS.last(self).await
    }

    pub async fn log_change(&mut self, names: &[CompactString], phase: Phase) -> Result<i64> {
        ChangeLog::LINKS.append(self, names, phase).await
    }

    pub async fn purge_changes(&mut self) -> Result<bool> {
        ChangeLog::LINKS.purge(self).await
    }
}
