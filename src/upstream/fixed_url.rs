//! Calls a URL that the file names: `http://`, `https://` or `lb://`.

use http::Method;

use super::address::Address;
use super::call::{CallSettings, HttpClient};
use super::proxy::Upstream;
use crate::message::{Body, Headers, Outcome, PathAndQuery, Request};

pub struct FixedUrl {
    pub(super) server: Server,
    pub(super) target: PathAndQuery,
}

pub(super) enum Server {
    /// Its name is looked up at the first call.
    Host(HttpClient, Address),
    Service(Upstream, CallSettings),
}

impl FixedUrl {
    /// Makes a request of the gateway's own, so no forwarding headers are added.
    pub async fn call(&self, method: Method, headers: Headers, body: Body) -> Outcome {
        let mut request = Request::for_own_call(method, self.target.clone(), headers);
        request.body = body;
        match &self.server {
            Server::Host(client, address) => client.call(address, &mut request).await,
            Server::Service(service, caller) => service.send(caller, &mut request).await,
        }
    }
}
