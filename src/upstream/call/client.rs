//! Calls to hosts that are not known at load.

use std::sync::{Arc, OnceLock};

use http::Method;
use quick_cache::sync::Cache;

use super::host::Host;
use super::{CallSettings, NO_INSTANCE, note_sign_in};
use crate::message::{Body, Headers, Outcome, Request};
use crate::upstream::address::{Address, Endpoint};

/// Hosts whose addresses and connections one client keeps.
const MAX_HOSTS: usize = 256;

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

    /// Makes a request of the gateway's own.
    pub async fn get(&self, endpoint: &Endpoint, headers: Headers) -> Outcome {
        let mut request = Request::of_our_own(Method::GET, endpoint.target.clone(), headers);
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
        let mut request = Request::of_our_own(method, endpoint.target.clone(), headers);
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
