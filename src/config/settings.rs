//! The `server` and `admin` sections.

use std::net::{IpAddr, SocketAddr};
use std::num::{NonZeroU16, NonZeroUsize};
use std::sync::Arc;
use std::time::Duration;

use http::HeaderName;
use log::LevelFilter;

use super::{FromText, Secret, Section, Size, WholeMatch, spring};
use crate::message::error_format::ErrorFormat;
use crate::message::{Networks, RegexBudget};

pub struct Settings {
    pub listen: ListenSettings,
    pub requests: RequestSettings,
    pub admin: AdminSettings,
    pub access_log_file: Option<std::path::PathBuf>,
}

/// What is fixed once the gateway has started.
#[derive(Clone, Debug, PartialEq)]
pub struct ListenSettings {
    /// The first of `server.address`.
    pub address: SocketAddr,
    pub other_addresses: Vec<IpAddr>,
    /// Connections from trusted proxies begin with a PROXY header.
    pub takes_proxy_header: bool,
    /// A client that closes its sending side is still answered.
    pub allows_half_close: bool,
    pub max_buffer_memory: Option<usize>,
    pub is_tls: bool,
    /// A second port, without TLS.
    pub plain_port: Option<u16>,
    pub takes_http2: bool,
    pub workers: Option<NonZeroUsize>,
    pub max_connections: Option<NonZeroUsize>,
    pub max_head_size: usize,
    pub header_timeout: Duration,
    pub idle_timeout: Duration,
    pub stall_timeout: Duration,
    pub shutdown_delay: Duration,
    pub drain_timeout: Duration,
}

/// What a reload can change.
pub struct RequestSettings {
    trusted_proxies: Networks,
    /// Spring's way to name them.
    trusted_pattern: Option<WholeMatch>,
    pub client_id_header: Option<HeaderName>,
    pub https_redirect: HttpsRedirect,
    pub rate_limit_headers: LimitHeaders,
    pub access_log: Option<LogFormat>,
    pub log_level: LevelFilter,
    /// For requests whose route has none of its own.
    pub error_format: Option<Arc<ErrorFormat>>,
}

/// Which headers tell a client of its limit.
#[derive(Clone, Copy, PartialEq)]
pub enum LimitHeaders {
    Off,
    /// `RateLimit` and `RateLimit-Policy`.
    Ietf,
    /// `X-RateLimit-Limit`, `-Remaining` and `-Reset`.
    Legacy,
    Both,
}

impl LimitHeaders {
    const NAMES: [(&str, Self); 4] = [
        ("true", Self::Ietf),
        ("false", Self::Off),
        ("legacy", Self::Legacy),
        ("both", Self::Both),
    ];
}

impl FromText for LimitHeaders {
    const EXPECTED: &str = "true, false, legacy or both";

    fn parse(text: &str) -> Result<Self, Option<String>> {
        match bool::parse(text) {
            Ok(true) => Ok(Self::Ietf),
            Ok(false) => Ok(Self::Off),
            Err(_) => super::choice(text, &Self::NAMES),
        }
    }

    fn to_text(&self) -> Option<String> {
        super::choice_name(self, &Self::NAMES)
    }
}

/// Where a request that came without TLS is sent.
#[derive(Clone, Copy, PartialEq)]
pub enum HttpsRedirect {
    Off,
    ToOwnPort,
    /// The port that clients reach ours by.
    ToPort(u16),
}

impl FromText for HttpsRedirect {
    const EXPECTED: &str = "true, false, or the port that clients use for TLS";

