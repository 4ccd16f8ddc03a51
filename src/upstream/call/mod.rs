//! One call to one host: the settings that it goes by, its connection, and its forwarding headers.

mod client;
mod forwarding;
mod host;

use std::sync::Arc;

pub use self::client::HttpClient;
use self::forwarding::Forwarding;
pub use self::forwarding::describe_origin;
pub use self::host::{Host, HostTable};
use super::address::Address;
use super::dns::Resolver;
use super::outbound::Outbound;
use super::tasks::BackgroundTask;
use crate::config::{Section, Timeouts};
use crate::message::{Context, Judge, Outcome, Request, headers};
use crate::telemetry::trace;
use crate::wire::{self, ClientTls, Dial};

/// Stands in a request's `tried` for a host that belongs to no service.
pub const NO_INSTANCE: u64 = 0;

/// What all of one file's calls share.
pub struct Dialer {
    pub outbound: Outbound,
    pub tls: ClientTls,
    pub timeouts: Timeouts,
    pub uses_http2: bool,
    pub(super) resolver: Resolver,
    pub(super) forwarding: Forwarding,
    hosts: Arc<HostTable>,
}

impl Dialer {
    pub fn read(
        httpclient: &Section,
        gateway: &Section,
        hosts: Arc<HostTable>,
        outbound: Outbound,
    ) -> Self {
        if httpclient.has("proxy") {
            httpclient
                .error("proxy", "calls cannot go through an outbound proxy")
                .hint("remove it, and let the gateway reach its upstreams");
        }
        let ssl = httpclient.section("ssl").owned();
        // Spring's keys for Netty, which have no meaning here.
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
            hosts,
            tls: ClientTls::read(&ssl),
            timeouts,
            uses_http2,
            resolver: Resolver::read(httpclient),
            forwarding: Forwarding::read(gateway),
            outbound,
        }
    }

    /// The same, but for whom it trusts.
    pub fn with_tls(&self, tls: ClientTls) -> Self {
        Self {
            tls,
            outbound: self.outbound.clone(),
            resolver: self.resolver.clone(),
            forwarding: self.forwarding.clone(),
            hosts: self.hosts.clone(),
            ..*self
        }
    }

    pub(super) fn host(&self, address: &Address) -> Arc<Host> {
        if address.is_tls {
            self.tls.prepare();
        }
        self.hosts.get(address, &self.resolver)
    }

    /// A host that the file names. It is looked up when the file goes into use.
    pub(super) fn listed_host(&self, address: &Address) -> Arc<Host> {
        let host = self.host(address);
        if address.ip().is_none() {
            self.register_task(host.clone());
        }
        host
    }

    /// A host that is learnt of while running. It is looked up now, unless it has been.
    pub(super) async fn discovered_host(&self, address: &Address) -> Arc<Host> {
        let host = self.host(address);
        if address.ip().is_none() {
            self.start_task(host.clone()).await;
        }
        host
    }

    /// Has the task start when the file goes into use.
    pub(super) fn register_task(&self, task: Arc<dyn BackgroundTask>) {
        self.hosts.tasks.register(task);
    }

    /// Starts the task now, and waits for its first run.
    pub(super) async fn start_task(&self, task: Arc<dyn BackgroundTask>) {
        if let Some(tasks) = self.outbound.grant(&self.hosts.tasks) {
            tasks.start(task).await;
        }
    }
}

/// How one route calls.
#[derive(Clone)]
pub struct CallSettings {
    pub dialer: Arc<Dialer>,
    pub timeouts: Timeouts,
    pub uses_http2: bool,
}

impl CallSettings {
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
        trace::begin_attempt(request);
        request.ctx.attempts.begin(&host.name);
        let dial = Dial {
            origin: &host.origin,
            tls: &self.dialer.tls,
            timeouts: self.timeouts,
            keeps_connection,
        };
        let outcome = if let Some(response) = self.dialer.outbound.intercept(&host.address, request)
        {
            Ok(response)
        } else if self.calls_over_http2(&request.ctx) {
            let judge = Judge::of(request);
            let outcome = Box::pin(wire::http2::send(dial, request, self.uses_http2)).await;
            outcome.map_err(|failure| judge.attribute(failure))
        } else {
            wire::http1::send(dial, request).await
        };
        request.ctx.attempts.end(&outcome);
        outcome
    }
}

/// It looks at what the upstream will get, whether the client or a filter wrote it. gRPC signs each call by itself.
pub fn note_sign_in(request: &Request) {
    if headers::signs_in_connection(&request.headers) && !request.ctx.is_grpc {
        request.ctx.peer.note_sign_in();
    }
}
