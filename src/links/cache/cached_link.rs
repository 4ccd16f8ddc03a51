//! A link as a redirect needs it.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use compact_str::CompactString;
use http::{HeaderValue, StatusCode};
use jiff::Timestamp;

use crate::links::target::host_of;
use crate::message::headers;
use crate::store::{Link, LinkRef, State};

pub struct CachedLink {
    pub link: LinkRef,
    pub is_enabled: bool,
    pub expires_at: Option<Timestamp>,
    pub max_visits: Option<u32>,
    pub is_used_up: AtomicBool,
    pub status: StatusCode,
    pub forwards_query: bool,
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
    pub fn new(
        Link {
            id,
            code,
            url,
            state,
            expires_at,
            visits_used,
            options,
            ..
        }: Link,
    ) -> Arc<Self> {
        let destination = |url: &str, variant, weight| Destination {
            location: headers::text_value(url),
            host: host_of(url),
            variant,
            weight,
        };
        let variants = options
            .variants
            .iter()
            .map(|variant| destination(&variant.url, Some(variant.name.clone()), variant.weight));
        Arc::new(Self {
            link: LinkRef { id, code },
            is_enabled: state == State::Enabled,
            expires_at,
            max_visits: options.max_visits,
            is_used_up: options
                .max_visits
                .is_some_and(|most| visits_used >= most)
                .into(),
            status: options
                .redirect_status
                .and_then(|status| StatusCode::from_u16(status).ok())
                .unwrap_or(StatusCode::FOUND),
            forwards_query: options.forward_query,
            destinations: variants
                .chain(
                    options
                        .variants
                        .is_empty()
                        .then(|| destination(&url, None, 1)),
                )
                .collect(),
            interstitial: options.interstitial.then(|| options.title.into()),
        })
    }
}
