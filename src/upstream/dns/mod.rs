//! Looks names up in DNS, and says how long each answer holds.
//!
//! A name is tried with each domain of the system's search list, as glibc does, and the first full name that has
//! records gives the whole answer. With `search svc.cluster.local` and `ndots:5`, `api.prod` is
//! `api.prod.svc.cluster.local.`, and the public `api.prod.` is not asked for.
//!
//! glibc has no memory, and after a failure goes on to the next full name. We go past the one that answered last only
//! when DNS says that it has no records, so a zone that fails for a while sends no traffic to a stranger.

mod search_list;

use std::net::{IpAddr, SocketAddr};
use std::time::{Duration, Instant};

use hickory_resolver::config::{NameServerConfig, ResolveHosts, ResolverConfig};
use hickory_resolver::net::runtime::TokioRuntimeProvider;
use hickory_resolver::net::{DnsError, NetError};
use hickory_resolver::proto::op::{Query, ResponseCode};
use hickory_resolver::proto::rr::rdata::SRV;
use hickory_resolver::proto::rr::{Name, RData, RecordType};
use hickory_resolver::system_conf::read_system_conf;
use hickory_resolver::{Hosts, TokioResolver};
use parking_lot::Mutex;

use self::search_list::SearchList;
use crate::config::{FromText, Section};

const TIMEOUT: Duration = Duration::from_secs(2);
const MIN_TTL: Duration = Duration::from_secs(1);
const MAX_TTL: Duration = Duration::from_mins(1);
/// The system's resolver does not tell how long an answer holds.
const SYSTEM_TTL: Duration = Duration::from_secs(10);

/// Records and their time to live, or why there are none.
pub type LookupResult<T> = Result<(Vec<T>, Duration), LookupError>;

pub enum LookupError {
    /// DNS says that there is none.
    NoRecords,
    /// SERVFAIL, which is about one zone.
    ServerFailure,
    Failed(String),
}

impl std::fmt::Display for LookupError {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.write_str(match self {
            Self::NoRecords => "DNS has no such record",
            Self::ServerFailure => "DNS answered SERVFAIL",
            Self::Failed(why) => why,
        })
    }
}

/// The name servers to ask. With none, the system's are.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Resolver(Vec<NameServer>);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct NameServer(SocketAddr);

impl FromText for NameServer {
    const EXPECTED: &str = "an address such as 10.0.0.2 or 127.0.0.1:8600";

    fn parse(text: &str) -> Result<Self, Option<String>> {
        text.trim()
            .parse()
            .or_else(|_| IpAddr::parse(text).map(|ip| SocketAddr::new(ip, 53)))
            .map(Self)
    }
}

impl Resolver {
    pub fn read(httpclient: &Section) -> Self {
        Self(httpclient.or("name-servers", Vec::new()))
    }

    /// A type whose lookup fails keeps the addresses that it has in `last`.
    async fn addresses(&self, name: Name, last: Vec<IpAddr>) -> LookupResult<IpAddr> {
        let of_type = |record_type| self.records(name.clone(), record_type, RData::ip_addr);
        let (v4, v6) = tokio::join!(of_type(RecordType::A), of_type(RecordType::AAAA));
        let mut addresses = Vec::new();
        let mut ttls = Vec::new();
        let mut failure = None;
        for (answer, is_v4) in [(v4, true), (v6, false)] {
            match answer {
                Ok((found, ttl)) => {
                    addresses.extend(found);
                    ttls.push(ttl);
                }
                Err(LookupError::NoRecords) => {}
                Err(error) => {
                    addresses.extend(last.iter().filter(|ip| ip.is_ipv4() == is_v4));
                    failure.get_or_insert(error);
                }
            }
        }
        match (ttls.into_iter().min(), failure) {
            (None, Some(failure)) if addresses.len() == last.len() => Err(failure),
            (ttl, _) => non_empty(addresses, ttl.unwrap_or(MIN_TTL)),
        }
    }

    /// As in glibc, a server is asked only when those before it have failed.
    async fn records<T>(
        &self,
        name: Name,
        record_type: RecordType,
        read: fn(&RData) -> Option<T>,
    ) -> LookupResult<T> {
        let servers = self.servers()?;
        let mut outcome = LookupError::NoRecords;
        for (number, server) in (1..).zip(&servers) {
            let timeout = if number == servers.len() {
                TIMEOUT
            } else {
                TIMEOUT / 2
            };
            let lookup = async {
                client(server.clone())?
                    .lookup(name.clone(), record_type)
                    .await
            };
            match with_timeout(timeout, lookup).await {
                Ok(found) => {
                    let records = found
                        .answers()
                        .iter()
                        .filter_map(|record| read(&record.data));
                    return non_empty(records.collect(), ttl(found.valid_until()));
                }
                Err(LookupError::NoRecords) => return Err(LookupError::NoRecords),
                Err(_) if matches!(outcome, LookupError::ServerFailure) => {}
                Err(failure) => outcome = failure,
            }
        }
        Err(outcome)
    }

    /// The system's are read each time, so that a change to them is followed.
    fn servers(&self) -> Result<Vec<NameServerConfig>, LookupError> {
        if self.0.is_empty() {
            let (config, _) =
                read_system_conf().map_err(|error| LookupError::Failed(error.to_string()))?;
            return Ok(config.name_servers().to_vec());
        }
        let server = |&NameServer(address): &NameServer| {
            let mut server = NameServerConfig::udp_and_tcp(address.ip());
            for connection in &mut server.connections {
                connection.port = address.port();
            }
            server
        };
        Ok(self.0.iter().map(server).collect())
    }
}

