//! Tokens that another service checks, with its verdicts cached, beside nginx's `auth_request` with a cache.

use crate::contender::{nginx, tidegate};
use crate::races::{PROXY, Race, one_route, pool};

const CHECK: &str = "location = /verdict { internal; proxy_pass http://upstream; \
    proxy_cache verdicts; proxy_cache_key $http_x_api_key; proxy_cache_valid 1m; }";

pub fn races(upstream: u16) -> [Race; 2] {
    let uri = format!("'http://127.0.0.1:{upstream}/verdict'");
    let forward_auth =
        format!("{{name: ForwardAuth, args: {{uri: {uri}, cache: {{key: 'header:X-Api-Key'}}}}}}");
    let introspect = format!(
        "{{name: Introspect, args: {{introspection-uri: {uri}, client-id: bench, client-secret: not-a-secret, token: 'header:X-Api-Key'}}}}"
    );
    [1000, 10_000].map(|tokens| {
        let contenders = vec![
            nginx(
                &format!(
                    "{} proxy_cache_path cache keys_zone=verdicts:8m;",
                    pool(upstream)
                ),
                &format!("location / {{ auth_request /verdict; {PROXY} }} {CHECK}"),
            ),
            tidegate(&one_route(upstream, &forward_auth)).named("ForwardAuth"),
            tidegate(&one_route(upstream, &introspect)).named("Introspect"),
        ];
        Race {
            keys: tokens,
            is_brief: true,
            ..Race::new(&format!("Cached verdicts on {tokens} tokens"), contenders)
        }
    })
}
