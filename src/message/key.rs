//! Whom a request counts against.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use compact_str::{CompactString, ToCompactString, format_compact};
use http::HeaderName;

use super::{Key, Request, parse_network, path};

/// Longer values are stored as fingerprints, which bounds the size of a key.
const MAX_PLAIN_VALUE_LENGTH: usize = 96;

/// 88 bits, which is as many as fit in a key without an allocation.
const FINGERPRINT_BYTES: usize = 11;

/// Parts that are combined, each the first of its alternatives that is present.
#[derive(Clone, Debug, PartialEq)]
pub struct KeySpec(Vec<Vec<KeySource>>);

#[derive(Clone, Debug, PartialEq)]
pub enum KeySource {
    Client,
    Ip,
    Route,
    Path,
    Principal,
    Header(HeaderName),
    Query(String),
    Cookie(String),
    Variable(String),
    Claim(String),
}

impl KeySpec {
    pub const NAMES: [&str; 10] = [
        "client",
        "ip",
        "route",
        "path",
        "principal",
        "header:",
        "query:",
        "cookie:",
        "var:",
        "claim:",
    ];

    pub fn client() -> Self {
        Self(vec![vec![KeySource::Client]])
    }

    pub fn principal() -> Self {
        Self(vec![vec![KeySource::Principal]])
    }

    pub fn combine(parts: impl IntoIterator<Item = Self>) -> Self {
        Self(parts.into_iter().flat_map(|part| part.0).collect())
    }

    /// Spells `client` out as the principal, else the operator's header, else the address.
    pub fn with_client_header(mut self, header: Option<&HeaderName>) -> Self {
        let client = [
            Some(KeySource::Principal),
            header.cloned().map(KeySource::Header),
            Some(KeySource::Ip),
        ];
        for part in &mut self.0 {
            if let Some(at) = part.iter().position(|source| *source == KeySource::Client) {
                part.splice(at.., client.iter().flatten().cloned());
            }
        }
        self
    }

    /// `None` if it combines several parts.
    pub fn alternatives(&self) -> Option<&[KeySource]> {
        match &self.0[..] {
            [only] => Some(only),
            _ => None,
        }
    }

    pub(super) fn parts(&self) -> impl Iterator<Item = &[KeySource]> {
        self.0.iter().map(Vec::as_slice)
    }

    pub fn is_combined(&self) -> bool {
        self.0.len() > 1
    }

    pub fn variables(&self) -> impl Iterator<Item = &str> {
        self.0.iter().flatten().filter_map(|source| {
            if let KeySource::Variable(name) = source {
                Some(&**name)
            } else {
                None
            }
        })
    }

    /// Whether different callers share each key.
    pub fn is_shared_by_all(&self) -> bool {
        self.0
            .iter()
            .flatten()
            .all(|source| matches!(source, KeySource::Route | KeySource::Path))
    }

    /// Whether some part is made only of sources that `is_wanted` takes, so that every key holds one of them.
    pub fn always_holds(&self, is_wanted: impl Fn(&KeySource) -> bool) -> bool {
        self.0.iter().any(|part| part.iter().all(&is_wanted))
    }

    /// Whether it can hold a caller's plan, as an address, a path or a name cannot.
    pub fn can_be_plan(&self) -> bool {
        use KeySource::{Client, Ip, Path, Principal, Route};
        let mut sources = self.0.iter().flatten();
        !sources.any(|source| matches!(source, Client | Ip | Route | Path | Principal))
    }

    /// Whether it is this claim and nothing else.
    pub fn is_claim(&self, name: &str) -> bool {
        self.0 == [[KeySource::Claim(name.to_owned())]]
    }

    /// `None` when a part is absent.
    pub fn find(&self, request: &Request) -> Option<Key> {
        let address = |part: &[KeySource]| {
            part.contains(&KeySource::Ip)
                .then(|| Self::of_address(request.ctx.client_ip))
        };
        self.join(|part| {
            first_present(part, request, |source| source.read(request)).or_else(|| address(part))
        })
    }

