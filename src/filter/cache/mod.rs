//! `LocalResponseCache=5m, 64MB`. It runs after a route's other filters, so a hit is still authenticated and limited.
//!
//! A request has two keys. Its public key is its URL, site and principal, and holds only responses that the upstream has marked
//! `public` or `s-maxage`. Its own key adds the caller's headers, and holds any other. So Ann and Bob, with different
//! `X-Session-Id`s, each fetch `/me` once, and share `/logo.png` if the upstream says that it is public.
//!
//! Under either key stands a response, or the names in its `Vary`, which lead on to one response for each variant.

mod generations;
mod key;
mod request_headers;
mod stored;

use std::sync::Arc;
use std::time::{Duration, Instant};

use http::{HeaderName, Method, header};
use quick_cache::sync::Cache;

use self::generations::Generation;
use self::generations::Generations;
use self::key::{CacheKey, CacheKeys, KeyMaker};
pub use self::request_headers::KnownHeaders;
use self::stored::StoredResponse;
use super::{BuildContext, BuiltFilter, FileSections, FilterFactory, LoadState, Role};
use crate::config::{FromText, Shortcut, Size, choice};
use crate::message::{
    Around, BoxFuture, Failure, Filter, Next, Outcome, Request, Response, headers,
};

/// After a failure, or a response that cannot be stored, requests do not wait for each other for this long.
const PASS_FOR: Duration = Duration::from_secs(2);

pub const LOCAL_RESPONSE_CACHE: FilterFactory = FilterFactory {
    name: "LocalResponseCache",
    summary: "[Caches answers](routes.md#caching) in memory.",
    example: "LocalResponseCache=5m, 64MB",
    role: Role::Ordinary,
    shortcut: Shortcut::InOrder(&["timeToLive", "size"]),
    build: |args, context| {
        let defaults = *context.load_state::<CacheSettings>();
        let lifetime = args.or("timeToLive", defaults.lifetime);
        let Size(size) = args.or("size", Size(defaults.size));
        let ignored: Vec<HeaderName> = args.or("ignoredHeaders", Vec::new());
        for name in ignored
            .iter()
            .filter(|name| [header::AUTHORIZATION, header::COOKIE].contains(name))
        {
            args.error(
                "ignoredHeaders",
                format!("with `{name}` ignored, one caller would get another's answer"),
            )
            .hint(format!(
                "if the upstream does not need it, add `RemoveRequestHeader={name}`"
            ));
        }
        context
            .route_build_state::<KnownHeaders>()
            .borrow_mut()
            .ignored
            .extend(ignored);
        defaults
            .is_enabled
            .then_some(BuiltFilter::cache(CacheSettings {
                lifetime,
                size,
                ..defaults
            }))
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
        choice(
            text,
            &[
                ("SKIP_UPDATE_CACHE_ENTRY", Self::Skips),
                ("UPDATE_CACHE_ENTRY", Self::Updates),
            ],
        )
    }
}

impl LoadState for Arc<Generations> {
    fn read(_: &FileSections) -> Self {
        Self::default()
    }
}

impl LoadState for CacheSettings {
    fn read(file: &FileSections) -> Self {
        let section = file.filter.section("local-response-cache");
        Self {
            is_enabled: section.or("enabled", true),
            lifetime: section.or("time-to-live", Duration::from_mins(5)),
            size: section.or("size", Size(64 << 20)).0,
            no_cache: section
                .section("request")
                .or("no-cache-strategy", NoCache::Skips),
        }
    }
}

impl CacheSettings {
    pub(super) fn finish(self, context: &BuildContext) -> Option<Filter> {
        let options = quick_cache::OptionsBuilder::new()
            .shards(1)
            .estimated_items_capacity(1024)
            .weight_capacity(self.size as u64)
            .build()
            .ok()?;
        Some(Filter::around(ResponseCache {
            entries: Cache::with_options(options, ByBytes, Default::default(), Default::default()),
            generations: Arc::clone(&context.load_state::<Arc<Generations>>()),
            key_maker: KeyMaker {
                steering: context.steering_keys(),
                headers: context.route_build_state::<KnownHeaders>().borrow().clone(),
            },
            depends_on_caller: context.depends_on_caller,
            settings: self,
        }))
    }
}

struct ResponseCache {
    entries: Cache<CacheKey, Arc<Entry>, ByBytes>,
    generations: Arc<Generations>,
    key_maker: KeyMaker,
    /// Not everyone may reach the route, so a cache in front must not serve its responses to everyone.
    depends_on_caller: bool,
    settings: CacheSettings,
}

struct Entry {
    stored: Instant,
    content: Content,
}

enum Content {
    Response(Box<StoredResponse>, Arc<Generation>),
    /// The responses are under keys that also hold these request headers.
    Varies(Vec<HeaderName>),
    Pass,
}

impl Entry {
    fn new(content: Content) -> Arc<Self> {
        Arc::new(Self {
            stored: Instant::now(),
            content,
        })
    }

    fn hit(&self, request: &Request) -> Option<Response> {
        let Content::Response(cached, generation) = &self.content else {
            return None;
        };
        let stored_for = self.stored.elapsed();
        let is_fresh = stored_for < cached.lifetime && !generation.is_outdated();
        is_fresh.then(|| cached.hit(&request.headers, stored_for))
    }
}

