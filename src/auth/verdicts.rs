//! Remembers for a while whom a service has let in.

use std::sync::Arc;
use std::time::Instant;

use http::{HeaderName, HeaderValue};
use quick_cache::sync::Cache;

use crate::message::Principal;

/// In bytes.
const MAX_SIZE: u64 = 32 << 20;
const EXPECTED_ENTRIES: usize = 1024;

/// What a service said of a caller that it let in.
pub struct Admission {
    pub principal: Arc<Principal>,
    /// For the upstream.
    pub headers: Vec<(HeaderName, HeaderValue)>,
    /// After this the service must be asked again.
    pub until: Instant,
    /// The bytes of the answer that it was read from.
    pub size: usize,
}

/// `None` stands for an answer that was not an admission. It only tells the requests that waited for that answer to ask
/// for themselves, all at once.
type Entry = Option<Arc<Admission>>;

#[derive(Clone)]
struct BySize;

impl quick_cache::Weighter<blake3::Hash, Entry> for BySize {
    /// Parsed claims take a few times the room of their text.
    fn weight(&self, _: &blake3::Hash, entry: &Entry) -> u64 {
        512 + 4 * entry.as_ref().map_or(0, |admission| admission.size) as u64
    }
}

/// Its keys are hashes, so it holds no credential.
pub struct VerdictCache(Cache<blake3::Hash, Entry, BySize>);

impl Default for VerdictCache {
    fn default() -> Self {
        Self(Cache::with_weighter(EXPECTED_ENTRIES, MAX_SIZE, BySize))
    }
}

impl VerdictCache {
    pub fn get(&self, key: &blake3::Hash, now: Instant) -> Option<Arc<Admission>> {
        self.0.get(key)?.filter(|admission| now < admission.until)
    }

    /// Requests that come together with one key wait for one call. A refusal is never shared.
    pub async fn get_or_ask<E>(
        &self,
        key: blake3::Hash,
        ask: impl Future<Output = Result<Admission, E>>,
    ) -> Result<Arc<Admission>, E> {
        let is_fresh = |admission: &Arc<Admission>| Instant::now() < admission.until;
        self.0
            .remove_if(&key, |entry| !entry.as_ref().is_some_and(is_fresh));
        match self.0.get_value_or_guard_async(&key).await {
            Ok(Some(admission)) if is_fresh(&admission) => Ok(admission),
            Ok(_) => ask.await.map(Arc::new),
            Err(placeholder) => {
                let answer = ask.await.map(Arc::new);
                placeholder.insert(answer.as_ref().ok().cloned()).ok();
                answer
            }
        }
    }
}
