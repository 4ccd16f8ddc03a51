//! What an import has done. It is stored after each batch, which is how others see its progress.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::ImportOptions;
use super::batch::Outcome;
use crate::links::error::{LinkError, Result};
use crate::links::{Links, Policy};
use crate::sheet::Row;
use crate::store::ImportRecord;

const MAX_ERRORS_LISTED: usize = 1000;
const MAX_ERROR_LENGTH: usize = 300;
const MAX_NAME_LENGTH: usize = 200;
const IMPORTS_LISTED: usize = 50;

#[derive(Default, Serialize, Deserialize, ToSchema)]
#[schema(as = ImportReport)]
#[serde(rename_all = "camelCase", default)]
pub struct Report {
    /// A dry run has none.
    pub id: Option<i64>,
    pub dry_run: bool,
    name: Option<String>,
    tag: Option<String>,
    started_at: Timestamp,
    pub(super) state: ImportState,
    /// How much of the file is done, from 0 to 1.
    pub(super) progress: f64,
    pub imported: u64,
    /// Rows whose link was already there.
    pub existing: u64,
    pub failed: u64,
    /// Links whose codes have slashes, while no route takes such codes.
    unrouted: u64,
    /// The links that an undo has left, because they were visited or edited.
    kept: Option<i64>,
    /// What each recognised column was taken for, and `ignore` for those that the caller left out.
    columns: BTreeMap<String, String>,
    errors: Vec<RowError>,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub enum ImportState {
    /// It is running, or its gateway ended before it did.
    #[default]
    Unfinished,
    Done,
    /// An error ended it.
    Stopped,
    /// An undo is running, or was cut short.
    Undoing,
    Undone,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct RowError {
    row: u64,
    error: String,
    /// As in the API's errors.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    rule: Option<String>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    values: BTreeMap<String, String>,
}

impl RowError {
    pub(super) fn new(row: &Row, error: &LinkError) -> Self {
        let clipped = |text: &str| format!("{text:.MAX_ERROR_LENGTH$}");
        let broken = error.broken_rule();
        let values = broken.iter().flat_map(|broken| &broken.values);
        Self {
            row: row.number,
            error: clipped(&error.to_string()),
            rule: broken.as_ref().map(|broken| broken.rule.to_owned()),
            values: values
                .map(|(&name, value)| (name.to_owned(), clipped(value)))
                .collect(),
        }
    }
}

impl Report {
    pub(super) fn new(options: &ImportOptions, columns: BTreeMap<String, String>) -> Self {
        let clipped = |name: &String| format!("{name:.MAX_NAME_LENGTH$}");
        let now = Timestamp::now();
        Self {
            dry_run: options.dry_run,
            name: options.name.as_ref().map(clipped),
            tag: options.tag.as_ref().map(|tag| tag.trim().to_owned()),
            started_at: Timestamp::from_second(now.as_second()).unwrap_or(now),
            columns,
            ..Self::default()
        }
    }

    fn from_record(record: ImportRecord) -> Result<Self> {
        let stored: Self = serde_json::from_str(&record.report).map_err(std::io::Error::from)?;
        let state = match (record.is_undone, record.links_kept) {
            (false, _) => stored.state,
            (true, None) => ImportState::Undoing,
            (true, Some(_)) => ImportState::Undone,
        };
        Ok(Self {
            id: Some(record.id),
            state,
            kept: record.links_kept,
            ..stored
        })
    }

    fn to_json(&self) -> Result<String> {
        Ok(serde_json::to_string(self).map_err(std::io::Error::from)?)
    }

    pub(super) fn rows(&self) -> u64 {
        self.imported + self.existing + self.failed
    }

    pub(super) fn count(&mut self, row: &Row, outcome: &Outcome, policy: &Policy) {
        let Some(error) = &outcome.error else {
            self.imported += u64::from(outcome.is_new);
            self.existing += u64::from(!outcome.is_new);
            let is_unrouted = |link| !policy.can_route(link);
            self.unrouted += u64::from(outcome.link.as_ref().is_some_and(is_unrouted));
            return;
        };
        self.failed += 1;
        if self.errors.len() < MAX_ERRORS_LISTED {
            self.errors.push(RowError::new(row, error));
        }
    }
}

impl Links {
    /// Gives the report its id, unless it is a dry run's.
    pub(super) async fn begin_import(&self, report: &mut Report) -> Result<()> {
        if report.dry_run {
            return Ok(());
        }
        self.database.check_writable().await?;
        let mut session = self.store.write().await?;
        report.id = Some(session.insert_import(&report.to_json()?).await?);
        Ok(session.commit().await?)
    }

    /// Returns `false` if someone has undone the import.
    pub(super) async fn save_import(&self, id: i64, report: &Report) -> Result<bool> {
        let mut session = self.store.write().await?;
        let has_ended = report.state == ImportState::Done;
        session
            .update_import(id, &report.to_json()?, has_ended)
            .await?;
        let record = session.import(id).await?;
        session.commit().await?;
        Ok(record.is_none_or(|record| !record.is_undone))
    }

    pub async fn import_report(&self, id: i64) -> Result<Report> {
        let record = self.store.read().await?.import(id).await?;
        Report::from_record(record.ok_or(LinkError::UnknownImport)?)
    }

    /// The latest ones before the id `before`, without their errors.
    pub async fn imports(&self, before: Option<i64>) -> Result<Vec<Report>> {
        let mut session = self.store.read().await?;
        let records = session
            .imports(before.unwrap_or(i64::MAX), IMPORTS_LISTED)
            .await?;
        let brief = |record| {
            Ok(Report {
                errors: Vec::new(),
                ..Report::from_record(record)?
            })
        };
        records.into_iter().map(brief).collect()
    }
}
