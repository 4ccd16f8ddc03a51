//! Every predicate and filter. Adding one takes its file and a row here.

use crate::{filter, predicate};

pub const PREDICATES: &[predicate::Kind] = &[
    predicate::path::PATH,
    predicate::host::HOST,
    predicate::value::METHOD,
    predicate::value::HEADER,
    predicate::value::QUERY,
];

pub const FILTERS: &[filter::Kind] = &[
    filter::path::STRIP_PREFIX,
    filter::path::PREFIX_PATH,
    filter::path::SET_PATH,
    filter::rewrite::REWRITE_PATH,
    filter::header::ADD_REQUEST_HEADER,
    filter::header::SET_REQUEST_HEADER,
    filter::header::REMOVE_REQUEST_HEADER,
    filter::header::ADD_RESPONSE_HEADER,
    filter::header::SET_RESPONSE_HEADER,
    filter::header::REMOVE_RESPONSE_HEADER,
    filter::header::PRESERVE_HOST_HEADER,
    filter::respond::RESPOND,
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
    filter::ip::IP_FILTER,
];
