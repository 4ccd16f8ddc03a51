//! The answer of a Spring Cloud Config Server, which is polled.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use base64::Engine;
use http::{HeaderValue, StatusCode, header};
use indexmap::IndexMap;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use serde_json::Value;

use super::clients::Clients;
use super::source::{
    Body, ConfigProtocol, ConfigSource, Fetched, Member, Need, SourceGroup, SourceKey,
    application_name, check_size, cloud_section,
};
use crate::config::{FromText, Import, Property, Secret, Section};
use crate::message::headers;
use crate::upstream::registry_api::{ApiClient, ApiRequest, Server, non_blank};

const DEFAULT_URI: &str = "http://localhost:8888";
/// Each request makes the server ask its Git repository.
const DEFAULT_POLL_INTERVAL: Duration = Duration::from_secs(30);
const MIN_POLL_INTERVAL: Duration = Duration::from_secs(1);
/// Each becomes a layer, and every key is looked for in all layers.
const MAX_PROPERTY_SOURCES: usize = 200;
const MAX_LINE: u32 = 1_000_000;
/// With the first, each value comes with the line that it is on.
const ACCEPT: &str = "application/vnd.spring-cloud.config-server.v2+json, application/json;q=0.5";
const ESCAPED_IN_PATHS: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b',')
    .remove(b'-')
    .remove(b'_')
    .remove(b'.')
    .remove(b'(')
    .remove(b')');

/// `configserver:` or `configserver:URL?fail-fast=true`
pub fn import(
    import: &Import,
    root: &Section,
    profiles: &[String],
    clients: &Clients,
) -> Option<SourceGroup> {
    let config = cloud_section(root, "config");
    if !config.or("enabled", true) {
        return None;
    }
    let location = import.location.as_str();
    let (url, query) = location.split_once('?').unwrap_or((location, ""));
    let servers = if url.is_empty() {
        configured_servers(&config)?
    } else if let Ok(server) = Server::parse(url) {
        vec![server]
    } else {
        root.report()
            .error(import.line, "a `configserver:` import takes a URL")
            .hint(format!("write it like `configserver:{DEFAULT_URI}`"));
        return None;
    };
    let fails_fast = query.split('&').any(|pair| pair == "fail-fast=true");
    let need = match Need::of_import(import.is_optional) {
        Need::Nothing if fails_fast => Need::Answer,
        Need::Nothing => need_of(&config),
        need => need,
    };
    let members = vec![member(servers, &config, root, profiles, clients)];
    Some(SourceGroup { members, need })
}

pub fn bootstrap(root: &Section, profiles: &[String], clients: &Clients) -> Option<SourceGroup> {
    let config = cloud_section(root, "config");
    if !config.is_present() || !config.or("enabled", true) {
        return None;
    }
    let servers = configured_servers(&config)?;
    Some(SourceGroup {
        members: vec![member(servers, &config, root, profiles, clients)],
        need: need_of(&config),
    })
}

fn need_of(config: &Section) -> Need {
    if config.or("fail-fast", false) {
        Need::Answer
    } else {
        Need::Nothing
    }
}

fn configured_servers(config: &Section) -> Option<Vec<Server>> {
    if config.section("discovery").or("enabled", false) {
        config
            .error("discovery", "the server cannot be found through discovery")
            .hint("remove it, and give the server's address as `uri`");
        return None;
    }
    let default = || Vec::from_iter(Server::parse(DEFAULT_URI));
    Some(config.optional("uri").unwrap_or_else(default))
}

fn member(
    servers: Vec<Server>,
    config: &Section,
    root: &Section,
    profiles: &[String],
    clients: &Clients,
) -> Member {
    let application = non_blank(config, "name")
        .filter(|name| name != "application")
        .or_else(|| application_name(root))
        .unwrap_or_else(|| "application".to_owned());
    let profile = non_blank(config, "profile")
        .filter(|profile| profile != "default")
        .unwrap_or_else(|| profiles.join(","));
    let path = format!("/{}/{}", escaped(&application), escaped(&profile));
    let labels: Vec<String> = config.or("label", Vec::new());
    let with_label = |label: &String| format!("{path}/{}", escaped(label));
    let mut paths: Vec<_> = labels.iter().map(with_label).collect();
    if paths.is_empty() {
        paths.push(path);
    }
    let interval = config.or("poll-interval", DEFAULT_POLL_INTERVAL);
    if !interval.is_zero() && interval < MIN_POLL_INTERVAL {
        config.error("poll-interval", "`poll-interval` must be 0, or at least 1s");
    }
    let headers = request_headers(config);
    let client = clients.config_server(servers, &(&headers, interval), root);
    let key = SourceKey {
        location: format!("{} {}", client.servers, paths.join(" ")),
        client: client.key,
        is_polled: !interval.is_zero(),
    };
    let environment = Environment {
        client: client.client,
        paths,
        headers,
        profiles: profiles.to_vec(),
        interval,
    };
    Member {
        source: ConfigSource {
            name: format!("configserver:{application}/{profile}"),
            key,
            protocol: Box::new(environment),
        },
        is_profile_specific: false,
    }
}

