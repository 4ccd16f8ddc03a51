//! The `redis` section, which Spring files have under `spring.data.redis` or `spring.redis`.

use std::num::NonZeroU16;
use std::time::Duration;

use redis::{ConnectionAddr, IntoConnectionInfo};

use crate::config::{FromText, Secret, Section, choice};
use crate::message::headers::split_port;

#[derive(Clone, PartialEq)]
pub struct RedisSettings {
    pub(super) topology: Topology,
    pub(super) nodes: Vec<Node>,
    pub(super) login: Login,
    pub(super) database: u32,
    pub(super) tls: Option<Tls>,
    pub(super) connect_timeout: Duration,
    /// One address leads to several shards, so a script may touch one key only.
    pub(super) sharded: bool,
    pub timeout: Duration,
    pub on_failure: OnFailure,
    pub key_prefix: String,
}

#[derive(Clone, PartialEq)]
pub(super) enum Topology {
    Single,
    Sentinel { master: String, login: Login },
    Cluster,
}

#[derive(Clone, PartialEq)]
pub(super) struct Node(pub String, pub u16);

#[derive(Clone, PartialEq)]
pub(super) struct Login {
    pub username: Option<String>,
    pub password: Option<Secret>,
}

/// PEM, read at load.
#[derive(Clone, Default, PartialEq)]
pub(super) struct Tls {
    pub authority: Option<Vec<u8>>,
    pub certificate_and_key: Option<(Vec<u8>, Vec<u8>)>,
}

#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum OnFailure {
    Local,
    Allow,
    Deny,
}

impl FromText for OnFailure {
    const EXPECTED: &str = "local, allow or deny";

    fn parse(text: &str) -> Result<Self, Option<String>> {
        choice(
            text,
            &[
                ("local", Self::Local),
                ("allow", Self::Allow),
                ("deny", Self::Deny),
            ],
        )
    }
}

impl Node {
    /// Where a redirection leads. An address with no host is on that of the node that named it.
    pub fn redirected(from: &Self, address: &str) -> Option<Self> {
        let (host, port) = address.rsplit_once(':')?;
        let host = if host.is_empty() {
            &from.0
        } else {
            host.trim_matches(['[', ']'])
        };
        Some(Self(host.to_owned(), port.parse().ok()?))
    }
}

impl FromText for Node {
    const EXPECTED: &str = "host:port";

    fn parse(text: &str) -> Result<Self, Option<String>> {
        let (host, port) = split_port(text.trim());
        Ok(Self(
            host.trim_matches(['[', ']']).to_owned(),
            port.and_then(|port| port.parse().ok()).ok_or(None)?,
        ))
    }
}

impl std::fmt::Display for Node {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "{}:{}", self.0, self.1)
    }
}

impl Login {
    fn read(section: &Section) -> Self {
        Self {
            username: section
                .optional::<String>("username")
                .filter(|name| !name.is_empty()),
            password: section
                .optional::<Secret>("password")
                .filter(|password| !password.0.is_empty()),
        }
    }
}

