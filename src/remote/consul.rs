//! Documents in Consul's key/value store, followed with blocking queries.
//!
//! Spring calls a folder such as `config/gateway,prod/` a context. Each is one source.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use base64::Engine;
use http::StatusCode;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;

use super::clients::Clients;
use super::source::{
    Body, ConfigProtocol, ConfigSource, Fetched, Format, Member, Need, SourceGroup, SourceKey,
    application_name, check_size, cloud_section,
};
use crate::config::{FromText, Import, Property, Section, choice};
use crate::upstream::registry_api::{ApiResponse, ConsulClient, ConsulSettings, non_blank};

/// Before each blocking query, so that keys that change all the time cost little.
const PAUSE: Duration = Duration::from_millis(250);
const PAUSE_WITHOUT_INDEX: Duration = Duration::from_secs(1);
const ESCAPED_IN_KEYS: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'/')
    .remove(b'-')
    .remove(b'_')
    .remove(b'.');

/// Spring's `format`.
#[derive(Clone, Copy, Debug, PartialEq)]
enum KeyLayout {
    /// Each key of a context is one setting.
    KeyValue,
    /// One key of a context holds a document.
    Document(Format),
    /// Each context is a key that is named like a file.
    Files,
}

impl FromText for KeyLayout {
    const EXPECTED: &str = "key_value, yaml, properties or files";

    fn parse(text: &str) -> Result<Self, Option<String>> {
        let layouts = [
            ("key_value", Self::KeyValue),
            ("yaml", Self::Document(Format::Yaml)),
            ("properties", Self::Document(Format::Properties)),
            ("files", Self::Files),
        ];
        choice(text, &layouts)
    }
}

/// A key, or with no format a folder of keys.
struct Context {
    key: String,
    format: Option<Format>,
    is_profile_specific: bool,
}

/// `consul:`, `consul:HOST:PORT` or `consul:HOST:PORT/CONTEXT;/CONTEXT`
pub fn import(
    import: &Import,
    root: &Section,
    profiles: &[String],
    clients: &Clients,
) -> Option<SourceGroup> {
    let location = import.location.trim_start_matches("//");
    let (address, contexts) = location.split_once('/').unwrap_or((location, ""));
    Some(SourceGroup {
        members: members(address, contexts, root, profiles, clients)?,
        need: Need::of_import(import.is_optional),
    })
}

pub fn bootstrap(root: &Section, profiles: &[String], clients: &Clients) -> Option<SourceGroup> {
    let consul = cloud_section(root, "consul");
    if !consul.is_present() {
        return None;
    }
    let config = consul.section("config");
    // With no `config` section, the application may have used Consul only for discovery.
    let need = if config.is_present() && config.or("fail-fast", true) {
        Need::Answer
    } else {
        Need::Nothing
    };
    let members = members("", "", root, profiles, clients)?;
    Some(SourceGroup { members, need })
}

fn members(
    address: &str,
    named_contexts: &str,
    root: &Section,
    profiles: &[String],
    clients: &Clients,
) -> Option<Vec<Member>> {
    let consul = cloud_section(root, "consul");
    let config = consul.section("config");
    if !consul.or("enabled", true) || !config.or("enabled", true) {
        return None;
    }
    let settings = ConsulSettings::read_at(address, &consul, &config)?;
    let client = clients.consul(settings, root);
    let is_polled = config.section("watch").or("enabled", true);
    let member = |context: Context| {
        let name = format!("consul:{}", context.key);
        let key = SourceKey {
            location: format!("{} {name} {:?}", client.servers, context.format),
            client: client.key,
            is_polled,
        };
        let is_profile_specific = context.is_profile_specific;
        let protocol = Box::new(ConsulContext {
            client: client.client.clone(),
            name: name.clone(),
            context,
            index: AtomicU64::new(0),
        });
        Member {
            source: ConfigSource {
                name,
                key,
                protocol,
            },
            is_profile_specific,
        }
    };
    let contexts = contexts(named_contexts, &config, root, profiles);
    Some(contexts.into_iter().map(member).collect())
}

