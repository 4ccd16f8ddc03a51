//! The operator's report, as JSON or CSV. It may have millions of rows, so it is sent as they arrive.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures_util::TryStreamExt;
use jiff::civil::Date;
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;
use utoipa::{IntoParams, ToSchema};

use super::Usage;
use super::count::stored_name;
use crate::sheet;
use crate::store::{DatabaseError, Store, UsageQuery, UsageRow, day_number};

const ROWS_PER_CHUNK: usize = 1000;
/// A reader that takes nothing for this long loses its connection to the database.
const READER_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Debug, thiserror::Error)]
pub enum ReportError {
    #[error("{0}")]
    Invalid(&'static str),
    #[error("too many callers are asking for their usage; try again")]
    Busy,
    #[error("usage is not counted: this gateway could not open a database, as its log says")]
    NotCounted,
    #[error(transparent)]
    Database(#[from] DatabaseError),
}

pub(super) type Result<T, E = ReportError> = std::result::Result<T, E>;

#[derive(Clone, Copy, Default, PartialEq, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum ReportFormat {
    #[default]
    Json,
    Csv,
}

/// An empty value is the same as none.
#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct ReportRequest {
    /// The name of any principal. By default, all.
    consumer: Option<String>,
    /// The first day, such as 2027-01-01. By default, the first of the month.
    from: Option<String>,
    /// The last day. By default, the last of this month.
    to: Option<String>,
    /// A whole month, such as 2027-01, in place of `from` and `to`.
    month: Option<String>,
    /// `day`, `route` or `day,route`.
    by: Option<String>,
    #[serde(default)]
    #[param(inline)]
    pub format: ReportFormat,
}

/// Only describes the JSON, which is written a piece at a time.
#[derive(Serialize, ToSchema)]
#[schema(as = UsageReport)]
pub struct Report {
    from: Date,
    to: Date,
    rows: Vec<ReportRow>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = UsageRow)]
struct ReportRow {
    consumer: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    day: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    route: Option<String>,
    /// Those that were admitted.
    requests: i64,
    refused: i64,
    cost: i64,
}

fn given(value: &Option<String>) -> Option<&str> {
    value.as_deref().filter(|text| !text.is_empty())
}

impl ReportRequest {
    fn days(&self, today: Date) -> Result<(Date, Date)> {
        let date = |value| {
            let parsed = given(value).map(str::parse::<Date>).transpose();
            parsed.map_err(|_| {
                ReportError::Invalid("`from` and `to` must be dates such as 2027-01-31")
            })
        };
        let (from, to) = (date(&self.from)?, date(&self.to)?);
        if let Some(month) = given(&self.month) {
            return match format!("{month}-01").parse::<Date>() {
                Ok(first) if from.or(to).is_none() => Ok((first, first.last_of_month())),
                Ok(_) => Err(ReportError::Invalid(
                    "give either `month`, or `from` and `to`",
                )),
                Err(_) => Err(ReportError::Invalid(
                    "`month` must be a month such as 2027-01",
                )),
            };
        }
        let to = to.unwrap_or(today.last_of_month());
        let from = from.unwrap_or(to.first_of_month());
        if from > to {
            return Err(ReportError::Invalid("`from` must not be after `to`"));
        }
        Ok((from, to))
    }

    fn query(&self, from: Date, to: Date) -> Result<UsageQuery> {
        let mut query = UsageQuery {
            consumer: given(&self.consumer).map(|name| stored_name(name).into()),
            days: day_number(from)..=day_number(to),
            by_day: false,
            by_route: false,
        };
        for part in given(&self.by).into_iter().flat_map(|by| by.split(',')) {
            match part.trim() {
                "day" => query.by_day = true,
                "route" => query.by_route = true,
                "both" => (query.by_day, query.by_route) = (true, true),
                _ => {
                    return Err(ReportError::Invalid(
                        "`by` must be `day`, `route` or `day,route`",
                    ));
                }
            }
        }
        Ok(query)
    }
}

/// A report's bytes. An error is the last item, and means that it is not whole.
pub type Chunks = mpsc::Receiver<Result<Vec<u8>, DatabaseError>>;