impl RedisSettings {
    /// `None` when the file has no Redis.
    pub fn read(root: &Section) -> Option<Self> {
        let spring = root.section("spring").lenient();
        let redis = root.section("redis").over(
            spring
                .section("data")
                .section("redis")
                .over(spring.section("redis")),
        );
        let sentinel = redis.section("sentinel");
        let cluster = redis.section("cluster");
        let single = Node(
            redis.or("host", "localhost".to_owned()),
            redis.optional("port").map_or(6379, NonZeroU16::get),
        );
        if single.0.contains('/') || single.0.matches(':').count() == 1 {
            redis
                .error("host", "`host` must be a host alone")
                .hint("put the port in `port`, or use `url`");
        }
        let (topology, nodes) = if sentinel.is_present() {
            let master = sentinel.required("master").unwrap_or_default();
            (
                Topology::Sentinel {
                    master,
                    login: Login::read(&sentinel),
                },
                sentinel.required("nodes"),
            )
        } else if cluster.is_present() {
            (Topology::Cluster, cluster.required("nodes"))
        } else {
            (Topology::Single, Some(vec![single]))
        };
        let mut settings = Self {
            topology,
            nodes: nodes.unwrap_or_default(),
            login: Login::read(&redis),
            database: redis.or("database", 0),
            tls: Tls::read(&redis),
            connect_timeout: redis.or("connect-timeout", Duration::from_secs(2)),
            sharded: redis.or("sharded", false),
            timeout: redis.or("timeout", Duration::from_millis(250)),
            on_failure: redis.or("on-failure", OnFailure::Local),
            key_prefix: redis.or("key-prefix", "tidegate".to_owned()),
        };
        if redis
            .optional::<Secret>("url")
            .is_some_and(|url| settings.take_url(&url.0).is_none())
        {
            redis.error(
                "url",
                "`url` must look like redis://user:password@host:6379/0, or rediss:// for TLS",
            );
        }
        let prefix = &settings.key_prefix;
        for (is_wrong, key, rule) in [
            (
                sentinel.is_present() && cluster.is_present(),
                "cluster",
                "cannot be set together with `sentinel`",
            ),
            (
                cluster.is_present() && settings.database != 0,
                "database",
                "must be 0 on a cluster",
            ),
            (
                prefix.is_empty() || prefix.contains(['{', '}']),
                "key-prefix",
                "must be text with no braces",
            ),
            (settings.timeout.is_zero(), "timeout", "must be above zero"),
            (
                settings.connect_timeout.is_zero(),
                "connect-timeout",
                "must be above zero",
            ),
        ] {
            if is_wrong {
                redis.error(key, format!("`{key}` {rule}"));
            }
        }
        redis.is_present().then_some(settings)
    }

    /// What the URL states wins over the other keys, as in Spring.
    fn take_url(&mut self, url: &str) -> Option<()> {
        let info = url.trim().into_connection_info().ok()?;
        let node = match info.addr() {
            ConnectionAddr::Tcp(host, port) => Node(host.clone(), *port),
            ConnectionAddr::TcpTls { host, port, .. } => {
                self.tls.get_or_insert_default();
                Node(host.clone(), *port)
            }
            _ => return None,
        };
        if self.topology == Topology::Single {
            self.nodes = vec![node];
        }
        let stated = info.redis_settings();
        self.login.username = stated
            .username()
            .map(str::to_owned)
            .or(self.login.username.take());
        self.login.password = stated
            .password()
            .map(|password| Secret(password.to_owned()))
            .or(self.login.password.take());
        self.database = u32::try_from(stated.db())
            .ok()
            .filter(|&database| database != 0)
            .unwrap_or(self.database);
        Some(())
    }

    /// Equal for settings that lead to the same keys. The nodes of a Cluster and the sentinels may come and go.
    pub fn identity(&self) -> String {
        let place = match &self.topology {
            Topology::Single => self.place(),
            Topology::Sentinel { master, .. } => format!("sentinel {master}"),
            Topology::Cluster => "cluster".to_owned(),
        };
        format!("{place} {} {}", self.database, self.key_prefix)
    }

    /// Where Redis is, with no secret in it.
    pub fn place(&self) -> String {
        self.nodes
            .iter()
            .map(Node::to_string)
            .collect::<Vec<_>>()
            .join(", ")
    }
}

impl Tls {
    fn read(redis: &Section) -> Option<Self> {
        // Spring Boot 2 has `ssl: true`.
        if redis.is_text("ssl") {
            return redis.or("ssl", false).then(Self::default);
        }
        let ssl = redis.section("ssl");
        let authority = ssl.file("trust-certificate");
        let certificate = ssl.file("certificate");
        let key = ssl.file("private-key");
        if ssl.has("certificate") != ssl.has("private-key") {
            ssl.error("certificate", "`certificate` and `private-key` go together");
        }
        ssl.or("enabled", ssl.is_present()).then_some(Self {
            authority,
            certificate_and_key: certificate.zip(key),
        })
    }
}
