//! Imports existing keys from a spreadsheet. Bad rows are reported, and the rest go in. It only ever adds, so the same
//! file can be imported again.

mod row;

use std::collections::BTreeSet;
use std::io::Read;
use std::time::Duration;

use ahash::AHashMap;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;

use self::row::{ImportRow, RowReader};
use super::directory::RowName;
use super::error::{ConsumerError, Result};
use super::manage::BegunChange;
use super::{Consumers, MAX_KEYS};
use crate::links::dates::DateOrder;
use crate::sheet::{Sheet, SheetError, SheetOptions};
use crate::store::{Consumer, ConsumerKey, DatabaseError, KeyDigest, ROWS_AT_ONCE, Session};

const MAX_PLANS_CHECKED: usize = 100;
const MAX_ERRORS_LISTED: usize = 1000;
/// An imported key has no signature, so other gateways learn of it only by polling. This is three of their polls.
const TIME_TO_SPREAD: Duration = Duration::from_millis(750);

#[derive(Deserialize, utoipa::IntoParams)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct ImportOptions {
    /// How to read 01/02/2027.
    #[serde(alias = "dateOrder")]
    #[param(inline)]
    date_order: Option<DateOrder>,
    /// Of a CSV file that is not UTF-8, such as gbk.
    encoding: Option<String>,
}

#[derive(Default, Serialize, utoipa::ToSchema)]
#[schema(as = KeyImportReport)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    /// Rows that added a key or a consumer.
    imported: u64,
    /// Rows that were there already.
    existing: u64,
    failed: u64,
    new_consumers: u64,
    ignored_columns: Vec<String>,
    /// For each plan of the new consumers that no limiter names.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    plan_warnings: Vec<String>,
    #[serde(skip)]
    plans: BTreeSet<String>,
    /// The first 1,000.
    errors: Vec<FailedRow>,
}

#[derive(Serialize, utoipa::ToSchema)]
struct FailedRow {
    row: u64,
    error: String,
}

enum Outcome {
    Imported,
    Existing,
}

/// Rows with their numbers.
type Page = Vec<(u64, Result<ImportRow>)>;

impl Report {
    pub fn check_plans(&mut self, warning: impl Fn(&str) -> Option<String>) {
        self.plan_warnings = self.plans.iter().filter_map(|plan| warning(plan)).collect();
    }

    fn add(&mut self, row: u64, outcome: Result<Outcome>) {
        match outcome {
            Ok(Outcome::Imported) => self.imported += 1,
            Ok(Outcome::Existing) => self.existing += 1,
            Err(error) => {
                self.failed += 1;
                if self.errors.len() < MAX_ERRORS_LISTED {
                    self.errors.push(FailedRow {
                        row,
                        error: error.to_string(),
                    });
                }
            }
        }
    }

    fn stopped_by(&self, cause: ConsumerError) -> ConsumerError {
        if self.imported == 0 {
            return cause;
        }
        ConsumerError::ImportStopped {
            cause: Box::new(cause),
            progress: format!(
                "{} rows went in before that, and importing the file again adds the rest",
                self.imported
            ),
        }
    }
}

impl From<SheetError> for ConsumerError {
    fn from(error: SheetError) -> Self {
        match error {
            SheetError::Io(cause) => DatabaseError::Task(cause.to_string()).into(),
            other => Self::invalid(other.to_string()),
        }
    }
}

impl Consumers {
    pub async fn import(
        &self,
        options: ImportOptions,
        input: impl Read + Send + 'static,
    ) -> Result<Report> {
        let store = self.store_for_writing().await?;
        let (sender, mut pages) = mpsc::channel(2);
        let timezone = self.timezone.clone();
        let reading =
            tokio::task::spawn_blocking(move || read_pages(input, options, timezone, sender));
        let mut report = Report::default();
        while let Some(page) = pages.recv().await {
            let written = async { write_page(&mut store.write().await?, page, &mut report).await };
            if let Err(cause) = written.await {
                return Err(report.stopped_by(cause));
            }
        }
        let read = reading.await.map_err(DatabaseError::from)?;
        report.ignored_columns = read.map_err(|cause| report.stopped_by(cause))?;
        if let Some(checker) = self.checker.get() {
            checker.catch_up().await;
        }
        if store.is_shared() && report.imported > 0 {
            tokio::time::sleep(TIME_TO_SPREAD).await;
        }
        Ok(report)
    }
}

/// It blocks. Returns the names of the columns that it did not read.
fn read_pages(
    input: impl Read,
    options: ImportOptions,
    timezone: TimeZone,
    pages: mpsc::Sender<Page>,
) -> Result<Vec<String>> {
    let sheet_options = SheetOptions {
        encoding: options.encoding.as_deref(),
        ..SheetOptions::default()
    };
    let mut sheet = Sheet::open(input, sheet_options, row::known_columns)?;
    let reader = RowReader::new(&sheet.header, timezone, options.date_order)?;
    loop {
        let mut page = Page::new();
        while page.len() < ROWS_AT_ONCE
            && let Some(row) = sheet.next_row()?
        {
            let read = match row.flaw {
                Some(flaw) => Err(ConsumerError::invalid(flaw.to_string())),
                None => reader.read(&row.cells),
            };
            page.push((row.number, read));
        }
        if page.is_empty() || pages.blocking_send(page).is_err() {
            return Ok(reader.ignored(&sheet.header));
        }
    }
}