#[derive(Clone)]
struct ByBytes;

impl quick_cache::Weighter<CacheKey, Arc<Entry>> for ByBytes {
    fn weight(&self, _: &CacheKey, entry: &Arc<Entry>) -> u64 {
        const BYTES_PER_ENTRY: usize = 384;
        const BYTES_PER_NAME: usize = 64;
        let content = match &entry.content {
            Content::Response(cached, _) => cached.memory_used(),
            Content::Varies(names) => BYTES_PER_NAME * names.len(),
            Content::Pass => 0,
        };
        (BYTES_PER_ENTRY + content) as u64
    }
}

impl ResponseCache {
    /// Stored or not, a response that may be one caller's is kept from the caches in front.
    async fn read(&self, request: &mut Request, next: Next<'_>, uses_entries: bool) -> Outcome {
        let keys = self.key_maker.keys_of(request);
        let response = if uses_entries {
            self.serve(request, next, &keys).await?
        } else {
            next.run(request).await?
        };
        request.ctx.is_private |=
            self.depends_on_caller || (keys.is_personal && !stored::is_public(&response.headers));
        Ok(response)
    }

    async fn serve(&self, request: &mut Request, next: Next<'_>, keys: &CacheKeys) -> Outcome {
        let must_fetch = headers::has_directive(&request.headers, &["no-cache"]);
        if must_fetch {
            self.entries.remove(&self.resolve(keys.public, request));
            self.entries.remove(&self.resolve(keys.own, request));
        }
        loop {
            let public = self.entries.get(&self.resolve(keys.public, request));
            if let Some(response) = public.and_then(|entry| entry.hit(request)) {
                return Ok(response);
            }
            let key = self.resolve(keys.own, request);
            let entry = match self.entries.get_value_or_guard_async(&key).await {
                Ok(entry) => entry,
                Err(guard) => {
                    // The fetch that this request waited for may have stored its response under the public key.
                    let public = self.entries.get(&self.resolve(keys.public, request));
                    if let Some(response) = public.and_then(|entry| entry.hit(request)) {
                        return Ok(response);
                    }
                    // What is stored under `key` wakes those who wait, as does the end of the guard.
                    let _guard = guard;
                    return self.fetch(request, next, keys, key).await;
                }
            };
            if let Some(response) = entry.hit(request) {
                return Ok(response);
            }
            match entry.content {
                Content::Varies(_) => {}
                Content::Pass if entry.stored.elapsed() < PASS_FOR => {
                    return next.run(request).await;
                }
                _ => {
                    self.entries
                        .remove_if(&key, |present| Arc::ptr_eq(present, &entry));
                }
            }
        }
    }

    /// Where the response for this request stands: under `base`, or under a variant of it.
    fn resolve(&self, base: CacheKey, request: &Request) -> CacheKey {
        match self.entries.get(&base).as_deref() {
            Some(Entry {
                content: Content::Varies(names),
                ..
            }) => key::variant(&base, request, names),
            _ => base,
        }
    }

    /// Others wait on `awaited` meanwhile.
    async fn fetch(
        &self,
        request: &mut Request,
        next: Next<'_>,
        keys: &CacheKeys,
        awaited: CacheKey,
    ) -> Outcome {
        // The upstream call takes the request's headers.
        let sent = request.duplicate();
        // Taken first, so that a write during the fetch outdates its response.
        let generation = self.generations.current(key::of_path(&request.ctx));
        let (response, cached) = match self.call_upstream(request, next, &generation).await {
            Ok((response, Some(cached))) => (response, cached),
            // With no entry, those who wait would try one after another.
            unstored => {
                self.entries.insert(awaited, Entry::new(Content::Pass));
                return unstored.map(|(response, _)| response);
            }
        };
        let mut cached = Box::new(cached);
        if !cached.is_public {
            cached.vary_also_by(&self.key_maker.keyed_names(&sent));
        }
        let names = stored::varies_by(&response.headers);
        let response = cached.response(None);
        let base = if cached.is_public {
            keys.public
        } else {
            keys.own
        };
        let entry = Entry::new(Content::Response(cached, generation));
        if names.is_empty() {
            self.entries.insert(base, entry);
        } else {
            self.entries
                .insert(key::variant(&base, &sent, &names), entry);
            self.entries
                .insert(base, Entry::new(Content::Varies(names)));
        }
        Ok(response)
    }

    /// The response, and what of it can be stored.
    async fn call_upstream(
        &self,
        request: &mut Request,
        next: Next<'_>,
        generation: &Generation,
    ) -> Result<(Response, Option<StoredResponse>), Failure> {
        let mut response = next.run(request).await?;
        // A hit would skip the filters of the route that a forward led to.
        if request.ctx.forwards > 0 || generation.is_outdated() {
            return Ok((response, None));
        }
        let cached = StoredResponse::take(&mut response, self.settings.lifetime).await?;
        Ok((response, cached))
    }

    async fn write(&self, request: &mut Request, next: Next<'_>) -> Outcome {
        let response = next.run(request).await?;
        if response.status.is_success() || response.status.is_redirection() {
            self.generations.outdate(key::of_path(&request.ctx));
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
        Box::pin(self.read(request, next, is_plain_get))
    }
}
