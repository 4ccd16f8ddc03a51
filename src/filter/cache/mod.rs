//! `LocalResponseCache=5m, 64MB`. It runs after a route's other filters, so a hit is still authenticated and limited.

mod answer;
mod editions;
mod key;

use std::sync::Arc;
use std::time::{Duration, Instant};

use http::{HeaderName, Method, header};
use quick_cache::sync::Cache;

use self::answer::Answer;
use self::editions::Edition;
pub use self::editions::Editions;
use self::key::{Key, Steering};
use super::{Kind, Part, Site};
use crate::config::{FromText, Section, Shortcut, Size, choice};
use crate::message::{Around, BoxFuture, Failure, Filter, Next, Outcome, Request, Response, headers};

/// After a failure, or an answer that cannot be stored, requests do not wait for each other for this long.
const PASS_FOR: Duration = Duration::from_secs(2);

pub const LOCAL_RESPONSE_CACHE: Kind = Kind {
    name: "LocalResponseCache",
    shortcut: Shortcut::InOrder(&["timeToLive", "size"]),
    build: |args, site| {
        let defaults = site.file.cache;
        let (lifetime, Size(size)) = (args.or("timeToLive", defaults.lifetime), args.or("size", Size(defaults.size)));
        defaults.is_enabled.then_some(Part::Cache(CacheSettings { lifetime, size, ..defaults }))
    },
};

#[derive(Clone, Copy)]
pub struct CacheSettings {
    is_enabled: bool,
    lifetime: Duration,
    size: usize,
    no_cache: NoCache,
}

/// What a request with `no-cache` does to the entry.
#[derive(Clone, Copy, PartialEq)]
enum NoCache {
    Skips,
    Updates,
}

impl FromText for NoCache {
    const EXPECTED: &str = "SKIP_UPDATE_CACHE_ENTRY or UPDATE_CACHE_ENTRY";

    fn parse(text: &str) -> Result<Self, Option<String>> {
        choice(text, &[("SKIP_UPDATE_CACHE_ENTRY", Self::Skips), ("UPDATE_CACHE_ENTRY", Self::Updates)])
    }
}

impl CacheSettings {
    pub fn read(section: &Section) -> Self {
        Self {
            is_enabled: section.or("enabled", true),
            lifetime: section.or("time-to-live", Duration::from_mins(5)),
            size: section.or("size", Size(64 << 20)).0,
            no_cache: section.section("request").or("no-cache-strategy", NoCache::Skips),
        }
    }

    pub(super) fn finish(self, site: &Site) -> Option<Filter> {
        let options = quick_cache::OptionsBuilder::new()
            .shards(1)
            .estimated_items_capacity(1024)
            .weight_capacity(self.size as u64)
            .build()
            .ok()?;
        Some(Filter::around(ResponseCache {
            entries: Cache::with_options(options, ByBytes, Default::default(), Default::default()),
            editions: site.file.editions.clone(),
            steering: Steering::of(site),
            settings: self,
        }))
    }
}

struct ResponseCache {
    entries: Cache<Key, Arc<Entry>, ByBytes>,
    editions: Arc<Editions>,
    steering: Steering,
    settings: CacheSettings,
}

struct Entry {
    stored: Instant,
    content: Content,
}

enum Content {
    Answer(Answer, Arc<Edition>),
    /// The answers are under keys that also hold these request headers.
    Varies(Vec<HeaderName>),
    Pass,
}

#[derive(Clone)]
struct ByBytes;

impl quick_cache::Weighter<Key, Arc<Entry>> for ByBytes {
    fn weight(&self, _: &Key, entry: &Arc<Entry>) -> u64 {
        384 + match &entry.content {
            Content::Answer(answer, _) => answer.bytes(),
            Content::Varies(names) => 64 * names.len(),
            Content::Pass => 0,
        } as u64
    }
}

