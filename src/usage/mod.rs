//! What every authenticated caller has used, by day and route.
//!
//! A request is counted when its response begins, so that a stream which lasts for days is in the books at once. Its cost
//! is added when the response has ended. [`count`] gathers these in memory, and [`report`] and [`own`] read the sums.

mod count;
mod own;
pub mod report;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use jiff::tz::TimeZone;
use jiff::{Span, Timestamp};
use tokio::sync::Notify;

use self::count::Amounts;
pub use self::own::OwnReport;
use self::own::OwnReports;
use crate::config::Section;
use crate::message::{Context, Failure};
use crate::store::{
    Counter, Database, DatabaseError, MAX_COST, Session, Tidying, UsageRow, day_number,
};

#[derive(Clone, PartialEq)]
pub struct UsageSettings {
    is_enabled: bool,
    /// Where a day begins.
    pub timezone: TimeZone,
    keep_days: Option<u16>,
}

impl UsageSettings {
    pub fn read(section: &Section) -> Self {
        let keep_days = section.optional("keep-days");
        if keep_days == Some(0) {
            section
                .error("keep-days", "`keep-days` must be at least 1")
                .hint("leave it out to keep every day");
        }
        Self {
            is_enabled: section.or("enabled", true),
            timezone: section.or("timezone", TimeZone::UTC),
            keep_days,
        }
    }
}

/// In a request's state, it keeps the request out of the counts.
pub struct NotCounted;

pub struct Usage {
    settings: UsageSettings,
    database: Arc<Database>,
    counter: Counter<UsageRow>,
    hasher: ahash::RandomState,
    own_reports: OwnReports,
    is_needed: AtomicBool,
    became_needed: Notify,
    /// The gateway's own file cannot be made or opened, so counts would only fill its memory.
    has_no_database: AtomicBool,
}

impl Usage {
    /// Touches no file.
    pub fn new(settings: UsageSettings, database: Arc<Database>) -> Self {
        let file_prefix = format!("usage-{}-", database.place_tag());
        Self {
            settings,
            counter: Counter::new(database.clone(), file_prefix),
            database,
            hasher: ahash::RandomState::new(),
            own_reports: OwnReports::default(),
            is_needed: AtomicBool::new(false),
            became_needed: Notify::new(),
            has_no_database: AtomicBool::new(false),
        }
    }

    pub fn is_enabled(&self) -> bool {
        self.settings.is_enabled
    }

    /// Call it once the route has given its outcome.
    pub fn count_request(&self, ctx: &Context, route: &str, failure: Option<Failure>) {
        if ctx.principal.is_none() {
            return;
        }
        let is_refused = ctx.was_refused() || failure.is_some_and(is_refusal);
        let amounts = Amounts {
            requests: (!is_refused).into(),
            refused: is_refused.into(),
            cost: 0,
        };
        self.count(ctx, route, amounts);
    }

    /// Call it once the response has ended.
    pub fn count_cost(&self, ctx: &Context, route: &str) {
        if let Some(cost) = ctx.cost().filter(|&cost| cost > 0) {
            let amounts = Amounts {
                requests: 0,
                refused: 0,
                cost: cost.min(MAX_COST as u64) as i64,
            };
            self.count(ctx, route, amounts);
        }
    }

    fn count(&self, ctx: &Context, route: &str, amounts: Amounts) {
        let Some(principal) = ctx.principal() else {
            return;
        };
        let is_off = !self.settings.is_enabled || self.has_no_database.load(Ordering::Relaxed);
        if is_off || ctx.state.get::<NotCounted>().is_some() {
            return;
        }
        let day = day_number(self.today());
        self.counter
            .record(&self.hasher, &principal.name, day, route, amounts);
        self.announce();
    }

    fn today(&self) -> jiff::civil::Date {
        self.settings.timezone.to_datetime(Timestamp::now()).date()
    }

    /// There is something to count, or there is a database in which earlier processes may have counts to add or remove.
    fn announce(&self) {
        if !self.is_needed.load(Ordering::Relaxed) {
            self.is_needed.store(true, Ordering::Relaxed);
            self.became_needed.notify_one();
        }
    }

    /// A route that authenticates its callers is going into use. That alone makes no database.
    pub fn announce_guarded_route(&self) {
        if self.settings.is_enabled && self.database.is_expected() {
            self.announce();
        }
    }

    /// Starts the writing once it is needed. Until then the gateway has no thread and no file for it.
    pub async fn keep_up(self: &Arc<Self>) {
        self.became_needed.notified().await;
        if !self.has_database().await {
            return;
        }
        let usage = self.clone();
        let work = async move { tokio::join!(usage.counter.keep_written(), usage.keep_tidy()) };
        match self.database.runtime().await {
            Ok(runtime) => drop(runtime.spawn(work)),
            Err(error) => log::error!("usage is not written: {error}"),
        }
    }

    /// A server may come back. A gateway with no file of its own served before it counted usage, and goes on so.
    async fn has_database(&self) -> bool {
        if self.database.is_shared() {
            return true;
        }
        if self.has_no_database.load(Ordering::Relaxed) {
            return false;
        }
        let Err(error) = self.database.open_for_usage().await else {
            return true;
        };
        self.has_no_database.store(true, Ordering::Relaxed);
        log::warn!(
            "usage is not counted: {error}; give the gateway a `database`, or set `usage.enabled: false`"
        );
        false
    }

    async fn keep_tidy(&self) {
        if self.settings.keep_days.is_none() {
            return;
        }
        loop {
            match self.database.open().await {
                Ok(store) => store.keep_tidy("old usage", self).await,
                Err(_) => tokio::time::sleep(std::time::Duration::from_mins(1)).await,
            }
        }
    }

    /// Writes the last counts.
    pub async fn close(&self) {
        if self.is_needed.load(Ordering::Relaxed) && self.has_database().await {
            self.counter.close().await;
        }
    }
}

impl Tidying for &Usage {
    type Error = DatabaseError;

    async fn step(&self, session: &mut Session) -> Result<bool, DatabaseError> {
        let kept = self
            .settings
            .keep_days
            .and_then(|days| Span::new().try_days(days).ok());
        match kept.and_then(|days| self.today().checked_sub(days).ok()) {
            Some(first_kept) => Ok(session.purge_usage(day_number(first_kept)).await?),
            None => Ok(false),
        }
    }
}

/// Whether a limiter or a guard turned the caller away. What an upstream answers, or fails to, was admitted.
fn is_refusal(failure: Failure) -> bool {
    failure.is_refusal()
        || matches!(
            failure,
            Failure::Unauthenticated
                | Failure::AuthUnavailable
                | Failure::Forbidden
                | Failure::IpDenied
                | Failure::CorsDenied
        )
}
