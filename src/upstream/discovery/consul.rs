//! Consul's passing instances, followed with blocking queries.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::{Map, Value};
use tokio::sync::Semaphore;

use super::{Discovery, Member, Provider, Registry, Snapshot, read_metadata};
use crate::config::{FromText, Section};
use crate::message::path;
use crate::upstream::registry_api::{ConsulClient, ConsulSettings};

/// Between blocking queries, so that a service that changes all the time costs little.
const WATCH_DELAY: Duration = Duration::from_millis(100);
const DELAY_WITHOUT_INDEX: Duration = Duration::from_secs(2);
/// Each takes a connection, and Consul allows a client 200.
const MAX_WATCHES: usize = 100;
const MAX_POLLS: usize = 16;
/// For the services beyond those that are watched.
const POLL_INTERVAL: Duration = Duration::from_secs(5);

#[derive(Hash)]
struct Settings {
    client: ConsulSettings,
    /// The parameter that `consistency-mode` stands for.
    consistency: Option<&'static str>,
    default_tags: Vec<String>,
    /// These two are by service.
    tags: BTreeMap<String, Vec<String>>,
    datacenters: BTreeMap<String, String>,
}

struct Consistency(Option<&'static str>);

impl FromText for Consistency {
    const EXPECTED: &str = "default, stale or consistent";

    fn parse(text: &str) -> Result<Self, Option<String>> {
        let modes = [
            ("default", None),
            ("stale", Some("stale")),
            ("consistent", Some("consistent")),
        ];
        crate::config::choice(text, &modes).map(Self)
    }
}

/// `consul` is `spring.cloud.consul`.
pub fn read(consul: &Section, discovery: &Discovery) -> Option<Arc<Registry>> {
    let own = consul.section("discovery");
    if !consul.is_present() || !consul.or("enabled", true) || !own.or("enabled", true) {
        return None;
    }
    let settings = Settings {
        client: ConsulSettings::read(consul, &own)?,
        consistency: own.or("consistency-mode", Consistency(None)).0,
        default_tags: own.or("default-query-tag", Vec::new()),
        tags: by_service(&own.section("server-list-query-tags")),
        datacenters: by_service(&own.section("datacenters")),
    };
    let make = |settings: Settings| Consul {
        client: ConsulClient::new(settings.client.clone(), &discovery.dialer),
        settings,
        watches: Semaphore::new(MAX_WATCHES),
        polls: Semaphore::new(MAX_POLLS),
    };
    Some(discovery.registry("consul", settings, make))
}

fn by_service<T: crate::config::Value>(map: &Section) -> BTreeMap<String, T> {
    map.named()
        .into_iter()
        .filter_map(|(name, node)| Some((name.to_owned(), map.convert(name, node)?)))
        .collect()
}

struct Consul {
    settings: Settings,
    client: ConsulClient,
    watches: Semaphore,
    polls: Semaphore,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Entry {
    node: ConsulNode,
    service: Registration,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct ConsulNode {
    address: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Registration {
    address: Option<String>,
    port: i64,
    tags: Option<Vec<String>>,
    meta: Option<Map<String, Value>>,
    weights: Option<Weights>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Weights {
    passing: f64,
}

impl Entry {
    fn member(self) -> Option<Member> {
        let Registration {
            address,
            port,
            tags,
            meta,
            weights,
        } = self.service;
        let mut metadata = read_metadata(meta);
        // Older Spring clients write their metadata as tags.
        for (name, value) in tags.iter().flatten().filter_map(|tag| tag.split_once('=')) {
            metadata
                .entry(name.to_owned())
                .or_insert_with(|| value.to_owned());
        }
        let host = address
            .filter(|host| !host.is_empty())
            .unwrap_or(self.node.address);
        Member::registered(
            &host,
            port.try_into().ok()?,
            weights.map_or(1.0, |weights| weights.passing),
            metadata,
        )
    }
}

impl Consul {
    /// Answers once the result has changed since `cursor`, or after a while.
    async fn watch<J: DeserializeOwned + Send + 'static, T>(
        &self,
        path: &str,
        mut parameters: Vec<(&str, &str)>,
        cursor: u64,
        take: impl FnOnce(J) -> Result<Vec<T>, String>,
    ) -> Result<Snapshot<T>, String> {
        if let Some(mode) = self.settings.consistency {
            parameters.push((mode, "true"));
        }
        let (response, next_index) = self.client.get(path, &parameters, cursor).await?;
        if response.status == http::StatusCode::FORBIDDEN {
            let hint = self.client.access_hint();
            return Err(format!("it answered {}; {hint}", response.status));
        }
        let json = self.client.api.json(response).await?;
        let delay = if next_index.is_some() {
            WATCH_DELAY
        } else {
            DELAY_WITHOUT_INDEX
        };
        Ok(Snapshot {
            found: take(json)?,
            delay,
            cursor: next_index.unwrap_or(0),
        })
    }
}

#[async_trait]
impl Provider for Consul {
    /// It leaves out what a caller may not see, and still answers 200.
    fn hint_when_empty(&self) -> Option<&'static str> {
        Some(self.client.access_hint())
    }

    async fn members(&self, service: &str, cursor: u64) -> Result<Snapshot<Member>, String> {
        let Settings {
            tags,
            default_tags,
            datacenters,
            ..
        } = &self.settings;
        let mut parameters = vec![("passing", "true")];
        parameters.extend(
            tags.get(service)
                .unwrap_or(default_tags)
                .iter()
                .map(|tag| ("tag", &**tag)),
        );
        parameters.extend(datacenters.get(service).map(|name| ("dc", &**name)));
        let path = format!("/v1/health/service/{}", path::encode_strictly(service));
        let members =
            |entries: Vec<Entry>| Member::keep_valid(entries.into_iter().map(Entry::member));
        if cursor > 0
            && let Ok(_permit) = self.watches.try_acquire()
        {
            return self.watch(&path, parameters, cursor, members).await;
        }
        let _permit = self.polls.acquire().await;
        let mut snapshot = self.watch(&path, parameters, 0, members).await?;
        if cursor > 0 {
            snapshot.delay = POLL_INTERVAL;
        }
        Ok(snapshot)
    }

    async fn names(&self, cursor: u64) -> Result<Snapshot<String>, String> {
        // Consul lists its own servers, with a port that does not speak HTTP.
        let names = |all: BTreeMap<String, Vec<IgnoredAny>>| {
            Ok(all.into_keys().filter(|name| name != "consul").collect())
        };
        self.watch("/v1/catalog/services", Vec::new(), cursor, names)
            .await
    }
}
