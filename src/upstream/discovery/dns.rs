//! DNS as a source: each address of a name, or each of its SRV records, is an instance.

use async_trait::async_trait;
use hickory_resolver::proto::rr::rdata::SRV;

use super::{Look, Member, Source};
use crate::upstream::Address;
use crate::upstream::resolver::Resolver;

/// RFC 2782 gives a weight of 0 a very small chance, where others have more.
const WEIGHT_OF_ZERO: f64 = 0.01;

pub struct Dns {
    pub address: Address,
    pub is_srv: bool,
    pub resolver: Resolver,
}

#[async_trait]
impl Source for Dns {
    async fn members(&self, name: &str, _: u64) -> Result<Look<Member>, String> {
        if !self.is_srv {
            let (ips, ttl) = self.resolver.addresses(name).await?;
            let member = |ip| Member::at(Address { chosen_ip: Some(ip), ..self.address.clone() });
            return Ok(Look::again_in(ttl, ips.into_iter().map(member).collect()));
        }
        let (records, ttl) = self.resolver.services(name).await?;
        let member = |record: &SRV| {
            let has_weights = records.iter().any(|other| other.priority == record.priority && other.weight > 0);
            let address =
                Address::new(record.target.to_ascii().trim_end_matches('.'), record.port, self.address.is_tls)?;
            let weight = if has_weights { f64::from(record.weight).max(WEIGHT_OF_ZERO) } else { 1.0 };
            Some(Member { weight, priority: record.priority, ..Member::at(address) })
        };
        // A target of `.` says that the service is not offered.
        Ok(Look::again_in(
            ttl,
            Member::sound_ones(records.iter().filter(|record| !record.target.is_root()).map(member))?,
        ))
    }
}
