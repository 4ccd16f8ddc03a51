//! Sending a request to a backend: as a route's target, or to a URL that a filter has picked.

use std::fmt::Display;
use std::sync::Arc;

use http::{Method, StatusCode};
use parking_lot::Mutex;
use quick_cache::sync::Cache;

use super::forwarding::Forwarding;
use super::host::Host;
use super::resolver::Resolver;
use super::spec::ServiceSpec;
use super::{Address, Instances, Service, Shards};
use crate::config::{FromText, Section, Timeouts};
use crate::message::{
    BoxFuture, Context, Headers, Judge, KeySpec, Outcome, PathAndQuery, Request, Response, Router,
    Target, headers, path,
};
use crate::wire::{self, ClientTls, Dial};

/// Hosts whose addresses and connections one filter keeps.
const MAX_HOSTS: usize = 256;
/// Stands in a request's `tried` for a host that belongs to no service.
const NO_INSTANCE: u64 = 0;

/// What all of one file's calls share.
pub struct Dialer {
    pub instances: Arc<Instances>,
    pub tls: ClientTls,
    pub timeouts: Timeouts,
    pub uses_http2: bool,
    pub(super) resolver: Resolver,
    forwarding: Forwarding,
    /// When it is set, calls are written down here in place of being made.
    pub dry_run: Option<Arc<DryRun>>,
}

#[derive(Default)]
pub struct DryRun {
    pub calls: Mutex<Vec<Rehearsed>>,
    /// What was decided or assumed on the way.
    pub notes: Mutex<Vec<String>>,
    /// A service that the locator should take the registry to have.
    pub assumed_service: Option<String>,
}

impl DryRun {
    pub(super) fn note(&self, note: String) {
        self.notes.lock().push(note);
    }

    pub(super) fn pretend(&self, origin: impl Display, request: &Request) -> Outcome {
        let method = request.method.clone();
        let url = format!("{origin}{}", request.uri);
        let headers = request.headers.clone();
        self.calls.lock().push(Rehearsed {
            method,
            url,
            headers,
        });
        Ok(Response::empty(StatusCode::OK))
    }
}

pub struct Rehearsed {
    pub method: Method,
    pub url: String,
    pub headers: Headers,
}

