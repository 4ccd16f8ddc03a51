//! The predicates, filters and targets that come with Tidegate, in the order of the reference.

use super::catalog::Catalog;
use super::target;
use crate::{filter, predicate};

impl Catalog {
    pub fn built_in() -> Self {
        let mut catalog = Self::default();
        for factory in PREDICATES {
            catalog.add_predicate(*factory);
        }
        for factory in FILTERS {
            catalog.add_filter(*factory);
        }
        for factory in TARGETS {
            catalog.add_target(*factory);
        }
        catalog.add_settings::<filter::cache::CacheSettings>();
        catalog.add_settings::<filter::secure_headers::SecureHeaders>();
        catalog.add_settings::<filter::response_header::OriginalStatusHeader>();
        catalog.add_settings::<filter::limit::LimitContext>();
        catalog.add_settings::<filter::breaker::BreakerContext>();
        catalog
    }
}

const PREDICATES: &[predicate::PredicateFactory] = &[
    predicate::path::PATH,
    predicate::host::HOST,
    predicate::value::METHOD,
    predicate::value::HEADER,
    predicate::value::QUERY,
    predicate::value::COOKIE,
    predicate::time::AFTER,
    predicate::time::BEFORE,
    predicate::time::BETWEEN,
    predicate::address::REMOTE_ADDR,
    predicate::address::X_FORWARDED_REMOTE_ADDR,
    predicate::weight::WEIGHT,
    predicate::version::VERSION,
    predicate::value::CLOUD_FOUNDRY_ROUTE_SERVICE,
];

const FILTERS: &[filter::FilterFactory] = &[
    filter::path::STRIP_PREFIX,
    filter::path::PREFIX_PATH,
    filter::path::SET_PATH,
    filter::rewrite::REWRITE_PATH,
    filter::query::ADD_REQUEST_PARAMETER,
    filter::query::REMOVE_REQUEST_PARAMETER,
    filter::query::REWRITE_REQUEST_PARAMETER,
    filter::header::ADD_REQUEST_HEADER,
    filter::header::ADD_REQUEST_HEADERS_IF_NOT_PRESENT,
    filter::header::SET_REQUEST_HEADER,
    filter::header::REMOVE_REQUEST_HEADER,
    filter::header::MAP_REQUEST_HEADER,
    filter::header::PRESERVE_HOST_HEADER,
    filter::header::SET_REQUEST_HOST_HEADER,
    filter::header::ADD_RESPONSE_HEADER,
    filter::header::SET_RESPONSE_HEADER,
    filter::header::REMOVE_RESPONSE_HEADER,
    filter::response_header::REWRITE_RESPONSE_HEADER,
    filter::response_header::DEDUPE_RESPONSE_HEADER,
    filter::response_header::REWRITE_LOCATION_RESPONSE_HEADER,
    filter::response_header::SET_STATUS,
    filter::secure_headers::SECURE_HEADERS,
    filter::json::REMOVE_JSON_ATTRIBUTES,
    filter::respond::RESPOND,
    filter::redirect::REDIRECT_TO,
    filter::destination::SET_REQUEST_URI,
    filter::destination::REQUEST_HEADER_TO_REQUEST_URI,
    filter::size::REQUEST_SIZE,
    filter::size::REQUEST_HEADER_SIZE,
    filter::size::CACHE_REQUEST_BODY,
    filter::cache::LOCAL_RESPONSE_CACHE,
    filter::auth::JWT,
    filter::auth::INTROSPECT,
    filter::auth::API_KEY,
    filter::auth::BASIC_AUTH,
    filter::auth::FORWARD_AUTH,
    filter::auth::LOGIN,
    filter::auth::TOKEN_RELAY,
    filter::auth::SAVE_SESSION,
    filter::authorize::AUTHORIZE,
    filter::limit::TOKEN_BUCKET,
    filter::limit::LEAKY_BUCKET,
    filter::limit::SLIDING_WINDOW,
    filter::limit::QUOTA,
    filter::limit::CONCURRENCY_LIMIT,
    filter::limit::RATE_LIMIT,
    filter::limit::REQUEST_RATE_LIMITER,
    filter::adaptive::ADAPTIVE_LIMIT,
    filter::breaker::CIRCUIT_BREAKER,
    filter::fallback::FALLBACK_HEADERS,
    filter::retry::RETRY,
    filter::mirror::MIRROR,
    filter::request_id::REQUEST_ID,
    filter::ip::IP_FILTER,
];

const TARGETS: &[target::TargetFactory] = &[
    target::basic::PROXY,
    target::basic::FORWARD,
    target::basic::NO_OP,
    target::api::SHORT_LINKS,
    target::api::IDS,
    target::usage::USAGE,
];