async fn write_page(session: &mut Session, page: Page, report: &mut Report) -> Result<()> {
    let rows: Vec<_> = page
        .iter()
        .filter_map(|(_, row)| row.as_ref().ok())
        .collect();
    let mut plan = Plan::read(session, &rows).await?;
    let mut outcomes = Vec::new();
    for (number, row) in page {
        outcomes.push((number, row.and_then(|row| plan.add(row))));
    }
    let mut is_whole = session.insert_consumers(&plan.new_consumers).await?;
    if is_whole && !plan.new_keys.is_empty() {
        let names: Vec<_> = plan
            .new_keys
            .iter()
            .map(|key| RowName::Key(key.digest))
            .collect();
        let change = BegunChange::of(session, &names).await?;
        is_whole = session.insert_keys(&plan.new_keys).await?;
        change.settle(session).await?;
    }
    if !is_whole {
        return Err(ConsumerError::Contended);
    }
    session.commit().await?;
    report.new_consumers += plan.new_consumers.len() as u64;
    for name in plan
        .new_consumers
        .iter()
        .filter_map(|new| new.plan.as_ref())
    {
        if report.plans.len() < MAX_PLANS_CHECKED {
            report.plans.insert(name.clone());
        }
    }
    for (number, outcome) in outcomes {
        report.add(number, outcome);
    }
    Ok(())
}

/// What the database holds of a page's consumers and keys, with what the page adds to that.
struct Plan {
    consumers: AHashMap<String, Consumer>,
    keys: AHashMap<KeyDigest, ConsumerKey>,
    key_counts: AHashMap<i64, i64>,
    new_consumers: Vec<Consumer>,
    new_keys: Vec<ConsumerKey>,
}

impl Plan {
    async fn read(session: &mut Session, rows: &[&ImportRow]) -> Result<Self> {
        let names: Vec<_> = rows.iter().map(|row| row.consumer.name.as_str()).collect();
        let consumers = session.consumers_named(&names).await?;
        let ids: Vec<_> = consumers.iter().map(|consumer| consumer.id).collect();
        let digests: Vec<_> = rows
            .iter()
            .filter_map(|row| Some(row.key.as_ref()?.digest))
            .collect();
        let keys = session.keys_with_digests(&digests).await?;
        let key_counts = session.key_counts(&ids).await?;
        Ok(Self {
            key_counts,
            consumers: consumers
                .into_iter()
                .map(|consumer| (consumer.name.clone(), consumer))
                .collect(),
            keys: keys.into_iter().map(|key| (key.digest, key)).collect(),
            new_consumers: Vec::new(),
            new_keys: Vec::new(),
        })
    }

    fn add(&mut self, row: ImportRow) -> Result<Outcome> {
        let known = self.consumers.get(&row.consumer.name);
        let id = known.unwrap_or(&row.consumer).id;
        let stored = row.key.as_ref().and_then(|key| self.keys.get(&key.digest));
        if let Some(stored) = stored {
            check_key_agrees(stored, id, &row)?;
        }
        if let Some(known) = known {
            check_agrees(known, &row)?;
            if stored.is_some() || row.key.is_none() {
                return Ok(Outcome::Existing);
            }
        } else {
            self.new_consumers.push(row.consumer.clone());
            self.consumers
                .insert(row.consumer.name.clone(), row.consumer);
        }
        if let Some(fingerprint) = row.key {
            let count = self.key_counts.entry(id).or_default();
            if *count >= MAX_KEYS {
                return Err(ConsumerError::TooManyKeys);
            }
            *count += 1;
            let key = fingerprint.into_row(id, row.expires_at);
            self.keys.insert(key.digest, key.clone());
            self.new_keys.push(key);
        }
        Ok(Outcome::Imported)
    }
}

fn check_key_agrees(stored: &ConsumerKey, consumer_id: i64, row: &ImportRow) -> Result<()> {
    let [given, expiry] =
        [row.expires_at, stored.expires_at].map(|time| time.map(Timestamp::as_millisecond));
    let flaw = if stored.revoked_at.is_some() {
        "the key was revoked, and stays so"
    } else if stored.consumer_id != consumer_id {
        "the key belongs to another consumer"
    } else if given.is_some() && given != expiry {
        "the key exists and differs in `expireTime`, which an import does not change"
    } else {
        return Ok(());
    };
    Err(ConsumerError::invalid(flaw))
}

/// A row must not pass while other terms than its own are in force. An empty cell agrees with anything.
fn check_agrees(known: &Consumer, row: &ImportRow) -> Result<()> {
    let given = &row.consumer;
    let claims =
        |consumer: &Consumer| serde_json::from_str::<serde_json::Value>(&consumer.claims).ok();
    let field = if given.plan.is_some() && given.plan != known.plan {
        "plan"
    } else if row.has_state && given.is_enabled != known.is_enabled {
        "enabled"
    } else if given.claims != "{}" && claims(given) != claims(known) {
        "claims"
    } else {
        return Ok(());
    };
    Err(ConsumerError::invalid(format!(
        "the consumer exists and differs in `{field}`, which an import does not change"
    )))
}
