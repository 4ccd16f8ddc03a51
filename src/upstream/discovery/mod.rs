//! Finding instances in DNS and in registries. Each is a [`Provider`], which a [`Feed`] follows in the background.

mod consul;
mod dns;
mod eureka;
mod feed;
mod listing;
mod nacos;

use std::collections::BTreeMap;
use std::hash::Hash;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use async_trait::async_trait;

pub use self::feed::{Feed, Follower};
pub use self::listing::Listing;
use super::address::Address;
use super::call::Dialer;
use crate::config::Section;
use crate::message::Principal;
use crate::retained::Retained;

const MAX_MEMBERS: usize = 10_000;
const MAX_WEIGHT: f64 = 65_535.0;
const RETRY_INTERVAL: Duration = Duration::from_secs(2);

pub type Metadata = BTreeMap<String, String>;

/// Registries write metadata as strings, but let other values and `null` through.
fn read_metadata(map: Option<serde_json::Map<String, serde_json::Value>>) -> Metadata {
    let text = |value| Principal::text_of(&value).into_owned();
    map.into_iter()
        .flatten()
        .filter(|(_, value)| !value.is_null())
        .map(|(name, value)| (name, text(value)))
        .collect()
}

/// An instance as the file or a provider describes it.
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

    pub fn valid_weight(weight: f64) -> Option<f64> {
        (0.0..=MAX_WEIGHT).contains(&weight).then_some(weight)
    }

    pub fn metadata_of(members: &[Self]) -> Vec<Metadata> {
        members
            .iter()
            .map(|member| member.metadata.clone())
            .collect()
    }

    /// One from a registry where Spring's clients mark TLS with `secure=true`.
    fn registered(host: &str, port: u16, weight: f64, metadata: Metadata) -> Option<Self> {
        let is_tls = metadata
            .get("secure")
            .is_some_and(|secure| secure == "true");
        let address = Address::new(host, port, is_tls)?;
        Some(Self {
            address,
            weight: Self::valid_weight(weight)?,
            priority: 0,
            metadata,
        })
    }

    /// One bad entry must not hide the others, but a list of nothing else is nonsense.
    fn keep_valid(entries: impl Iterator<Item = Option<Self>>) -> Result<Vec<Self>, String> {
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

/// What one poll of a provider found.
struct Snapshot<T> {
    found: Vec<T>,
    /// Until the next poll.
    delay: Duration,
    /// Handed to the next poll, by a provider that can wait for a change.
    cursor: u64,
}

impl<T> Snapshot<T> {
    fn valid_for(delay: Duration, found: Vec<T>) -> Self {
        Self {
            found,
            delay,
            cursor: 0,
        }
    }
}

/// The errors are shown and logged, so they must hold neither credentials nor text from an answer.
#[async_trait]
trait Provider: Send + Sync {
    /// The instances of a service that are fit to be called.
    async fn members(&self, service: &str, cursor: u64) -> Result<Snapshot<Member>, String>;

    /// Whether a restart may leave it empty until the instances have registered again.
    fn may_forget(&self) -> bool {
        true
    }

    /// Why an empty list from it may not be the truth.
    fn hint_when_empty(&self) -> Option<&'static str> {
        None
    }

    async fn names(&self, _cursor: u64) -> Result<Snapshot<String>, String> {
        Err("it cannot list its services".to_owned())
    }
}

/// The part of discovery that outlives a reload. Each key starts with the fingerprint of a registry's settings.
#[derive(Default)]
pub struct DiscoveryState {
    registries: Retained<u64, Registry>,
    listings: Retained<u64, Listing>,
    /// By service, and by whether it is called over TLS.
    feeds: Retained<(u64, String, bool), Feed>,
    changes: AtomicU64,
}

impl DiscoveryState {
    /// Rises whenever discovery finds something new.
    pub fn changes(&self) -> u64 {
        self.changes.load(Ordering::Acquire)
    }

    fn note_change(&self) {
        self.changes.fetch_add(1, Ordering::Release);
    }
}

/// A provider with its settings.
pub struct Registry {
    /// `dns`, `srv`, `nacos`, `eureka` or `consul`.
    pub kind: &'static str,
    fingerprint: u64,
    provider: Box<dyn Provider>,
    dialer: Arc<Dialer>,
    state: Arc<DiscoveryState>,
}

impl Registry {
    pub fn feed(self: &Arc<Self>, service: &str, is_tls: bool) -> Arc<Feed> {
        let key = (self.fingerprint, service.to_owned(), is_tls);
        self.state
            .feeds
            .get_or_insert_with(key, || Feed::new(self.clone(), service, is_tls))
    }
}

/// Makes the registries of one file.
pub struct Discovery {
    pub dialer: Arc<Dialer>,
    pub state: Arc<DiscoveryState>,
}

impl Discovery {
    /// The registry that is running already, if its settings have not changed.
    fn registry<S: Hash, P: Provider + 'static>(
        &self,
        kind: &'static str,
        settings: S,
        make_provider: impl FnOnce(S) -> P,
    ) -> Arc<Registry> {
        let dialer = &self.dialer;
        let identity = (kind, &settings, &dialer.resolver, dialer.tls.fingerprint);
        let fingerprint = ahash::RandomState::with_seed(1).hash_one(identity);
        let make = || Registry {
            kind,
            fingerprint,
            provider: Box::new(make_provider(settings)),
            dialer: dialer.clone(),
            state: self.state.clone(),
        };
        self.state.registries.get_or_insert_with(fingerprint, make)
    }

    /// The addresses of a name, or its SRV records.
    pub fn in_dns(&self, address: &Address, is_srv: bool) -> Arc<Registry> {
        let kind = if is_srv { "srv" } else { "dns" };
        let resolver = self.dialer.resolver.clone();
        self.registry(kind, address.clone(), |address| {
            dns::Dns::new(address, is_srv, resolver)
        })
    }

    /// The registry that Spring's keys name. `cloud` is `spring.cloud`.
    pub fn read_registry(&self, root: &Section, cloud: &Section) -> Option<Arc<Registry>> {
        if !cloud.section("discovery").or("enabled", true) {
            return None;
        }
        let named = [
            nacos::read(&cloud.section("nacos"), self),
            consul::read(&cloud.section("consul"), self),
            eureka::read(&root.section("eureka").lenient(), self),
        ];
        let mut named = named.into_iter().flatten();
        let first = named.next()?;
        if let Some(second) = named.next() {
            let switches = "`spring.cloud.nacos.discovery`, `spring.cloud.consul.discovery` or `eureka.client`";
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
}
