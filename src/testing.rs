//! A gateway for the tests of a filter.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;

use bytes::Bytes;
use http::header;

use crate::config::Report;
use crate::gateway::{self, ConfigFile, ConfigLocation, Gateway};
use crate::message::{Failure, Headers, PathAndQuery, Peer, Request, Response};
use crate::remote::RemoteSources;
use crate::route::{self, Catalog, Rejected, Runtime};
use crate::upstream::{DryRun, RecordedCall};

const FILE_NAME: &str = "gateway.yaml";

/// Runs requests through the real routes and filters, with no socket. [`Builder::test`](crate::Builder::test) makes one.
///
/// As in `tidegate explain`, each call to an upstream is recorded and gets an empty 200, limits are kept in memory, and a
/// `Jwt` that would fetch its keys is skipped. To try a filter on another response, put `Respond` after it.
pub struct TestGateway {
    gateway: Gateway,
    dry_run: Arc<DryRun>,
    client_ip: IpAddr,
}

/// What became of one request.
#[derive(Debug)]
#[non_exhaustive]
pub struct TestExchange {
    /// The `id` of the route that matched.
    pub route: Option<String>,
    /// Each request that an upstream would have got.
    pub upstream_requests: Vec<http::Request<Bytes>>,
    /// What the client would have got.
    pub response: http::Response<Bytes>,
    /// Why the gateway failed the request, or its response broke off.
    pub failure: Option<Failure>,
}

/// The mistakes in a file. It prints as `tidegate check` does.
pub struct ConfigError(Rejected);

impl TestGateway {
    pub(crate) fn load(yaml: &str, catalog: Catalog) -> Result<Self, ConfigError> {
        Self::on_dry_run(yaml, catalog, Arc::default())
    }

    pub(crate) fn on_dry_run(
        yaml: &str,
        catalog: Catalog,
        dry_run: Arc<DryRun>,
    ) -> Result<Self, ConfigError> {
        let runtime = Arc::new(Runtime::for_dry_run(dry_run.clone()));
        let compiled = route::load(
            Report::new(FILE_NAME),
            Ok(yaml.into()),
            &[],
            &catalog,
            Some(runtime),
        )
        .map_err(ConfigError)?;
        let source = ConfigLocation {
            path: FILE_NAME.into(),
            profiles: Vec::new(),
            catalog: Arc::new(catalog),
        };
        Ok(Self {
            gateway: Gateway::new(
                compiled,
                ConfigFile::new(source, RemoteSources::unfollowed()),
            ),
            dry_run,
            client_ip: Ipv4Addr::LOCALHOST.into(),
        })
    }

    /// Later requests come from this address, in place of 127.0.0.1.
    pub fn set_client_ip(&mut self, client_ip: IpAddr) {
        self.client_ip = client_ip;
    }

    /// Sends a GET with these headers.
    ///
    /// # Panics
    ///
    /// If `uri` or a header is malformed.
    #[track_caller]
    pub fn get(&mut self, uri: &str, headers: &[(&str, &str)]) -> TestExchange {
        let mut request = http::Request::get(uri);
        for (name, value) in headers {
            request = request.header(*name, *value);
        }
        self.send(
            request
                .body(Bytes::new())
                .expect("the URI and the headers are well formed"),
        )
    }

    /// Sends a request, and waits for the whole response. The URI is a path on `localhost`, or a whole URL.
    ///
    /// # Panics
    ///
    /// If the URI has no valid path, or a filter panics.
    pub fn send(&mut self, request: http::Request<impl Into<Bytes>>) -> TestExchange {
        let request = self.incoming(request);
        let run = || {
            let runtime = tokio::runtime::Builder::new_current_thread()
                .enable_all()
                .build();
            runtime
                .expect("a runtime can be started")
                .block_on(self.exchange(request))
        };
        // On a thread of its own, since the test may be inside a runtime already.
        let result = std::thread::scope(|scope| scope.spawn(run).join());
        result.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }

    fn incoming(&self, request: http::Request<impl Into<Bytes>>) -> Request {
        let (head, body) = request.into_parts();
        let mut headers: Headers = head.headers.iter().collect();
        if !headers.contains_key(header::HOST) {
            let host = head
                .uri
                .authority()
                .map_or("localhost", |authority| authority.as_str());
            headers.insert_text(header::HOST, host);
        }
        let target = crate::message::path::with_query(head.uri.path(), head.uri.query());
        let target: PathAndQuery = target.parse().expect("the URI has a valid path");
        let is_tls = head.uri.scheme_str() == Some("https");
        let peer = Peer::new(SocketAddr::new(self.client_ip, 0), is_tls);
        let mut request = Request::new(Arc::new(peer), head.method, target, headers);
        request.body = body.into().into();
        request
    }

    async fn exchange(&self, mut request: Request) -> TestExchange {
        let table = self.gateway.table();
        self.gateway.identify(&table, &mut request);
        let route = self.gateway.route(&table, &mut request);
        let outcome = match route {
            Ok(route) => table.chain(route).run(&mut request).await,
            Err(failure) => table.answer_unrouted(failure, &mut request),
        };
        let failure = outcome.as_ref().err().copied();
        let mut response = gateway::finish(outcome, &mut request, &table.settings);
        let body = response.body.collect(usize::MAX).await;
        TestExchange {
            route: route.ok().map(|route| route.description.route_id.clone()),
            upstream_requests: self
                .dry_run
                .take_calls()
                .into_iter()
                .map(to_http_request)
                .collect(),
            failure: failure.or(body.as_ref().err().copied()),
            response: to_http_response(&response, body.unwrap_or_default()),
        }
    }
}

fn to_http_request(call: RecordedCall) -> http::Request<Bytes> {
    let mut request = http::Request::new(call.body);
    *request.method_mut() = call.method;
    *request.uri_mut() = call.url.parse().expect("the URL of a call is valid");
    *request.headers_mut() = call.headers.to_map();
    request
}

fn to_http_response(head: &Response, body: Bytes) -> http::Response<Bytes> {
    let mut response = http::Response::new(body);
    *response.status_mut() = head.status;
    *response.headers_mut() = head.headers.to_map();
    response
}

impl fmt::Debug for TestGateway {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.debug_struct("TestGateway").finish_non_exhaustive()
    }
}

impl fmt::Display for ConfigError {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(out)
    }
}

/// The same as `Display`, so that a failed `unwrap` can be read.
impl fmt::Debug for ConfigError {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "\n{self}")
    }
}

impl std::error::Error for ConfigError {}
