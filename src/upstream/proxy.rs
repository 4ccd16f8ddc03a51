//! Sending a request to a backend: as a route's target, or to a URL that a filter has picked.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use http::uri::PathAndQuery;
use http::{HeaderMap, Method, StatusCode, header};
use parking_lot::Mutex;
use quick_cache::sync::Cache;

use super::forwarding::Forwarding;
use super::{Address, Instance, Instances, Service};
use crate::config::{FromText, Section, Timeouts};
use crate::message::{BoxFuture, Failure, Outcome, Peer, Request, Response, Router, Target, path};
use crate::wire::{self, ClientTls, Dial};

/// Hosts whose addresses and connections one filter keeps.
const MOST_HOSTS: usize = 256;

/// What all of one file's calls share.
pub struct Dialer {
    pub instances: Arc<Instances>,
    pub tls: ClientTls,
    pub timeouts: Timeouts,
    pub uses_http2: bool,
    forwarding: Forwarding,
    /// When it is set, calls are written down here in place of being made.
    pub rehearsal: Option<Arc<Rehearsal>>,
}

pub type Rehearsal = Mutex<Vec<Rehearsed>>;

pub struct Rehearsed {
    pub method: Method,
    pub url: String,
    pub headers: HeaderMap,
}

impl Dialer {
    pub fn read(
        httpclient: &Section,
        gateway: &Section,
        instances: Arc<Instances>,
        rehearsal: Option<Arc<Rehearsal>>,
    ) -> Self {
        if httpclient.has("proxy") {
            httpclient
                .error("proxy", "calls cannot go through an outbound proxy")
                .hint("remove it, and let the gateway reach its upstreams");
        }
        let ssl = httpclient.section("ssl").owned();
        for key in ["handshake-timeout", "close-notify-flush-timeout", "close-notify-read-timeout"] {
            ssl.optional::<std::time::Duration>(key);
        }
        let (timeouts, uses_http2) = (Timeouts::read(httpclient), httpclient.or("http2", false));
        Self {
            instances,
            tls: ClientTls::read(&ssl),
            timeouts,
            uses_http2,
            forwarding: Forwarding::read(gateway),
            rehearsal,
        }
    }
}

/// How one route calls.
#[derive(Clone)]
pub struct Caller {
    pub dialer: Arc<Dialer>,
    pub timeouts: Timeouts,
    pub uses_http2: bool,
}

impl Caller {
    async fn send(&self, instance: &Instance, request: &mut Request) -> Outcome {
        request.headers.entry(header::HOST).or_insert_with(|| instance.host_header.clone());
        let dial = Dial { origin: &instance.origin, tls: &self.dialer.tls, timeouts: self.timeouts };
        if let Some(calls) = &self.dialer.rehearsal {
            let url = format!("{}{}", instance.address, request.uri);
            calls.lock().push(Rehearsed { method: request.method.clone(), url, headers: request.headers.clone() });
            Ok(Response::empty(StatusCode::OK))
        } else if (self.uses_http2 || request.ctx.is_grpc) && request.ctx.tunnel.is_none() {
            Box::pin(wire::http2::send(dial, request)).await
        } else {
            wire::send(dial, request).await
        }
    }
}

pub struct Proxy {
    pub service: Arc<Service>,
    pub caller: Caller,
}

impl Target for Proxy {
    fn call<'a>(&'a self, request: &'a mut Request, _: &'a dyn Router) -> BoxFuture<'a, Outcome> {
        Box::pin(async move {
            let instance = self.service.pick(&request.ctx.tried).ok_or(Failure::NoInstance)?;
            request.ctx.tried.push(instance.origin.id);
            self.caller.dialer.forwarding.add_headers(request);
            self.caller.send(instance, request).await
        })
    }
}

/// A whole URL.
pub struct Endpoint {
    pub address: Address,
    pub target: PathAndQuery,
}

impl FromText for Endpoint {
    const EXPECTED: &str = "a URL such as https://auth.example.com/check";
    const IS_SECRET: bool = true;

    fn parse(text: &str) -> Result<Self, Option<String>> {
        let (address, uri) = (Address::parse(text)?, text.trim().parse::<http::Uri>().map_err(|_| None)?);
        let target = path::with_query(uri.path(), uri.query());
        target
            .parse()
            .ok()
            .filter(|_| !path::has_dot_segment(uri.path()))
            .map(|target| Self { address, target })
            .ok_or(None)
    }
}

/// Calls hosts that are not known at load. Only the first call to a name waits for its lookup.
pub struct Anywhere {
    caller: Caller,
    known: std::sync::OnceLock<Cache<Address, Arc<Instance>>>,
}

impl Anywhere {
    pub fn new(caller: Caller) -> Self {
        caller.dialer.tls.prepare();
        Self { caller, known: Default::default() }
    }

    async fn instance(&self, address: &Address) -> Result<Arc<Instance>, Failure> {
        let look_up = async {
            let instance = self.caller.dialer.instances.at(address);
            if instance.origin.addresses.load().is_empty() && self.caller.dialer.rehearsal.is_none() {
                instance.clone().resolve().await;
            }
            Ok(instance)
        };
        self.known.get_or_init(|| Cache::new(MOST_HOSTS)).get_or_insert_async(address, look_up).await
    }

    /// Sends a client's request there.
    pub async fn send(&self, endpoint: &Endpoint, request: &mut Request) -> Outcome {
        request.uri = endpoint.target.clone();
        self.caller.dialer.forwarding.add_headers(request);
        self.caller.send(&*self.instance(&endpoint.address).await?, request).await
    }

    /// Makes a request of the gateway's own.
    pub async fn get(&self, endpoint: &Endpoint, headers: HeaderMap) -> Outcome {
        let nobody = Arc::new(Peer::new(SocketAddr::from((Ipv4Addr::UNSPECIFIED, 0)), false));
        let instance = self.instance(&endpoint.address).await?;
        self.caller.send(&instance, &mut Request::new(nobody, Method::GET, endpoint.target.clone(), headers)).await
    }
}