impl ResponseCache {
    async fn serve(&self, request: &mut Request, next: Next<'_>) -> Outcome {
        let base = self.steering.key_of(request);
        let must_fetch = headers::has_directive(&request.headers, &["no-cache"]);
        let (mut key, mut varies) = (base, Vec::new());
        loop {
            let entry = match self.entries.get_value_or_guard_async(&key).await {
                Ok(entry) => entry,
                Err(guard) => {
                    let (sent, entry) =
                        (request.headers.clone(), |content| Arc::new(Entry { stored: Instant::now(), content }));
                    let (response, content) = match self.fetch(request, next).await {
                        Ok((response, content @ Content::Answer(..))) => (response, content),
                        // With no entry, those who wait would try one after another.
                        other => {
                            guard.insert(entry(Content::Pass)).ok();
                            return other.map(|(response, _)| response);
                        }
                    };
                    let names = answer::varies_by(&response.headers);
                    if names == varies {
                        guard.insert(entry(content)).ok();
                    } else {
                        self.entries.insert(key::variant(&base, &sent, &names), entry(content));
                        self.entries.insert(base, entry(Content::Varies(names)));
                    }
                    return Ok(response);
                }
            };
            let age = entry.stored.elapsed();
            match &entry.content {
                Content::Varies(names) if key == base && !names.is_empty() => {
                    (key, varies) = (key::variant(&base, &request.headers, names), names.clone())
                }
                Content::Answer(answer, edition) if age < answer.lifetime && !edition.is_outdated() && !must_fetch => {
                    return Ok(answer.response(age));
                }
                Content::Pass if age < PASS_FOR => return next.run(request).await,
                _ => drop(self.entries.remove_if(&key, |present| Arc::ptr_eq(present, &entry))),
            }
        }
    }

    /// The answer, and what to store for it.
    async fn fetch(&self, request: &mut Request, next: Next<'_>) -> Result<(Response, Content), Failure> {
        // Taken first, so that a write during the fetch outdates its answer.
        let edition = self.editions.current(key::of_url(&request.ctx));
        let mut response = next.run(request).await?;
        // A hit would skip the filters of the route that a forward led to.
        if request.ctx.forwards > 0 || edition.is_outdated() {
            return Ok((response, Content::Pass));
        }
        Ok(match Answer::take(&mut response, self.settings.lifetime).await? {
            Some(answer) => (answer.response(Duration::ZERO), Content::Answer(answer, edition)),
            None => (response, Content::Pass),
        })
    }

    async fn write(&self, request: &mut Request, next: Next<'_>) -> Outcome {
        let response = next.run(request).await?;
        if response.status.is_success() || response.status.is_redirection() {
            self.editions.outdate(key::of_url(&request.ctx));
        }
        Ok(response)
    }
}

impl Around for ResponseCache {
    fn call<'a>(&'a self, request: &'a mut Request, next: Next<'a>) -> BoxFuture<'a, Outcome> {
        if !request.method.is_safe() {
            return Box::pin(self.write(request, next));
        }
        let skips: &[_] = if self.settings.no_cache == NoCache::Skips {
            &["private", "no-store", "no-cache"]
        } else {
            &["private", "no-store"]
        };
        let is_plain_get = request.method == Method::GET
            && request.body.is_ended()
            && request.ctx.tunnel.is_none()
            // A forward may come back to this cache, and would wait for itself.
            && request.ctx.forwards == 0
            // Callers with no name cannot be told apart.
            && request.ctx.principal.as_ref().is_none_or(|caller| !caller.name.is_empty())
            // Once a connection is signed in, its requests carry nothing that tells who asks.
            && request.ctx.private_pool().is_none()
            && !headers::signs_in_connection(&request.headers)
            && !request.headers.contains_key(header::RANGE)
            && !headers::has_directive(&request.headers, skips);
        if is_plain_get { Box::pin(self.serve(request, next)) } else { Box::pin(next.run(request)) }
    }
}
