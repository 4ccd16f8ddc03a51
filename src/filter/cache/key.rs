//! Which requests may share an answer. One caller's answers are never another's.

use http::{HeaderName, header};

use crate::config::is_secret_name;
use crate::filter::Site;
use crate::message::{Context, Headers, KeySpec, Name, Request, headers};

pub type Key = [u8; 32];

/// What picks a route's upstream, which does not know to name that in `Vary`.
pub struct Steering {
    keys: Vec<KeySpec>,
    headers: Vec<HeaderName>,
}

impl Steering {
    pub fn of(site: &Site) -> Self {
        let mut headers = vec![header::HOST, headers::X_FORWARDED_HOST, headers::X_FORWARDED_PROTO];
        headers.extend_from_slice(&site.steering_headers.borrow());
        Self { keys: site.steering_keys(), headers }
    }

    pub fn key_of(&self, request: &Request) -> Key {
        let (ctx, mut hasher) = (&request.ctx, Hasher::default());
        let caller = ctx.principal.as_ref().and_then(|caller| serde_json::to_vec(&(&caller.name, &caller.claims)).ok());
        hasher.add(ctx.host.as_ref().map(|host| host.as_bytes()).unwrap_or_default());
        hasher.add([u8::from(ctx.peer.is_tls)]).add(ctx.original_uri.as_str()).add(request.uri.as_str());
        hasher.add(caller.unwrap_or_default());
        for key in &self.keys {
            hasher.add(key.value(request).unwrap_or_default());
        }
        // The upstream may check a credential that no filter knows of.
        let is_keyed =
            |name: &Name| self.headers.iter().any(|own| *name == own) || is_secret_name(&name.to_lowercase());
        hasher.add_lines(&request.headers, request.headers.names().filter(is_keyed)).finish()
    }
}

/// The key of an answer that varies by `names`.
pub fn variant(base: &Key, head: &Headers, names: &[HeaderName]) -> Key {
    Hasher::default().add(base).add_lines(head, names.iter().map(Name::from)).finish()
}

/// The same for all who ask for one URL.
pub fn of_url(ctx: &Context) -> Key {
    Hasher::default().add(&*ctx.host_name()).add(ctx.original_uri.as_str()).finish()
}

#[derive(Default)]
struct Hasher(blake3::Hasher);

impl Hasher {
    fn add(&mut self, part: impl AsRef<[u8]>) -> &mut Self {
        self.0.update(&part.as_ref().len().to_le_bytes()).update(part.as_ref());
        self
    }

    fn add_lines<'a>(&mut self, head: &Headers, names: impl Iterator<Item = Name<'a>>) -> &mut Self {
        for name in names {
            for line in head.get_all(name) {
                self.add(name.to_lowercase()).add(line.as_bytes());
            }
        }
        self
    }

    fn finish(&self) -> Key {
        self.0.finalize().into()
    }
}
