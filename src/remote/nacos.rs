//! Documents in Nacos. They are polled, since version 3 cannot be listened to over HTTP.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use http::StatusCode;
use serde::Deserialize;

use super::clients::{Clients, SharedClient};
use super::source::{
    ConfigProtocol, ConfigSource, Fetched, Format, Member, Need, SourceGroup, SourceKey,
    application_name, cloud_section,
};
use crate::config::{FromText, Import, Node, Section};
use crate::upstream::registry_api::{
    ApiResponse, NacosClient, NacosPaths, NacosSettings, non_blank,
};

const POLL_INTERVAL: Duration = Duration::from_secs(1);
const DEFAULT_GROUP: &str = "DEFAULT_GROUP";
const CONFIG: NacosPaths = NacosPaths {
    v1: "/v1/cs/configs",
    v3: "/v3/client/cs/config",
};
/// The `code` of version 3 for a document that does not exist.
const NOT_FOUND: i64 = 20004;

/// One namespace of one cluster.
struct Namespace {
    client: SharedClient<NacosClient>,
    id: String,
    is_polled: bool,
}

impl Namespace {
    /// `own` overrides `common`.
    fn read(own: &Section, common: &Section, root: &Section, clients: &Clients) -> Self {
        let id = non_blank(own, "namespace").or_else(|| non_blank(common, "namespace"));
        Self {
            client: clients.nacos(NacosSettings::read(own, common), root),
            id: id.unwrap_or_default(),
            is_polled: own.or("refresh-enabled", true),
        }
    }

    fn member(&self, data_id: &str, group: &str, format: Format) -> Member {
        let name = match group {
            DEFAULT_GROUP => format!("nacos:{data_id}"),
            _ => format!("nacos:{data_id}?group={group}"),
        };
        let key = SourceKey {
            location: format!("{} {} {name} {format:?}", self.client.servers, self.id),
            client: self.client.key,
            is_polled: self.is_polled,
        };
        let document = NacosDocument {
            client: self.client.client.clone(),
            name: name.clone(),
            namespace: self.id.clone(),
            group: group.to_owned(),
            data_id: data_id.to_owned(),
            format,
        };
        Member {
            source: ConfigSource {
                name,
                key,
                protocol: Box::new(document),
            },
            is_profile_specific: false,
        }
    }
}

/// `nacos:DATA_ID?group=G&refreshEnabled=false&preference=remote`
pub fn import(import: &Import, root: &Section, clients: &Clients) -> Option<SourceGroup> {
    let nacos = cloud_section(root, "nacos");
    let config = nacos.section("config");
    if !config.or("enabled", true) {
        return None;
    }
    let location = import.location.as_str();
    let (data_id, query) = location.split_once('?').unwrap_or((location, ""));
    let data_id = data_id.trim_start_matches('/');
    let parameter = |name: &str| {
        let mut pairs = query.split('&').filter_map(|pair| pair.split_once('='));
        pairs.find_map(|(key, value)| (key == name).then(|| value.to_owned()))
    };
    if data_id.is_empty() || data_id.contains('/') {
        root.report()
            .error(import.line, "a `nacos:` import takes one data id")
            .hint("write it like `nacos:gateway.yml?group=DEFAULT_GROUP`");
        return None;
    }
    let mut namespace = Namespace::read(&config, &nacos, root, clients);
    if let Some(refreshes) = parameter("refreshEnabled") {
        namespace.is_polled = refreshes.eq_ignore_ascii_case("true");
    }
    let group = parameter("group").unwrap_or_else(|| group_of(&config, &nacos));
    let format = format_of(data_id).unwrap_or_else(|| file_extension(&config).1);
    let mut member = namespace.member(data_id, &group, format);
    let preference = parameter("preference").or_else(|| non_blank(&config, "preference"));
    member.is_profile_specific = preference.is_some_and(|word| word.eq_ignore_ascii_case("remote"));
    Some(SourceGroup {
        members: vec![member],
        need: Need::of_import(import.is_optional),
    })
}

/// The shared documents, the extensions, and then `NAME`, `NAME.EXTENSION` and `NAME-PROFILE.EXTENSION`.
pub fn bootstrap(root: &Section, profiles: &[String], clients: &Clients) -> Option<SourceGroup> {
    let nacos = cloud_section(root, "nacos");
    let config = nacos.section("config");
    if !(config.is_present() || nacos.has("server-addr")) || !config.or("enabled", true) {
        return None;
    }
    let mut namespace = Namespace::read(&config, &nacos, root, clients);
    let refreshes = namespace.is_polled;
    let mut members = Vec::new();
    for key in ["shared-dataids", "ext-config"] {
        if config.has(key) {
            config
                .error(key, format!("`{key}` is not supported"))
                .hint("use `shared-configs` and `extension-configs`");
        }
    }
    for key in ["shared-configs", "extension-configs"] {
        let items = config.node(key).map(Node::items).unwrap_or_default();
        for listed in items
            .iter()
            .flat_map(|item| Listed::read(item, key, &config))
        {
            namespace.is_polled = refreshes && listed.refreshes;
            let format = format_of(&listed.data_id).unwrap_or(Format::Properties);
            members.push(namespace.member(&listed.data_id, &listed.group, format));
        }
    }
    namespace.is_polled = refreshes;
    let prefix = non_blank(&config, "prefix")
        .or_else(|| non_blank(&config, "name"))
        .or_else(|| application_name(root));
    if let Some(prefix) = prefix {
        let group = group_of(&config, &nacos);
        let (extension, format) = file_extension(&config);
        let mut data_ids = vec![prefix.clone(), format!("{prefix}.{extension}")];
        // Spring asks only for the profiles that are active by name.
        for profile in profiles.iter().filter(|profile| *profile != "default") {
            data_ids.push(format!("{prefix}-{profile}.{extension}"));
        }
        for data_id in data_ids {
            members.push(namespace.member(&data_id, &group, format));
        }
    }
    // With no `config` section, the application may have used Nacos only for discovery.
    let need = if config.is_present() {
        Need::Answer
    } else {
        Need::Nothing
    };
    (!members.is_empty()).then_some(SourceGroup { members, need })
}

