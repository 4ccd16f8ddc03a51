//! Asks the operator's scanner about new targets.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use ahash::{AHashMap, AHashSet};
use futures_util::StreamExt;
use serde_json::json;

use super::draft;
use crate::links::Policy;
use crate::links::error::{LinkError, Result};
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
pub struct Verdicts(AHashMap<String, LinkError>);

impl Verdicts {
    pub fn of(&self, link: &Link) -> Result<()> {
        match draft::urls_of(link).find_map(|url| self.0.get(url)) {
            Some(refusal) => Err(refusal.clone()),
            None => Ok(()),
        }
    }
}

pub async fn scan(policy: &Policy, links: impl Iterator<Item = &Link>) -> Verdicts {
    let mut urls = AHashSet::new();
    if policy.check_url.is_some() {
        urls.extend(links.flat_map(draft::urls_of).cloned());
    }
    scan_urls(policy, urls).await
}

/// Asks about each URL. Once the scanner has failed, the rest are refused without waiting for it.
pub async fn scan_urls(policy: &Policy, urls: AHashSet<String>) -> Verdicts {
    let Some(scanner) = &policy.check_url else {
        return Verdicts(AHashMap::new());
    };
    let has_failed = &AtomicBool::new(false);
    let check = move |url: String| async move {
        let status = if has_failed.load(Ordering::Relaxed) {
            None
        } else {
            ask(scanner, &url).await
        };
        let refusal = match status {
            Some(200..=299) => return None,
            Some(403) => LinkError::invalid("the URL scanner refused the long URL")
                .breaking("longUrl", "scanner_refused"),
            _ => {
                has_failed.store(true, Ordering::Relaxed);
                LinkError::ScannerUnavailable
            }
        };
        Some((url, refusal))
    };
    let refusals: Vec<_> = futures_util::stream::iter(urls)
        .map(check)
        .buffer_unordered(SCANS_AT_ONCE)
        .collect()
        .await;
    Verdicts(refusals.into_iter().flatten().collect())
}

/// The status that the scanner answers with, if it does.
async fn ask(scanner: &url::Url, url: &str) -> Option<u16> {
    let request = SCANNER.as_ref().ok()?.post(scanner.clone());
    let response = request.json(&json!({"url": url})).send().await.ok()?;
    Some(response.status().as_u16())
}
