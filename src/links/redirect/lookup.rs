//! From a visitor's path to a link. The code as it was sent always comes first.

use std::borrow::Cow;

use compact_str::CompactString;

use crate::links::cache::local::CacheEntry;
use crate::links::error::Result;
use crate::links::{Links, Policy, codes};
use crate::message::{Request, path};
use crate::store::stored_code;

/// The code that a request asks for.
pub struct Wanted<'a> {
    code: Cow<'a, str>,
    /// What the route takes for the code, where that is less than all of the path after its mount.
    part: Option<Cow<'a, str>>,
}

impl<'a> Wanted<'a> {
    /// The route's `{code}` or `{*code}`, or else the last segment.
    pub fn of(request: &'a Request, policy: &Policy) -> Self {
        let path = request.uri.path();
        let variable = request.ctx.variable("code");
        let escaped = match variable {
            Some(variable) => variable.escaped.trim_matches('/'),
            None => {
                let segments = path::segments(path).filter(|segment| !segment.is_empty());
                segments.last().unwrap_or_default()
            }
        };
        let part = path::decode(escaped);
        // An imported code may hold slashes, or what looks like a `;parameter`.
        let may_be_longer = variable.is_none() || path.as_bytes().contains(&b';');
        let whole = may_be_longer.then(|| policy.after_mount(path)).flatten();
        match whole.map(|whole| whole.trim_matches('/')) {
            Some(whole) if whole != escaped => Self {
                code: path::decode(whole),
                part: Some(part),
            },
            _ => Self {
                code: part,
                part: None,
            },
        }
    }

    /// The code, and then what it could be without the punctuation of the sentence around it.
    fn readings(&self) -> impl Iterator<Item = &str> + Send {
        let mut readings = Vec::new();
        for code in [Some(&self.code), self.part.as_ref()].into_iter().flatten() {
            readings.extend(codes::without_punctuation(code));
        }
        readings.into_iter()
    }
}

impl Links {
    pub(super) async fn find_wanted(
        &self,
        domain: &str,
        wanted: &Wanted<'_>,
    ) -> Result<CacheEntry> {
        if wanted.code.is_empty() {
            return Ok(None);
        }
        let stored = stored_code(&wanted.code);
        match self.find(domain, &stored).await {
            Ok(Some(link)) => Ok(Some(link)),
            Err(error) if self.may_exist(&stored) => Err(error),
            missed => match Box::pin(self.find_similar(domain, wanted)).await? {
                Some(link) => Ok(Some(link)),
                None => missed,
            },
        }
    }

    async fn find_similar(&self, domain: &str, wanted: &Wanted<'_>) -> Result<CacheEntry> {
        let mut passed = Vec::new();
        for (position, reading) in wanted.readings().enumerate() {
            let stored = CompactString::from(stored_code(reading));
            let mut found = None;
            if position > 0 && self.may_exist(&stored) {
                found = self.find(domain, &stored).await?;
            }
            if found.is_none() {
                found = self.find_ignoring_case(domain, reading).await?;
            }
            if found.is_some() {
                let is_masked = self.was_deleted(domain, &passed).await?;
                return Ok(found.filter(|_| !is_masked));
            }
            passed.push(stored);
        }
        Ok(None)
    }

    /// A link that was imported to work in any letter case. It is stored in lower case.
    pub(in crate::links) async fn find_ignoring_case(
        &self,
        domain: &str,
        code: &str,
    ) -> Result<CacheEntry> {
        let lower = code.to_lowercase();
        let stored = stored_code(&lower);
        if lower == code || !self.may_exist(&stored) {
            return Ok(None);
        }
        let link = self.find(domain, &stored).await?;
        Ok(link.filter(|link| link.ignores_case))
    }

    /// For codes that lead nowhere. The visitors of a deleted `sale!` must not be sent to `sale`.
    async fn was_deleted(&self, domain: &str, codes: &[CompactString]) -> Result<bool> {
        let codes = codes.iter().map(CompactString::as_str);
        let codes: Vec<_> = codes.filter(|code| self.may_exist(code)).collect();
        if codes.is_empty() {
            return Ok(false);
        }
        let stored = self.store.read().await?.links_with_codes(codes).await?;
        Ok(stored.iter().any(|link| link.domain == domain))
    }
}
