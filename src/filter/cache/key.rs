//! Which requests may share a response. CacheKeys are made after the route's other filters, from what the upstream gets.

use http::{HeaderName, HeaderValue, header};
use indexmap::IndexSet;
use smallvec::SmallVec;

use super::request_headers::{HeaderRole, KeyedHeader, KnownHeaders};
use crate::message::{Context, KeySpec, Request, headers};

pub type CacheKey = [u8; 32];

/// Makes the keys of one route.
pub struct KeyMaker {
    /// They pick a shard or a subset, and the upstream does not know to name that in `Vary`.
    pub steering: Vec<KeySpec>,
    pub headers: KnownHeaders,
}

pub struct CacheKeys {
    /// For a response that the upstream has declared fit for all.
    pub public: CacheKey,
    /// For any other. It also holds every header that is not ignored.
    pub own: CacheKey,
    /// Whether something in `own` may identify the caller.
    pub is_personal: bool,
}

impl KeyMaker {
    pub fn keys_of(&self, request: &Request) -> CacheKeys {
        let ctx = &request.ctx;
        let mut hasher = Hasher::default();
        hasher.add(
            ctx.host
                .as_ref()
                .map(HeaderValue::as_bytes)
                .unwrap_or_default(),
        );
        hasher.add([u8::from(ctx.peer.is_tls)]);
        // The upstream is told which prefix was stripped.
        hasher
            .add(ctx.original_uri.path())
            .add(request.uri.as_str());
        for key in &self.steering {
            hasher.add(key.value(request).unwrap_or_default());
        }
        let lines = self.keyed_lines(request);
        for line in lines.iter().filter(|line| line.role == HeaderRole::Site) {
            hasher.add_site_line(line);
        }
        let caller = ctx
            .principal
            .as_ref()
            .and_then(|caller| serde_json::to_vec(&(&caller.name, &caller.claims)).ok());
        // The upstream's `public` does not speak for the gateway's guards, of which it may not know.
        hasher.add(caller.unwrap_or_default());
        let public = hasher.finish();

        hasher.add("own");
        for line in lines.iter().filter(|line| line.role != HeaderRole::Site) {
            hasher.add(&line.name).add(line.value);
        }
        let is_personal = lines.iter().any(|line| line.role == HeaderRole::Personal);
        CacheKeys {
            public,
            own: hasher.finish(),
            is_personal,
        }
    }

    /// The headers that set this request's own key apart, and the two by which most callers would leave it.
    pub fn keyed_names(&self, request: &Request) -> Vec<HeaderName> {
        let lines = self
            .keyed_lines(request)
            .into_iter()
            .filter(|line| matches!(line.role, HeaderRole::Preference | HeaderRole::Personal));
        let names = lines.filter_map(|line| line.name.parse().ok());
        let names: IndexSet<_> = [header::AUTHORIZATION, header::COOKIE]
            .into_iter()
            .chain(names)
            .collect();
        names.into_iter().collect()
    }

    /// By name, since clients send them in different orders.
    fn keyed_lines<'a>(&self, request: &'a Request) -> SmallVec<[KeyedHeader<'a>; 8]> {
        let lines = request
            .headers
            .iter()
            .map(|(name, value)| self.headers.line(name, value));
        let mut lines: SmallVec<[_; 8]> = lines
            .filter(|line| line.role != HeaderRole::Ignored)
            .collect();
        lines.sort_by(|a, b| a.name.cmp(&b.name));
        lines
    }
}

/// The key of a response that varies by `names`.
pub fn variant(base: &CacheKey, request: &Request, names: &[HeaderName]) -> CacheKey {
    let mut hasher = Hasher::default();
    hasher.add(base);
    for name in names {
        for line in request.headers.get_all(name) {
            hasher.add(name).add(line.as_bytes());
        }
        // These are written on the way to the upstream, after this filter.
        if name == headers::X_FORWARDED_FOR || name == header::FORWARDED {
            hasher.add(name).add(&request.ctx.peer.ip_header);
        } else if name == headers::X_REQUEST_ID {
            hasher.add(name).add(&request.ctx.id);
        }
    }
    hasher.finish()
}

/// The same for all who ask for one path. The query is left out, since filters may give several queries one response.
pub fn of_path(ctx: &Context) -> CacheKey {
    Hasher::default()
        .add(&*ctx.host_name())
        .add(ctx.original_uri.path())
        .finish()
}

#[derive(Default)]
struct Hasher(blake3::Hasher);

impl Hasher {
    fn add(&mut self, part: impl AsRef<[u8]>) -> &mut Self {
        self.0
            .update(&part.as_ref().len().to_le_bytes())
            .update(part.as_ref());
        self
    }

    /// `Forwarded` holds the client's address beside the site's name.
    fn add_site_line(&mut self, KeyedHeader { name, value, .. }: &KeyedHeader) {
        if name != "forwarded" {
            self.add(name).add(value);
            return;
        }
        let is_address = |pair: &[u8]| {
            let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || b"\".:[]_-".contains(byte);
            pair.split_at_checked(4).is_some_and(|(start, address)| {
                start.eq_ignore_ascii_case(b"for=") && address.iter().all(is_plain)
            })
        };
        for hop in value.split(|&byte| byte == b',') {
            self.add(name).add(",");
            for pair in hop
                .split(|&byte| byte == b';')
                .filter(|pair| !is_address(pair.trim_ascii()))
            {
                self.add(name).add(pair);
            }
        }
    }

    fn finish(&self) -> CacheKey {
        self.0.finalize().into()
    }
}