    fn parse(text: &str) -> Result<Self, Option<String>> {
        match bool::parse(text) {
            Ok(true) => Ok(Self::ToOwnPort),
            Ok(false) => Ok(Self::Off),
            Err(_) => NonZeroU16::parse(text).map(|port| Self::ToPort(port.get())),
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum LogFormat {
    Json,
    Combined,
}

impl FromText for LogFormat {
    const EXPECTED: &str = "json or combined";

    fn parse(text: &str) -> Result<Self, Option<String>> {
        super::choice(text, &[("json", Self::Json), ("combined", Self::Combined)])
    }
}

impl FromText for LevelFilter {
    const EXPECTED: &str = "error, warn, info or debug";

    fn parse(text: &str) -> Result<Self, Option<String>> {
        let levels = [
            ("error", Self::Error),
            ("warn", Self::Warn),
            ("info", Self::Info),
            ("debug", Self::Debug),
        ];
        super::choice(text, &levels)
    }

    fn to_text(&self) -> Option<String> {
        Some(self.as_str().to_ascii_lowercase())
    }
}

#[derive(Clone, PartialEq)]
pub struct AdminSettings {
    pub address: SocketAddr,
    pub token: Option<Secret>,
    pub probe_port: Option<u16>,
}

/// Spring Boot's keys that tune its own web server and mean nothing here.
const SPRING_SERVER_KEYS: [&str; 8] = [
    "netty",
    "shutdown",
    "error",
    "reactive",
    "servlet",
    "tomcat",
    "undertow",
    "forward-headers-strategy",
];

impl Settings {
    /// The keys of `server` that others read must have been asked for already.
    pub fn read(root: &Section, server: &Section, gateway: &Section) -> Self {
        let access_log = root.section("access-log");
        let mut log = root.section("log");
        // A Spring application may keep keys of its own there.
        if root.has("spring") {
            log = log.lenient();
        }
        let in_kubernetes = std::env::var_os("KUBERNETES_SERVICE_HOST").is_some();
        let timeout = |key, seconds| {
            let timeout = server.or(key, Duration::from_secs(seconds));
            if timeout.is_zero() {
                server.error(key, format!("`{key}` must be above zero"));
            }
            timeout
        };
        let ssl = server.section("ssl").lenient();
        let addresses: Vec<IpAddr> = server.or("address", vec![[0; 4].into()]);
        if addresses.is_empty() {
            server
                .error("address", "`address` is empty")
                .hint("remove it to listen on 0.0.0.0");
        }
        let listen = ListenSettings {
            address: SocketAddr::new(
                addresses.first().copied().unwrap_or([0; 4].into()),
                server.or("port", 8080),
            ),
            other_addresses: addresses.into_iter().skip(1).collect(),
            takes_proxy_header: server.or("proxy-protocol", false),
            allows_half_close: server.or("ignore-client-abort", false),
            max_buffer_memory: server
                .optional("max-buffer-memory")
                .map(|Size(bytes)| bytes),
            is_tls: ssl.or("enabled", ssl.is_present()),
            plain_port: server.optional("plain-port"),
            takes_http2: server.section("http2").or("enabled", true),
            workers: server.optional("workers"),
            max_connections: server.optional("max-connections"),
            max_head_size: server.or("max-http-request-header-size", Size(32 << 10)).0,
            header_timeout: timeout("header-timeout", 10),
            idle_timeout: timeout("idle-timeout", 75),
            stall_timeout: timeout("stall-timeout", 60),
            shutdown_delay: server.or(
                "shutdown-delay",
                Duration::from_secs(if in_kubernetes { 5 } else { 0 }),
            ),
            drain_timeout: server.or("drain-timeout", Duration::from_secs(25)),
        };
        if !(1 << 10..=512 << 10).contains(&listen.max_head_size) {
            server.error(
                "max-http-request-header-size",
                "`max-http-request-header-size` must be from 1KB to 512KB",
            );
        }
        if listen
            .max_buffer_memory
            .is_some_and(|bytes| bytes < 1 << 20)
        {
            server.error(
                "max-buffer-memory",
                "`max-buffer-memory` must be at least 1MB",
            );
        }
        if listen.takes_proxy_header
            && !server.has("trusted-proxies")
            && !gateway.has("trusted-proxies")
        {
            server
                .error(
                    "proxy-protocol",
                    "only `trusted-proxies` may send a PROXY header, and there are none",
                )
                .hint("add the balancer's network, as in `trusted-proxies: [10.0.0.0/24]`");
        }
        let https_redirect = server.or("redirect-to-https", HttpsRedirect::Off);
        if https_redirect != HttpsRedirect::Off && (!listen.is_tls || listen.plain_port.is_none()) {
            server
                .error(
                    "redirect-to-https",
                    "`redirect-to-https` needs a port with TLS and one without",
                )
                .hint("set `server.ssl` and `server.plain-port`");
        }
        let requests = RequestSettings {
            https_redirect,
            error_format: super::read_error_format(&root.section("errors")),
            trusted_proxies: server.or("trusted-proxies", Networks::default()),
            trusted_pattern: gateway.optional("trusted-proxies"),
            client_id_header: server.optional("client-id-header"),
            rate_limit_headers: server.or("rate-limit-headers", LimitHeaders::Ietf),
            log_level: log.or("level", LevelFilter::Info),
            access_log: access_log
                .or("enabled", true)
                .then_some(access_log.or("format", LogFormat::Json)),
        };
        if spring::is_mvc(root) && spring::base_path(root).is_some() {
            server.section("servlet").lenient();
        }
        for (key, line) in server.unasked() {
            if SPRING_SERVER_KEYS
                .iter()
                .any(|known| super::same_name(known, key))
            {
                root.report().warning(
                    line,
                    format!("`server.{key}` is for Spring's web server and is not used"),
                );
            } else {
                server.reject(key, line);
            }
        }
        let access_log_file = access_log.optional::<String>("file").map(Into::into);
        Self {
            listen,
            requests,
            admin: AdminSettings::read(root),
            access_log_file,
        }
    }
}

impl RequestSettings {
    pub fn trusts(&self, proxy: IpAddr) -> bool {
        // A pattern that gives up trusts nobody.
        let is_named = |pattern: &WholeMatch| {
            pattern.is_match(
                &compact_str::format_compact!("{proxy}"),
                &RegexBudget::default(),
            ) == Ok(true)
        };
        self.trusted_proxies.contains(proxy) || self.trusted_pattern.as_ref().is_some_and(is_named)
    }
}

impl AdminSettings {
    pub fn read(root: &Section) -> Self {
        let admin = root.section("admin");
        // A token that is blank or not set would open the admin port to anyone, so one is generated in its place.
        let is_usable = |node: &&super::Node| {
            node.text()
                .is_none_or(|text| text.unset.is_empty() && !text.value.trim().is_empty())
        };
        admin.section("tokens").lenient();
        let written = admin.node("token");
        if written.is_some() && written.filter(is_usable).is_none() {
            root.report().warning(
                admin.line_of("token"),
                "`admin.token` has no value, so the one in data/admin-token is used",
            );
        }
        Self {
            address: SocketAddr::new(
                admin.or("address", IpAddr::from([127, 0, 0, 1])),
                admin.or("port", 8081),
            ),
            token: written
                .filter(is_usable)
                .and_then(|node| admin.convert("token", node)),
            probe_port: admin.optional("probe-port"),
        }
    }
}
