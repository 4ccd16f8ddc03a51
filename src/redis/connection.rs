//! Opens a connection to one Redis server.

use redis::aio::MultiplexedConnection;
use redis::io::tcp::TcpSettings;
use redis::sentinel::{SentinelClientBuilder, SentinelServerType};
use redis::{
    AsyncConnectionConfig, Client, ClientTlsConfig, ConnectionAddr, IntoConnectionInfo,
    RedisConnectionInfo, RedisResult, TlsCertificates, TlsMode,
};

use super::RedisSettings;
use super::settings::{Login, Node, Topology};

/// Clones share one socket, so concurrent calls are pipelined.
pub type Connection = MultiplexedConnection;

pub async fn open(client: &Client) -> RedisResult<Connection> {
    // The deadlines are our own.
    let config = AsyncConnectionConfig::new()
        .set_connection_timeout(None)
        .set_response_timeout(None);
    client
        .get_multiplexed_async_connection_with_config(&config)
        .await
}

impl RedisSettings {
    pub(super) fn client_of(&self, node: &Node) -> RedisResult<Client> {
        self.client_at(self.address_of(node))
    }

    /// The one server of the settings, or the master that Sentinel names.
    pub(super) async fn find_master(&self, attempt: u64) -> RedisResult<Client> {
        let mut addresses: Vec<_> = self
            .nodes
            .iter()
            .map(|node| self.address_of(node))
            .collect();
        let Topology::Sentinel { master, login } = &self.topology else {
            let address = addresses.pop();
            return self.client_at(address.ok_or_else(|| std::io::Error::other("no address"))?);
        };
        // A frozen first sentinel would use up every attempt.
        addresses.rotate_left(attempt as usize % self.nodes.len().max(1));
        let mut sentinel =
            SentinelClientBuilder::new(addresses, master, SentinelServerType::Master)?;
        sentinel = login.apply(
            sentinel,
            |builder, name| builder.set_client_to_sentinel_username(name),
            |builder, password| builder.set_client_to_sentinel_password(password),
        );
        sentinel = self.login.apply(
            sentinel,
            |builder, name| builder.set_client_to_redis_username(name),
            |builder, password| builder.set_client_to_redis_password(password),
        );
        if let Some(certificates) = self.certificates() {
            sentinel = sentinel
                .set_client_to_sentinel_tls_mode(TlsMode::Secure)
                .set_client_to_sentinel_certificates(certificates.clone())
                .set_client_to_redis_tls_mode(TlsMode::Secure)
                .set_client_to_redis_certificates(certificates);
        }
        let found = sentinel.build()?.async_get_client().await?;
        self.client_at(found.get_connection_info().addr().clone())
    }

    fn client_at(&self, address: ConnectionAddr) -> RedisResult<Client> {
        let login = self.login.apply(
            RedisConnectionInfo::default()
                .set_db(self.database.into())
                .set_skip_set_lib_name(),
            |login, name| login.set_username(name),
            |login, password| login.set_password(password),
        );
        let tcp = TcpSettings::default().set_nodelay(true);
        let info = address
            .into_connection_info()?
            .set_redis_settings(login)
            .set_tcp_settings(tcp);
        match self.certificates() {
            Some(certificates) => Client::build_with_tls(info, certificates),
            None => Client::open(info),
        }
    }

    fn address_of(&self, Node(host, port): &Node) -> ConnectionAddr {
        match self.tls {
            Some(_) => ConnectionAddr::TcpTls {
                host: host.clone(),
                port: *port,
                insecure: false,
                tls_params: None,
            },
            None => ConnectionAddr::Tcp(host.clone(), *port),
        }
    }

    fn certificates(&self) -> Option<TlsCertificates> {
        let tls = self.tls.clone()?;
        let client_tls = tls
            .certificate_and_key
            .map(|(client_cert, client_key)| ClientTlsConfig {
                client_cert,
                client_key,
            });
        Some(TlsCertificates {
            root_cert: tls.authority,
            client_tls,
        })
    }
}

impl Login {
    fn apply<T>(
        &self,
        mut target: T,
        with_username: fn(T, &str) -> T,
        with_password: fn(T, &str) -> T,
    ) -> T {
        if let Some(name) = &self.username {
            target = with_username(target, name);
        }
        if let Some(password) = &self.password {
            target = with_password(target, &password.0);
        }
        target
    }
}
