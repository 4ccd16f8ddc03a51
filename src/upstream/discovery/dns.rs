//! DNS as a provider: each address of a name, or each of its SRV records, is an instance.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use async_trait::async_trait;
use hickory_resolver::proto::rr::rdata::SRV;

use super::{Member, Provider, RETRY_INTERVAL, Snapshot};
use crate::upstream::address::Address;
use crate::upstream::dns::{Lookup, LookupError, LookupResult, Resolver};

/// RFC 2782 gives a weight of 0 a very small chance, where others have more.
const WEIGHT_OF_ZERO: f64 = 0.01;
/// A name is taken to be gone once DNS has said so this many times in a row.
const MISSES_TO_BE_GONE: u64 = 3;

pub struct Dns {
    address: Address,
    is_srv: bool,
    lookup: Lookup,
    misses: AtomicU64,
}

impl Dns {
    pub fn new(address: Address, is_srv: bool, resolver: Resolver) -> Self {
        Self {
            address,
            is_srv,
            lookup: Lookup::new(resolver),
            misses: AtomicU64::new(0),
        }
    }

    /// Takes "no such record" for an empty list only once it has been repeated.
    fn confirm<T>(&self, answer: LookupResult<T>) -> Result<(Vec<T>, Duration), String> {
        if !matches!(answer, Err(LookupError::NoRecords)) {
            self.misses.store(0, Relaxed);
        } else if self.misses.fetch_add(1, Relaxed) + 1 >= MISSES_TO_BE_GONE {
            return Ok((Vec::new(), RETRY_INTERVAL));
        }
        answer.map_err(|error| error.to_string())
    }
}

#[async_trait]
impl Provider for Dns {
    fn may_forget(&self) -> bool {
        false
    }

    async fn members(&self, name: &str, _: u64) -> Result<Snapshot<Member>, String> {
        if !self.is_srv {
            let (ips, ttl) = self.confirm(self.lookup.addresses(name).await)?;
            let member = |ip| {
                Member::at(Address {
                    chosen_ip: Some(ip),
                    ..self.address.clone()
                })
            };
            return Ok(Snapshot::valid_for(
                ttl,
                ips.into_iter().map(member).collect(),
            ));
        }
        let (records, ttl) = self.confirm(self.lookup.services(name).await)?;
        let member = |record: &SRV| {
            let has_weights = records
                .iter()
                .any(|other| other.priority == record.priority && other.weight > 0);
            let address = Address::new(
                record.target.to_ascii().trim_end_matches('.'),
                record.port,
                self.address.is_tls,
            )?;
            let address = Address {
                is_absolute: true,
                ..address
            };
            let weight = if has_weights {
                f64::from(record.weight).max(WEIGHT_OF_ZERO)
            } else {
                1.0
            };
            Some(Member {
                weight,
                priority: record.priority,
                ..Member::at(address)
            })
        };
        // A target of `.` says that the service is not offered.
        let offered = records.iter().filter(|record| !record.target.is_root());
        let members = Member::keep_valid(offered.map(member))?;
        Ok(Snapshot::valid_for(ttl, members))
    }
}