impl Dialer {
    pub fn read(
        httpclient: &Section,
        gateway: &Section,
        instances: Arc<Instances>,
        dry_run: Option<Arc<DryRun>>,
    ) -> Self {
        if httpclient.has("proxy") {
            httpclient
                .error("proxy", "calls cannot go through an outbound proxy")
                .hint("remove it, and let the gateway reach its upstreams");
        }
        let ssl = httpclient.section("ssl").owned();
        for key in [
            "handshake-timeout",
            "close-notify-flush-timeout",
            "close-notify-read-timeout",
        ] {
            ssl.optional::<std::time::Duration>(key);
        }
        let timeouts = Timeouts::read(httpclient);
        let uses_http2 = httpclient.or("http2", false);
        Self {
            instances,
            tls: ClientTls::read(&ssl),
            timeouts,
            uses_http2,
            resolver: Resolver::read(httpclient),
            forwarding: Forwarding::read(gateway),
            dry_run,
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
    /// WebSockets and signed-in connections exist only in HTTP/1.
    fn calls_over_http2(&self, ctx: &Context) -> bool {
        ctx.is_grpc || (self.uses_http2 && ctx.tunnel.is_none() && ctx.private_pool().is_none())
    }

    pub(super) fn send(&self, host: &Host, request: &mut Request) -> impl Future<Output = Outcome> {
        self.call(host, request, true)
    }

    /// Leaves no connection in the pool.
    pub(super) fn send_and_close(
        &self,
        host: &Host,
        request: &mut Request,
    ) -> impl Future<Output = Outcome> {
        self.call(host, request, false)
    }

    async fn call(&self, host: &Host, request: &mut Request, keeps_connection: bool) -> Outcome {
        request.headers.insert_if_absent("Host", &host.header);
        let dial = Dial {
            origin: &host.origin,
            tls: &self.dialer.tls,
            timeouts: self.timeouts,
            keeps_connection,
        };
        if let Some(dry_run) = &self.dialer.dry_run {
            dry_run.pretend(&host.address, request)
        } else if self.calls_over_http2(&request.ctx) {
            let judge = Judge::of(request);
            let outcome = Box::pin(wire::http2::send(dial, request, self.uses_http2)).await;
            outcome.map_err(|failure| judge.attribute(failure))
        } else {
            wire::http1::send(dial, request).await
        }
    }
}

/// It looks at what the upstream will get, whether the client or a filter wrote it. gRPC signs each call by itself.
fn note_sign_in(request: &Request) {
    if headers::signs_in_connection(&request.headers) && !request.ctx.is_grpc {
        request.ctx.peer.note_sign_in();
    }
}

#[derive(Clone)]
pub enum Upstream {
    /// With nothing to choose between, it keeps no health or load.
    Host(Arc<Host>),
    Service(Arc<Service>),
    Shards(Arc<Shards>),
}

impl Upstream {
    /// The keys that it reads. Those of rings may be left out, since any instance on a ring can answer.
    pub fn keys(&self, with_rings: bool) -> Vec<&KeySpec> {
        let own = if let Self::Shards(shards) = self {
            Some(&shards.spec.key)
        } else {
            None
        };
        let of_services = self.services().into_iter().flat_map(|service| {
            let ServiceSpec { key, subset, .. } = &service.spec;
            key.iter()
                .filter(move |_| with_rings)
                .chain(subset.iter().map(|subset| &subset.key))
        });
        own.into_iter().chain(of_services).collect()
    }

    /// Ends every ejection, and forgets the back-off.
    pub fn clear_ejections(&self) {
        self.services()
            .into_iter()
            .flat_map(|service| service.seats())
            .for_each(|seat| seat.instance.health.clear_ejections());
    }

    fn services(&self) -> Vec<&Arc<Service>> {
        match self {
            Self::Host(_) => Vec::new(),
            Self::Service(service) => vec![service],
            Self::Shards(shards) => shards.services().collect(),
        }
    }

    /// Call it when its table goes into use.
    pub fn announce(&self) {
        if let Self::Service(service) = self {
            service.count_instances();
        }
    }

    /// As the admin API shows it.
    pub fn status(&self) -> Option<super::status::ServiceStatus> {
        match self {
            Self::Host(_) => None,
            Self::Service(service) => Some(service.status()),
            Self::Shards(shards) => Some(shards.status()),
        }
    }
}

pub struct Proxy {
    pub upstream: Upstream,
    pub caller: Caller,
}

impl Proxy {
    pub fn send<'a>(&'a self, request: &'a mut Request) -> BoxFuture<'a, Outcome> {
        self.caller.dialer.forwarding.add_headers(request);
        note_sign_in(request);
        match &self.upstream {
            Upstream::Host(host) => {
                request.ctx.tried.push(NO_INSTANCE);
                Box::pin(self.caller.send(host, request))
            }
            Upstream::Service(service) => Box::pin(service.call(&self.caller, request)),
            Upstream::Shards(shards) => Box::pin(shards.call(&self.caller, request)),
        }
    }
}

impl Target for Proxy {
    fn call<'a>(&'a self, request: &'a mut Request, _: &'a dyn Router) -> BoxFuture<'a, Outcome> {
        self.send(request)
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
        let address = Address::parse(text)?;
        let uri = text.trim().parse::<http::Uri>().map_err(|_| None)?;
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
pub struct HttpClient {
    caller: Caller,
    known: std::sync::OnceLock<Cache<Address, Arc<Host>>>,
}

impl HttpClient {
    pub fn new(caller: Caller) -> Self {
        caller.dialer.tls.prepare();
        Self {
            caller,
            known: Default::default(),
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
        self.call(
            &endpoint.address,
            &mut Request::of_our_own(Method::GET, endpoint.target.clone(), headers),
        )
        .await
    }

    pub(super) async fn call(&self, address: &Address, request: &mut Request) -> Outcome {
        // Boxed, since a lookup is large and rare.
        let look_up = async { Ok(Box::pin(self.caller.dialer.found_host(address)).await) };
        let host = self
            .known
            .get_or_init(|| Cache::new(MAX_HOSTS))
            .get_or_insert_async(address, look_up)
            .await?;
        note_sign_in(request);
        self.caller.send(&host, request).await
    }
}
