//! Every predicate and filter. Adding one takes its file and a row here.

use crate::{filter, predicate};

pub struct Row<K> {
    pub kind: K,
    pub summary: &'static str,
    pub example: &'static str,
}

const fn row<K>(kind: K, summary: &'static str, example: &'static str) -> Row<K> {
    Row {
        kind,
        summary,
        example,
    }
}

#[rustfmt::skip]
pub const PREDICATES: &[Row<predicate::PredicateFactory>] = &[
    row(predicate::path::PATH, "The path matches one of the patterns.", "Path=/api/{version}/**"),
    row(predicate::host::HOST, "The host matches one of the patterns.", "Host=**.example.com"),
    row(predicate::value::METHOD, "The method is one of these.", "Method=GET,POST"),
    row(predicate::value::HEADER, "The header is present, and one of its values matches.", r"Header=X-Version, v\d+"),
    row(predicate::value::QUERY, "The parameter is present, and one of its values matches.", "Query=debug"),
    row(predicate::value::COOKIE, "The cookie is present, and one of its values matches.", "Cookie=tier, gold|silver"),
    row(predicate::time::AFTER, "It is later than this.", "After=2031-05-01T08:00:00+02:00[Europe/Rome]"),
    row(predicate::time::BEFORE, "It is earlier than this.", "Before=2031-05-01T08:00:00Z"),
    row(predicate::time::BETWEEN, "It is between these.", "Between=2031-05-01T08:00:00Z, 2031-05-02T08:00:00Z"),
    row(predicate::address::REMOTE_ADDR, "The connection comes from one of these networks.", "RemoteAddr=10.0.0.0/8"),
    row(predicate::address::X_FORWARDED_REMOTE_ADDR, "The caller that trusted proxies report is in one of these networks.", "XForwardedRemoteAddr=10.0.0.0/8"),
    row(predicate::weight::WEIGHT, "The request's one draw for the group has picked this route.", "Weight=canary, 5"),
    row(predicate::version::VERSION, "The request asks for this API version, or with `+` for a later one.", "Version=1.2+"),
    row(predicate::value::CLOUD_FOUNDRY_ROUTE_SERVICE, "Cloud Foundry's three route service headers are present.", "CloudFoundryRouteService="),
];