/// Lowest precedence first.
fn contexts(named: &str, config: &Section, root: &Section, profiles: &[String]) -> Vec<Context> {
    let layout = config.or("format", KeyLayout::KeyValue);
    let data_key = non_blank(config, "data-key").unwrap_or_else(|| "data".to_owned());
    let suffixes = match layout {
        KeyLayout::KeyValue => vec![("/".to_owned(), None)],
        KeyLayout::Document(format) => vec![(format!("/{data_key}"), Some(format))],
        KeyLayout::Files => vec![
            (".yml".to_owned(), Some(Format::Yaml)),
            (".yaml".to_owned(), Some(Format::Yaml)),
            (".properties".to_owned(), Some(Format::Properties)),
        ],
    };
    let mut contexts = Vec::new();
    let mut add = |path: &str, is_profile_specific| {
        for (suffix, format) in &suffixes {
            contexts.push(Context {
                key: format!("{}{suffix}", path.trim_matches('/')),
                format: *format,
                is_profile_specific,
            });
        }
    };
    if !named.is_empty() {
        for path in named.split(';') {
            add(path, false);
        }
        return contexts;
    }
    let separator = match layout {
        KeyLayout::Files => "-".to_owned(),
        _ => config.or("profile-separator", ",".to_owned()),
    };
    let prefixes = config.optional("prefixes");
    let prefixes = prefixes.unwrap_or_else(|| vec![config.or("prefix", "config".to_owned())]);
    let common = non_blank(config, "default-context").unwrap_or_else(|| "application".to_owned());
    let own = non_blank(config, "name").or_else(|| application_name(root));
    let mut names = vec![common, own.unwrap_or_else(|| "application".to_owned())];
    names.dedup();
    for prefix in &prefixes {
        for name in &names {
            let path = format!("{}/{name}", prefix.trim_matches('/'));
            add(&path, false);
            for profile in profiles {
                add(&format!("{path}{separator}{profile}"), true);
            }
        }
    }
    contexts
}

struct ConsulContext {
    client: Arc<ConsulClient>,
    name: String,
    context: Context,
    /// That of the last fetch, or 0.
    index: AtomicU64,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Pair {
    key: String,
    /// In Base64.
    value: Option<String>,
}

impl Pair {
    fn bytes(&self) -> Result<Vec<u8>, String> {
        let encoded = self.value.as_deref().unwrap_or_default();
        let decoded = base64::engine::general_purpose::STANDARD.decode(encoded);
        decoded.map_err(|_| "a value is not Base64".to_owned())
    }
}

impl ConsulContext {
    async fn get(&self, index: u64) -> Result<(ApiResponse, Option<u64>), String> {
        let key = utf8_percent_encode(&self.context.key, ESCAPED_IN_KEYS);
        let is_folder = self.context.format.is_none();
        let parameters = Vec::from_iter(is_folder.then_some(("recurse", "true")));
        let path = format!("/v1/kv/{key}");
        self.client.get(&path, &parameters, index).await
    }

    fn settings(&self, pairs: &[Pair]) -> Result<Option<Fetched>, String> {
        let mut entries = Vec::new();
        for pair in pairs.iter().filter(|pair| !pair.key.ends_with('/')) {
            let Some(key) = pair.key.strip_prefix(&self.context.key) else {
                continue;
            };
            let value = String::from_utf8(pair.bytes()?).map_err(|_| "a value is not UTF-8")?;
            entries.push(Property::untyped(0, key.replace('/', "."), value));
        }
        let sizes = entries
            .iter()
            .map(|entry| entry.key.len() + entry.value.len());
        check_size(sizes.sum())?;
        Ok((!entries.is_empty()).then(|| Fetched {
            name: self.name.clone(),
            body: Body::Flat(entries),
            is_profile_specific: false,
        }))
    }
}

#[async_trait]
impl ConfigProtocol for ConsulContext {
    async fn fetch(&self) -> Result<Vec<Fetched>, String> {
        let (response, index) = self.get(0).await?;
        self.index.store(index.unwrap_or(0), Ordering::Relaxed);
        // A 404 with no index is not Consul's.
        if response.status == StatusCode::NOT_FOUND && index.is_some() {
            return Ok(Vec::new());
        }
        let pairs: Vec<Pair> = self.client.api.json(response).await?;
        let document = match (self.context.format, pairs.first()) {
            (_, None) => None,
            (None, _) => self.settings(&pairs)?,
            (Some(format), Some(pair)) => Fetched::from_text(&self.name, &pair.bytes()?, format)?,
        };
        Ok(Vec::from_iter(document))
    }

    async fn wait_for_change(&self) {
        let index = self.index.load(Ordering::Relaxed);
        if index == 0 {
            return tokio::time::sleep(PAUSE_WITHOUT_INDEX).await;
        }
        tokio::time::sleep(PAUSE).await;
        // The fetch that follows meets the same error, and reports it.
        self.get(index).await.ok();
    }
}
