//! Eureka's instances that are up. One fetch of the whole registry serves every service.

use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use serde::Deserialize;
use serde_json::{Map, Value};
use tokio::sync::Mutex;

use super::api::{self, Api, Question, Server};
use super::{Look, Member, Registry, Source};
use crate::config::{FromText, Section};
use crate::message::Principal;
use crate::upstream::chores::SHORTEST_REST;
use crate::upstream::{Address, Dialer};

const USUAL_URL: &str = "http://localhost:8761/eureka";
const USUAL_SECONDS: u32 = 5;

pub fn read(eureka: &Section, dialer: &Arc<Dialer>) -> Option<Arc<Registry>> {
    let client = eureka.section("client");
    if !eureka.is_present() || !client.or("enabled", true) || !client.or("fetch-registry", true) {
        return None;
    }
    let servers = client.section("service-url").or("defaultZone", vec![Server::parse(USUAL_URL).ok()?]);
    let seconds = client.optional("registry-fetch-interval-seconds").map_or(USUAL_SECONDS, std::num::NonZeroU32::get);
    Some(Registry::with("eureka", dialer, (servers, seconds), |(servers, seconds)| Eureka {
        api: Api::new(servers, dialer),
        interval: Duration::from_secs(seconds.into()),
        latest: Mutex::default(),
    }))
}

struct Eureka {
    api: Api,
    interval: Duration,
    latest: Mutex<Option<(Instant, Fetched)>>,
}

type Fetched = Result<Arc<[Application]>, String>;

#[derive(Deserialize)]
struct Answer {
    applications: Applications,
}

#[derive(Deserialize)]
struct Applications {
    application: OneOrMany<Application>,
}

#[derive(Deserialize)]
struct Application {
    name: String,
    instance: OneOrMany<Registration>,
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

impl<T> OneOrMany<T> {
    fn items(&self) -> &[T] {
        match self {
            Self::Many(all) => all,
            Self::One(only) => std::slice::from_ref(only),
        }
    }
}

impl Registration {
    fn member(&self) -> Option<Member> {
        let is_tls = Principal::text_of(&self.secure_port["@enabled"]) == "true";
        let port = Principal::text_of(if is_tls { &self.secure_port["$"] } else { &self.port["$"] }).parse().ok()?;
        let host = self.host_name.as_ref().filter(|name| !name.is_empty()).or(self.ip_addr.as_ref())?;
        Some(Member { metadata: api::metadata(self.metadata.clone()), ..Member::at(Address::new(host, port, is_tls)?) })
    }

    /// Spring finds a service by this, which is its name unless it was set.
    fn has_virtual_name(&self, service: &str) -> bool {
        self.vip_address.iter().flat_map(|names| names.split(',')).any(|name| name.trim().eq_ignore_ascii_case(service))
    }
}

impl Eureka {
    /// The registry, and the time until it should be fetched again, which keeps all who ask in step.
    async fn applications(&self) -> Result<(Arc<[Application]>, Duration), String> {
        let (asked, mut latest) = (Instant::now(), self.latest.lock().await);
        let (fetched_at, fetched) = match latest.take().filter(|(at, _)| asked < *at + SHORTEST_REST) {
            Some(fresh) => latest.insert(fresh),
            None => {
                let fetched = self.fetch().await;
                latest.insert((Instant::now(), fetched))
            }
        };
        Ok((fetched.clone()?, self.interval.saturating_sub(fetched_at.elapsed())))
    }

    async fn fetch(&self) -> Fetched {
        let answer: Answer = self.api.read(self.api.ask(&Question::new("/apps/", [])).await?).await?;
        Ok(match answer.applications.application {
            OneOrMany::Many(all) => all.into(),
            OneOrMany::One(only) => [*only].into(),
        })
    }
}

#[async_trait]
impl Source for Eureka {
    async fn members(&self, service: &str, _: u64) -> Result<Look<Member>, String> {
        let (applications, rest) = self.applications().await?;
        let own = applications.iter().flat_map(|application| {
            let is_named = application.name.eq_ignore_ascii_case(service);
            application.instance.items().iter().filter(move |instance| is_named || instance.has_virtual_name(service))
        });
        Ok(Look::again_in(rest, Member::sound_ones(own.filter(|own| own.status == "UP").map(Registration::member))?))
    }

    async fn names(&self, _: u64) -> Result<Look<String>, String> {
        let (applications, rest) = self.applications().await?;
        Ok(Look::again_in(rest, applications.iter().map(|application| application.name.clone()).collect()))
    }
}