/// Each lookup has its own, so that nothing is cached.
fn client(server: NameServerConfig) -> Result<TokioResolver, NetError> {
    let config = ResolverConfig::from_name_servers(vec![server]);
    let mut builder = TokioResolver::builder_with_config(config, TokioRuntimeProvider::default());
    let options = builder.options_mut();
    options.use_hosts_file = ResolveHosts::Never;
    options.timeout = TIMEOUT / 2;
    builder.build()
}

/// Looks one name up, time after time.
pub struct Lookup {
    resolver: Resolver,
    last: Mutex<LastAnswer>,
}

#[derive(Clone, Default)]
struct LastAnswer {
    /// The full name that DNS had records for.
    name: Option<Name>,
    addresses: Vec<IpAddr>,
}

impl Lookup {
    pub fn new(resolver: Resolver) -> Self {
        Self {
            resolver,
            last: Mutex::default(),
        }
    }

    /// A and AAAA records, in order, so IPv4 comes first.
    pub async fn addresses(&self, name: &str) -> LookupResult<IpAddr> {
        let bare_name = name.trim_end_matches('.');
        let (mut addresses, ttl) = if name.parse::<IpAddr>().is_ok() || is_in_hosts_file(bare_name)
        {
            ask_system(bare_name).await?
        } else {
            match self.addresses_in_dns(name).await {
                Err(error) if self.may_ask_system(&error) => {
                    ask_system(name).await.map_err(|_| error)?
                }
                answer => answer?,
            }
        };
        addresses.sort_unstable();
        addresses.dedup();
        self.last.lock().addresses.clone_from(&addresses);
        Ok((addresses, ttl))
    }

    /// The system may know names that DNS does not. But it would go past a name whose zone is failing.
    fn may_ask_system(&self, error: &LookupError) -> bool {
        self.resolver.0.is_empty()
            && (matches!(error, LookupError::NoRecords) || self.last.lock().name.is_none())
    }

    async fn addresses_in_dns(&self, name: &str) -> LookupResult<IpAddr> {
        let last = self.last.lock().clone();
        let ask = |candidate: Name| {
            let is_last = last.name.as_ref() == Some(&candidate);
            let known = if is_last {
                last.addresses.clone()
            } else {
                Vec::new()
            };
            self.resolver.addresses(candidate, known)
        };
        self.search(name, ask).await
    }

    pub async fn services(&self, name: &str) -> LookupResult<SRV> {
        let read = |data: &RData| {
            if let RData::SRV(record) = data {
                Some(record.clone())
            } else {
                None
            }
        };
        self.search(name, |candidate| {
            self.resolver.records(candidate, RecordType::SRV, read)
        })
        .await
    }

    /// The records of the first full name that has any. If none has and a lookup failed, that is a failure.
    async fn search<T, F: Future<Output = LookupResult<T>>>(
        &self,
        name: &str,
        ask: impl Fn(Name) -> F,
    ) -> LookupResult<T> {
        let name =
            Name::from_ascii(name).map_err(|error| LookupError::Failed(error.to_string()))?;
        let last_name = self.last.lock().name.clone();
        let mut outcome = LookupError::NoRecords;
        let mut is_search_over = false;
        for candidate in SearchList::of_system().candidates(&name) {
            let is_last = last_name.as_ref() == Some(&candidate.name);
            if is_search_over && candidate.is_searched && !is_last {
                continue;
            }
            match ask(candidate.name.clone()).await {
                Ok(found) => {
                    self.last.lock().name = Some(candidate.name);
                    return Ok(found);
                }
                Err(LookupError::NoRecords) => {}
                Err(failure) if is_last => return Err(failure),
                Err(failure) => {
                    // As in glibc, a timeout or a refusal ends the list, and leaves only the name as it is.
                    is_search_over |=
                        candidate.is_searched && !matches!(failure, LookupError::ServerFailure);
                    outcome = failure;
                }
            }
        }
        Err(outcome)
    }
}

fn ttl(valid_until: Instant) -> Duration {
    valid_until
        .saturating_duration_since(Instant::now())
        .clamp(MIN_TTL, MAX_TTL)
}

fn non_empty<T>(records: Vec<T>, ttl: Duration) -> LookupResult<T> {
    if records.is_empty() {
        Err(LookupError::NoRecords)
    } else {
        Ok((records, ttl))
    }
}

async fn with_timeout<T>(
    timeout: Duration,
    lookup: impl Future<Output = Result<T, NetError>>,
) -> Result<T, LookupError> {
    let late = |_| LookupError::Failed("DNS did not answer in time".to_owned());
    let answer = tokio::time::timeout(timeout, lookup).await.map_err(late)?;
    answer.map_err(|error| match error {
        NetError::Dns(DnsError::ResponseCode(ResponseCode::ServFail)) => LookupError::ServerFailure,
        error if error.is_no_records_found() => LookupError::NoRecords,
        error => LookupError::Failed(error.to_string()),
    })
}

fn is_in_hosts_file(name: &str) -> bool {
    let (Ok(hosts), Ok(name)) = (Hosts::from_system(), Name::from_ascii(name)) else {
        return false;
    };
    [RecordType::A, RecordType::AAAA]
        .into_iter()
        .any(|record_type| {
            hosts
                .lookup_static_host(&Query::query(name.clone(), record_type))
                .is_some()
        })
}

async fn ask_system(name: &str) -> LookupResult<IpAddr> {
    let found = with_timeout(TIMEOUT, async {
        Ok(tokio::net::lookup_host((name, 0)).await?)
    })
    .await?;
    non_empty(found.map(|address| address.ip()).collect(), SYSTEM_TTL)
}
