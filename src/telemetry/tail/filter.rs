//! Which requests a watcher wants to see.

use std::ops::RangeInclusive;

use ipnet::IpNet;

use crate::message::parse_network;
use crate::telemetry::Line;

/// A request must meet all of its conditions.
#[derive(Default, PartialEq)]
pub struct RequestFilter {
    pub route: Option<String>,
    /// Any of them will do. With none, every status does.
    pub statuses: Vec<RangeInclusive<u16>>,
    pub client: Option<ClientFilter>,
    /// The `HOST:PORT` of any of the request's attempts.
    pub upstream: Option<String>,
    pub path_prefix: Option<String>,
}

#[derive(PartialEq)]
pub enum ClientFilter {
    Network(IpNet),
    Principal(String),
}

impl ClientFilter {
    /// `None` for a mistyped IPv4 address or network, which as a name would quietly match nothing.
    pub fn parse(text: &str) -> Option<Self> {
        if let Some(network) = parse_network(text) {
            return Some(Self::Network(network));
        }
        let is_of_address = |letter: char| letter.is_ascii_digit() || "./:*, ".contains(letter);
        let looks_like_address = text.matches('.').count() >= 2 && text.chars().all(is_of_address);
        (!looks_like_address).then(|| Self::Principal(text.to_owned()))
    }
}

/// Reads a list such as `429, 5xx`.
pub fn parse_statuses(text: &str) -> Option<Vec<RangeInclusive<u16>>> {
    let parse = |piece: &str| {
        let piece = piece.trim().to_ascii_lowercase();
        let (first, width) = match piece.strip_suffix("xx") {
            Some(class) => (class.parse::<u16>().ok()?.checked_mul(100)?, 99),
            None => (piece.parse().ok()?, 0),
        };
        (100..1000).contains(&first).then(|| first..=first + width)
    };
    text.split(',').map(parse).collect()
}

/// The `HOST:PORT` of an instance, however it was written.
pub fn host_and_port(instance: &str) -> &str {
    let instance = instance.trim();
    let rest = instance
        .split_once("://")
        .map_or(instance, |(_, rest)| rest);
    rest.trim_end_matches('/')
}

impl RequestFilter {
    pub fn matches(&self, line: &Line) -> bool {
        let is_client = |client: &ClientFilter| match client {
            ClientFilter::Network(network) => network.contains(&line.client),
            ClientFilter::Principal(name) => line.principal.as_deref() == Some(name),
        };
        let was_called = |wanted: &str| line.upstreams().any(|uri| host_and_port(uri) == wanted);
        let has_status = |range: &RangeInclusive<u16>| range.contains(&line.status);
        let is_under = |prefix: &str| line.path.starts_with(prefix);
        (self.route.is_none() || self.route.as_deref() == line.route.as_deref())
            && (self.statuses.is_empty() || self.statuses.iter().any(has_status))
            && self.client.as_ref().is_none_or(is_client)
            && self.upstream.as_deref().is_none_or(was_called)
            && self.path_prefix.as_deref().is_none_or(is_under)
    }
}
