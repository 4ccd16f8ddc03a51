//! What happens to a request before it is routed: who sent it, what of it is believed, and its one spelling.

use std::borrow::Cow;
use std::net::{IpAddr, SocketAddr};
use std::sync::atomic::Ordering;

use http::HeaderValue;

use super::Gateway;
use crate::config::RequestSettings;
use crate::login;
use crate::message::headers::{self, X_FORWARDED_FOR, X_REQUEST_ID};
use crate::message::{Failure, Headers, Name, Request, is_private, path};
use crate::route::{Route, Table};

const MAX_REQUEST_ID_LENGTH: usize = 128;

impl Gateway {
    /// Settles the request's id and client address. Even one that will be refused needs them.
    pub fn identify(&self, table: &Table, request: &mut Request) {
        let settings = &table.settings;
        let peer = request.ctx.peer.address.ip();
        let is_trusted = settings.trusts(peer) && !request.ctx.peer.is_anonymous;
        // All the headers that matter here are rare, so one look at the names usually settles it.
        let mut given_id = None;
        let may_matter = |name: &Name| name.starts_with("x") || name.starts_with("f");
        let matters = |name: Name| name == X_REQUEST_ID || claims_origin(name) || is_reserved(name);
        if request.headers.names().filter(may_matter).any(matters) {
            if is_trusted {
                request.ctx.client_ip = client_behind(&request.headers, peer, settings);
            } else if request.headers.contains_key(X_FORWARDED_FOR)
                && !self.startup.listen.takes_proxy_header
            {
                self.warn_of_proxy(peer);
            }
            request
                .headers
                .remove_matching(|name| is_reserved(name) || (!is_trusted && claims_origin(name)));
            given_id = request.headers.take(X_REQUEST_ID).filter(is_valid_id);
            if let Some(id) = &given_id {
                request.headers.append(X_REQUEST_ID, id);
            }
        }
        if !table.identity_headers.is_empty() {
            request.headers.remove_matching(|name| {
                table
                    .identity_headers
                    .iter()
                    .any(|own| name.is_like(own.as_str()))
            });
        }
        if table.login.is_some() {
            login::hide_cookies(request);
        }
        request.ctx.id = given_id.unwrap_or_else(new_request_id);
    }

    pub fn route<'t>(&self, table: &'t Table, request: &mut Request) -> Result<&'t Route, Failure> {
        if let Some(time_left) = self
            .runtime
            .protection
            .bans
            .of_address(request.ctx.client_ip)
        {
            request
                .ctx
                .answer_headers
                .push(headers::retry_after(time_left));
            // A banned client is routed only to learn in what shape it expects the refusal.
            if table.has_route_error_formats
                && let Ok(route) = table.find(request)
            {
                route.apply_error_format(request);
            }
            return Err(Failure::Banned);
        }
        if let Cow::Owned(normal) = path::normalize(request.path())? {
            request.set_path(&normal)?;
            request.ctx.original_uri = request.uri.clone();
        }
        if table.is_incomplete {
            return Err(Failure::RouteUnavailable);
        }
        if let Some(login) = &table.login
            && let Some(route) = login.serving(request.path())
        {
            return Ok(route);
        }
        let route = match table.find_for_preflight(request) {
            Some(route) => route,
            None => table.find(request)?,
        };
        route.apply_error_format(request);
        Ok(route)
    }

    fn warn_of_proxy(&self, peer: IpAddr) {
        if is_private(peer) && !self.has_warned_of_proxy.swap(true, Ordering::Relaxed) {
            log::warn!(
                "{peer} sent X-Forwarded-For, which is ignored, so all its clients share its limits. \
                 If it is your proxy, add under `server:` the line `trusted-proxies: [\"{}\"]`",
                ipnet::IpNet::from(peer)
            );
        }
    }
}

fn claims_origin(name: Name) -> bool {
    name == http::header::FORWARDED
        || name.starts_like("x-forwarded-")
        || name.starts_like("x-real-ip")
}

/// Only the gateway may say this to an upstream.
fn is_reserved(name: Name) -> bool {
    name.starts_like("x-ratelimit-degraded")
}

/// Reads `X-Forwarded-For` from the right, since only what trusted proxies appended can be believed.
fn client_behind(headers: &Headers, peer: IpAddr, settings: &RequestSettings) -> IpAddr {
    let parse = |item: &[u8]| {
        let text = str::from_utf8(item).ok()?;
        let ip = text
            .trim_matches(['[', ']'])
            .parse::<IpAddr>()
            .or_else(|_| text.parse::<SocketAddr>().map(|address| address.ip()));
        Some(ip.ok()?.to_canonical())
    };
    let mut client = peer;
    for hop in headers::items(headers, X_FORWARDED_FOR)
        .rev()
        .filter(|item| !item.is_empty())
        .map_while(parse)
    {
        client = hop;
        if !settings.trusts(hop) {
            break;
        }
    }
    client
}

fn is_valid_id(id: &HeaderValue) -> bool {
    (1..=MAX_REQUEST_ID_LENGTH).contains(&id.len())
        && id
            .as_bytes()
            .iter()
            .all(|byte| byte.is_ascii_alphanumeric() || b"-_.:=/+|".contains(byte))
}

pub fn new_request_id() -> HeaderValue {
    let mut digits = [0; 32];
    hex::encode_to_slice(rand::random::<[u8; 16]>(), &mut digits).ok();
    HeaderValue::from_bytes(&digits).unwrap_or(HeaderValue::from_static(""))
}
