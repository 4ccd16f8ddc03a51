//! `ForwardAuth=http://auth/check` asks a service about each request. A 2xx lets it through.

use std::sync::Arc;
use std::time::Duration;

use http::{HeaderName, header};

use super::{Authentication, Authenticator, guard};
use crate::config::Shortcut;
use crate::filter::header::Writable;
use crate::filter::{FilterFactory, Role};
use crate::message::headers::{self, X_FORWARDED_FOR, X_REQUEST_ID};
use crate::message::{Failure, Headers, Name, Principal, Request, path};
use crate::upstream::{self, Endpoint, HttpClient};

const MAX_RESPONSE_SIZE: usize = 64 << 10;

pub const FORWARD_AUTH: FilterFactory = FilterFactory {
    name: "ForwardAuth",
    summary: "[Asks a service](authentication.md#forwardauth) about each request.",
    example: "ForwardAuth=http://127.0.0.1:9000/check",
    role: Role::Authenticates,
    shortcut: Shortcut::InOrder(&["uri"]),
    build: |args, context| {
        let mut copied: Vec<_> = args
            .or("response-headers", Vec::new())
            .into_iter()
            .map(|Writable(name)| name)
            .collect();
        let principal = args
            .optional::<Writable>("principal-header")
            .map(|name| name.0);
        if let Some(name) = &principal
            && !copied.contains(name)
        {
            copied.push(name.clone());
        }
        context.reserve_headers(copied.iter());
        let timeout = args.or("timeout", Duration::from_secs(2));
        let client = HttpClient::new(context.file_caller());
        let forward_auth = args.required("uri").map(|endpoint| ForwardAuth {
            endpoint,
            client,
            timeout,
            copied,
            principal,
        });
        guard(args, context, forward_auth)
    },
};

struct ForwardAuth {
    endpoint: Endpoint,
    client: HttpClient,
    timeout: Duration,
    /// From the service's response to the request.
    copied: Vec<HeaderName>,
    principal: Option<HeaderName>,
}

/// Some services believe these over the gateway's `X-Forwarded-` headers, and some read `_` as `-`.
fn is_misleading(name: Name) -> bool {
    name.starts_like("x-original-")
        || name.starts_like("x-rewrite-url")
        || (name.starts_like("x-forwarded-") && name.as_sent().contains(&b'_'))
}

/// The request's own headers, and those that tell what it asks for.
fn headers_for_service(request: &Request) -> Headers {
    let mut lines = request.headers.clone();
    let ctx = &request.ctx;
    lines.remove_matching(|name| {
        is_misleading(name)
            || headers::is_hop_by_hop(name)
            || name == header::CONTENT_LENGTH
            || name == header::HOST
    });
    upstream::describe_origin(&mut lines, ctx);
    let target = path::with_query(ctx.routed_path(), ctx.original_uri.query());
    for (name, text) in [
        ("x-forwarded-method", request.method.as_str()),
        ("x-forwarded-uri", &target),
        ("x-original-uri", &target),
    ] {
        lines.insert(name, headers::text_value(text));
    }
    lines.insert(
        X_FORWARDED_FOR,
        headers::text_value(&ctx.client_ip.to_string()),
    );
    lines.insert(X_REQUEST_ID, ctx.id.clone());
    lines
}

impl Authenticator for ForwardAuth {
    async fn authenticate(&self, request: &mut Request) -> Result<Authentication, Failure> {
        let lines = headers_for_service(request);
        let call = async {
            let mut response = self.client.get(&self.endpoint, lines).await.ok()?;
            response.body = response.body.collect(MAX_RESPONSE_SIZE).await.ok()?.into();
            Some(response).filter(|response| !response.status.is_server_error())
        };
        let response = tokio::time::timeout(self.timeout, call)
            .await
            .ok()
            .flatten()
            .ok_or(Failure::AuthUnavailable)?;
        if !response.status.is_success() {
            return Ok(Authentication::Refused(response));
        }
        let text = |name: &HeaderName| {
            Some(String::from_utf8_lossy(response.headers.get(name)?.as_bytes()).into_owned())
        };
        for name in &self.copied {
            request.headers.remove(name);
            request
                .headers
                .extend(response.headers.get_all(name).map(|line| (name, line)));
        }
        let claims = self
            .copied
            .iter()
            .filter_map(|name| Some((name.to_string(), text(name)?.into())))
            .collect();
        Ok(Authentication::Identified(Arc::new(Principal {
            name: self.principal.as_ref().and_then(text).unwrap_or_default(),
            claims,
        })))
    }
}