/// The server reads `(_)` as a slash.
fn escaped(segment: &str) -> String {
    utf8_percent_encode(&segment.replace('/', "(_)"), ESCAPED_IN_PATHS).to_string()
}

fn request_headers(config: &Section) -> Vec<(header::HeaderName, HeaderValue)> {
    let mut all = vec![(header::ACCEPT, HeaderValue::from_static(ACCEPT))];
    if let Some(password) = non_blank(config, "password") {
        let username = non_blank(config, "username").unwrap_or_else(|| "user".to_owned());
        let credentials = format!("{username}:{password}");
        let encoded = base64::engine::general_purpose::STANDARD.encode(credentials);
        let value = headers::text_value(&format!("Basic {encoded}"));
        all.push((header::AUTHORIZATION, value));
    }
    if let Some(token) = non_blank(config, "token") {
        let name = header::HeaderName::from_static("x-config-token");
        all.push((name, headers::text_value(&token)));
    }
    let own = config.section("headers");
    for (name, node) in own.named() {
        let Ok(header) = name.parse() else {
            own.error(name, "this is not the name of a header");
            continue;
        };
        let value = own.convert::<Secret>(name, node);
        all.extend(value.map(|value| (header, headers::text_value(&value.0))));
    }
    all
}

/// Spring's word for the settings of one application, with its profiles, at one label.
struct Environment {
    client: Arc<ApiClient>,
    /// One for each label. The first that exists counts.
    paths: Vec<String>,
    headers: Vec<(header::HeaderName, HeaderValue)>,
    profiles: Vec<String>,
    interval: Duration,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Answer {
    /// Highest precedence first.
    property_sources: Vec<PropertySource>,
}

#[derive(Deserialize)]
struct PropertySource {
    name: String,
    source: IndexMap<String, Value>,
}

impl Answer {
    /// Lowest precedence first.
    pub fn into_documents(mut self, profiles: &[String]) -> Result<Vec<Fetched>, String> {
        self.property_sources
            .retain(|source| !source.source.is_empty());
        if self.property_sources.len() > MAX_PROPERTY_SOURCES {
            return Err(format!(
                "it has more than {MAX_PROPERTY_SOURCES} property sources"
            ));
        }
        let sources = self.property_sources.into_iter().rev();
        sources
            .map(|source| source.into_document(profiles))
            .collect()
    }
}

impl PropertySource {
    fn into_document(self, profiles: &[String]) -> Result<Fetched, String> {
        let is_for = |profile: &String| profile != "default" && names_profile(&self.name, profile);
        let is_profile_specific = self.name == "overrides" || profiles.iter().any(is_for);
        let mut entries = Vec::new();
        for (key, value) in self.source {
            let property = property(key, value);
            let Property { key, value, .. } = &property;
            // The key would be lost, or its secret would be a text that anyone with the repository knows.
            if value.starts_with("{cipher}") || (key.starts_with("invalid.") && value == "<n/a>") {
                return Err("the server has not decrypted a `{cipher}` value".to_owned());
            }
            entries.push(property);
        }
        Ok(Fetched {
            name: format!("configserver:{}", file_name(&self.name)),
            body: Body::Flat(entries),
            is_profile_specific,
        })
    }
}

/// Spring goes by the name too: `gateway-prod.yml`, or `gateway,prod` from Vault.
fn names_profile(source: &str, profile: &str) -> bool {
    source.match_indices(profile).any(|(start, _)| {
        let rest = &source[start + profile.len()..];
        source[..start].ends_with(['-', ',']) && !rest.starts_with(char::is_alphanumeric)
    })
}

/// A source is named after its whole location, which may hold the password of a repository.
fn file_name(source: &str) -> &str {
    let location = source.split(['[', ']']).nth(1).unwrap_or(source);
    let name = location.rsplit(['/', '@']).next().unwrap_or_default();
    name.split(" (").next().unwrap_or_default()
}

/// A value is plain, or `{"value": 1, "origin": "… 12:7"}` with its line and column.
fn property(key: String, mut value: Value) -> Property {
    let mut line = 0;
    if let Some(origin) = value["origin"].as_str() {
        let number = origin.rsplit([':', ' ']).nth(1);
        line = number.and_then(|text| text.parse().ok()).unwrap_or(0);
        value = value["value"].take();
    }
    let is_literal = value.is_boolean() || value.is_number();
    let value = match value {
        Value::Null => String::new(),
        Value::String(text) => text,
        other => other.to_string(),
    };
    let line = if line <= MAX_LINE { line } else { 0 };
    Property {
        line,
        key,
        value,
        is_literal,
    }
}

#[async_trait]
impl ConfigProtocol for Environment {
    async fn fetch(&self) -> Result<Vec<Fetched>, String> {
        for path in &self.paths {
            let mut request = ApiRequest::new(path, []);
            request.headers.extend(self.headers.iter().cloned());
            let response = self.client.send(&request).await?;
            if response.status == StatusCode::NOT_FOUND {
                continue;
            }
            check_size(response.body.len())?;
            let answer: Answer = self.client.json(response).await?;
            return answer.into_documents(&self.profiles);
        }
        Err("it answered 404 Not Found; check its address and the label".to_owned())
    }

    async fn wait_for_change(&self) {
        tokio::time::sleep(self.interval).await;
    }
}
