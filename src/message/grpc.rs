//! The fields in which gRPC gives a call's deadline and its result.

use std::time::Duration;

use super::{Failure, Headers};
use http::{HeaderName, StatusCode};

pub const STATUS: HeaderName = HeaderName::from_static("grpc-status");
const TIMEOUT: HeaderName = HeaderName::from_static("grpc-timeout");

pub const CANCELLED: u8 = 1;
const UNKNOWN: u8 = 2;

/// The `grpc-status` of a head or of trailers. Clients read one that is malformed as UNKNOWN.
pub fn status(fields: &Headers) -> Option<u8> {
    let code = fields
        .get(STATUS)?
        .to_str()
        .and_then(|code| code.parse().ok());
    Some(code.unwrap_or(UNKNOWN))
}

/// The HTTP status that a code stands for. It is `google.rpc.Code`'s, but for UNIMPLEMENTED: a call to a method that
/// does not exist is the caller's mistake.
pub fn http_status(code: u8) -> StatusCode {
    match code {
        0 => StatusCode::OK,
        CANCELLED | 3 | 9 | 11 => StatusCode::BAD_REQUEST,
        4 => StatusCode::GATEWAY_TIMEOUT,
        5 | 12 => StatusCode::NOT_FOUND,
        6 | 10 => StatusCode::CONFLICT,
        7 => StatusCode::FORBIDDEN,
        8 => StatusCode::TOO_MANY_REQUESTS,
        14 => StatusCode::SERVICE_UNAVAILABLE,
        16 => StatusCode::UNAUTHORIZED,
        _ => StatusCode::INTERNAL_SERVER_ERROR,
    }
}

/// Eight digits are allowed, which in milliseconds is over a day.
pub fn set_timeout(headers: &mut Headers, timeout: Duration) {
    let text = match timeout.as_millis() {
        millis @ ..100_000_000 => format!("{}m", millis.max(1)),
        _ => format!("{}M", (timeout.as_secs() / 60).min(99_999_999)),
    };
    headers.insert(TIMEOUT, super::headers::text_value(&text));
}

/// How long the caller will wait, from a `grpc-timeout` such as `250m`.
pub fn timeout(headers: &Headers) -> Option<Duration> {
    let (unit, digits) = headers.get(TIMEOUT)?.as_bytes().split_last()?;
    let count: u32 = str::from_utf8(digits).ok()?.parse().ok()?;
    let unit = match unit {
        b'H' => Duration::from_hours(1),
        b'M' => Duration::from_mins(1),
        b'S' => Duration::from_secs(1),
        b'm' => Duration::from_millis(1),
        b'u' => Duration::from_micros(1),
        b'n' => Duration::from_nanos(1),
        _ => return None,
    };
    unit.checked_mul(count)
}

/// What a gRPC client reads in place of HTTP's status.
pub fn status_fields(failure: Failure) -> Headers {
    let code = match (failure, failure.status().as_u16()) {
        // As a client that was reset itself would report it, by gRPC's table of HTTP/2 error codes.
        (Failure::UpstreamReset(0x8), _) => "1",
        (Failure::UpstreamReset(0xb), _) => "8",
        (Failure::UpstreamReset(0xc), _) => "7",
        (Failure::UpstreamReset(0x7), _) => "14",
        (Failure::UpstreamReset(_), _) => "13",
        (_, 408 | 504) => "4",
        (_, 403) => "7",
        (_, 413 | 429 | 431) => "8",
        (_, 404 | 405) => "12",
        (_, 502 | 503) => "14",
        (_, 401) => "16",
        _ => "13",
    };
    [("grpc-status", code), ("grpc-message", failure.reason())]
        .into_iter()
        .collect()
}