/// The document of a Sentinel data source, which has an address and a login of its own.
pub fn rules(source: &Section, root: &Section, clients: &Clients) -> Option<SourceGroup> {
    let data_id: String = source.required("data-id")?;
    let group = non_blank(source, "group-id").unwrap_or_else(|| DEFAULT_GROUP.to_owned());
    let namespace = Namespace::read(source, source, root, clients);
    Some(SourceGroup {
        members: vec![namespace.member(&data_id, &group, Format::Yaml)],
        need: Need::Answer,
    })
}

/// An item of `shared-configs` or `extension-configs`.
struct Listed {
    data_id: String,
    group: String,
    refreshes: bool,
}

impl Listed {
    /// An item is a map, or data ids with commas between them.
    fn read(item: &Node, key: &str, config: &Section) -> Vec<Self> {
        if item.text().is_some() {
            let data_ids: Vec<String> = config.convert(key, item).unwrap_or_default();
            let plain = |data_id| Self {
                data_id,
                group: DEFAULT_GROUP.to_owned(),
                refreshes: false,
            };
            return data_ids.into_iter().map(plain).collect();
        }
        let fields = Section::of(key, item, config.report()).lenient();
        let listed = fields.required("data-id").map(|data_id| Self {
            data_id,
            group: non_blank(&fields, "group").unwrap_or_else(|| DEFAULT_GROUP.to_owned()),
            refreshes: fields.or("refresh", false),
        });
        Vec::from_iter(listed)
    }
}

fn group_of(config: &Section, nacos: &Section) -> String {
    let group = non_blank(config, "group").or_else(|| non_blank(nacos, "group"));
    group.unwrap_or_else(|| DEFAULT_GROUP.to_owned())
}

fn file_extension(config: &Section) -> (String, Format) {
    match non_blank(config, "file-extension") {
        Some(extension) => (extension, config.or("file-extension", Format::Properties)),
        None => ("properties".to_owned(), Format::Properties),
    }
}

fn format_of(data_id: &str) -> Option<Format> {
    Format::parse(data_id.rsplit_once('.')?.1).ok()
}

struct NacosDocument {
    client: Arc<NacosClient>,
    name: String,
    namespace: String,
    group: String,
    data_id: String,
    format: Format,
}

/// Version 1 answers with the text alone. Version 3 wraps it in this.
#[derive(Deserialize)]
struct Envelope {
    code: i64,
    #[serde(rename = "message")]
    _message: String,
    data: Option<serde_json::Value>,
}

/// Version 1 answers 404 both for a document and for a path that it does not have.
fn is_unknown_document(response: &ApiResponse) -> bool {
    let body = String::from_utf8_lossy(&response.body);
    response.status == StatusCode::NOT_FOUND && body.contains("config data not exist")
}

fn lacks_endpoint(response: &ApiResponse) -> bool {
    NacosClient::lacks_endpoint(response) && !is_unknown_document(response)
}

#[async_trait]
impl ConfigProtocol for NacosDocument {
    async fn fetch(&self) -> Result<Vec<Fetched>, String> {
        if self.data_id.starts_with("cipher-") {
            return Err("encrypted documents are not supported".to_owned());
        }
        // Each version has its own names for the last two, and ignores the other's.
        let parameters = [
            ("dataId", self.data_id.as_str()),
            ("group", &self.group),
            ("groupName", &self.group),
            ("tenant", &self.namespace),
            ("namespaceId", &self.namespace),
        ];
        let response = self.client.get(CONFIG, &parameters, lacks_endpoint).await?;
        if is_unknown_document(&response) {
            return Ok(Vec::new());
        }
        if response.status != StatusCode::OK {
            return Err(format!("it answered {}", response.status));
        }
        let document = match serde_json::from_slice(&response.body) {
            Ok(Envelope {
                code: NOT_FOUND, ..
            }) => None,
            Ok(Envelope { code: 0, data, .. }) => {
                let content = data.as_ref().and_then(|data| data["content"].as_str());
                let content = content.ok_or("its answer has no content")?;
                Fetched::from_text(&self.name, content.as_bytes(), self.format)?
            }
            Ok(Envelope { code, .. }) => return Err(format!("it answered with error {code}")),
            Err(_) => Fetched::from_text(&self.name, &response.body, self.format)?,
        };
        Ok(Vec::from_iter(document))
    }

    async fn wait_for_change(&self) {
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}
