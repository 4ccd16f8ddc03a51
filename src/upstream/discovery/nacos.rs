//! Nacos's healthy instances, polled over its HTTP API: version 1, or version 3 where that has gone.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use http::{HeaderValue, header};
use serde::Deserialize;
use serde_json::{Map, Value};
use tokio::sync::Mutex;

use super::api::{self, Api, Question, Reply, Server};
use super::{Look, Member, Registry, Source, filled};
use crate::config::{FromText, Section};
use crate::message::headers;
use crate::upstream::Dialer;

const INTERVAL: Duration = Duration::from_secs(2);
/// Nacos locks out those who log in too often.
const BETWEEN_LOGINS: Duration = Duration::from_secs(5);
const PAGE_SIZE: usize = 500;
const MAX_PAGES: usize = 20;

/// Each in version 1 and in version 3.
type Paths = [&'static str; 2];
const LOGIN: Paths = ["/v1/auth/users/login", "/v3/auth/user/login"];
const INSTANCES: Paths = ["/v1/ns/instance/list", "/v3/client/ns/instance/list"];
const SERVICES: Paths = ["/v1/ns/service/list", "/v3/admin/ns/service/list"];

#[derive(Hash)]
struct Settings {
    servers: Vec<Server>,
    namespace: String,
    group: String,
    /// The name and the password, as a form.
    login: Option<String>,
}

struct ServerAddr(Server);

impl FromText for ServerAddr {
    const EXPECTED: &str = "an address such as 127.0.0.1:8848";
    const IS_SECRET: bool = true;

    fn parse(text: &str) -> Result<Self, Option<String>> {
        let port = if headers::split_port(text).1.is_some() || text.contains('/') {
            ""
        } else {
            ":8848"
        };
        let mut server = Server::parse(&if text.contains("://") {
            text.to_owned()
        } else {
            format!("http://{text}{port}")
        })?;
        if server.path.is_empty() {
            server.path = "/nacos".to_owned();
        }
        Ok(Self(server))
    }
}

/// `nacos` is `spring.cloud.nacos`.
pub fn read(nacos: &Section, dialer: &Arc<Dialer>) -> Option<Arc<Registry>> {
    let discovery = nacos.section("discovery");
    if !(discovery.is_present() || nacos.has("server-addr")) || !discovery.or("enabled", true) {
        return None;
    }
    for key in ["endpoint", "access-key"]
        .into_iter()
        .filter(|key| filled(&discovery, key).is_some())
    {
        discovery
            .error(key, format!("`{key}` is not supported"))
            .hint("use `server-addr`, `username` and `password`");
    }
    let servers = discovery
        .optional("server-addr")
        .or_else(|| nacos.optional("server-addr"));
    let servers = servers.unwrap_or_else(|| Vec::from_iter(ServerAddr::parse("127.0.0.1")));
    let [username, password] =
        ["username", "password"].map(|key| filled(&discovery, key).or_else(|| filled(nacos, key)));
    let form = |name| {
        serde_urlencoded::to_string([
            ("username", name),
            ("password", password.unwrap_or_default()),
        ])
        .ok()
    };
    let settings = Settings {
        servers: servers
            .into_iter()
            .map(|ServerAddr(server)| server)
            .collect(),
        namespace: filled(&discovery, "namespace").unwrap_or_default(),
        group: filled(&discovery, "group").unwrap_or_else(|| "DEFAULT_GROUP".to_owned()),
        login: username.and_then(form),
    };
    Some(Registry::with("nacos", dialer, settings, |settings| {
        Nacos {
            api: Api::new(settings.servers.clone(), dialer),
            settings,
            is_version_3: AtomicBool::new(false),
            session: Mutex::default(),
        }
    }))
}

struct Nacos {
    settings: Settings,
    api: Api,
    is_version_3: AtomicBool,
    session: Mutex<Option<Session>>,
}

struct Session {
    began: Instant,
    lasts: Duration,
    authorization: Result<HeaderValue, String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Token {
    access_token: String,
    token_ttl: u32,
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
    /// Asks in the version that last worked, and in the other if the server does not have that.
    async fn ask(
        &self,
        paths: Paths,
        question: impl Fn(&str) -> Question,
    ) -> Result<Reply, String> {
        let is_missing = |reply: &Reply| matches!(reply.status.as_u16(), 404 | 410 | 501);
        let is_version_3 = self.is_version_3.load(Relaxed);
        let reply = self
            .api
            .ask(&question(paths[usize::from(is_version_3)]))
            .await?;
        if !is_missing(&reply) {
            return Ok(reply);
        }
        let reply = self
            .api
            .ask(&question(paths[usize::from(!is_version_3)]))
            .await?;
        self.is_version_3
            .store(is_version_3 == is_missing(&reply), Relaxed);
        Ok(reply)
    }

    async fn authorization(&self, form: &str) -> Result<HeaderValue, String> {
        let mut session = self.session.lock().await;
        if let Some(session) = session
            .as_ref()
            .filter(|session| session.began.elapsed() < session.lasts)
        {
            return session.authorization.clone();
        }
        let reply = self
            .ask(LOGIN, |path| Question {
                form: Some(form.to_owned()),
                ..Question::new(path, [])
            })
            .await;
        let token = async { self.api.read::<Token>(reply?).await }.await;
        let half_its_life = token.as_ref().map_or(Duration::ZERO, |token| {
            Duration::from_secs(token.token_ttl.into()) / 2
        });
        let authorization =
            token.map(|token| headers::text_value(&format!("Bearer {}", token.access_token)));
        let new = Session {
            began: Instant::now(),
            lasts: half_its_life.max(BETWEEN_LOGINS),
            authorization,
        };
        session.insert(new).authorization.clone()
    }

    async fn get(&self, paths: Paths, parameters: &[(&str, &str)]) -> Result<Reply, String> {
        let Settings {
            namespace,
            group,
            login,
            ..
        } = &self.settings;
        // A server that needs no login may refuse one, so the question is asked in any case.
        let authorization = match login {
            Some(form) => Some(self.authorization(form).await),
            None => None,
        };
        let question = |path: &str| {
            let mut question = Question::new(
                path,
                [
                    &[("namespaceId", &**namespace), ("groupName", group)],
                    parameters,
                ]
                .concat(),
            );
            question.headers.extend(
                authorization
                    .iter()
                    .flatten()
                    .map(|value| (header::AUTHORIZATION, value.clone())),
            );
            question
        };
        let reply = self.ask(paths, question).await?;
        if let (401 | 403, Some(authorization)) = (reply.status.as_u16(), authorization) {
            self.session
                .lock()
                .await
                .iter_mut()
                .for_each(|session| session.lasts = BETWEEN_LOGINS);
            authorization.map_err(|error| format!("the login failed: {error}"))?;
        }
        Ok(reply)
    }
}

#[async_trait]
impl Source for Nacos {
    async fn members(&self, service: &str, _: u64) -> Result<Look<Member>, String> {
        let reply = self
            .get(
                INSTANCES,
                &[("serviceName", service), ("healthyOnly", "true")],
            )
            .await?;
        let Instances { hosts } = self.api.read(reply).await?;
        let fit = hosts
            .into_iter()
            .filter(|host| host.healthy != Some(false) && host.enabled != Some(false));
        let member = |host: Registration| {
            let port = host.port.try_into().ok()?;
            let weight = host.weight.unwrap_or(1.0);
            Member::registered(&host.ip, port, weight, api::metadata(host.metadata))
        };
        Ok(Look::again_in(
            INTERVAL,
            Member::sound_ones(fit.map(member))?,
        ))
    }

    async fn names(&self, _: u64) -> Result<Look<String>, String> {
        let mut names = Vec::new();
        let group = &self.settings.group;
        let size = PAGE_SIZE.to_string();
        for page in 1..=MAX_PAGES {
            let parameters = [
                ("pageNo", &*page.to_string()),
                ("pageSize", &size),
                ("groupNameParam", group),
            ];
            let found: Vec<_> = match self
                .api
                .read(self.get(SERVICES, &parameters).await?)
                .await?
            {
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
        Ok(Look::again_in(INTERVAL, names))
    }
}
