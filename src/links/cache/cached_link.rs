//! A link as a redirect needs it.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use compact_str::CompactString;
use http::{HeaderValue, StatusCode};
use jiff::Timestamp;

use crate::links::long_url::host_of;
use crate::message::headers;
use crate::store::{Link, LinkOptions, LinkRef, LinkState};

pub struct CachedLink {
    pub link: LinkRef,
    pub is_enabled: bool,
    pub expires_at: Option<Timestamp>,
    pub max_visits: Option<u32>,
    pub is_used_up: AtomicBool,
    pub status: StatusCode,
    pub forwards_query: bool,
    pub ignores_case: bool,
    /// The title for the page, if the link shows one first.
    pub interstitial: Option<Box<str>>,
    /// One, or its variants.
    pub destinations: smallvec::SmallVec<[Destination; 1]>,
}

pub struct Destination {
    pub location: HeaderValue,
    pub host: CompactString,
    pub variant: Option<CompactString>,
    pub weight: u32,
}

impl CachedLink {
    pub fn new(link: Link) -> Arc<Self> {
        let options = link.options;
        let mut destinations = smallvec::SmallVec::new();
        for variant in &options.variants {
            destinations.push(Destination::new(
                &variant.url,
                Some(options.variant_key(&variant.name)),
                variant.weight,
            ));
        }
        if destinations.is_empty() {
            destinations.push(Destination::new(&link.url, None, 1));
        }
        let is_used_up = options
            .max_visits
            .is_some_and(|max| link.visits_used >= max);
        let status = options
            .redirect_status
            .and_then(|status| StatusCode::from_u16(status).ok());
        Arc::new(Self {
            link: LinkRef {
                id: link.id,
                code: link.code,
            },
            is_enabled: link.state == LinkState::Enabled,
            expires_at: link.expires_at,
            max_visits: options.max_visits,
            is_used_up: is_used_up.into(),
            status: status.unwrap_or(StatusCode::FOUND),
            forwards_query: options.forward_query,
            ignores_case: options.ignore_case,
            destinations,
            interstitial: options.interstitial.then(|| options.title.into()),
        })
    }

    /// What the counts of the variant with this name are kept under.
    pub fn variant_key(&self, name: &str) -> Option<CompactString> {
        let mut keys = self.destinations.iter().flat_map(|to| &to.variant);
        keys.find(|key| LinkOptions::variant_name(key) == name)
            .cloned()
    }
}

impl Destination {
    fn new(url: &str, variant: Option<CompactString>, weight: u32) -> Self {
        Self {
            location: headers::text_value(url),
            host: host_of(url),
            variant,
            weight,
        }
    }
}
