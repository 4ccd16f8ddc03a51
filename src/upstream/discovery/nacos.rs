//! Nacos's healthy instances, polled over its HTTP API: version 1, or version 3 where that has gone.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::{Discovery, Member, Provider, Registry, Snapshot, read_metadata};
use crate::config::Section;
use crate::upstream::registry_api::{NacosClient, NacosPaths, NacosSettings, non_blank};

const INTERVAL: Duration = Duration::from_secs(2);
const PAGE_SIZE: usize = 500;
const MAX_PAGES: usize = 20;

const INSTANCES: NacosPaths = NacosPaths {
    v1: "/v1/ns/instance/list",
    v3: "/v3/client/ns/instance/list",
};
const SERVICES: NacosPaths = NacosPaths {
    v1: "/v1/ns/service/list",
    v3: "/v3/admin/ns/service/list",
};

/// `nacos` is `spring.cloud.nacos`.
pub fn read(nacos: &Section, discovery: &Discovery) -> Option<Arc<Registry>> {
    let own = nacos.section("discovery");
    if !(own.is_present() || nacos.has("server-addr")) || !own.or("enabled", true) {
        return None;
    }
    let client = NacosSettings::read(&own, nacos);
    let namespace = non_blank(&own, "namespace").unwrap_or_default();
    let group = non_blank(&own, "group").unwrap_or_else(|| "DEFAULT_GROUP".to_owned());
    let make = |(client, namespace, group)| Nacos {
        client: NacosClient::new(client, &discovery.dialer),
        namespace,
        group,
    };
    Some(discovery.registry("nacos", (client, namespace, group), make))
}

struct Nacos {
    client: NacosClient,
    namespace: String,
    group: String,
}

#[derive(Deserialize)]
struct Instances {
    #[serde(alias = "data")]
    hosts: Vec<Registration>,
}

#[derive(Deserialize)]
struct Registration {
    ip: String,
    port: i64,
    weight: Option<f64>,
    healthy: Option<bool>,
    enabled: Option<bool>,
    metadata: Option<Map<String, Value>>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Names {
    Version1 { doms: Vec<String> },
    Version3 { data: Page },
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Page {
    page_items: Vec<Named>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Named {
    name: String,
    group_name: String,
}

impl Nacos {
    async fn get<T: DeserializeOwned + Send + 'static>(
        &self,
        paths: NacosPaths,
        parameters: &[(&str, &str)],
    ) -> Result<T, String> {
        let mut all = vec![
            ("namespaceId", &*self.namespace),
            ("groupName", &*self.group),
        ];
        all.extend_from_slice(parameters);
        let response = self
            .client
            .get(paths, &all, NacosClient::lacks_endpoint)
            .await?;
        self.client.api.json(response).await
    }
}

#[async_trait]
impl Provider for Nacos {
    async fn members(&self, service: &str, _: u64) -> Result<Snapshot<Member>, String> {
        let parameters = [("serviceName", service), ("healthyOnly", "true")];
        let Instances { hosts } = self.get(INSTANCES, &parameters).await?;
        let fit = hosts
            .into_iter()
            .filter(|host| host.healthy != Some(false) && host.enabled != Some(false));
        let member = |host: Registration| {
            let port = host.port.try_into().ok()?;
            let weight = host.weight.unwrap_or(1.0);
            Member::registered(&host.ip, port, weight, read_metadata(host.metadata))
        };
        Ok(Snapshot::valid_for(
            INTERVAL,
            Member::keep_valid(fit.map(member))?,
        ))
    }

    async fn names(&self, _: u64) -> Result<Snapshot<String>, String> {
        let mut names = Vec::new();
        let group = &self.group;
        let size = PAGE_SIZE.to_string();
        for page in 1..=MAX_PAGES {
            let parameters = [
                ("pageNo", &*page.to_string()),
                ("pageSize", &size),
                ("groupNameParam", group),
            ];
            let found: Vec<_> = match self.get(SERVICES, &parameters).await? {
                Names::Version1 { doms } => doms.into_iter().map(Some).collect(),
                // Its search takes any group that holds the text.
                Names::Version3 { data } => data
                    .page_items
                    .into_iter()
                    .map(|item| (item.group_name == *group).then_some(item.name))
                    .collect(),
            };
            let is_last = found.len() < PAGE_SIZE;
            names.extend(found.into_iter().flatten());
            if is_last {
                break;
            }
        }
        Ok(Snapshot::valid_for(INTERVAL, names))
    }
}
