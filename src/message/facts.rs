//! What is known of a caller without a request at hand, and the keys that follow from it.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::key::KeySource;
use super::{Key, KeySpec, Principal, Request};

/// Values are held as keys are shown, so none is a secret.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct CallerFacts {
    pub address: Option<IpAddr>,
    /// By their source, such as `header:x-tenant`. `None` is one that the caller does not send.
    values: BTreeMap<String, Option<Key>>,
    /// With its claims as they are now, which may differ from those in `values`.
    #[serde(skip)]
    pub principal: Option<Arc<Principal>>,
    /// That principal is from a list in the configuration, and so is no consumer.
    #[serde(skip)]
    pub is_listed: bool,
}

/// What the facts say of a key, or of one of its parts.
pub enum Derived {
    Is(Key),
    Absent,
    Unknown,
}

impl CallerFacts {
    pub fn of_address(address: IpAddr) -> Self {
        Self {
            address: Some(address),
            ..Self::default()
        }
    }

    pub fn of_principal(principal: Arc<Principal>) -> Self {
        Self {
            principal: Some(principal),
            ..Self::default()
        }
    }

    /// The request's address and principal, and what `specs` read of it.
    pub fn of_request<'a>(request: &Request, specs: impl Iterator<Item = &'a KeySpec>) -> Self {
        let mut facts = Self::of_address(request.ctx.client_ip);
        let sources = specs.flat_map(KeySpec::parts).flatten();
        for source in sources.chain([&KeySource::Principal]) {
            // It may have been refused before it was authenticated.
            let is_too_early = source.is_of_principal() && request.ctx.principal.is_none();
            if !is_too_early && !source.is_address() {
                facts
                    .values
                    .insert(source.to_string(), source.read(request));
            }
        }
        facts
    }

    /// Such as `principal:ann`.
    pub fn principal_key(&self) -> Option<Key> {
        match self.value(&KeySource::Principal, true) {
            Derived::Is(key) => Some(key),
            _ => None,
        }
    }

    /// Without the path and its variables, which hold for one route only.
    pub fn on_another_route(&self) -> Self {
        let mut facts = self.clone();
        facts
            .values
            .retain(|source, _| source != "path" && !source.starts_with("var:"));
        facts
    }

    /// Takes from a key of `spec` each part that `is_own`, where only one source could have given it.
    pub fn learn(&mut self, spec: &KeySpec, key: &str, is_own: impl Fn(&str) -> bool) {
        for (sources, piece) in spec.parts().zip(key.split(',')) {
            let mut fitting = sources.iter().filter(|source| source.can_give(piece));
            if let (Some(source), None) = (fitting.next(), fitting.next())
                && !source.is_address()
                && is_own(piece)
            {
                self.values.insert(source.to_string(), Some(piece.into()));
            }
        }
    }

    /// As [`KeySpec::find`] gives it, in a place that has an authentication filter before it or has none.
    pub fn key(&self, spec: &KeySpec, is_authenticated: bool) -> Derived {
        join(spec.parts().map(|part| self.part(part, is_authenticated)))
    }

    /// As [`KeySpec::or_address`] gives it.
    pub fn key_or_address(&self, spec: &KeySpec, is_authenticated: bool) -> Derived {
        let part = |sources| match self.part(sources, is_authenticated) {
            Derived::Absent => self.value(&KeySource::Ip, is_authenticated),
            found => found,
        };
        join(spec.parts().map(part))
    }

    fn part(&self, sources: &[KeySource], is_authenticated: bool) -> Derived {
        sources
            .iter()
            .map(|source| self.value(source, is_authenticated))
            .find(|value| !matches!(value, Derived::Absent))
            .unwrap_or(Derived::Absent)
    }

    fn value(&self, source: &KeySource, is_authenticated: bool) -> Derived {
        let known = match (source, &self.principal) {
            (KeySource::Client | KeySource::Ip, _) => {
                self.address.map(|ip| Some(KeySpec::of_address(ip)))
            }
            (KeySource::Route, _) => Some(source.key_of(b"route")),
            _ if source.is_of_principal() && !is_authenticated => Some(None),
            (KeySource::Principal, Some(principal)) => {
                Some(source.key_of(principal.name.as_bytes()))
            }
            (KeySource::Claim(name), Some(principal)) => {
                let claim = principal.claim(name);
                Some(claim.and_then(|text| source.key_of(text.as_bytes())))
            }
            _ => self.values.get(&source.to_string()).cloned(),
        };
        match known {
            Some(Some(key)) => Derived::Is(key),
            Some(None) => Derived::Absent,
            None => Derived::Unknown,
        }
    }
}

fn join(parts: impl Iterator<Item = Derived>) -> Derived {
    let mut pieces = Vec::new();
    for part in parts {
        match part {
            Derived::Is(piece) => pieces.push(piece),
            other => return other,
        }
    }
    Derived::Is(pieces.join(",").into())
}

impl KeySpec {
    /// Whether some request would have this key.
    pub fn can_give(&self, key: &str) -> bool {
        let fits = |(sources, piece): (&[KeySource], &str)| {
            sources.iter().any(|source| source.can_give(piece))
                || (!is_never_absent(sources) && KeySource::Ip.can_give(piece))
        };
        self.parts().count() == key.split(',').count() && self.parts().zip(key.split(',')).all(fits)
    }

    /// Whether some request would have this key, or a key with this part.
    pub fn can_include(&self, key: &str) -> bool {
        self.can_give(key) || self.parts().flatten().any(|source| source.can_give(key))
    }

    /// Whether an authenticated caller is counted as its principal.
    pub fn prefers_principal(&self) -> bool {
        self.parts()
            .any(|sources| sources.first() == Some(&KeySource::Principal))
    }

    /// Whether a key, as it is shown, says nothing of who is calling.
    pub fn is_everyones(key: &str) -> bool {
        key.split(',')
            .all(|piece| piece == "route" || piece.starts_with('/'))
    }

    pub fn of_principal(name: &str) -> Option<Key> {
        KeySource::Principal.key_of(name.as_bytes())
    }
}

fn is_never_absent(sources: &[KeySource]) -> bool {
    sources
        .iter()
        .any(|source| matches!(source, KeySource::Route | KeySource::Path))
}

impl KeySource {
    fn is_address(&self) -> bool {
        matches!(self, Self::Client | Self::Ip)
    }

    fn is_of_principal(&self) -> bool {
        matches!(self, Self::Principal | Self::Claim(_))
    }

    /// Whether a part of a key has the form that this source gives.
    fn can_give(&self, piece: &str) -> bool {
        if piece.contains(',') {
            return false;
        }
        match self {
            Self::Client | Self::Ip => super::parse_network(piece)
                .is_some_and(|network| KeySpec::of_address(network.addr()) == piece),
            Self::Route => piece == "route",
            Self::Path => piece.starts_with('/') || KeySpec::is_fingerprint(piece),
            Self::Principal => piece.starts_with("principal:"),
            Self::Header(_) | Self::Query(_) | Self::Cookie(_) => KeySpec::is_fingerprint(piece),
            Self::Variable(_) => piece.starts_with("var:"),
            Self::Claim(_) => piece.starts_with("claim:"),
        }
    }
}
