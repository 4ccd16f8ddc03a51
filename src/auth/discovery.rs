//! Fetches what an issuer publishes about itself.

use anyhow::{Context, bail, ensure};
use serde_json::Value;

use crate::config::{FromText, WebUrl};
use crate::message::Failure;
use crate::message::memory::Purpose;
use crate::upstream::{Endpoint, HttpClient};

const MAX_DOCUMENT_SIZE: usize = 1 << 20;

/// From OpenID Connect's place for it, or else that of RFC 8414.
pub async fn metadata(client: &HttpClient, issuer: &str) -> anyhow::Result<Value> {
    let url = url::Url::parse(issuer)?;
    let oauth = format!(
        "{}/.well-known/oauth-authorization-server{}",
        url.origin().ascii_serialization(),
        url.path().trim_end_matches('/')
    );
    let openid = format!(
        "{}/.well-known/openid-configuration",
        issuer.trim_end_matches('/')
    );
    let metadata = match get_json(client, &openid).await {
        Ok(metadata) => metadata,
        Err(error) => get_json(client, &oauth).await.map_err(|_| error)?,
    };
    ensure!(
        metadata["issuer"] == issuer,
        "the issuer calls itself {}, which is not the configured one",
        metadata["issuer"]
    );
    Ok(metadata)
}

/// The URL that the metadata gives under `name`, if any.
pub fn url_in(metadata: &Value, name: &str) -> anyhow::Result<Option<url::Url>> {
    let Some(text) = metadata[name].as_str() else {
        return Ok(None);
    };
    let url = WebUrl::parse(text).ok();
    let WebUrl(url) =
        url.with_context(|| format!("the issuer's {name} is not an http or https URL"))?;
    let issuer = url::Url::parse(metadata["issuer"].as_str().unwrap_or_default())?;
    ensure!(
        issuer.scheme() != "https" || url.scheme() == "https",
        "the issuer uses https and its {name} does not"
    );
    Ok(Some(url))
}

pub async fn get_json(client: &HttpClient, url: &str) -> anyhow::Result<Value> {
    let endpoint = Endpoint::parse(url)
        .ok()
        .context("the address is not an http or https URL")?;
    let failed = |failure: Failure| anyhow::anyhow!("{}: {failure}", endpoint.address);
    let mut response = client
        .get(&endpoint, Default::default())
        .await
        .map_err(failed)?;
    if !response.status.is_success() {
        bail!("{} answered {}", endpoint.address, response.status);
    }
    let body = response
        .body
        .collect_for(Purpose::OwnCall, MAX_DOCUMENT_SIZE)
        .await
        .map_err(failed)?;
    serde_json::from_slice(&body)
        .with_context(|| format!("{} did not answer with JSON", endpoint.address))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_https_issuer_cannot_name_a_url_on_http() {
        for (issuer, keys, is_taken) in [
            ("https", "https", true),
            ("https", "http", false),
            ("http", "http", true),
        ] {
            let metadata = serde_json::json!({
                "issuer": format!("{issuer}://id.test"),
                "jwks_uri": format!("{keys}://id.test/keys"),
            });
            assert_eq!(url_in(&metadata, "jwks_uri").is_ok(), is_taken);
        }
    }
}
