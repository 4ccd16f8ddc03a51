//! The log from which gateways on one server learn which links to forget.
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

pub struct Change {
    pub number: i64,
    /// Tells it from another entry with its number, in a database that was restored.
    pub stamp: i64,
    pub phase: Phase,
    pub names: Vec<CompactString>,
}

/// What an entry says of the links that it names.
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

impl Session {
    pub async fn last_change(&mut self) -> Result<i64> {
        Ok(self
            .number(sql!("SELECT max(serial_no) FROM link_changes"))
            .await?
            .unwrap_or(0))
    }

    /// Returns the entry's number. A file has one gateway, and so no log.
    pub async fn log_change(&mut self, names: &[CompactString], phase: Phase) -> Result<i64> {
        if !self.is_shared() {
            return Ok(0);
        }
        let names = names.join(" ");
        let settles = phase.to_column();
        let time = jiff::Timestamp::now().as_millisecond();
        loop {
            let number = self.last_change().await? + 1;
            let row = bound![number, rand::random::<i64>(), time, settles, &names];
            let into = "link_changes (serial_no, stamp, time, settles, link_names)";
            if self.try_insert(into, vec![row]).await? {
                return Ok(number);
            }
        }
    }

    /// The entries from the one numbered `first` on.
    pub async fn changes(&mut self, first: i64, limit: usize) -> Result<Vec<Change>> {
        let select = "SELECT serial_no, stamp, settles, link_names FROM link_changes WHERE serial_no >= ? ORDER BY serial_no LIMIT ?";
        self.all(sql!(select, first, limit), |row| {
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
    pub async fn purge_changes(&mut self) -> Result<bool> {
        if !self.is_shared() {
            return Ok(false);
        }
        let lowest = || sql!("SELECT min(serial_no) FROM link_changes");
        let first = self.number(lowest()).await?.unwrap_or(0);
        let end = self.last_change().await?.min(first + MAX_PURGED_AT_ONCE);
        let delete = format!(
            "DELETE FROM link_changes WHERE serial_no < ? AND time < {} - ?",
            self.now()
        );
        self.execute(sql!(delete, end, RETENTION_MS)).await?;
        Ok(self.number(lowest()).await? > Some(first))
    }
}
