//! What callers are told of their own usage.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use compact_str::CompactString;
use jiff::civil::Date;
use quick_cache::sync::Cache;
use serde::Serialize;
use tokio::sync::Semaphore;

use super::Usage;
use super::count::stored_name;
use super::report::{ReportError, Result};
use crate::store::{DatabaseError, UsageQuery, UsageRow, day_number};

/// A caller who asks in a loop causes one query in this time.
const OWN_REPORT_TTL: Duration = Duration::from_secs(1);
const MAX_OWN_REPORTS_KEPT: usize = 1000;
const MAX_OWN_REPORTS_WAITING: usize = 256;

#[derive(Clone, Default, Serialize)]
struct Totals {
    requests: i64,
    refused: i64,
    cost: i64,
}

impl Totals {
    fn add(&mut self, row: &UsageRow) {
        self.requests += row.requests;
        self.refused += row.refused;
        self.cost = self.cost.saturating_add(row.cost);
    }
}

/// A caller's use of this month.
#[derive(Clone, Serialize)]
pub struct OwnReport {
    from: Date,
    to: Date,
    #[serde(flatten)]
    month: Totals,
    today: Totals,
}

/// Any caller may ask for a report, so these keep them from loading the database.
pub(super) struct OwnReports {
    recent: OnceLock<Cache<CompactString, (Instant, OwnReport)>>,
    waiting: Semaphore,
    turn: tokio::sync::Mutex<()>,
}

impl Default for OwnReports {
    fn default() -> Self {
        Self {
            recent: Default::default(),
            waiting: Semaphore::new(MAX_OWN_REPORTS_WAITING),
            turn: Default::default(),
        }
    }
}

impl Usage {
    pub async fn own_report(self: &Arc<Self>, name: &str) -> Result<OwnReport> {
        let name = CompactString::from(stored_name(name));
        if let Some(report) = self.recent_report(&name) {
            return Ok(report);
        }
        let usage = self.clone();
        self.database
            .run_to_completion(async move { usage.read_own_report(name).await })
            .await
    }

    fn recent_report(&self, name: &CompactString) -> Option<OwnReport> {
        let (made_at, report) = self.own_reports.recent.get()?.get(name)?;
        (made_at.elapsed() < OWN_REPORT_TTL).then_some(report)
    }

    async fn read_own_report(&self, name: CompactString) -> Result<OwnReport> {
        let reports = &self.own_reports;
        let _queued = reports
            .waiting
            .try_acquire()
            .map_err(|_| ReportError::Busy)?;
        let _turn = reports.turn.lock().await;
        // A request that was ahead in the queue may have been this caller's too.
        if let Some(report) = self.recent_report(&name) {
            return Ok(report);
        }
        let today = self.today();
        let mut report = OwnReport {
            from: today.first_of_month(),
            to: today.last_of_month(),
            month: Totals::default(),
            today: Totals::default(),
        };
        let query = UsageQuery {
            consumer: Some(name.clone()),
            days: day_number(report.from)..=day_number(report.to),
            by_day: true,
            by_route: false,
        };
        if let Some(store) = self.store_for_report().await? {
            let read = async { store.report_from_primary().await?.usage(&query).await };
            for row in read.await.map_err(DatabaseError::from)? {
                report.month.add(&row);
                if row.day == day_number(today) {
                    report.today.add(&row);
                }
            }
        }
        let recent = reports
            .recent
            .get_or_init(|| Cache::new(MAX_OWN_REPORTS_KEPT));
        recent.insert(name, (Instant::now(), report.clone()));
        Ok(report)
    }
}
