//! HTTP/1.1 between a client, the gateway and an upstream.

mod bodies;
mod connections;
mod heads;

use crate::support::*;

fn proxy_to(backend: &Backend) -> Gateway {
    Gateway::start(&route(backend, ""))
}
