//! One connection type for every topology.

use std::sync::Arc;
use std::time::{Duration, Instant};

use redis::aio::{ConnectionLike, MultiplexedConnection};
use redis::cluster::ClusterClient;
use redis::cluster_async::ClusterConnection;
use redis::io::tcp::TcpSettings;
use redis::sentinel::{SentinelClientBuilder, SentinelServerType};
use redis::{
    AsyncConnectionConfig, Client, ClientTlsConfig, Cmd, ConnectionAddr, ConnectionInfo, FromRedisValue,
    IntoConnectionInfo, Pipeline, RedisConnectionInfo, RedisFuture, RedisResult, TlsCertificates, TlsMode, Value,
};

use super::settings::{Login, Node, Topology};
use super::{Redis, RedisSettings};

/// Redis or a firewall may have closed a connection that has been idle for longer.
const LONGEST_IDLE: Duration = Duration::from_secs(20);

/// Clones share one socket, so concurrent calls are pipelined.
#[derive(Clone)]
pub enum Connection {
    Single(MultiplexedConnection),
    Cluster(ClusterConnection),
}

/// One task's connection, made again after each outage.
pub struct Link {
    pub redis: Arc<Redis>,
    /// With the generation that it was made in, and when it was last used.
    open: Option<(Connection, u64, Instant)>,
}

impl Link {
    pub fn new(redis: Arc<Redis>) -> Self {
        Self { redis, open: None }
    }

    pub async fn connection(&mut self) -> Option<Connection> {
        let (generation, settings) = (self.redis.generation(), &self.redis.settings);
        let connection =
            match self.open.take().filter(|(_, made_in, used)| *made_in == generation && used.elapsed() < LONGEST_IDLE)
            {
                Some((connection, ..)) => connection,
                None => self.redis.within(settings.connect_timeout, Box::pin(connect(settings, generation))).await?,
            };
        self.open = Some((connection.clone(), generation, Instant::now()));
        Some(connection)
    }
}

/// A connection that many tasks share, for calls that are not a limiter's.
pub struct SharedLink {
    pub redis: Arc<Redis>,
    link: tokio::sync::Mutex<Link>,
}

impl SharedLink {
    pub fn new(redis: Arc<Redis>) -> Self {
        Self { link: Link::new(redis.clone()).into(), redis }
    }

    /// `None` while Redis is down.
    pub async fn connection(&self) -> Option<Connection> {
        let mut link = self.link.lock().await;
        if self.redis.is_up() { link.connection().await } else { None }
    }

    /// For what can be done without: a refusal, such as that of a full Redis, is no outage.
    pub async fn try_command<T: FromRedisValue>(&self, command: &Cmd) -> Option<T> {
        let mut connection = self.connection().await?;
        let call = async {
            let answer: RedisResult<Option<T>> = command.query_async(&mut connection).await;
            answer.or_else(|error| if error.is_io_error() { Err(error) } else { Ok(None) })
        };
        self.redis.call(call).await?
    }
}

async fn connect(settings: &RedisSettings, attempt: u64) -> RedisResult<Connection> {
    let tcp = TcpSettings::default().set_nodelay(true);
    let certificates = settings.tls.clone().map(|tls| TlsCertificates {
        root_cert: tls.authority,
        client_tls: tls
            .certificate_and_key
            .map(|(client_cert, client_key)| ClientTlsConfig { client_cert, client_key }),
    });
    let mut addresses: Vec<_> = settings.nodes.iter().map(|node| address(node, certificates.is_some())).collect();
    // A frozen first node would use up every attempt.
    addresses.rotate_left(attempt as usize % settings.nodes.len().max(1));
    let describe = |address: ConnectionAddr| -> RedisResult<ConnectionInfo> {
        let login = RedisConnectionInfo::default().set_db(settings.database.into()).set_skip_set_lib_name();
        let login =
            settings.login.apply(login, |login, name| login.set_username(name), |login, word| login.set_password(word));
        Ok(address.into_connection_info()?.set_redis_settings(login).set_tcp_settings(tcp.clone()))
    };
    let master = match &settings.topology {
        Topology::Single => addresses.pop().ok_or_else(|| std::io::Error::other("no address"))?,
        Topology::Sentinel { master, login } => {
            let sentinel = SentinelClientBuilder::new(addresses, master, SentinelServerType::Master)?;
            let sentinel = login.apply(
                sentinel,
                |builder, name| builder.set_client_to_sentinel_username(name),
                |builder, word| builder.set_client_to_sentinel_password(word),
            );
            let mut sentinel = settings.login.apply(
                sentinel,
                |builder, name| builder.set_client_to_redis_username(name),
                |builder, word| builder.set_client_to_redis_password(word),
            );
            if let Some(certificates) = &certificates {
                sentinel = sentinel
                    .set_client_to_sentinel_tls_mode(TlsMode::Secure)
                    .set_client_to_sentinel_certificates(certificates.clone())
                    .set_client_to_redis_tls_mode(TlsMode::Secure)
                    .set_client_to_redis_certificates(certificates.clone());
            }
            sentinel.build()?.async_get_client().await?.get_connection_info().addr().clone()
        }
        Topology::Cluster => {
            let mut cluster =
                ClusterClient::builder(addresses.into_iter().map(describe).collect::<RedisResult<Vec<_>>>()?)
                    .tcp_settings(tcp)
                    .connection_timeout(settings.connect_timeout / 2)
                    .retries(4)
                    .min_retry_wait(1)
                    .max_retry_wait(20);
            if let Some(certificates) = certificates {
                cluster = cluster.certs(certificates);
            }
            return cluster.build()?.get_async_connection().await.map(Connection::Cluster);
        }
    };
    let client = match certificates {
        Some(certificates) => Client::build_with_tls(describe(master)?, certificates)?,
        None => Client::open(describe(master)?)?,
    };
    // The deadlines are our own.
    let config = AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(None);
    client.get_multiplexed_async_connection_with_config(&config).await.map(Connection::Single)
}

fn address(Node(host, port): &Node, is_tls: bool) -> ConnectionAddr {
    match is_tls {
        true => ConnectionAddr::TcpTls { host: host.clone(), port: *port, insecure: false, tls_params: None },
        false => ConnectionAddr::Tcp(host.clone(), *port),
    }
}

impl Login {
    fn apply<T>(&self, target: T, with_username: fn(T, &str) -> T, with_password: fn(T, &str) -> T) -> T {
        let target = self.username.iter().fold(target, |target, name| with_username(target, name));
        self.password.iter().fold(target, |target, password| with_password(target, &password.0))
    }
}

impl Connection {
    pub fn is_cluster(&self) -> bool {
        matches!(self, Self::Cluster(_))
    }
}

impl ConnectionLike for Connection {
    fn req_packed_command<'a>(&'a mut self, command: &'a Cmd) -> RedisFuture<'a, Value> {
        match self {
            Self::Single(connection) => connection.req_packed_command(command),
            Self::Cluster(connection) => connection.req_packed_command(command),
        }
    }

    fn req_packed_commands<'a>(
        &'a mut self,
        commands: &'a Pipeline,
        offset: usize,
        count: usize,
    ) -> RedisFuture<'a, Vec<Value>> {
        match self {
            Self::Single(connection) => connection.req_packed_commands(commands, offset, count),
            Self::Cluster(connection) => connection.req_packed_commands(commands, offset, count),
        }
    }

    fn get_db(&self) -> i64 {
        if let Self::Single(connection) = self { connection.get_db() } else { 0 }
    }
}