struct ReportWriter {
    query: UsageQuery,
    format: ReportFormat,
    from: Date,
    to: Date,
}

impl ReportWriter {
    /// The first chunk is sent only once the query has answered, so that its failure can still be the response's status.
    async fn run(
        &self,
        store: Option<Arc<Store>>,
        chunks: &mpsc::Sender<Result<Vec<u8>, DatabaseError>>,
    ) -> Result<(), DatabaseError> {
        let mut chunk = self.opening().into_bytes();
        if let Some(store) = store {
            let mut session = store.report_from_primary().await?;
            let mut rows = session.stream_usage(&self.query).await?;
            let mut count = 0_usize;
            while let Some(row) = rows.try_next().await? {
                self.write_row(row, count == 0, &mut chunk)
                    .map_err(DatabaseError::Task)?;
                count += 1;
                if count.is_multiple_of(ROWS_PER_CHUNK) {
                    let sent = chunks.send_timeout(Ok(std::mem::take(&mut chunk)), READER_TIMEOUT);
                    sent.await.map_err(|_| {
                        DatabaseError::Task("the report is not being read".to_owned())
                    })?;
                }
            }
        }
        if self.format == ReportFormat::Json {
            chunk.extend(b"]}");
        }
        chunks.send(Ok(chunk)).await.ok();
        Ok(())
    }

    fn opening(&self) -> String {
        if self.format == ReportFormat::Json {
            return format!(r#"{{"from":"{}","to":"{}","rows":["#, self.from, self.to);
        }
        let day = if self.query.by_day { "day," } else { "" };
        let route = if self.query.by_route { "route," } else { "" };
        format!(
            "{}consumer,{day}{route}requests,refused,cost\n",
            sheet::BYTE_ORDER_MARK
        )
    }

    fn write_row(&self, row: UsageRow, is_first: bool, out: &mut Vec<u8>) -> Result<(), String> {
        let (year, month, day) = (row.day / 10_000, row.day / 100 % 100, row.day % 100);
        let row = ReportRow {
            consumer: row.consumer.into(),
            day: self
                .query
                .by_day
                .then(|| format!("{year:04}-{month:02}-{day:02}")),
            route: self.query.by_route.then(|| row.route.into()),
            requests: row.requests,
            refused: row.refused,
            cost: row.cost,
        };
        if self.format == ReportFormat::Json {
            if !is_first {
                out.push(b',');
            }
            return serde_json::to_writer(out, &row).map_err(|error| error.to_string());
        }
        let mut cells = vec![sheet::defuse_inside(&row.consumer)];
        cells.extend(row.day);
        cells.extend(row.route);
        cells.extend([row.requests, row.refused, row.cost].map(|number| number.to_string()));
        let mut csv = csv::WriterBuilder::new()
            .buffer_capacity(256)
            .from_writer(out);
        sheet::write_row(&mut csv, cells.iter().map(String::as_str))
            .map_err(|error| error.to_string())
    }
}

impl Usage {
    /// With this gateway's latest counts in it. `None` if nothing was ever counted, since a report makes no database.
    pub(super) async fn store_for_report(&self) -> Result<Option<Arc<Store>>> {
        let is_needed = self.is_needed.load(Ordering::Relaxed);
        if is_needed && !self.has_database().await {
            return Err(ReportError::NotCounted);
        }
        // A file would hold only this gateway's share.
        self.database.check_shared_with_fleet().await?;
        if !self.database.is_expected() {
            return Ok(None);
        }
        self.counter.flush_if_quick().await;
        Ok(Some(self.database.open().await?.clone()))
    }

    pub async fn report(self: &Arc<Self>, request: &ReportRequest) -> Result<Chunks> {
        let (from, to) = request.days(self.today())?;
        let writer = ReportWriter {
            query: request.query(from, to)?,
            format: request.format,
            from,
            to,
        };
        let usage = self.clone();
        let store = self
            .database
            .run_to_completion(async move { usage.store_for_report().await })
            .await?;
        let (sender, chunks) = mpsc::channel(2);
        tokio::spawn(async move {
            if let Err(error) = writer.run(store, &sender).await {
                sender.send(Err(error)).await.ok();
            }
        });
        Ok(chunks)
    }
}
