//! Calls a URL that is known only when a request runs: `http://`, `https://` or `lb://`.

use std::collections::BTreeMap;

use std::sync::Arc;

use http::Method;
use quick_cache::sync::Cache;

use super::address::{Endpoint, target_of};
use super::call::{CallSettings, HttpClient};
use super::discovery::Registry;
use super::proxy::Upstream;
use super::service::{Service, ServiceSpec, ServiceState};
use crate::config::{FromText, Locator};
use crate::message::{Body, Failure, Headers, Request, Response};

/// Services of the registry that one client follows, besides those that the file names.
const MAX_FOLLOWED_SERVICES: usize = 256;

/// Its text never holds the URL, which may hold a secret.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum UrlCallError {
    #[error("the URL is malformed: {0}")]
    BadUrl(String),
    #[error("there is no service `{0}`")]
    UnknownService(String),
    #[error("the call failed: {0}")]
    Failed(Failure),
}

fn bad_url(why: Option<String>) -> UrlCallError {
    UrlCallError::BadUrl(
        why.unwrap_or_else(|| "escape it, and leave `.` and `..` out of its path".to_owned()),
    )
}

pub struct UrlClient {
    caller: CallSettings,
    http: HttpClient,
    /// The services that the file names.
    named: BTreeMap<String, Upstream>,
    others: Option<RegistryServices>,
}

/// Makes a service of the registry when it is first called.
pub(super) struct RegistryServices {
    registry: Arc<Registry>,
    state: Arc<ServiceState>,
    default_spec: ServiceSpec,
    /// For the services that `spring.cloud.loadbalancer` has keys of their own for.
    specs: BTreeMap<String, ServiceSpec>,
    followed: Cache<String, Arc<Service>>,
}

impl RegistryServices {
    pub fn new(
        registry: Arc<Registry>,
        state: Arc<ServiceState>,
        default_spec: ServiceSpec,
        specs: BTreeMap<String, ServiceSpec>,
    ) -> Self {
        Self {
            registry,
            state,
            default_spec,
            specs,
            followed: Cache::new(MAX_FOLLOWED_SERVICES),
        }
    }

    /// Only the first call to a service waits for the registry.
    async fn get(&self, name: &str, caller: &CallSettings) -> Result<Arc<Service>, UrlCallError> {
        let follow = async {
            let spec = self.specs.get(name).unwrap_or(&self.default_spec).clone();
            let feed = self.registry.feed(name, false);
            let service = Service::new(name, spec, Some(feed), &caller.dialer, &self.state);
            service.start_tasks().await;
            Ok(service)
        };
        self.followed.get_or_insert_async(name, follow).await
    }
}

impl UrlClient {
    pub(super) fn new(
        caller: CallSettings,
        named: BTreeMap<String, Upstream>,
        others: Option<RegistryServices>,
    ) -> Self {
        Self {
            http: HttpClient::new(caller.clone()),
            caller,
            named,
            others,
        }
    }

    /// Makes a request of the gateway's own, so it carries no forwarding headers.
    pub async fn call(
        &self,
        method: Method,
        url: &str,
        headers: Headers,
        body: Body,
    ) -> Result<Response, UrlCallError> {
        let request_for = |target| Request {
            body,
            ..Request::for_own_call(method, target, headers)
        };
        let scheme = url.split_once("://").map(|(scheme, _)| scheme);
        let outcome = if scheme.is_some_and(|scheme| scheme.eq_ignore_ascii_case("lb")) {
            let uri: http::Uri = url.parse().map_err(|_| bad_url(None))?;
            let target = target_of(&uri).ok_or_else(|| bad_url(None))?;
            let service = self.service(uri.host().unwrap_or_default()).await?;
            service.send(&self.caller, &mut request_for(target)).await
        } else {
            let Endpoint { address, target } = Endpoint::parse(url).map_err(bad_url)?;
            self.http.call(&address, &mut request_for(target)).await
        };
        outcome.map_err(UrlCallError::Failed)
    }

    async fn service(&self, name: &str) -> Result<Upstream, UrlCallError> {
        if let Some(named) = self.named.get(name) {
            return Ok(named.clone());
        }
        match &self.others {
            Some(others) if Locator::is_plain_name(name) => {
                let service = others.get(name, &self.caller).await?;
                Ok(Upstream::Service(service))
            }
            _ => Err(UrlCallError::UnknownService(name.to_owned())),
        }
    }
}
