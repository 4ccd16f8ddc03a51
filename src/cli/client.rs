//! Finds and calls the admin API of a running gateway.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::time::Duration;

use anyhow::Context;
use http::Method;
use reqwest::{RequestBuilder, Response};
use serde_json::Value;
use url::Url;

use super::Options;
use crate::admin::token;
use crate::api_error::ApiError;
use crate::config::{AdminSettings, Report, Secret, Section};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct AdminArgs {
    /// The gateway's admin URL [default: from the file]
    #[arg(long, global = true, value_name = "URL", env = "TIDEGATE_ADMIN")]
    admin: Option<Url>,
    /// Its admin token [default: from the file, else data/admin-token]
    #[arg(long, global = true, env = "TIDEGATE_TOKEN", hide_env_values = true)]
    token: Option<String>,
}

pub struct Admin {
    base: Url,
    token: Secret,
    http: reqwest::Client,
}

impl Admin {
    pub fn find(args: AdminArgs, file: &Options) -> anyhow::Result<Self> {
        let settings = match (&args.admin, &args.token) {
            (Some(_), Some(_)) => AdminSettings::read(&Section::empty("", 0, &Report::new(""))),
            _ => file.peek(AdminSettings::read)?,
        };
        let mut address = settings.address;
        match address.ip() {
            IpAddr::V4(Ipv4Addr::UNSPECIFIED) => address.set_ip(Ipv4Addr::LOCALHOST.into()),
            IpAddr::V6(Ipv6Addr::UNSPECIFIED) => address.set_ip(Ipv6Addr::LOCALHOST.into()),
            _ => {}
        }
        let no_token = || {
            format!(
                "no admin token in {}; run this where the gateway runs, or pass --token",
                token::FILE
            )
        };
        let base = match args.admin {
            Some(url) => url,
            None => format!("http://{address}").parse()?,
        };
        let token = match args.token.map(Secret).or(settings.token) {
            Some(token) => token,
            None => token::read().with_context(no_token)?,
        };
        let http = reqwest::Client::builder()
            .no_proxy()
            .connect_timeout(CONNECT_TIMEOUT)
            .build()?;
        Ok(Self { base, token, http })
    }

    pub fn request(&self, method: Method, segments: &[&str]) -> RequestBuilder {
        let mut url = self.base.clone();
        if let Ok(mut path) = url.path_segments_mut() {
            path.pop_if_empty().extend(segments);
        }
        self.http.request(method, url).bearer_auth(&self.token.0)
    }

    pub async fn send(&self, request: RequestBuilder) -> anyhow::Result<Response> {
        let unreachable = || {
            format!(
                "cannot reach the gateway's admin port at {}; is it running?",
                self.base
            )
        };
        let response = request
            .send()
            .await
            .map_err(reqwest::Error::without_url)
            .with_context(unreachable)?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let body: Value = response.json().await.unwrap_or_default();
        let message = match body["message"].as_str() {
            Some(message) => message.to_owned(),
            None => status.to_string(),
        };
        Err(ApiError::new(status, message).into())
    }

    pub async fn json(&self, request: RequestBuilder) -> anyhow::Result<Value> {
        Ok(self.send(request).await?.json().await?)
    }
}
