//! Consul's HTTP API, for discovery and configuration alike: its token, and blocking queries.

use std::sync::Arc;
use std::time::Duration;

use http::HeaderValue;

use super::{ApiClient, ApiRequest, ApiResponse, Server, non_blank};
use crate::config::{FromText, Section};
use crate::message::headers;
use crate::upstream::call::Dialer;

/// How long a blocking query waits for a change.
const WAIT: Duration = Duration::from_secs(30);
const DEFAULT_PORT: u16 = 8500;

#[derive(Clone, Hash, PartialEq)]
pub struct ConsulSettings {
    pub server: Server,
    token: Option<HeaderValue>,
}

impl ConsulSettings {
    /// `consul` is `spring.cloud.consul`, and `own` is its `discovery` or `config`.
    pub fn read(consul: &Section, own: &Section) -> Option<Self> {
        Self::read_at("", consul, own)
    }

    /// `address` is `HOST`, `HOST:PORT` or empty, and what it has overrides the settings.
    pub fn read_at(address: &str, consul: &Section, own: &Section) -> Option<Self> {
        let (given_host, given_port) = headers::split_port(address);
        let text =
            |key, default: &str| non_blank(consul, key).unwrap_or_else(|| default.to_owned());
        let host = match given_host {
            "" => text("host", "localhost"),
            given => given.to_owned(),
        };
        let scheme = text("scheme", "http");
        let path = text("path", "");
        let port = match given_port {
            Some(given) => given.to_string(),
            None => consul.or("port", DEFAULT_PORT).to_string(),
        };
        let origin = if host.contains("://") {
            host
        } else {
            format!("{scheme}://{host}")
        };
        let url = format!("{origin}:{port}/{}", path.trim_matches('/'));
        let Ok(server) = Server::parse(&url) else {
            consul.error("host", "`scheme`, `host` and `port` do not make a URL");
            return None;
        };
        let token = non_blank(own, "acl-token").or_else(|| non_blank(consul, "token"));
        Some(Self {
            server,
            token: token.map(|token| headers::text_value(token.trim())),
        })
    }
}

pub struct ConsulClient {
    pub api: ApiClient,
    token: Option<HeaderValue>,
}

impl ConsulClient {
    pub fn new(settings: ConsulSettings, dialer: &Arc<Dialer>) -> Self {
        Self {
            api: ApiClient::new(vec![settings.server], dialer),
            token: settings.token,
        }
    }

    /// For when discovery finds nothing, or is refused.
    pub fn access_hint(&self) -> &'static str {
        match self.token {
            None => "if it has access control, set `spring.cloud.consul.discovery.acl-token`",
            Some(_) => "its token must be valid, and may need `service:read` and `node:read`",
        }
    }

    /// With an `index` above 0, Consul answers once the result has changed since then, or after a while.
    /// Also gives the index for the next query, if the response has one.
    pub async fn get(
        &self,
        path: &str,
        parameters: &[(&str, &str)],
        index: u64,
    ) -> Result<(ApiResponse, Option<u64>), String> {
        let index_text = index.to_string();
        let wait_text = format!("{}s", WAIT.as_secs());
        let mut parameters = parameters.to_vec();
        let mut wait = Duration::ZERO;
        if index > 0 {
            parameters.extend([("index", &*index_text), ("wait", &*wait_text)]);
            wait = WAIT;
        }
        let mut request = ApiRequest {
            wait,
            ..ApiRequest::new(path, parameters)
        };
        if let Some(token) = &self.token {
            request.headers.insert("x-consul-token", token);
        }
        let response = self.api.send(&request).await?;
        let reported = response
            .headers
            .get("x-consul-index")
            .and_then(|value| value.to_str()?.parse::<u64>().ok());
        // An index that goes back means a restored server, and one of 0 would never block.
        let next_index =
            reported.map(|reported| if reported < index { 0 } else { reported.max(1) });
        Ok((response, next_index))
    }
}