#[rustfmt::skip]
pub const FILTERS: &[Row<filter::FilterFactory>] = &[
    row(filter::path::STRIP_PREFIX, "Drops the first segments of the path.", "StripPrefix=1"),
    row(filter::path::PREFIX_PATH, "Puts this in front of the path.", "PrefixPath=/v1"),
    row(filter::path::SET_PATH, "Replaces the path.", "SetPath=/users/{id}"),
    row(filter::rewrite::REWRITE_PATH, "Replaces every match in the escaped path.", r"RewritePath=/api/(?<rest>.*), /v2/$\{rest}"),
    row(filter::query::ADD_REQUEST_PARAMETER, "Adds a query parameter.", "AddRequestParameter=user, {id}"),
    row(filter::query::REMOVE_REQUEST_PARAMETER, "Removes every value of a query parameter.", "RemoveRequestParameter=debug"),
    row(filter::query::REWRITE_REQUEST_PARAMETER, "Gives a query parameter that is present this one value.", "RewriteRequestParameter=campaign, spring"),
    row(filter::header::ADD_REQUEST_HEADER, "Adds a request header.", "AddRequestHeader=X-User, {id}"),
    row(filter::header::ADD_REQUEST_HEADERS_IF_NOT_PRESENT, "Adds each request header that is absent or blank.", "AddRequestHeadersIfNotPresent=X-Color:blue, X-Size:large"),
    row(filter::header::SET_REQUEST_HEADER, "Replaces a request header.", "SetRequestHeader=X-Env, prod"),
    row(filter::header::REMOVE_REQUEST_HEADER, "Removes a request header.", "RemoveRequestHeader=Cookie"),
    row(filter::header::MAP_REQUEST_HEADER, "Adds the values of one request header to another.", "MapRequestHeader=X-Old, X-New"),
    row(filter::header::PRESERVE_HOST_HEADER, "Sends the client's `Host`.", "PreserveHostHeader"),
    row(filter::header::SET_REQUEST_HOST_HEADER, "Sends this `Host`.", "SetRequestHostHeader=api.internal"),
    row(filter::header::ADD_RESPONSE_HEADER, "Adds a response header; with `override` false, only if it is absent or blank.", "AddResponseHeader=X-Served-By, edge"),
    row(filter::header::SET_RESPONSE_HEADER, "Replaces a response header.", "SetResponseHeader=Cache-Control, no-store"),
    row(filter::header::REMOVE_RESPONSE_HEADER, "Removes a response header.", "RemoveResponseHeader=Server"),
    row(filter::response_header::REWRITE_RESPONSE_HEADER, "Replaces every match in each value of a response header.", "RewriteResponseHeader=X-Url, password=[^&]+, password=***"),
    row(filter::response_header::DEDUPE_RESPONSE_HEADER, "Keeps the first, the last or the distinct lines of response headers.", "DedupeResponseHeader=Vary Link, RETAIN_UNIQUE"),
    row(filter::response_header::REWRITE_LOCATION_RESPONSE_HEADER, "Points an upstream's redirect at the gateway's host, and may drop a leading `/v2`.", "RewriteLocationResponseHeader=AS_IN_REQUEST, Location"),
    row(filter::response_header::SET_STATUS, "Changes the status of the answer. The upstream is still called.", "SetStatus=ACCEPTED"),
    row(filter::secure_headers::SECURE_HEADERS, "Adds each browser-protecting header that the answer lacks.", "SecureHeaders"),
    row(filter::json::REMOVE_JSON_ATTRIBUTES, "Removes keys from a JSON answer. One that is malformed, over 8 MiB or over 64 levels deep is a 502.", "RemoveJsonAttributesResponseBody=password, true"),
    row(filter::respond::RESPOND, "Answers in place of the rest of the route.", "Respond=503, try again shortly"),
    row(filter::destination::REDIRECT_TO, "Answers with a redirect.", "RedirectTo=302, https://example.com/new"),
    row(filter::destination::SET_REQUEST_URI, "Sends the request to this whole URL, after the other filters.", "SetRequestUri=https://example.com/users/{id}"),
    row(filter::destination::REQUEST_HEADER_TO_REQUEST_URI, "Sends the request to the URL in a header. A host that matches no allowed pattern is a 403.", "RequestHeaderToRequestUri=X-Target, *.example.com"),
    row(filter::size::REQUEST_SIZE, "Refuses a larger body with 413, chunked or not. 5,000,000 bytes by default.", "RequestSize=5MB"),
    row(filter::size::REQUEST_HEADER_SIZE, "Refuses a larger header with 431. 16,000 bytes by default.", "RequestHeaderSize=8KB"),
    row(filter::size::CACHE_REQUEST_BODY, "Reads the whole body before going on. One over `maxSize`, 1MB by default, is a 413.", "CacheRequestBody"),
    row(filter::cache::LOCAL_RESPONSE_CACHE, "[Caches answers](routes.md#caching) in memory.", "LocalResponseCache=5m, 64MB"),
    row(filter::auth::JWT, "[Requires a signed bearer token](authentication.md#jwt).", "{name: Jwt, args: {issuer-uri: 'https://id.example.com', audiences: [shop]}}"),
    row(filter::auth::API_KEY, "[Requires a known key](authentication.md#apikey-and-basicauth).", "{name: ApiKey, args: {keys: [{name: ann, key: '${ANN_KEY}'}]}}"),
    row(filter::auth::BASIC_AUTH, "[Requires a known name and password](authentication.md#apikey-and-basicauth).", "{name: BasicAuth, args: {users: [{name: ann, password: '${ANN_PASSWORD}'}]}}"),
    row(filter::auth::FORWARD_AUTH, "[Asks a service](authentication.md#forwardauth) about each request.", "ForwardAuth=http://127.0.0.1:9000/check"),
    row(filter::limit::TOKEN_BUCKET, "[Limits](limits.md) to a rate, with bursts.", "TokenBucket=100/s, 200, ip"),
    row(filter::limit::LEAKY_BUCKET, "[Paces](limits.md) requests evenly.", "LeakyBucket=10/s, 50"),
    row(filter::limit::SLIDING_WINDOW, "[Limits](limits.md) the requests in any window.", "SlidingWindow=100, 1m"),
    row(filter::limit::QUOTA, "[Limits](limits.md) the requests in a calendar period.", "Quota=10000, day"),
    row(filter::limit::CONCURRENCY_LIMIT, "[Limits](limits.md) the requests in flight.", "ConcurrencyLimit=20"),
    row(filter::limit::RATE_LIMIT, "A [token bucket](limits.md) of `permits` for each `timeout` milliseconds.", "RateLimit=100, 1000"),
    row(filter::limit::REQUEST_RATE_LIMITER, "[Spring's limiter](limits.md#requestratelimiter).", "{name: RequestRateLimiter, args: {redis-rate-limiter: {replenishRate: 10, burstCapacity: 20}}}"),
    row(filter::adaptive::ADAPTIVE_LIMIT, "[Sheds load](protection.md#adaptivelimit) by latency, CPU and memory.", "AdaptiveLimit"),
    row(filter::breaker::CIRCUIT_BREAKER, "[Stops calling](protection.md#circuitbreaker) an upstream that fails.", "CircuitBreaker=users"),
    row(filter::fallback::FALLBACK_HEADERS, "Tells a fallback why it was called.", "FallbackHeaders"),
    row(filter::retry::RETRY, "[Tries again](protection.md#retry).", "Retry=2"),
    row(filter::mirror::MIRROR, "[Copies a share of the requests](upstreams.md#mirror) to another target.", "Mirror=http://127.0.0.1:9002, 10%"),
    row(filter::request_id::REQUEST_ID, "[Stamps an ID](ids.md#stamping-requests) on the request.", "RequestId=snowflake, X-Order-Id"),
    row(filter::ip::IP_FILTER, "[Allows and denies](protection.md#ipfilter-and-bans) by network.", "IpFilter=10.0.0.0/8"),
];

/// What to use in place of Spring's filters and predicates that are tied to Java.
pub const REPLACEMENTS: [(&str, &str); 7] = [
    (
        "TokenRelay",
        "there is no login here: have clients send their token, and check it with Jwt",
    ),
    (
        "SaveSession",
        "there are no sessions here: keep them in a service, and ask it with ForwardAuth",
    ),
    ("ModifyRequestBody", "move the rewrite into the service"),
    (
        "ModifyResponseBody",
        "use RemoveJsonAttributesResponseBody, or move the rewrite into the service",
    ),
    (
        "JsonToGrpc",
        "have clients speak gRPC, which is passed through",
    ),
    ("Hystrix", "use CircuitBreaker"),
    ("ReadBody", "route by Path, Header or Query"),
];
