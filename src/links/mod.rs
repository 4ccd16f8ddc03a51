//! Short links.
//!
//! | Folder | Job |
//! |---|---|
//! | [`redirect`] | answering a visitor |
//! | [`manage`] | creating, editing, deleting and listing links |
//! | [`visits`] | counting visits, and reports on the counts |
//! | [`transfer`] | import and export |
//! | [`cache`] | finding a link quickly, and keeping every gateway's copy right after an edit |
//!
//! Each folder adds its methods to [`Links`]. The files beside them are shared: [`policy`] is the `shortlinks` section,
//! [`codes`], [`long_url`] and [`dates`] are the rules for a link's parts, and [`views`] is the JSON of the APIs.
//! [`service`] starts it all. The SQL is in [`crate::store`], and HTTP statuses are chosen in [`super::error`].

mod cache;
mod codes;
pub mod dates;
mod error;
mod manage;
mod policy;

mod long_url;
mod redirect;
mod service;
mod transfer;
pub mod views;
mod visits;

use std::sync::Arc;
use std::sync::atomic::AtomicI64;

use siphasher::sip::SipHasher13;

use self::cache::follower::Follower;
use self::cache::loader::Miss;
use self::cache::local::LocalCache;
use self::codes::CodeMaker;
pub use self::manage::CreateSource;
pub use self::manage::bulk::{BulkChange, BulkReport};
pub use self::manage::create::MAX_BODY_SIZE;
pub use self::manage::draft::NewLink;
pub use self::manage::edit::LinkEdit;
pub use self::manage::list::Listing;
pub use self::manage::qr;
pub use self::policy::{Mount, Policy};

pub use self::error::LinkError;
use self::error::Result;
pub use self::redirect::Redirect;
pub use self::service::{CacheSize, LinkService};
pub use self::transfer::import;
pub use self::visits::stats;
use crate::ids::Ids;
use crate::store::{Coalescer, Counter, Database, Store};

/// The links of an open database, with this gateway's caches and counts.
pub struct Links {
    database: Arc<Database>,
    store: Arc<Store>,
    ids: Arc<Ids>,
    cache: LocalCache,
    loader: Arc<Coalescer<Miss>>,
    /// Only on a shared database.
    follower: Option<Follower>,
    counter: Counter<visits::Event>,
    sums_of_days: tokio::sync::Mutex<stats::SumsOfDays>,
    codes: CodeMaker,
    /// The highest id that this process has given a link. Counts in memory go by id, even if the database goes back.
    last_id: AtomicI64,
    visitor_key: SipHasher13,
}

impl Links {
    /// Runs work that is too slow for a thread that serves requests.
    async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.database.runtime().await?.spawn_blocking(work).await?
    }
}
