//! What each kind of configuration server must supply.

use async_trait::async_trait;
use serde::{Deserialize, Serialize};

use crate::config::{FromText, Property, RemoteContent, Section, choice};
use crate::upstream::registry_api::non_blank;

const MAX_SOURCE_SIZE: usize = 8 << 20;

#[async_trait]
pub trait ConfigProtocol: Send + Sync {
    /// The documents, lowest precedence first. There are none if the server has none. An error holds no secret.
    async fn fetch(&self) -> Result<Vec<Fetched>, String>;

    /// Returns when it is time to fetch again.
    async fn wait_for_change(&self);
}

/// Something that is fetched, followed and copied as a whole: a data id, a Consul context, or a Config Server's answer.
pub struct ConfigSource {
    /// For messages and health.
    pub name: String,
    pub key: SourceKey,
    pub protocol: Box<dyn ConfigProtocol>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct SourceKey {
    /// Says where the documents are, and names the copy on disk. A new password leaves it the same.
    pub location: String,
    /// Stands for the credentials and the TLS settings.
    pub client: u64,
    /// Whether it is fetched again without being asked.
    pub is_polled: bool,
}

/// The sources of one import, lowest precedence first.
pub struct SourceGroup {
    pub members: Vec<Member>,
    pub need: Need,
}

pub struct Member {
    pub source: ConfigSource,
    /// Its documents override the files of the profiles too.
    pub is_profile_specific: bool,
}

/// What a gateway must have of a group before it serves.
#[derive(Clone, Copy, PartialEq)]
pub enum Need {
    Nothing,
    /// An answer from each source, though it may be that there is no document.
    Answer,
    /// That, and at least one document.
    Document,
}

impl Need {
    pub fn of_import(is_optional: bool) -> Self {
        if is_optional {
            Self::Nothing
        } else {
            Self::Document
        }
    }
}

/// A document. This is also its form on disk.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Fetched {
    pub name: String,
    pub body: Body,
    /// As for a [`Member`], where only the answer tells.
    pub is_profile_specific: bool,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Body {
    Yaml(String),
    Properties(String),
    /// A JSON array.
    List(String),
    Flat(Vec<Property>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Format {
    /// Or JSON.
    Yaml,
    Properties,
}

impl FromText for Format {
    const EXPECTED: &str = "yaml, yml, json or properties";

    fn parse(text: &str) -> Result<Self, Option<String>> {
        let formats = [
            ("yaml", Self::Yaml),
            ("yml", Self::Yaml),
            ("json", Self::Yaml),
            ("properties", Self::Properties),
        ];
        choice(text, &formats)
    }
}

impl Fetched {
    /// `None` for a text with no value in it: only comments, `null`, or keys that were cut off.
    pub fn from_text(name: &str, bytes: &[u8], format: Format) -> Result<Option<Self>, String> {
        check_size(bytes.len())?;
        let text = str::from_utf8(bytes).map_err(|_| "it is not UTF-8")?;
        let text = text.trim_start_matches('\u{feff}');
        let is_bare_key = |line: &str| format == Format::Yaml && line.ends_with(':');
        let has_no_value = |line: &str| is_blank(line) || is_bare_key(line);
        if text.lines().map(str::trim).all(has_no_value) {
            return Ok(None);
        }
        let Some(first_line) = text.lines().map(str::trim).find(|line| !is_blank(line)) else {
            return Ok(None);
        };
        // Any text is a valid properties file, and so would a proxy's error page be.
        if first_line.starts_with('<') {
            return Err("it is HTML or XML, not YAML, JSON or properties".to_owned());
        }
        let body = match format {
            _ if first_line.starts_with('[') => Body::List(text.to_owned()),
            _ if first_line.starts_with('{') => Body::Yaml(text.to_owned()),
            Format::Yaml => Body::Yaml(text.to_owned()),
            Format::Properties => Body::Properties(text.to_owned()),
        };
        Ok(Some(Self {
            name: name.to_owned(),
            body,
            is_profile_specific: false,
        }))
    }
}

fn is_blank(line: &str) -> bool {
    line.starts_with('#') || ["", "---", "...", "null", "~"].contains(&line)
}

impl Body {
    /// Any text is valid as properties, so one in another format would load and set nothing. This says why it seems to
    /// be such a text, and what to do.
    pub fn wrong_format(&self) -> Option<(&'static str, &'static str)> {
        const AS_YAML: &str = "write `key=value` lines, or have it read as YAML with Nacos's \
            `file-extension: yml` or Consul's `format: yaml`";
        match self {
            Self::Properties(text) if looks_like_yaml(text) => {
                Some(("is read as properties, but looks like YAML", AS_YAML))
            }
            Self::Properties(text) if !has_assignment(text) => Some((
                "is read as properties, but has no `key=value` line",
                AS_YAML,
            )),
            Self::Flat(properties) if properties.iter().any(is_whole_document) => Some((
                "has a whole document under the key `data`",
                "set `spring.cloud.consul.config.format` to `yaml` or `properties`",
            )),
            _ => None,
        }
    }

    pub fn to_content(&self) -> RemoteContent {
        match self {
            Self::Yaml(text) => RemoteContent::Yaml(text.clone().into()),
            Self::Properties(text) => RemoteContent::Properties(text.clone().into()),
            Self::List(text) => RemoteContent::Routes(text.clone().into()),
            Self::Flat(entries) => RemoteContent::Flat(entries.clone()),
        }
    }
}

/// Whether a key with nothing after its colon has an indented line or a list item below it.
fn looks_like_yaml(text: &str) -> bool {
    let lines: Vec<_> = text.lines().filter(|line| !is_blank(line.trim())).collect();
    let indent = |line: &str| line.len() - line.trim_start().len();
    lines.windows(2).any(|pair| {
        let is_bare_key = pair[0].trim_end().ends_with(':') && !pair[0].contains('=');
        let is_item = pair[1].trim_start().starts_with("- ");
        is_bare_key && (is_item || indent(pair[1]) > indent(pair[0]))
    })
}

fn has_assignment(text: &str) -> bool {
    let mut lines = text.lines().map(str::trim).filter(|line| !is_blank(line));
    lines.any(|line| line.trim_end_matches(':').contains(['=', ':']))
}

/// Consul's `data-key`, read as one setting because `format` is not set.
fn is_whole_document(property: &Property) -> bool {
    property.line == 0 && property.key == "data" && property.value.contains(['=', ':'])
}

pub fn check_size(bytes: usize) -> Result<(), String> {
    if bytes > MAX_SOURCE_SIZE {
        return Err("it is larger than 8 MiB".to_owned());
    }
    Ok(())
}

/// `spring.cloud.NAME`.
pub fn cloud_section<'a>(root: &Section<'a>, name: &str) -> Section<'a> {
    let spring = root.section("spring").lenient();
    spring.section("cloud").section(name)
}

pub fn application_name(root: &Section) -> Option<String> {
    let spring = root.section("spring").lenient();
    non_blank(&spring.section("application"), "name")
}
