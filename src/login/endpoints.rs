//! The paths that the gateway serves itself once a route has a `Login`. As in Spring, they come before all routes.

use std::sync::Arc;

use http::{HeaderValue, Method, StatusCode, header};
use tokio::sync::Semaphore;

use super::client::Client;
use super::sessions::Sessions;
use super::{sign_in, sign_out};
use crate::message::{BoxFuture, Failure, Outcome, Request, Response, Router, Target};

/// Anyone can send a made-up code, and each costs the provider a call.
const MAX_CODES_AT_ONCE: usize = 256;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Start,
    Callback,
    Logout,
    BackChannel,
}

impl Kind {
    fn methods(self) -> &'static str {
        match self {
            Self::Start | Self::Callback => "GET",
            Self::Logout => "GET, POST",
            Self::BackChannel => "POST",
        }
    }

    fn takes(self, method: &Method) -> bool {
        self.methods()
            .split(", ")
            .any(|name| name == method.as_str())
    }
}

impl Client {
    fn paths(&self) -> [(Kind, String); 4] {
        let registration = &self.registration;
        [
            (Kind::Start, registration.start_path()),
            (Kind::Callback, registration.callback_path()),
            (Kind::Logout, registration.logout_path.clone()),
            (Kind::BackChannel, registration.back_channel_path()),
        ]
    }

    /// A path that would have two jobs. Only a logout path can be shared. `other` may be this client itself.
    pub fn clash_with(&self, other: &Self) -> Option<String> {
        let others = other.paths();
        let clashes = |(kind, path): &(Kind, String)| {
            let may_share = *kind == Kind::Logout || std::ptr::eq(self, other);
            others
                .iter()
                .any(|(its_kind, its_path)| its_path == path && !(may_share && its_kind == kind))
        };
        let (_, path) = self.paths().into_iter().find(clashes)?;
        Some(path)
    }
}

struct Endpoint {
    path: String,
    kind: Kind,
    client: Arc<Client>,
}

pub struct Endpoints {
    endpoints: Vec<Endpoint>,
    sessions: Arc<Sessions>,
    codes: Semaphore,
}

impl Endpoints {
    pub fn new(clients: &[Arc<Client>], sessions: Arc<Sessions>) -> Self {
        let mut endpoints = Vec::new();
        for client in clients {
            endpoints.extend(client.paths().map(|(kind, path)| Endpoint {
                path,
                kind,
                client: client.clone(),
            }));
        }
        Self {
            endpoints,
            sessions,
            codes: Semaphore::new(MAX_CODES_AT_ONCE),
        }
    }

    pub fn paths(&self) -> Vec<String> {
        self.endpoints
            .iter()
            .map(|endpoint| endpoint.path.clone())
            .collect()
    }

    async fn serve(&self, request: &mut Request) -> Outcome {
        let path = request.path();
        let found: Vec<_> = self
            .endpoints
            .iter()
            .filter(|endpoint| endpoint.path == path)
            .collect();
        let endpoint = found.first().ok_or(Failure::NoRoute)?;
        let client = &endpoint.client;
        let clients: Vec<_> = found.iter().map(|endpoint| &endpoint.client).collect();
        let ctx = &mut request.ctx;
        ctx.set_response_header(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
        if !endpoint.kind.takes(&request.method) {
            ctx.set_response_header(
                header::ALLOW,
                HeaderValue::from_static(endpoint.kind.methods()),
            );
            return Err(Failure::MethodNotAllowed);
        }
        let note = || {
            "Login serves this path itself. It would ask its provider, so that is left undone here."
                .to_owned()
        };
        if !client.outbound.allows(note) {
            return Ok(Response::empty(StatusCode::OK));
        }
        match endpoint.kind {
            Kind::Start => sign_in::start(client, request).await,
            Kind::Callback => {
                ctx.set_response_header(
                    header::REFERRER_POLICY,
                    HeaderValue::from_static("no-referrer"),
                );
                let _permit = self.codes.try_acquire().map_err(|_| Failure::Overloaded)?;
                sign_in::finish(client, &self.sessions, request).await
            }
            Kind::Logout => sign_out::log_out(&clients, &self.sessions, request).await,
            Kind::BackChannel => sign_out::back_channel(client, &self.sessions, request).await,
        }
    }
}

impl Target for Endpoints {
    fn call<'a>(&'a self, request: &'a mut Request, _: &'a dyn Router) -> BoxFuture<'a, Outcome> {
        Box::pin(self.serve(request))
    }
}
