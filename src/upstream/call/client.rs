//! Calls to hosts that are not known at load.

use std::sync::{Arc, OnceLock};

use http::{Method, header};
use quick_cache::sync::Cache;

use super::host::Host;
use super::{CallSettings, NO_INSTANCE, note_sign_in};
use crate::config::FromText;
use crate::message::{Body, Headers, Outcome, Request, Response};
use crate::upstream::address::{Address, Endpoint};

/// Hosts whose addresses and connections one client keeps.
const MAX_HOSTS: usize = 256;
const MAX_REDIRECTS: usize = 3;

/// Only the first call to a name waits for its lookup.
pub struct HttpClient {
    caller: CallSettings,
    known: OnceLock<Cache<Address, Arc<Host>>>,
}

impl HttpClient {
    pub fn new(caller: CallSettings) -> Self {
        caller.dialer.tls.prepare();
        Self {
            caller,
            known: OnceLock::new(),
        }
    }

    /// Sends a client's request there.
    pub async fn send(&self, endpoint: &Endpoint, request: &mut Request) -> Outcome {
        request.uri = endpoint.target.clone();
        request.ctx.tried.push(NO_INSTANCE);
        self.caller.dialer.forwarding.add_headers(request);
        self.call(&endpoint.address, request).await
    }

    /// Fetches a document for the gateway itself. It follows a few redirects, but none from HTTPS to HTTP, and
    /// `headers` go only to the first address.
    pub async fn get(&self, endpoint: &Endpoint, headers: Headers) -> Outcome {
        let mut response = self.get_once(endpoint, headers.clone()).await?;
        let mut moved: Option<Endpoint> = None;
        for _ in 0..MAX_REDIRECTS {
            let Some(next) = redirect_target(moved.as_ref().unwrap_or(endpoint), &response) else {
                break;
            };
            let headers = if next.address == endpoint.address {
                headers.clone()
            } else {
                Headers::default()
            };
            response = self.get_once(&next, headers).await?;
            moved = Some(next);
        }
        Ok(response)
    }

    async fn get_once(&self, endpoint: &Endpoint, headers: Headers) -> Outcome {
        let mut request = Request::for_own_call(Method::GET, endpoint.target.clone(), headers);
        self.call(&endpoint.address, &mut request).await
    }

    /// The same with any method, and a body.
    pub async fn request(
        &self,
        method: Method,
        endpoint: &Endpoint,
        headers: Headers,
        body: Body,
    ) -> Outcome {
        let mut request = Request::for_own_call(method, endpoint.target.clone(), headers);
        request.body = body;
        self.call(&endpoint.address, &mut request).await
    }

    pub(in crate::upstream) async fn call(
        &self,
        address: &Address,
        request: &mut Request,
    ) -> Outcome {
        // Boxed, since a lookup is large and rare.
        let look_up = async { Ok(Box::pin(self.caller.dialer.discovered_host(address)).await) };
        let host = self
            .known
            .get_or_init(|| Cache::new(MAX_HOSTS))
            .get_or_insert_async(address, look_up)
            .await?;
        note_sign_in(request);
        self.caller.send(&host, request).await
    }
}

fn redirect_target(from: &Endpoint, response: &Response) -> Option<Endpoint> {
    if !matches!(response.status.as_u16(), 301..=303 | 307 | 308) {
        return None;
    }
    let location = response.headers.get(header::LOCATION)?.to_str()?;
    let base = url::Url::parse(&format!("{}{}", from.address, from.target)).ok()?;
    let next = Endpoint::parse(base.join(location).ok()?.as_str()).ok()?;
    (next.address.is_tls || !from.address.is_tls).then_some(next)
}

#[cfg(test)]
mod tests {
    use http::StatusCode;

    use super::*;

    #[test]
    fn a_redirect_never_leads_from_https_to_http() {
        let from = Endpoint::parse("https://id.test/keys").unwrap();
        for (location, is_followed) in [
            ("/moved", true),
            ("https://cdn.test/keys", true),
            ("http://id.test/keys", false),
        ] {
            let mut response = Response::empty(StatusCode::FOUND);
            response.headers.insert(header::LOCATION, location);
            assert_eq!(redirect_target(&from, &response).is_some(), is_followed);
        }
    }
}
