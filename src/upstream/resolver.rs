//! Looks names up in DNS, and says how long each answer holds.

use std::net::{IpAddr, SocketAddr};
use std::time::{Duration, Instant};

use hickory_resolver::config::{NameServerConfig, ResolveHosts, ResolverConfig};
use hickory_resolver::net::NetError;
use hickory_resolver::net::runtime::TokioRuntimeProvider;
use hickory_resolver::proto::op::Query;
use hickory_resolver::proto::rr::rdata::SRV;
use hickory_resolver::proto::rr::{Name, RData, RecordType};
use hickory_resolver::{Hosts, TokioResolver};

use crate::config::{FromText, Section};

const TIMEOUT: Duration = Duration::from_secs(2);
const SHORTEST_TTL: Duration = Duration::from_secs(1);
const LONGEST_TTL: Duration = Duration::from_mins(1);
/// The system's resolver does not tell how long an answer holds.
const SYSTEM_TTL: Duration = Duration::from_secs(10);

/// Records and their time to live, or why there are none.
pub type Answer<T> = Result<(Vec<T>, Duration), NoAnswer>;

pub enum NoAnswer {
    /// DNS says that there is none.
    NoRecords,
    Failed(String),
}

impl std::fmt::Display for NoAnswer {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.write_str(if let Self::Failed(why) = self { why } else { "DNS has no such record" })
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
        text.trim().parse().or_else(|_| IpAddr::parse(text).map(|ip| SocketAddr::new(ip, 53))).map(Self)
    }
}

impl Resolver {
    pub fn read(httpclient: &Section) -> Self {
        Self(httpclient.or("name-servers", Vec::new()))
    }

    /// A and AAAA records, in order, so IPv4 comes first. A type whose lookup fails keeps those that it has in `last`.
    pub async fn addresses(&self, name: &str, last: &[IpAddr]) -> Answer<IpAddr> {
        let (mut addresses, ttl) = if name.parse::<IpAddr>().is_ok() || is_in_hosts_file(name) {
            ask_system(name).await?
        } else {
            match self.addresses_in_dns(name, last).await {
                // The system may know names that DNS does not.
                Err(error) if self.0.is_empty() => ask_system(name).await.map_err(|_| error)?,
                answer => answer?,
            }
        };
        addresses.sort_unstable();
        addresses.dedup();
        Ok((addresses, ttl))
    }

    async fn addresses_in_dns(&self, name: &str, last: &[IpAddr]) -> Answer<IpAddr> {
        let of_type = |kind| self.records(name, kind, RData::ip_addr);
        let (v4, v6) = tokio::join!(of_type(RecordType::A), of_type(RecordType::AAAA));
        let (mut addresses, mut ttls, mut failure) = (Vec::new(), Vec::new(), None);
        for (answer, is_v4) in [(v4, true), (v6, false)] {
            match answer {
                Ok((found, ttl)) => {
                    addresses.extend(found);
                    ttls.push(ttl);
                }
                Err(NoAnswer::NoRecords) => {}
                Err(error) => {
                    addresses.extend(last.iter().filter(|ip| ip.is_ipv4() == is_v4));
                    failure = Some(error);
                }
            }
        }
        match (ttls.into_iter().min(), failure) {
            (None, Some(failure)) if addresses.len() == last.len() => Err(failure),
            _ if addresses.is_empty() => Err(NoAnswer::NoRecords),
            (ttl, _) => Ok((addresses, ttl.unwrap_or(SHORTEST_TTL))),
        }
    }

    pub async fn services(&self, name: &str) -> Answer<SRV> {
        self.records(
            name,
            RecordType::SRV,
            |data| if let RData::SRV(record) = data { Some(record.clone()) } else { None },
        )
        .await
    }

    async fn records<T>(&self, name: &str, kind: RecordType, read: fn(&RData) -> Option<T>) -> Answer<T> {
        let found = in_time(async { self.client()?.lookup(name, kind).await }).await?;
        some(found.answers().iter().filter_map(|record| read(&record.data)).collect(), ttl(found.valid_until()))
    }

    /// Each lookup has its own, so that nothing is cached and a change to the system's settings is followed.
    fn client(&self) -> Result<TokioResolver, NetError> {
        let server = |&NameServer(address): &NameServer| {
            let mut server = NameServerConfig::udp_and_tcp(address.ip());
            server.connections.iter_mut().for_each(|connection| connection.port = address.port());
            server
        };
        let mut builder = if self.0.is_empty() {
            TokioResolver::builder_tokio()?
        } else {
            let config = ResolverConfig::from_name_servers(self.0.iter().map(server).collect());
            TokioResolver::builder_with_config(config, TokioRuntimeProvider::default())
        };
        let options = builder.options_mut();
        (options.use_hosts_file, options.timeout) = (ResolveHosts::Never, TIMEOUT / 2);
        builder.build()
    }
}

fn ttl(valid_until: Instant) -> Duration {
    valid_until.saturating_duration_since(Instant::now()).clamp(SHORTEST_TTL, LONGEST_TTL)
}

fn some<T>(records: Vec<T>, ttl: Duration) -> Answer<T> {
    if records.is_empty() { Err(NoAnswer::NoRecords) } else { Ok((records, ttl)) }
}

async fn in_time<T>(lookup: impl Future<Output = Result<T, NetError>>) -> Result<T, NoAnswer> {
    let late = |_| NoAnswer::Failed("DNS did not answer in time".to_owned());
    let answer = tokio::time::timeout(TIMEOUT, lookup).await.map_err(late)?;
    answer.map_err(
        |error| if error.is_no_records_found() { NoAnswer::NoRecords } else { NoAnswer::Failed(error.to_string()) },
    )
}

fn is_in_hosts_file(name: &str) -> bool {
    let (Ok(hosts), Ok(name)) = (Hosts::from_system(), Name::from_ascii(name)) else { return false };
    [RecordType::A, RecordType::AAAA]
        .into_iter()
        .any(|kind| hosts.lookup_static_host(&Query::query(name.clone(), kind)).is_some())
}

async fn ask_system(name: &str) -> Answer<IpAddr> {
    let found = in_time(async { Ok(tokio::net::lookup_host((name, 0)).await?) }).await?;
    some(found.map(|address| address.ip()).collect(), SYSTEM_TTL)
}