    /// The text that the request holds, with commas between the parts. It may be a secret.
    /// `None` when a part is absent, empty or not UTF-8.
    pub fn value(&self, request: &Request) -> Option<CompactString> {
        // Decoding has put the replacement character where a query or a path was not UTF-8.
        let is_valid = |text: &Key| !text.is_empty() && !text.contains(char::REPLACEMENT_CHARACTER);
        let text = |value: &[u8]| Key::from_utf8(value).ok().filter(is_valid);
        self.join(|part| first_present(part, request, |source| source.with_value(request, text)))
    }

    /// The key, with the client's address in place of each absent part.
    pub fn or_address(&self, request: &Request) -> Key {
        let address = || Some(Self::of_address(request.ctx.client_ip));
        self.join(|part| {
            first_present(part, request, |source| source.read(request)).or_else(address)
        })
        .unwrap_or_default()
    }

    fn join(&self, read: impl Fn(&[KeySource]) -> Option<Key>) -> Option<Key> {
        let (first, rest) = self.0.split_first()?;
        rest.iter()
            .try_fold(read(first)?, |key, part| Some(key + "," + &*read(part)?))
    }

    /// The keys that a person may mean by `text`: a value as the client sends it, or a key as it is shown.
    /// An address means only an address, so that a header cannot pose as a trusted caller.
    pub fn meanings(&self, text: &str) -> Vec<Key> {
        let mut keys = vec![Key::default()];
        let mut pieces = text.splitn(self.0.len(), ',').map(str::trim);
        for part in &self.0 {
            let piece = pieces.next().unwrap_or_default();
            let options: Vec<Key> = match parse_network(piece) {
                Some(network) => vec![Self::of_address(network.addr())],
                None => part
                    .iter()
                    .filter_map(|source| source.key_of(piece.as_bytes()))
                    .chain([piece.into()])
                    .collect(),
            };
            let joined = |key: &Key, option: &Key| {
                if key.is_empty() {
                    option.clone()
                } else {
                    format_compact!("{key},{option}")
                }
            };
            keys = keys
                .iter()
                .flat_map(|key| options.iter().map(|option| joined(key, option)))
                .collect();
        }
        keys.dedup();
        keys
    }

    /// `text` if it is a key as it is shown, else the fingerprint of a header, query or cookie with that value.
    pub fn shown(text: &str) -> Key {
        let has_prefix = |part: &str| {
            ["~", "/", "principal:", "var:", "claim:"]
                .iter()
                .any(|kind| part.starts_with(kind))
        };
        let is_shown =
            |part: &str| part == "route" || parse_network(part).is_some() || has_prefix(part);
        if text.split(',').all(is_shown) {
            text.into()
        } else {
            fingerprint(text.as_bytes())
        }
    }

    /// The key of a header, query or cookie with this value.
    pub fn fingerprint(value: &str) -> Key {
        fingerprint(value.as_bytes())
    }

    pub fn is_fingerprint(text: &str) -> bool {
        text.strip_prefix('~')
            .is_some_and(|digits| hex::decode_to_array::<_, FINGERPRINT_BYTES>(digits).is_ok())
    }

    /// One customer gets a whole IPv6 /64.
    pub fn of_address(ip: IpAddr) -> Key {
        match ip.to_canonical() {
            IpAddr::V4(ip) => ip.to_compact_string(),
            IpAddr::V6(ip) => format_compact!(
                "{}/64",
                std::net::Ipv6Addr::from_bits(ip.to_bits() >> 64 << 64)
            ),
        }
    }
}

/// An invalid value does not yield to the next alternative, since a backend would still go by it.
fn first_present(
    part: &[KeySource],
    request: &Request,
    read: impl Fn(&KeySource) -> Option<Key>,
) -> Option<Key> {
    let (last, earlier) = part.split_last()?;
    for source in earlier {
        let key = read(source);
        if key.is_some() || source.is_present(request) {
            return key;
        }
    }
    read(last)
}

