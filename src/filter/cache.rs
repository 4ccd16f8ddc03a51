//! `LocalResponseCache=5m, 64MB`. It runs after a route's other filters, so a hit is still authenticated and limited.

use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use bytes::Bytes;
use http::{HeaderMap, HeaderName, Method, StatusCode, header};
use quick_cache::sync::Cache;

use super::{Kind, Part, Place};
use crate::config::{FromText, Section, Shortcut, Size, choice};
use crate::message::{
    Around, Body, BoxFuture, Chunk, Failure, Filter, KeySpec, Next, Outcome, Request, Response, Source, headers,
};

const LARGEST_BODY: usize = 1 << 20;
/// A body that takes longer is a stream, and is passed on as it comes.
const LONGEST_BODY_WAIT: Duration = Duration::from_millis(500);
/// After an answer that cannot be stored, requests for it do not wait for each other for this long.
const PASS_FOR: Duration = Duration::from_secs(2);

pub const LOCAL_RESPONSE_CACHE: Kind = Kind {
    name: "LocalResponseCache",
    shortcut: Shortcut::InOrder(&["timeToLive", "size"]),
    build: |args, site| {
        let defaults = site.file.cache;
        let (lifetime, Size(size)) = (args.or("timeToLive", defaults.lifetime), args.or("size", Size(defaults.size)));
        let options = quick_cache::OptionsBuilder::new()
            .shards(1)
            .estimated_items_capacity(1024)
            .weight_capacity(size as u64)
            .build()
            .ok()?;
        let entries = Cache::with_options(options, ByBytes, Default::default(), Default::default());
        let cache =
            ResponseCache { entries, steering: site.steering_keys(), settings: CacheSettings { lifetime, ..defaults } };
        defaults.is_enabled.then(|| Part::Placed(Place::Cache, Filter::around(cache)))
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
}

type Key = [u8; 32];

struct ResponseCache {
    entries: Cache<Key, Arc<Entry>, ByBytes>,
    /// They pick a shard or a subset, which the upstream does not know to name in `Vary`.
    steering: Vec<KeySpec>,
    settings: CacheSettings,
}

struct Entry {
    stored: Instant,
    content: Content,
}

enum Content {
    Answer(StatusCode, HeaderMap, Bytes),
    /// The answers are under keys that also hold these request headers.
    Varies(Vec<HeaderName>),
    Pass,
}

#[derive(Clone)]
struct ByBytes;

impl quick_cache::Weighter<Key, Arc<Entry>> for ByBytes {
    fn weight(&self, _: &Key, entry: &Arc<Entry>) -> u64 {
        256 + match &entry.content {
            Content::Answer(_, head, body) => head.values().map(|line| line.len() + 128).sum::<usize>() + body.len(),
            Content::Varies(names) => 64 * names.len(),
            Content::Pass => 0,
        } as u64
    }
}

fn hash<'a>(parts: impl IntoIterator<Item = &'a [u8]>, head: &HeaderMap, names: &[HeaderName]) -> Key {
    let mut hasher = blake3::Hasher::new();
    let mut add = |part: &[u8]| _ = hasher.update(&part.len().to_le_bytes()).update(part);
    parts.into_iter().for_each(&mut add);
    for name in names {
        head.get_all(name).iter().for_each(|line| [name.as_ref(), line.as_bytes()].into_iter().for_each(&mut add));
    }
    hasher.finalize().into()
}

/// One caller's answers are never another's.
fn key_of(request: &Request, steering: &[KeySpec]) -> Key {
    let ctx = &request.ctx;
    let caller = ctx
        .principal
        .as_ref()
        .and_then(|caller| serde_json::to_vec(&(&caller.name, &caller.claims)).ok())
        .unwrap_or_default();
    let host = ctx.host.as_ref().map(|host| host.as_bytes()).unwrap_or_default();
    let parts = [
        host,
        &[ctx.peer.is_tls.into()],
        ctx.original_uri.as_str().as_bytes(),
        request.uri.as_str().as_bytes(),
        &caller,
    ];
    let steered: Vec<_> = steering.iter().map(|key| key.value(request).unwrap_or_default()).collect();
    hash(
        parts.into_iter().chain(steered.iter().map(|value| value.as_bytes())),
        &request.headers,
        &[header::AUTHORIZATION, header::COOKIE, headers::X_FORWARDED_HOST, headers::X_FORWARDED_PROTO],
    )
}

