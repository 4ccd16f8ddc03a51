//! Consul's passing instances, followed with blocking queries.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use http::HeaderValue;
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::{Map, Value};
use tokio::sync::Semaphore;

use super::api::{self, Api, Question, Server};
use super::{Look, Member, Registry, Source, filled};
use crate::config::{FromText, Section};
use crate::message::{headers, path};
use crate::upstream::Dialer;

const WAIT: Duration = Duration::from_secs(30);
/// Between queries, so that a service that changes all the time costs little.
const REST: Duration = Duration::from_millis(100);
const REST_WITHOUT_INDEX: Duration = Duration::from_secs(2);
/// Each takes a connection, and Consul allows a client 200.
const MAX_WATCHES: usize = 100;
const MAX_POLLS: usize = 16;
/// For the services beyond those that are watched.
const POLL_INTERVAL: Duration = Duration::from_secs(5);

#[derive(Hash)]
struct Settings {
    server: Server,
    token: Option<HeaderValue>,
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
pub fn read(consul: &Section, dialer: &Arc<Dialer>) -> Option<Arc<Registry>> {
    let discovery = consul.section("discovery");
    if !consul.is_present() || !consul.or("enabled", true) || !discovery.or("enabled", true) {
        return None;
    }
    let [host, scheme, path] = [("host", "localhost"), ("scheme", "http"), ("path", "")]
        .map(|(key, usual)| filled(consul, key).unwrap_or_else(|| usual.to_owned()));
    let origin = if host.contains("://") {
        host
    } else {
        format!("{scheme}://{host}")
    };
    let server = Server::parse(&format!(
        "{origin}:{}/{}",
        consul.or("port", 8500_u16),
        path.trim_matches('/')
    ));
    let server = server
        .map_err(|_| drop(consul.error("host", "`scheme`, `host` and `port` do not make a URL")))
        .ok()?;
    let token = filled(&discovery, "acl-token").or_else(|| filled(consul, "token"));
    let settings = Settings {
        server,
        token: token.map(|token| headers::text_value(token.trim())),
        consistency: discovery.or("consistency-mode", Consistency(None)).0,
        default_tags: discovery.or("default-query-tag", Vec::new()),
        tags: by_service(&discovery.section("server-list-query-tags")),
        datacenters: by_service(&discovery.section("datacenters")),
    };
    let make = |settings: Settings| Consul {
        api: Api::new(vec![settings.server.clone()], dialer),
        settings,
        watches: Semaphore::new(MAX_WATCHES),
        polls: Semaphore::new(MAX_POLLS),
    };
    Some(Registry::with("consul", dialer, settings, make))
}

fn by_service<T: crate::config::Value>(map: &Section) -> BTreeMap<String, T> {
    map.named()
        .into_iter()
        .filter_map(|(name, node)| Some((name.to_owned(), map.convert(name, node)?)))
        .collect()
}

struct Consul {
    settings: Settings,
    api: Api,
    watches: Semaphore,
    polls: Semaphore,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Entry {
    node: Node,
    service: Registration,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Node {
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
        let mut metadata = api::metadata(meta);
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
    ) -> Result<Look<T>, String> {
        let index = cursor.to_string();
        let wait = format!("{}s", WAIT.as_secs());
        parameters.extend(self.settings.consistency.map(|mode| (mode, "true")));
        let blocking = (cursor > 0).then_some([("index", &*index), ("wait", &*wait)]);
        let mut question = Question::new(
            path,
            parameters.into_iter().chain(blocking.into_iter().flatten()),
        );
        question.wait = blocking.map_or(Duration::ZERO, |_| WAIT);
        question.headers.extend(
            self.settings
                .token
                .clone()
                .map(|token| (X_CONSUL_TOKEN, token)),
        );
        let reply = self.api.ask(&question).await?;
        let index = reply
            .headers
            .get("x-consul-index")
            .and_then(|index| index.to_str()?.parse::<u64>().ok());
        Ok(Look {
            found: take(self.api.read(reply).await?)?,
            rest: if index.is_some() {
                REST
            } else {
                REST_WITHOUT_INDEX
            },
            // An index that goes back means a restored server, and one of 0 would never block.
            cursor: index
                .filter(|index| *index >= cursor)
                .map_or(0, |index| index.max(1)),
        })
    }
}

const X_CONSUL_TOKEN: http::HeaderName = http::HeaderName::from_static("x-consul-token");

#[async_trait]
impl Source for Consul {
    async fn members(&self, service: &str, cursor: u64) -> Result<Look<Member>, String> {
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
            |entries: Vec<Entry>| Member::sound_ones(entries.into_iter().map(Entry::member));
        if cursor > 0
            && let Ok(_place) = self.watches.try_acquire()
        {
            return self.watch(&path, parameters, cursor, members).await;
        }
        let _place = self.polls.acquire().await;
        let look = self.watch(&path, parameters, 0, members).await?;
        Ok(if cursor > 0 {
            Look {
                rest: POLL_INTERVAL,
                ..look
            }
        } else {
            look
        })
    }

    async fn names(&self, cursor: u64) -> Result<Look<String>, String> {
        // Consul lists its own servers, with a port that does not speak HTTP.
        let names = |all: BTreeMap<String, Vec<IgnoredAny>>| {
            Ok(all.into_keys().filter(|name| name != "consul").collect())
        };
        self.watch("/v1/catalog/services", Vec::new(), cursor, names)
            .await
    }
}