impl KeySource {
    fn is_present(&self, request: &Request) -> bool {
        match self {
            Self::Header(name) => request.header_lines(name).next().is_some(),
            Self::Query(name) => request.query(name).next().is_some(),
            Self::Cookie(name) => request.cookies(name).next().is_some(),
            _ => self.with_value(request, |_| Some(Key::default())).is_some(),
        }
    }

    pub(super) fn read(&self, request: &Request) -> Option<Key> {
        match self {
            Self::Client | Self::Ip => Some(KeySpec::of_address(request.ctx.client_ip)),
            _ => self.with_value(request, |value| self.key_of(value)),
        }
    }

    fn with_value(
        &self,
        request: &Request,
        take: impl FnOnce(&[u8]) -> Option<Key>,
    ) -> Option<Key> {
        let ctx = &request.ctx;
        match self {
            Self::Client | Self::Ip => take(KeySpec::of_address(ctx.client_ip).as_bytes()),
            Self::Route => take(b"route"),
            Self::Path => take(path::canonical(request.path()).as_bytes()),
            Self::Principal => take(ctx.principal.as_ref()?.name.as_bytes()),
            Self::Header(name) => take(only(request.header_lines(name))?.as_bytes()),
            Self::Query(name) => take(only(request.query(name))?.as_bytes()),
            Self::Cookie(name) => take(only(request.cookies(name))?),
            Self::Variable(name) => take(ctx.variable(name)?.text().as_bytes()),
            Self::Claim(name) => take(ctx.principal.as_ref()?.claim(name)?.as_bytes()),
        }
    }

    pub(super) fn key_of(&self, value: &[u8]) -> Option<Key> {
        let prefix = match self {
            _ if value.is_empty() => return None,
            Self::Client | Self::Ip => return None,
            Self::Header(_) | Self::Query(_) | Self::Cookie(_) => return Some(fingerprint(value)),
            Self::Route | Self::Path => "",
            Self::Principal => "principal:",
            Self::Variable(_) => "var:",
            Self::Claim(_) => "claim:",
        };
        let is_plain = |text: &&str| {
            text.len() <= MAX_PLAIN_VALUE_LENGTH
                && !text.contains(|c: char| c == ',' || c.is_control())
        };
        Some(match str::from_utf8(value).ok().filter(is_plain) {
            Some(text) => Key::from(prefix) + text,
            None => Key::from(prefix) + &*fingerprint(value),
        })
    }
}

/// Differing repeats count as no key: a backend may read the last, while the first changes with each request.
pub fn only<T: PartialEq>(mut values: impl Iterator<Item = T>) -> Option<T> {
    let first = values.next()?;
    values.all(|other| other == first).then_some(first)
}

/// `~` and the start of the BLAKE3 hash.
fn fingerprint(value: &[u8]) -> Key {
    let mut text = [b'~'; 1 + 2 * FINGERPRINT_BYTES];
    hex::encode_to_slice(
        &blake3::hash(value).as_bytes()[..FINGERPRINT_BYTES],
        &mut text[1..],
    )
    .ok();
    Key::from_utf8(text).unwrap_or_default()
}

impl fmt::Display for KeySource {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Client => out.write_str("client"),
            Self::Ip => out.write_str("ip"),
            Self::Route => out.write_str("route"),
            Self::Path => out.write_str("path"),
            Self::Principal => out.write_str("principal"),
            Self::Header(name) => write!(out, "header:{name}"),
            Self::Query(name) => write!(out, "query:{name}"),
            Self::Cookie(name) => write!(out, "cookie:{name}"),
            Self::Variable(name) => write!(out, "var:{name}"),
            Self::Claim(name) => write!(out, "claim:{name}"),
        }
    }
}

/// As the file writes it: `header:x-key|ip, path`.
impl fmt::Display for KeySpec {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let part = |sources: &[KeySource]| {
            let names: Vec<_> = sources.iter().map(KeySource::to_string).collect();
            names.join("|")
        };
        out.write_str(&self.parts().map(part).collect::<Vec<_>>().join(", "))
    }
}

