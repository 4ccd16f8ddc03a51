//! The HTTP clients. The sources of one server share one, and so its login.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::time::Duration;

use crate::config::{self, Section};
use crate::retained::Retained;
use crate::upstream::registry_api::{
    ApiClient, ConsulClient, ConsulSettings, NacosClient, NacosSettings, Server,
};
use crate::upstream::{Dialer, HostTable, Outbound};

/// As in Spring. It leaves a start the time to try a second server.
const NACOS_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Default)]
pub struct Clients {
    pub hosts: Arc<HostTable>,
    nacos: Retained<u64, NacosClient>,
    consul: Retained<u64, ConsulClient>,
    config_server: Retained<u64, ApiClient>,
}

pub struct SharedClient<C> {
    pub client: Arc<C>,
    /// A hash of all its settings.
    pub key: u64,
    /// Their URLs, with no credentials.
    pub servers: String,
}

impl Clients {
    pub fn nacos(&self, settings: NacosSettings, root: &Section) -> SharedClient<NacosClient> {
        let make = |dialer: &_| {
            let mut client = NacosClient::new(settings.clone(), dialer);
            client.api.response_timeout = NACOS_TIMEOUT;
            client
        };
        self.share(&self.nacos, &settings.servers, &settings, root, make)
    }

    pub fn consul(&self, settings: ConsulSettings, root: &Section) -> SharedClient<ConsulClient> {
        let make = |dialer: &_| ConsulClient::new(settings.clone(), dialer);
        let servers = std::slice::from_ref(&settings.server);
        self.share(&self.consul, servers, &settings, root, make)
    }

    pub fn config_server(
        &self,
        servers: Vec<Server>,
        settings: &impl Hash,
        root: &Section,
    ) -> SharedClient<ApiClient> {
        let make = |dialer: &_| ApiClient::new(servers.clone(), dialer);
        self.share(&self.config_server, &servers, settings, root, make)
    }

    fn share<C>(
        &self,
        known: &Retained<u64, C>,
        servers: &[Server],
        settings: &impl Hash,
        root: &Section,
        make: impl FnOnce(&Arc<Dialer>) -> C,
    ) -> SharedClient<C> {
        let dialer = Arc::new(self.dialer(root));
        let mut hasher = DefaultHasher::new();
        (servers, settings, dialer.tls.fingerprint).hash(&mut hasher);
        let key = hasher.finish();
        let urls: Vec<_> = servers
            .iter()
            .map(|server| format!("{}{}", server.address, server.path))
            .collect();
        SharedClient {
            client: known.get_or_insert_with(key, || make(&dialer)),
            key,
            servers: urls.join(","),
        }
    }

    /// It trusts the certificates, and asks the name servers, that the local files give the upstreams.
    fn dialer(&self, root: &Section) -> Dialer {
        let gateway = config::gateway_section(root).lenient();
        let httpclient = root
            .section("httpclient")
            .over(gateway.section("httpclient"));
        Dialer::read(
            &httpclient,
            &gateway,
            self.hosts.clone(),
            Outbound::default(),
        )
    }
}
