//! Tells the upstream who asked, and under which name.

use http::HeaderValue;
use http::header::Entry;

use crate::message::Request;
use crate::message::headers::{
    self, X_FORWARDED_FOR, X_FORWARDED_HOST, X_FORWARDED_PORT, X_FORWARDED_PREFIX, X_FORWARDED_PROTO, X_REQUEST_ID,
};

/// Headers that are already there came from a trusted proxy or a filter, and know better.
pub fn add_headers(request: &mut Request) {
    let Request { headers: outgoing, ctx, uri, .. } = request;
    outgoing.reserve(7);
    match outgoing.entry(X_FORWARDED_FOR) {
        Entry::Vacant(entry) => drop(entry.insert(ctx.peer.ip_header.clone())),
        Entry::Occupied(mut entry) => {
            let hops: Vec<_> = entry.iter().chain([&ctx.peer.ip_header]).map(HeaderValue::as_bytes).collect();
            if let Ok(joined) = HeaderValue::from_bytes(&hops.join(&b", "[..])) {
                entry.insert(joined);
            }
        }
    }
    let is_https = outgoing.entry(X_FORWARDED_PROTO).or_insert(HeaderValue::from_static("http")) == "https";
    if let Some(host) = &ctx.host {
        let host = outgoing.entry(X_FORWARDED_HOST).or_insert_with(|| host.clone());
        let port = match headers::split_port(host.to_str().unwrap_or_default()).1 {
            Some(port) => headers::text_value(port),
            None => HeaderValue::from_static(if is_https { "443" } else { "80" }),
        };
        outgoing.entry(X_FORWARDED_PORT).or_insert(port);
    }
    let stripped = ctx.original_uri.path().trim_end_matches('/').strip_suffix(uri.path().trim_end_matches('/'));
    if let Some(prefix) = stripped.filter(|prefix| !prefix.is_empty()) {
        let outer = outgoing.get(X_FORWARDED_PREFIX).and_then(|outer| outer.to_str().ok()).unwrap_or_default();
        let whole = headers::text_value(&[outer.trim_end_matches('/'), prefix].concat());
        outgoing.insert(X_FORWARDED_PREFIX, whole);
    }
    outgoing.entry(X_REQUEST_ID).or_insert_with(|| ctx.id.clone());
}
