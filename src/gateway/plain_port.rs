//! What is answered before any route is looked for: an issuer's challenge, and a request that should have used TLS.

use http::{HeaderValue, StatusCode, header};

use super::Gateway;
use crate::config::HttpsRedirect;
use crate::message::{BoxFuture, Failure, Outcome, Request, Response, headers};
use crate::route::Table;
use crate::wire::ManagedCertificates;

const HTTPS_PORT: u16 = 443;
const CHALLENGE_PATH: &str = "/.well-known/acme-challenge/";

impl Gateway {
    /// Looks for the answer to what may be a challenge. One that is not ours is routed, since an upstream may order too.
    pub fn find_challenge(
        &self,
        table: &Table,
        request: &Request,
    ) -> Option<BoxFuture<'_, Option<Response>>> {
        table.acme.as_ref()?;
        let token = request.path().strip_prefix(CHALLENGE_PATH)?.to_owned();
        let domain = request.ctx.host_name().into_owned();
        Some(Box::pin(async move {
            let answer = self.runtime.certificates.key_authorization(&domain).await?;
            let (own_token, _) = answer.split_once('.')?;
            let kind = HeaderValue::from_static("application/octet-stream");
            (own_token == token).then(|| Response::with_body(StatusCode::OK, kind, answer))
        }))
    }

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
