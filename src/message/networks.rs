//! Sets of IP networks.

use std::net::IpAddr;

use ipnet::IpNet;

/// Merged and sorted, so that a long list costs a binary search.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Networks(Vec<IpNet>);

impl Networks {
    pub fn new(networks: Vec<IpNet>) -> Self {
        let mut merged = IpNet::aggregate(&networks);
        merged.sort_by_key(IpNet::network);
        Self(merged)
    }

    pub fn contains(&self, ip: IpAddr) -> bool {
        let started = self.0.partition_point(|network| network.network() <= ip);
        self.0[..started]
            .last()
            .is_some_and(|network| network.contains(&ip))
    }
}

/// Reads a CIDR or a single address.
pub fn parse_network(text: &str) -> Option<IpNet> {
    let single = || {
        text.parse::<IpAddr>()
            .ok()
            .map(|ip| IpNet::from(ip.to_canonical()))
    };
    text.parse::<IpNet>()
        .ok()
        .map(|network| network.trunc())
        .or_else(single)
}

/// Whether the address cannot be reached from the internet.
pub fn is_private(ip: IpAddr) -> bool {
    match ip {
        IpAddr::V4(ip) => ip.is_private() || ip.is_loopback() || ip.is_link_local(),
        IpAddr::V6(ip) => ip.is_unique_local() || ip.is_loopback() || ip.is_unicast_link_local(),
    }
}
