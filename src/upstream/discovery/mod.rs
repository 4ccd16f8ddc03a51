//! Finding instances in DNS and in registries. Each is a [`Source`], which a [`Feed`] follows in the background.

mod api;
mod consul;
mod dns;
mod eureka;
mod feed;
mod listing;
mod nacos;

use std::collections::BTreeMap;
use std::hash::Hash;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

pub use self::feed::Feed;
pub use self::listing::Listing;
use super::{Address, Dialer};
use crate::config::Section;

const MAX_MEMBERS: usize = 10_000;

pub type Metadata = BTreeMap<String, String>;

/// An instance as its source describes it.
#[derive(Clone, PartialEq)]
pub struct Member {
    pub address: Address,
    pub weight: f64,
    pub priority: u16,
    pub metadata: Metadata,
}

impl Member {
    pub fn at(address: Address) -> Self {
        Self {
            address,
            weight: 1.0,
            priority: 0,
            metadata: Metadata::new(),
        }
    }

    pub fn sound_weight(weight: f64) -> Option<f64> {
        (0.0..=65_535.0).contains(&weight).then_some(weight)
    }

    pub fn metadata_of(members: &[Self]) -> Vec<Metadata> {
        members
            .iter()
            .map(|member| member.metadata.clone())
            .collect()
    }

    /// One from a registry where Spring's clients mark TLS with `secure=true`.
    fn registered(host: &str, port: u16, weight: f64, metadata: Metadata) -> Option<Self> {
        let address = Address::new(
            host,
            port,
            metadata
                .get("secure")
                .is_some_and(|secure| secure == "true"),
        )?;
        Some(Self {
            address,
            weight: Self::sound_weight(weight)?,
            priority: 0,
            metadata,
        })
    }

    /// One bad entry must not hide the others, but a list of nothing else is nonsense.
    fn sound_ones(entries: impl Iterator<Item = Option<Self>>) -> Result<Vec<Self>, String> {
        let entries: Vec<_> = entries.collect();
        match entries.len() {
            count if count > MAX_MEMBERS => Err(format!("it lists over {MAX_MEMBERS} instances")),
            1.. if entries.iter().all(Option::is_none) => {
                Err("no instance that it lists is usable".to_owned())
            }
            _ => Ok(entries.into_iter().flatten().collect()),
        }
    }
}

/// What one look at a source found.
struct Look<T> {
    found: Vec<T>,
    /// Until the next look.
    rest: Duration,
    /// Handed to the next look, by a source that can wait for a change.
    cursor: u64,
}

impl<T> Look<T> {
    fn again_in(rest: Duration, found: Vec<T>) -> Self {
        Self {
            found,
            rest,
            cursor: 0,
        }
    }
}

/// The errors are shown and logged, so they must hold neither credentials nor text from an answer.
#[async_trait]
trait Source: Send + Sync {
    /// The instances of a service that are fit to be called.
    async fn members(&self, service: &str, cursor: u64) -> Result<Look<Member>, String>;

    /// Whether a restart may leave it empty until the instances have registered again.
    fn may_forget(&self) -> bool {
        true
    }

    async fn names(&self, _cursor: u64) -> Result<Look<String>, String> {
        Err("it cannot list its services".to_owned())
    }
}

pub struct Registry {
    pub kind: &'static str,
    fingerprint: u64,
    source: Box<dyn Source>,
    dialer: Arc<Dialer>,
}

impl Registry {
    /// The one that is running already, if its settings have not changed.
    fn with<T: Hash, S: Source + 'static>(
        kind: &'static str,
        dialer: &Arc<Dialer>,
        settings: T,
        make: impl FnOnce(T) -> S,
    ) -> Arc<Self> {
        let identity = (kind, &settings, &dialer.resolver, dialer.tls.fingerprint);
        let fingerprint = ahash::RandomState::with_seed(1).hash_one(identity);
        let make = || Self {
            kind,
            fingerprint,
            source: Box::new(make(settings)),
            dialer: dialer.clone(),
        };
        dialer
            .instances
            .registries
            .get_or_insert_with(fingerprint, make)
    }

    pub fn feed(self: &Arc<Self>, service: &str, is_tls: bool) -> Arc<Feed> {
        let identity = (self.fingerprint, service.to_owned(), is_tls);
        self.dialer
            .instances
            .feeds
            .get_or_insert_with(identity, || Feed::new(self.clone(), service, is_tls))
    }
}

/// The addresses of a name, or its SRV records.
pub fn in_dns(dialer: &Arc<Dialer>, address: &Address, is_srv: bool) -> Arc<Registry> {
    let kind = if is_srv { "srv" } else { "dns" };
    let resolver = dialer.resolver.clone();
    Registry::with(kind, dialer, address.clone(), |address| {
        dns::Dns::new(address, is_srv, resolver)
    })
}

/// The registry that Spring's keys name. `cloud` is `spring.cloud`.
pub fn read_registry(
    root: &Section,
    cloud: &Section,
    dialer: &Arc<Dialer>,
) -> Option<Arc<Registry>> {
    if !cloud.section("discovery").or("enabled", true) {
        return None;
    }
    let named = [
        nacos::read(&cloud.section("nacos"), dialer),
        consul::read(&cloud.section("consul"), dialer),
        eureka::read(&root.section("eureka").lenient(), dialer),
    ];
    let mut named = named.into_iter().flatten();
    let first = named.next()?;
    if let Some(second) = named.next() {
        let switches =
            "`spring.cloud.nacos.discovery`, `spring.cloud.consul.discovery` or `eureka.client`";
        cloud
            .error(
                first.kind,
                format!(
                    "there are keys for two registries, {} and {}",
                    first.kind, second.kind
                ),
            )
            .hint(format!("set `enabled: false` under {switches}"));
    }
    Some(first)
}

/// Spring files leave keys blank that they do not use.
fn filled(section: &Section, key: &str) -> Option<String> {
    section
        .optional::<String>(key)
        .filter(|text| !text.trim().is_empty())
}
