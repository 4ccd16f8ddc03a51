//! The format of a test file.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use anyhow::Context;
use http::{HeaderName, StatusCode};
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::config::{Node, Text};
use crate::message::{Headers, Peer, Principal, Request, Response, Variable, headers, path};
use crate::script::Args;

/// Names with their values. In what is expected, `null` means that the name is absent.
pub type Fields = BTreeMap<String, Value>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct TestFile {
    pub script: String,
    #[serde(default)]
    pub args: Value,
    #[serde(default)]
    pub authenticates: bool,
    pub identity_headers: Option<Vec<String>>,
    pub now: Option<Time>,
    timeout: Option<String>,
    memory: Option<String>,
    max_body_size: Option<String>,
    pub tests: Vec<Case>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(
    untagged,
    expecting = "seconds since 1970, or a time such as 2031-05-01T08:00:00Z"
)]
pub enum Time {
    Seconds(f64),
    Written(jiff::Timestamp),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Case {
    pub name: String,
    #[serde(default)]
    pub args: Value,
    pub now: Option<Time>,
    /// It begins with what the test before it has cached.
    #[serde(default)]
    pub keep_cache: bool,
    #[serde(default)]
    pub request: GivenRequest,
    #[serde(default)]
    pub redis: Vec<RedisStandIn>,
    #[serde(default)]
    pub http: Vec<HttpStandIn>,
    #[serde(default)]
    pub upstream: GivenResponse,
    pub expect: Expected,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, default, rename_all = "kebab-case")]
pub struct GivenRequest {
    method: Option<String>,
    path: Option<String>,
    headers: Fields,
    body: Option<String>,
    json: Option<Value>,
    client_ip: Option<IpAddr>,
    variables: Fields,
    principal: Option<String>,
    claims: Map<String, Value>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct GivenResponse {
    status: Option<u16>,
    headers: Fields,
    body: Option<String>,
    json: Option<Value>,
    /// There is no response.
    pub error: Option<String>,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RedisStandIn {
    pub command: Vec<Value>,
    #[serde(default)]
    pub reply: Value,
    pub error: Option<String>,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct HttpStandIn {
    pub url: String,
    pub method: Option<String>,
    #[serde(default)]
    pub headers: Fields,
    pub body: Option<String>,
    pub json: Option<Value>,
    #[serde(default)]
    pub reply: GivenResponse,
    pub error: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Expected {
    pub status: u16,
    pub reason: Option<String>,
    #[serde(default)]
    pub headers: Fields,
    pub body: Option<String>,
    pub json: Option<Value>,
    #[serde(default, deserialize_with = "read_forwarding")]
    pub upstream: Option<Forwarding>,
    pub principal: Option<String>,
    #[serde(default)]
    pub claims: Fields,
    #[serde(default)]
    pub variables: Fields,
    pub log: Option<String>,
}

pub enum Forwarding {
    NotCalled,
    Called(ExpectedRequest),
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct ExpectedRequest {
    pub method: Option<String>,
    pub path: Option<String>,
    pub headers: Fields,
    pub body: Option<String>,
    pub json: Option<Value>,
}

/// An untagged enum would not say which key is misspelt.
fn read_forwarding<'de, D: serde::Deserializer<'de>>(
    input: D,
) -> Result<Option<Forwarding>, D::Error> {
    let forwarding = match Value::deserialize(input)? {
        Value::Bool(false) => Forwarding::NotCalled,
        Value::Bool(true) => Forwarding::Called(ExpectedRequest::default()),
        other => {
            Forwarding::Called(serde_json::from_value(other).map_err(serde::de::Error::custom)?)
        }
    };
    Ok(Some(forwarding))
}

impl TestFile {
    /// The limits, as `scripts` would have them.
    pub fn limit_nodes(&self) -> Vec<(&'static str, Node)> {
        let limits = [
            ("timeout", &self.timeout),
            ("memory", &self.memory),
            ("max-body-size", &self.max_body_size),
        ];
        let mut nodes = Vec::new();
        for (key, value) in limits {
            let Some(value) = value else { continue };
            let mut text = Text::default();
            text.value.clone_from(value);
            nodes.push((key, Node::from_text(0, text)));
        }
        nodes
    }
}

impl Time {
    pub fn seconds(self) -> f64 {
        match self {
            Self::Seconds(seconds) => seconds,
            Self::Written(time) => time.as_duration().as_secs_f64(),
        }
    }
}

/// A map gives names, and anything else the pieces of a shortcut.
pub fn args_of(value: &Value) -> Args {
    let mut args = Args::default();
    match as_text(value) {
        Value::Null => {}
        Value::Object(named) => args.named = named,
        Value::Array(pieces) => args.positional = pieces,
        piece => args.positional = vec![piece],
    }
    args
}

/// In a gateway's file, every scalar is text.
fn as_text(value: &Value) -> Value {
    match value {
        Value::Null => Value::Null,
        Value::Array(items) => items.iter().map(as_text).collect(),
        Value::Object(named) => named
            .iter()
            .map(|(name, value)| (name, as_text(value)))
            .collect(),
        scalar => Principal::text_of(scalar).into(),
    }
}

impl GivenRequest {
    pub fn build(&self) -> anyhow::Result<Request> {
        let (mut lines, body) = message(&self.headers, &self.body, &self.json)?;
        lines.insert_if_absent("Host", "localhost");
        let method = self.method.as_deref().unwrap_or("GET").to_uppercase();
        let target = self.path.as_deref().unwrap_or("/").parse().ok();
        let address = SocketAddr::new(self.client_ip.unwrap_or([127, 0, 0, 1].into()), 50_000);
        let mut request = Request::new(
            Arc::new(Peer::new(address, false)),
            method.parse()?,
            target.context("`path` must start with `/`, and be escaped")?,
            lines,
        );
        request.body = body.into();
        request.ctx.id = http::HeaderValue::from_static("test");
        for (name, value) in &self.variables {
            request.ctx.variables.push(Variable {
                name: name.into(),
                escaped: path::encode_strictly(&Principal::text_of(value)).into(),
            });
        }
        request.ctx.principal = self.principal.clone().map(|name| {
            let claims = self.claims.clone();
            Arc::new(Principal { name, claims })
        });
        Ok(request)
    }
}

impl GivenResponse {
    pub fn build(&self) -> anyhow::Result<Response> {
        let (headers, body) = message(&self.headers, &self.body, &self.json)?;
        Ok(Response {
            status: StatusCode::from_u16(self.status.unwrap_or(200))?,
            headers,
            body: body.into(),
        })
    }
}

/// A list gives a header several lines.
fn message(
    fields: &Fields,
    body: &Option<String>,
    json: &Option<Value>,
) -> anyhow::Result<(Headers, String)> {
    let mut lines = Headers::default();
    for (name, value) in fields {
        let header: HeaderName = name
            .parse()
            .with_context(|| format!("the header `{name}`"))?;
        let values = value
            .as_array()
            .map_or(std::slice::from_ref(value), Vec::as_slice);
        for value in values {
            lines.append(&header, headers::text_value(&Principal::text_of(value)));
        }
    }
    let Some(json) = json else {
        return Ok((lines, body.clone().unwrap_or_default()));
    };
    anyhow::ensure!(body.is_none(), "give `body` or `json`, not both");
    lines.insert_if_absent("Content-Type", "application/json");
    Ok((lines, json.to_string()))
}