impl ResponseCache {
    async fn serve(&self, request: &mut Request, next: Next<'_>) -> Outcome {
        let (base, sent) = (key_of(request, &self.steering), request.headers.clone());
        let must_fetch = headers::has_directive(&sent, &["no-cache"]);
        let (mut key, mut varies) = (base, Vec::new());
        loop {
            let entry = match self.entries.get_value_or_guard_async(&key).await {
                Ok(entry) => entry,
                Err(guard) => {
                    let (response, content, names) = self.fetch(request, next).await?;
                    let entry = |content| Arc::new(Entry { stored: Instant::now(), content });
                    if names == varies || matches!(content, Content::Pass) {
                        guard.insert(entry(content)).ok();
                    } else {
                        self.entries.insert(hash([&base[..]], &sent, &names), entry(content));
                        self.entries.insert(base, entry(Content::Varies(names)));
                    }
                    return Ok(response);
                }
            };
            let left = self.settings.lifetime.saturating_sub(entry.stored.elapsed());
            match &entry.content {
                Content::Varies(names) if key == base && !names.is_empty() => {
                    (key, varies) = (hash([&base[..]], &sent, names), names.clone())
                }
                Content::Answer(status, head, body) if !left.is_zero() && !must_fetch => {
                    return Ok(answer(*status, head, body, left));
                }
                Content::Pass if entry.stored.elapsed() < PASS_FOR => return next.run(request).await,
                _ => drop(self.entries.remove_if(&key, |present| Arc::ptr_eq(present, &entry))),
            }
        }
    }

    /// The answer, what to store for it, and the request headers that it varies by.
    async fn fetch(
        &self,
        request: &mut Request,
        next: Next<'_>,
    ) -> Result<(Response, Content, Vec<HeaderName>), Failure> {
        let mut response = next.run(request).await?;
        let vary = headers::items(&response.headers, &header::VARY).filter(|name| !name.is_empty());
        let mut names: Vec<_> = vary.filter_map(|name| HeaderName::from_bytes(name).ok()).collect();
        if response.headers.contains_key(header::CONTENT_ENCODING) && !names.contains(&header::ACCEPT_ENCODING) {
            names.push(header::ACCEPT_ENCODING);
        }
        let is_storable = matches!(response.status, StatusCode::OK | StatusCode::MOVED_PERMANENTLY)
            && !headers::has_directive(&response.headers, &["private", "no-store"])
            && !response.headers.contains_key(header::SET_COOKIE)
            && !names.iter().any(|name| name == "*")
            && headers::media_type(&response.headers) != "text/event-stream"
            && response.body.length().is_none_or(|length| length <= LARGEST_BODY as u64);
        let whole = if is_storable { gather(&mut response.body).await? } else { None };
        let Some(body) = whole else { return Ok((response, Content::Pass, names)) };
        // Copied, since a value from the wire keeps its whole read buffer alive.
        let is_kept =
            |name: &HeaderName| ![header::PRAGMA, header::EXPIRES, header::AGE, headers::X_REQUEST_ID].contains(name);
        let lines = response.headers.iter().filter(|(name, _)| is_kept(name));
        let head = lines.filter_map(|(name, line)| Some((name.clone(), line.as_bytes().try_into().ok()?))).collect();
        Ok((
            answer(response.status, &head, &body, self.settings.lifetime),
            Content::Answer(response.status, head, body),
            names,
        ))
    }
}

fn answer(status: StatusCode, head: &HeaderMap, body: &Bytes, left: Duration) -> Response {
    let is_outdated = |item: &str| {
        ["max-age", "s-maxage", "no-cache", "must-revalidate"].iter().any(|name| item.to_lowercase().starts_with(name))
    };
    let max_age = format!("max-age={}", left.as_secs());
    let directives = headers::items(head, &header::CACHE_CONTROL).filter_map(|item| str::from_utf8(item).ok());
    let directives: Vec<_> = directives.filter(|item| !is_outdated(item)).chain([&*max_age]).collect();
    let mut headers = head.clone();
    headers.insert(header::CACHE_CONTROL, headers::text_value(&directives.join(", ")));
    Response { status, headers, body: body.clone().into() }
}

/// The whole body if it is small and prompt. If not, it is left as good as unread.
async fn gather(body: &mut Body) -> Result<Option<Bytes>, Failure> {
    let (length, mut start) = (body.length(), Vec::new());
    let read = async {
        while start.len() <= LARGEST_BODY
            && let Some(chunk) = std::future::poll_fn(|cx| body.poll_chunk(cx)).await?
        {
            start.extend_from_slice(&chunk);
        }
        Ok(())
    };
    tokio::time::timeout(LONGEST_BODY_WAIT, read).await.unwrap_or(Ok(()))?;
    if body.is_ended() {
        return Ok(Some(start.into_boxed_slice().into()));
    }
    *body = Body::stream(Resumed(start, std::mem::take(body)), length);
    Ok(None)
}

struct Resumed(Vec<u8>, Body);

impl Source for Resumed {
    fn poll_chunk(&mut self, cx: &mut Context<'_>) -> Poll<Chunk> {
        if self.0.is_empty() {
            self.1.poll_chunk(cx)
        } else {
            Poll::Ready(Ok(Some(std::mem::take(&mut self.0).into())))
        }
    }
}

impl Around for ResponseCache {
    fn call<'a>(&'a self, request: &'a mut Request, next: Next<'a>) -> BoxFuture<'a, Outcome> {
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
            && !request.headers.contains_key(header::RANGE)
            && !headers::has_directive(&request.headers, skips);
        if is_plain_get { Box::pin(self.serve(request, next)) } else { Box::pin(next.run(request)) }
    }
}
