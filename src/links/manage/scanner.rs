//! Asks the operator's scanner about new targets.

use std::sync::LazyLock;
use std::time::Duration;

use ahash::{AHashMap, AHashSet};
use futures_util::StreamExt;
use serde_json::json;

use super::draft;
use crate::api_error::{ApiError, Result};
use crate::links::Policy;
use crate::store::Link;

const SCANS_AT_ONCE: usize = 16;

static SCANNER: LazyLock<reqwest::Result<reqwest::Client>> = LazyLock::new(|| {
    reqwest::Client::builder()
        .no_proxy()
        .redirect(reqwest::redirect::Policy::none())
        .timeout(Duration::from_secs(5))
        .build()
});

/// What the operator's scanner said against each URL.
pub struct Verdicts(AHashMap<String, ApiError>);

impl Verdicts {
    pub fn of(&self, link: &Link) -> Result<()> {
        draft::urls_of(link)
            .find_map(|url| self.0.get(url))
            .cloned()
            .map_or(Ok(()), Err)
    }
}

/// Asks about each distinct URL. Once the scanner has failed, the rest are refused without waiting for it.
pub async fn scan(policy: &Policy, links: impl Iterator<Item = &Link>) -> Verdicts {
    let Some(scanner) = &policy.check_url else {
        return Verdicts(AHashMap::new());
    };
    let urls: AHashSet<String> = links.flat_map(draft::urls_of).cloned().collect();
    let has_failed = &std::sync::OnceLock::new();
    let ask = move |url: String| async move {
        let call = async {
            SCANNER
                .as_ref()
                .ok()
                .filter(|_| has_failed.get().is_none())?
                .post(scanner.clone())
                .json(&json!({"url": url}))
                .send()
                .await
                .ok()
        };
        let refusal = match call.await.map(|answer| answer.status().as_u16()) {
            Some(200..=299) => return None,
            Some(403) => ApiError::bad_request("the URL scanner refused the long URL"),
            _ => has_failed
                .get_or_init(|| ApiError::unavailable("the URL scanner gave no verdict"))
                .clone(),
        };
        Some((url, refusal))
    };
    let refusals: Vec<_> = futures_util::stream::iter(urls)
        .map(ask)
        .buffer_unordered(SCANS_AT_ONCE)
        .collect()
        .await;
    Verdicts(refusals.into_iter().flatten().collect())
}
