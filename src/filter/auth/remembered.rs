//! The argument `cache` of the filters that ask a service.

use std::cell::OnceCell;
use std::sync::Arc;
use std::time::Duration;

use crate::auth::VerdictCache;
use crate::config::Section;
use crate::filter::{BuildContext, FileSections, LoadState};

const DEFAULT_TIME_TO_LIVE: Duration = Duration::from_mins(1);
const MAX_TIME_TO_LIVE: Duration = Duration::from_hours(24);

/// One for all filters, so that its size does not grow with their number.
struct SharedCache(OnceCell<Arc<VerdictCache>>);

impl LoadState for SharedCache {
    fn read(_: &FileSections) -> Self {
        Self(OnceCell::new())
    }
}

/// One filter's part of the cache.
pub struct Remembered {
    pub cache: Arc<VerdictCache>,
    pub time_to_live: Duration,
    /// Keeps its entries apart from those of other filters.
    salt: [u8; blake3::KEY_LEN],
}

impl Remembered {
    /// `None` if it is switched off.
    pub fn read(cache: &Section, context: &BuildContext) -> Option<Self> {
        let time_to_live = cache.or("time-to-live", DEFAULT_TIME_TO_LIVE);
        if time_to_live > MAX_TIME_TO_LIVE {
            cache.error("time-to-live", "`time-to-live` must be at most 24h");
        }
        if time_to_live.is_zero() {
            return None;
        }
        let shared = context.load_state::<SharedCache>();
        Some(Self {
            cache: shared.0.get_or_init(Arc::default).clone(),
            time_to_live,
            salt: rand::random(),
        })
    }

    pub fn key(&self, parts: &[&[u8]]) -> blake3::Hash {
        let mut hasher = blake3::Hasher::new_keyed(&self.salt);
        for part in parts {
            hasher.update(&part.len().to_le_bytes()).update(part);
        }
        hasher.finalize()
    }
}
