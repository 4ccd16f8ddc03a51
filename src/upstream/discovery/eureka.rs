//! Eureka's instances that are up. One fetch of the whole registry serves every service.

use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use serde::Deserialize;
use serde_json::{Map, Value};
use tokio::sync::Mutex;

use super::{Discovery, Member, Provider, Registry, Snapshot, read_metadata};
use crate::config::{FromText, Section};
use crate::message::Principal;
use crate::upstream::address::Address;
use crate::upstream::registry_api::{ApiClient, ApiRequest, Server, UNEXPECTED_JSON};
use crate::upstream::tasks::MIN_INTERVAL;

const DEFAULT_URL: &str = "http://localhost:8761/eureka";
const DEFAULT_REGION: &str = "us-east-1";
const DEFAULT_INTERVAL_SECONDS: u32 = 5;

pub fn read(eureka: &Section, discovery: &Discovery) -> Option<Arc<Registry>> {
    let client = eureka.section("client");
    if !eureka.is_present() || !client.or("enabled", true) || !client.or("fetch-registry", true) {
        return None;
    }
    let servers = servers(&client)?;
    let seconds = client
        .optional("registry-fetch-interval-seconds")
        .map_or(DEFAULT_INTERVAL_SECONDS, std::num::NonZeroU32::get);
    let make = |(servers, seconds): (Vec<Server>, u32)| Eureka {
        api: ApiClient::new(servers, &discovery.dialer),
        interval: Duration::from_secs(seconds.into()),
        latest: Mutex::default(),
    };
    Some(discovery.registry("eureka", (servers, seconds), make))
}

/// Those of the region's zones, and then those of `defaultZone`.
fn servers(client: &Section) -> Option<Vec<Server>> {
    let urls = client.section("service-url");
    let zones = client.section("availability-zones");
    let own_zones = zones.or(
        &client.or("region", DEFAULT_REGION.to_owned()),
        Vec::<String>::new(),
    );
    let names = own_zones
        .iter()
        .map(|zone| zone.trim())
        .filter(|zone| *zone != "defaultZone")
        .chain(["defaultZone"]);
    let servers: Vec<Server> = names.flat_map(|zone| urls.or(zone, Vec::new())).collect();
    if !servers.is_empty() {
        return Some(servers);
    }
    if (urls.is_present() || zones.is_present()) && !urls.has("defaultZone") {
        client
            .error(
                "service-url",
                "`service-url` has neither `defaultZone` nor a zone of this `region`",
            )
            .hint("add `defaultZone`, or list the zones under `availability-zones.REGION`");
    }
    Some(vec![Server::parse(DEFAULT_URL).ok()?])
}

struct Eureka {
    api: ApiClient,
    interval: Duration,
    latest: Mutex<Option<(Instant, Fetched)>>,
}

type Fetched = Result<Arc<[Application]>, String>;

#[derive(Deserialize)]
struct Document {
    applications: Applications,
}

#[derive(Deserialize)]
struct Applications {
    /// Tells an empty registry from an answer that is not Eureka's.
    #[serde(rename = "apps__hashcode")]
    hash: Option<Value>,
    application: Option<OneOrMany<Application>>,
}

#[derive(Deserialize)]
struct Application {
    name: String,
    instance: Option<OneOrMany<Registration>>,
}

/// Eureka's older codec writes a list of one as that one.
#[derive(Deserialize)]
#[serde(untagged)]
enum OneOrMany<T> {
    Many(Vec<T>),
    One(Box<T>),
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Registration {
    host_name: Option<String>,
    ip_addr: Option<String>,
    status: String,
    vip_address: Option<String>,
    /// Such as `{"$": 8080, "@enabled": "true"}`, with or without quotes around either.
    #[serde(default)]
    port: Value,
    #[serde(default)]
    secure_port: Value,
    metadata: Option<Map<String, Value>>,
}

impl Application {
    fn instances(&self) -> &[Registration] {
        match &self.instance {
            Some(OneOrMany::Many(all)) => all,
            Some(OneOrMany::One(only)) => std::slice::from_ref(only),
            None => &[],
        }
    }
}

impl Registration {
    fn member(&self) -> Option<Member> {
        let is_tls = Principal::text_of(&self.secure_port["@enabled"]) == "true";
        let port = if is_tls {
            &self.secure_port
        } else {
            &self.port
        };
        let port = Principal::text_of(&port["$"]).parse().ok()?;
        let host = self
            .host_name
            .as_ref()
            .filter(|name| !name.is_empty())
            .or(self.ip_addr.as_ref())?;
        Some(Member {
            metadata: read_metadata(self.metadata.clone()),
            ..Member::at(Address::new(host, port, is_tls)?)
        })
    }

    /// Spring finds a service by this, which is its name unless it was set.
    fn has_virtual_name(&self, service: &str) -> bool {
        self.vip_address
            .iter()
            .flat_map(|names| names.split(','))
            .any(|name| name.trim().eq_ignore_ascii_case(service))
    }
}

impl Eureka {
    /// The registry, and the time until it should be fetched again, which keeps all who ask in step.
    async fn applications(&self) -> Result<(Arc<[Application]>, Duration), String> {
        let asked = Instant::now();
        let mut latest = self.latest.lock().await;
        let (fetched_at, fetched) = match latest.take().filter(|(at, _)| asked < *at + MIN_INTERVAL)
        {
            Some(fresh) => latest.insert(fresh),
            None => {
                let fetched = self.fetch().await;
                latest.insert((Instant::now(), fetched))
            }
        };
        Ok((
            fetched.clone()?,
            self.interval.saturating_sub(fetched_at.elapsed()),
        ))
    }

    async fn fetch(&self) -> Fetched {
        let response = self.api.send(&ApiRequest::new("/apps/", [])).await?;
        let Document { applications } = self.api.json(response).await?;
        match applications.application {
            Some(OneOrMany::Many(all)) => Ok(all.into()),
            Some(OneOrMany::One(only)) => Ok([*only].into()),
            None if applications.hash.is_some() => Ok([].into()),
            None => Err(UNEXPECTED_JSON.to_owned()),
        }
    }
}

#[async_trait]
impl Provider for Eureka {
    async fn members(&self, service: &str, _: u64) -> Result<Snapshot<Member>, String> {
        let (applications, delay) = self.applications().await?;
        let all = applications.iter().flat_map(Application::instances);
        let mut own: Vec<_> = all
            .filter(|instance| instance.has_virtual_name(service))
            .collect();
        if own.is_empty() {
            let named = applications
                .iter()
                .filter(|application| application.name.eq_ignore_ascii_case(service));
            own.extend(named.flat_map(Application::instances));
        }
        let up = own.into_iter().filter(|instance| instance.status == "UP");
        Ok(Snapshot::valid_for(
            delay,
            Member::keep_valid(up.map(Registration::member))?,
        ))
    }

    async fn names(&self, _: u64) -> Result<Snapshot<String>, String> {
        let (applications, delay) = self.applications().await?;
        Ok(Snapshot::valid_for(
            delay,
            applications
                .iter()
                .map(|application| application.name.clone())
                .collect(),
        ))
    }
}
