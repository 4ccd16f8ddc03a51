//! What the port without TLS answers before any route is looked for.

use http::{StatusCode, header};

use super::Gateway;
use crate::config::HttpsRedirect;
use crate::message::{Failure, Outcome, Request, Response, headers};
use crate::route::Table;

const HTTPS_PORT: u16 = 443;

impl Gateway {
    /// `None` if the request is to be routed.
    pub fn redirect_to_https(&self, table: &Table, request: &Request) -> Option<Outcome> {
        let port = match table.settings.https_redirect {
            HttpsRedirect::Off => return None,
            _ if came_over_tls(request) => return None,
            HttpsRedirect::ToPort(port) => port,
            HttpsRedirect::ToOwnPort => {
                let bound = self.runtime.links.local_address.get();
                bound.unwrap_or(&self.startup.listen.address).port()
            }
        };
        let (host, _) = request.ctx.host_and_port();
        if host.is_empty() {
            return Some(Err(Failure::BadHost));
        }
        let target = &request.uri;
        let url = if port == HTTPS_PORT {
            format!("https://{host}{target}")
        } else {
            format!("https://{host}:{port}{target}")
        };
        let mut response = Response::empty(StatusCode::PERMANENT_REDIRECT);
        response.headers.insert_text(header::LOCATION, &url);
        Some(Ok(response))
    }
}

/// A proxy that has ended TLS would be redirected for ever. Only a trusted one's headers are still there.
fn came_over_tls(request: &Request) -> bool {
    request.ctx.peer.is_tls || headers::forwarded_scheme(&request.headers) == Some("https")
}
