//! Timed bans. Each node holds them all, so checking one costs no call.

use std::net::IpAddr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use arc_swap::ArcSwap;
use compact_str::{CompactString, ToCompactString};
use ipnet::IpNet;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::message::{Key, KeySpec, Principal, parse_network};
use crate::telemetry::metrics::BANS;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Ban {
    #[schema(value_type = String)]
    pub key: Key,
    /// The one limiter that enforces it. With none, a network or a principal is banned everywhere, and any other key by all limiters.
    #[schema(value_type = Option<String>)]
    pub limiter: Option<CompactString>,
    /// A time that has passed lifts the ban.
    pub until: Timestamp,
    pub reason: String,
}

#[derive(Default)]
pub struct Bans {
    all: papaya::HashMap<(Key, Option<CompactString>), Ban, ahash::RandomState>,
    /// Spares requests the look-up while nobody is banned.
    has_any: AtomicBool,
    /// The sizes of the banned networks, so that an address is looked up once for each.
    prefixes: ArcSwap<Vec<Prefix>>,
}

#[derive(Clone, Copy, PartialEq)]
struct Prefix {
    is_ipv4: bool,
    length: u8,
}

impl Bans {
    pub const MAX: usize = 100_000;

    /// The key of a ban on `text`: a network, a key as it is shown, or the value of a header, query or cookie.
    pub fn key_for(text: &str) -> Key {
        if let Ok(ip) = text.parse::<IpAddr>() {
            KeySpec::of_address(ip)
        } else if let Some(network) = parse_network(text) {
            network_key(network)
        } else {
            KeySpec::shown(text)
        }
    }

    pub fn is_full(&self) -> bool {
        self.all.len() >= Self::MAX
    }

    pub(crate) fn apply(&self, ban: Ban) {
        let id = (ban.key.clone(), ban.limiter.clone());
        if ban.until <= Timestamp::now() {
            self.all.pin().remove(&id);
            return;
        }
        if ban.limiter.is_none()
            && let Some(network) = parse_network(&ban.key)
        {
            let prefix = Prefix {
                is_ipv4: network.addr().is_ipv4(),
                length: network.prefix_len(),
            };
            self.prefixes.rcu(|known| {
                let mut prefixes = known.to_vec();
                if !prefixes.contains(&prefix) {
                    prefixes.push(prefix);
                }
                prefixes
            });
        }
        self.all.pin().insert(id, ban);
        self.has_any.store(true, Ordering::SeqCst);
    }

    pub(crate) fn sweep(&self) {
        let now = Timestamp::now();
        self.all.pin().retain(|_, ban| ban.until > now);
        self.has_any.store(!self.all.is_empty(), Ordering::SeqCst);
        // One may have been added between the count and the store.
        self.has_any
            .fetch_or(!self.all.is_empty(), Ordering::SeqCst);
        BANS.set(self.all.len() as i64);
    }

    /// The first to end is first.
    pub fn list_where(&self, is_wanted: impl Fn(&Ban) -> bool) -> Vec<Ban> {
        let now = Timestamp::now();
        let mut bans: Vec<_> = self
            .all
            .pin()
            .values()
            .filter(|ban| ban.until > now && is_wanted(ban))
            .cloned()
            .collect();
        bans.sort_by(|a, b| (a.until, &a.key, &a.limiter).cmp(&(b.until, &b.key, &b.limiter)));
        bans
    }

    /// The one that `ban` would replace.
    pub fn standing(&self, ban: &Ban) -> Option<Ban> {
        let id = (ban.key.clone(), ban.limiter.clone());
        self.all.pin().get(&id).cloned()
    }

    /// How much longer the address is banned for.
    pub fn of_address(&self, ip: IpAddr) -> Option<Duration> {
        if !self.has_any.load(Ordering::Relaxed) {
            return None;
        }
        let prefixes = self.prefixes.load();
        let networks = prefixes
            .iter()
            .filter(|prefix| prefix.is_ipv4 == ip.is_ipv4())
            .filter_map(|prefix| IpNet::new(ip, prefix.length).ok());
        networks
            .filter_map(|network| self.time_left(network_key(network), None))
            .max()
    }

    /// How much longer a limiter's key is banned for.
    pub fn of_key(&self, key: &Key, limiter: &CompactString) -> Option<Duration> {
        if !self.has_any.load(Ordering::Relaxed) {
            return None;
        }
        let time_left = |key: &str| {
            let by_this_limiter = self.time_left(key.into(), Some(limiter.clone()));
            by_this_limiter.max(self.time_left(key.into(), None))
        };
        if !key.contains(',') {
            return time_left(key);
        }
        // A ban on a client holds whatever else the limiter combines it with.
        let own_parts = key.split(',').filter(|part| !KeySpec::is_everyones(part));
        own_parts.chain([key.as_str()]).filter_map(time_left).max()
    }

    /// How much longer the principal is banned from every route for.
    pub fn of_principal(&self, principal: &Principal) -> Option<Duration> {
        if !self.has_any.load(Ordering::Relaxed) {
            return None;
        }
        self.time_left(KeySpec::of_principal(&principal.name)?, None)
    }

    fn time_left(&self, key: Key, limiter: Option<CompactString>) -> Option<Duration> {
        let until = self.all.pin().get(&(key, limiter))?.until;
        Duration::try_from(until.duration_since(Timestamp::now())).ok()
    }
}

fn network_key(network: IpNet) -> Key {
    match network.trunc() {
        IpNet::V4(single) if single.prefix_len() == 32 => single.addr().to_compact_string(),
        network => network.to_compact_string(),
    }
}
