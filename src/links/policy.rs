//! The `shortlinks` section, as far as a reload can change it.

use std::net::{IpAddr, SocketAddr};
use std::num::NonZeroU32;
use std::sync::{Arc, OnceLock};

use compact_str::CompactString;
use http::HeaderValue;
use jiff::tz::TimeZone;
use url::{Host, Url};

use super::codes::{self, CodeStyle};
use crate::config::{FromText, Section, WebUrl};
use crate::message::headers;
use crate::store::Link;

pub struct Policy {
    base_url: Option<Url>,
    pub(super) mounts: Vec<Mount>,
    local_address: Arc<OnceLock<SocketAddr>>,
    pub(super) domains: Domains,
    pub(super) allowed: Option<Domains>,
    pub(super) blocked: Domains,
    pub(super) codes: CodeStyle,
    pub(super) timezone: TimeZone,
    pub(super) check_url: Option<Url>,
    pub(super) review: bool,
    pub(super) not_found_url: Option<HeaderValue>,
    pub(super) interstitial: Option<String>,
    pub(super) logs_clicks: bool,
    pub(super) click_days: u32,
    /// How long counts stay by day.
    pub(super) daily_days: u32,
}

/// Where a redirect route takes its codes.
pub struct Mount {
    pub host: Option<String>,
    /// What comes before the code, such as `/s/`.
    pub prefix: String,
    /// Its pattern ends in `{*code}` or `**`.
    pub takes_slashes: bool,
}

/// Names in lower case and in their `xn--` form.
#[derive(Default)]
pub struct Domains(ahash::AHashSet<CompactString>);

pub struct DomainName(pub CompactString);

impl FromText for DomainName {
    const EXPECTED: &str = "a domain such as example.com";

    fn parse(text: &str) -> Result<Self, Option<String>> {
        let host = Host::parse(
            text.trim()
                .trim_start_matches(['*', '.'])
                .trim_end_matches('.'),
        )
        .map_err(|_| None)?;
        Ok(Self(host.to_string().into()))
    }
}

impl Domains {
    fn read(section: &Section, key: &str) -> Option<Self> {
        Some(Self(
            section
                .optional::<Vec<DomainName>>(key)?
                .into_iter()
                .map(|name| name.0)
                .collect(),
        ))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn get(&self, name: &str) -> Option<&CompactString> {
        self.0.get(name)
    }

    /// Whether `host` is one of them, or under one.
    pub fn covers(&self, host: &str) -> bool {
        std::iter::successors(Some(host), |name| Some(name.split_once('.')?.1))
            .any(|name| self.0.contains(name))
    }
}

impl Policy {
    /// The names that short links are served under with TLS, in no order.
    pub fn secure_domains(&self) -> impl Iterator<Item = &str> {
        let base = self.base_url.as_ref().filter(|url| url.scheme() == "https");
        let further = self.domains.0.iter().map(CompactString::as_str);
        base.and_then(Url::domain).into_iter().chain(further)
    }

    pub fn read(
        section: &Section,
        mounts: Vec<Mount>,
        local_address: Arc<OnceLock<SocketAddr>>,
    ) -> Self {
        let url = |key| section.optional(key).map(|WebUrl(url)| url);
        let click_log = section.section("click-log");
        let template = section
            .file("interstitial-template")
            .map(|bytes| encoding_rs::UTF_8.decode(&bytes).0.into_owned());
        if template
            .as_ref()
            .is_some_and(|template| !template.contains("{{url}}"))
        {
            section.error(
                "interstitial-template",
                "the template has no `{{url}}`, so its page would lead nowhere",
            );
        }
        let policy = Self {
            base_url: url("base-url").map(|mut base| {
                base.set_path(&format!("{}/", base.path().trim_end_matches('/')));
                base
            }),
            mounts,
            local_address,
            domains: Domains::read(section, "domains").unwrap_or_default(),
            allowed: Domains::read(section, "allowed-domains")
                .filter(|allowed| !allowed.is_empty()),
            blocked: Domains::read(section, "blocked-domains").unwrap_or_default(),
            codes: section.or("codes", CodeStyle::Sequence),
            timezone: section.or("timezone", TimeZone::UTC),
            check_url: url("check-url"),
            review: section.or("review", false),
            not_found_url: url("not-found-url").map(|url| headers::text_value(url.as_str())),
            interstitial: template,
            logs_clicks: click_log.or("enabled", click_log.has("days")),
            click_days: click_log.optional("days").map_or(30, NonZeroU32::get),
            daily_days: section
                .optional("daily-counts-days")
                .map_or(400, NonZeroU32::get),
        };
        if policy
            .base_url
            .as_ref()
            .is_some_and(|base| base.query().or(base.fragment()).is_some())
        {
            section.error("base-url", "`base-url` must have no query or fragment");
        }
        if let Some(mount) = policy.mounts.first().filter(|_| !section.has("base-url")) {
            let guess = mount
                .host
                .as_ref()
                .map_or("this machine's own address".to_owned(), |host| {
                    format!("https://{host}")
                });
            let mut warning = section.report().warning(
                section.line_of("base-url"),
                format!("short URLs will start with {guess}"),
            );
            warning.hint(format!(
                "say where visitors reach them: `shortlinks: {{base-url: https://s.example.com{}}}`",
                mount.prefix
            ));
        }
        policy
    }

