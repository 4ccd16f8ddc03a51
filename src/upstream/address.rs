//! Where a backend is.

use std::net::{IpAddr, SocketAddr};

use url::{Host, Url};

use crate::config::FromText;
use crate::message::{PathAndQuery, path};

/// The host and port of a URI. Its path and query do not count, as in Spring.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Address {
    pub(super) host: Host,
    pub(super) port: u16,
    pub is_tls: bool,
    /// One of the name's addresses, where each of them is an instance.
    pub(super) chosen_ip: Option<IpAddr>,
    /// The name came from DNS, so the search list does not apply to it.
    pub(super) is_absolute: bool,
}

impl FromText for Address {
    const EXPECTED: &str = "a URI such as http://10.0.0.5:8080";
    const IS_SECRET: bool = true;

    fn parse(text: &str) -> Result<Self, Option<String>> {
        if !text.contains("://") {
            return Err(Some("start it with `http://`".to_owned()));
        }
        let url = Url::parse(text.trim()).map_err(|error| Some(error.to_string()))?;
        if !matches!(url.scheme(), "http" | "https" | "ws" | "wss") {
            return Err(Some(format!(
                "`{}://` upstreams are not supported",
                url.scheme()
            )));
        }
        if !url.username().is_empty() || url.password().is_some() {
            return Err(Some(
                "send credentials with `SetRequestHeader=Authorization, ...`".to_owned(),
            ));
        }
        Ok(Self {
            is_tls: matches!(url.scheme(), "https" | "wss"),
            host: url.host().ok_or(None)?.to_owned(),
            port: url.port_or_known_default().ok_or(None)?,
            chosen_ip: None,
            is_absolute: false,
        })
    }
}

impl Address {
    /// `None` unless `host` is a name or an IP address and nothing more.
    pub(super) fn new(host: &str, port: u16, is_tls: bool) -> Option<Self> {
        let host = host
            .parse()
            .map(Host::Ipv6)
            .or_else(|_| Host::parse(host))
            .ok()?;
        (port != 0).then_some(Self {
            host,
            port,
            is_tls,
            chosen_ip: None,
            is_absolute: false,
        })
    }

    /// Where to connect, if that takes no lookup.
    pub(super) fn ip(&self) -> Option<IpAddr> {
        match self.host {
            Host::Domain(_) => self.chosen_ip,
            Host::Ipv4(ip) => Some(ip.into()),
            Host::Ipv6(ip) => Some(ip.into()),
        }
    }

    /// As in a `Host` header.
    pub fn authority(&self) -> String {
        let default_port = if self.is_tls { 443 } else { 80 };
        if self.port == default_port {
            self.host.to_string()
        } else {
            format!("{}:{}", self.host, self.port)
        }
    }
}

impl std::fmt::Display for Address {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        let scheme = if self.is_tls { "https" } else { "http" };
        match self.chosen_ip {
            Some(ip) => write!(out, "{scheme}://{}", SocketAddr::new(ip, self.port)),
            None => write!(out, "{scheme}://{}:{}", self.host, self.port),
        }
    }
}

/// A whole URL.
pub struct Endpoint {
    pub address: Address,
    pub target: PathAndQuery,
}

impl FromText for Endpoint {
    const EXPECTED: &str = "a URL such as https://auth.example.com/check";
    const IS_SECRET: bool = true;

    fn parse(text: &str) -> Result<Self, Option<String>> {
        let address = Address::parse(text)?;
        let uri = text.trim().parse::<http::Uri>().map_err(|_| None)?;
        let target = target_of(&uri).ok_or(None)?;
        Ok(Self { address, target })
    }
}

/// The path and query of a URL. `None` if the path has a `.` or `..` in it.
pub fn target_of(uri: &http::Uri) -> Option<PathAndQuery> {
    if path::has_dot_segment(uri.path()) {
        return None;
    }
    path::with_query(uri.path(), uri.query()).parse().ok()
}