impl FromStr for KeySpec {
    /// The piece that is not a key.
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let source = |piece: &str| {
            let (kind, name) = piece
                .split_once(':')
                .map_or((piece, ""), |(kind, name)| (kind.trim(), name.trim()));
            Some(match (&*kind.to_ascii_lowercase(), name.is_empty()) {
                ("client", true) => KeySource::Client,
                ("ip", true) => KeySource::Ip,
                ("route", true) => KeySource::Route,
                ("path", true) => KeySource::Path,
                ("principal", true) => KeySource::Principal,
                ("header", false) => KeySource::Header(name.parse().ok()?),
                ("query", false) => KeySource::Query(name.into()),
                ("cookie", false) => KeySource::Cookie(name.into()),
                ("var", false) => KeySource::Variable(name.into()),
                ("claim", false) => KeySource::Claim(name.into()),
                _ => return None,
            })
        };
        let part = text
            .split('|')
            .map(str::trim)
            .map(|piece| source(piece).ok_or_else(|| piece.to_owned()));
        Ok(Self(vec![part.collect::<Result<_, _>>()?]))
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::message::{Peer, Principal};

    fn request(uri: &'static str, headers: &[(&'static str, &'static str)]) -> Request {
        let headers = headers.iter().copied().collect();
        Request::new(
            Arc::new(Peer::new("10.0.0.1:1".parse().unwrap(), false)),
            http::Method::GET,
            uri.parse().unwrap(),
            headers,
        )
    }

    fn spec(text: &str) -> KeySpec {
        KeySpec::combine(text.split(',').map(|part| part.parse().unwrap()))
    }

    #[test]
    fn client_is_the_principal_then_the_named_header_then_the_address() {
        let named = KeySpec::client().with_client_header(Some(&"x-client-id".parse().unwrap()));
        let mut request = request("/", &[("x-client-id", "app")]);
        assert_eq!(
            KeySpec::client()
                .with_client_header(None)
                .or_address(&request),
            "10.0.0.1"
        );
        assert_eq!(named.or_address(&request), fingerprint(b"app"));
        let claims = serde_json::from_str(r#"{"plan":"pro","org":7}"#).unwrap();
        request.ctx.principal = Some(Arc::new(Principal {
            name: "ann".into(),
            claims,
        }));
        assert_eq!(named.or_address(&request), "principal:ann");
        assert_eq!(
            spec("claim:plan,claim:org").or_address(&request),
            "claim:pro,claim:7"
        );
    }

    #[test]
    fn secrets_are_fingerprints_that_their_value_finds() {
        let request = request(
            "/a?k=s%33cret",
            &[("cookie", "x=1; sid=\"s3cret\""), ("x-key", "s3cret")],
        );
        for text in [
            "query:k",
            "cookie:sid",
            "header:X-Key",
            "header:absent|query:k",
        ] {
            let key = spec(text).or_address(&request);
            assert!(
                !key.contains("s3cret") && spec(text).meanings("s3cret").contains(&key),
                "{text}"
            );
        }
        let combined = spec("ip,header:x-key");
        assert!(
            combined
                .meanings("10.0.0.1,s3cret")
                .contains(&combined.or_address(&request))
        );
    }

    #[test]
    fn a_caller_cannot_pick_another_bucket_by_spelling() {
        assert_eq!(spec("path").or_address(&request("/%61;x=1/b", &[])), "/a/b");
        assert_eq!(
            spec("query:k").or_address(&request("/?k=random&k=real", &[])),
            "10.0.0.1"
        );
        assert_eq!(
            spec("query:k|query:j").or_address(&request("/?k=a&k=real&j=random", &[])),
            "10.0.0.1"
        );
        let posing = spec("header:x-key").or_address(&request("/", &[("x-key", "10.0.0.9")]));
        assert!(!spec("header:x-key").meanings("10.0.0.9").contains(&posing));
    }
}