    /// Such as `Pacific/Auckland`, or else the offset.
    pub fn timezone_name(&self) -> String {
        let offset = || self.timezone.to_offset(jiff::Timestamp::now());
        let name = self.timezone.iana_name();
        name.map_or_else(|| format!("UTC{}", offset()), str::to_owned)
    }

    pub fn serves_redirects(&self) -> bool {
        !self.mounts.is_empty()
    }

    /// What a short URL on `domain` starts with.
    pub fn base(&self, domain: &str) -> String {
        let mount = self
            .mounts
            .iter()
            .find(|mount| mount.host.as_deref() == Some(domain));
        let default = self.mounts.iter().find(|mount| {
            mount
                .host
                .as_ref()
                .is_none_or(|host| self.domains.get(host).is_none())
        });
        let prefix = default.map_or("/s/", |mount| &mount.prefix);
        if !domain.is_empty() {
            let scheme = self.base_url.as_ref().map_or("https", Url::scheme);
            let default_path = self.base_url.as_ref().map_or(prefix, Url::path);
            let path = mount.map_or(default_path, |mount| &mount.prefix);
            return format!("{scheme}://{domain}{path}");
        }
        if let Some(base) = &self.base_url {
            return base.to_string();
        }
        if let Some(host) = default.and_then(|mount| mount.host.as_ref()) {
            return format!("https://{host}{prefix}");
        }
        match self.local_address.get() {
            Some(address) if address.ip().is_unspecified() => {
                format!("http://localhost:{}{prefix}", address.port())
            }
            Some(address) => format!("http://{address}{prefix}"),
            None => format!("http://localhost:8080{prefix}"),
        }
    }

    pub fn short_url(&self, link: &Link) -> String {
        self.base(&link.domain) + &codes::in_url(&link.shown_code())
    }

    /// What follows the longest prefix that codes have on this gateway, if the path has one.
    pub(super) fn after_mount<'a>(&self, path: &'a str) -> Option<&'a str> {
        let prefixes = self.mounts.iter().map(|mount| mount.prefix.as_str());
        prefixes
            .chain(self.base_url.as_ref().map(Url::path))
            .filter_map(|prefix| path.strip_prefix(prefix))
            .min_by_key(|rest| rest.len())
    }

    /// `false` for a code with slashes, while no redirect route takes such.
    pub(super) fn can_route(&self, link: &Link) -> bool {
        let has_slash = link.code.contains('%') && link.shown_code().contains('/');
        !has_slash || self.mounts.iter().any(|mount| mount.takes_slashes)
    }

    /// The stored name of a short domain. `None` if it is not one of ours.
    pub fn domain(&self, given: &str) -> Option<CompactString> {
        if given.is_empty() {
            return Some(CompactString::default());
        }
        let name = DomainName::parse(given).ok()?.0;
        let is_default =
            || Url::parse(&self.base("")).is_ok_and(|base| base.host_str() == Some(&name));
        self.domains
            .get(&name)
            .cloned()
            .or_else(|| is_default().then(CompactString::default))
    }

    /// Every base under which a link of ours can be reached.
    pub(super) fn own_bases(&self) -> Vec<Url> {
        let named = self
            .domains
            .0
            .iter()
            .map(CompactString::as_str)
            .chain([""])
            .map(|domain| self.base(domain));
        let local = self
            .local_address
            .get()
            .map(|address| format!("http://localhost:{}/s/", address.port()));
        let hosts = self
            .mounts
            .iter()
            .filter_map(|mount| Some(format!("https://{}{}", mount.host.as_ref()?, mount.prefix)));
        let bases: Vec<Url> = named
            .chain(local)
            .chain(hosts)
            .filter_map(|base| base.parse().ok())
            .collect();
        let on_any_host = || self.mounts.iter().filter(|mount| mount.host.is_none());
        let with_prefixes = bases
            .iter()
            .flat_map(|base| on_any_host().filter_map(|mount| base.join(&mount.prefix).ok()));
        with_prefixes.chain(bases.iter().cloned()).collect()
    }
}

pub fn is_loopback(url: &Url) -> bool {
    if let Some(ip) = address_of(url) {
        return ip.is_loopback() || ip.is_unspecified();
    }
    let name = url.host_str().unwrap_or_default().trim_end_matches('.');
    name.rsplit('.').next() == Some("localhost")
}

pub fn address_of(url: &Url) -> Option<IpAddr> {
    match url.host()? {
        Host::Domain(_) => None,
        Host::Ipv4(ip) => Some(ip.into()),
        Host::Ipv6(ip) => Some(ip.to_canonical()),
    }
}
