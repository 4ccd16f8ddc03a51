//! The fields in which gRPC gives a call's deadline and its result.

use std::time::Duration;

use http::{HeaderMap, HeaderName, StatusCode};

pub const STATUS: HeaderName = HeaderName::from_static("grpc-status");
const TIMEOUT: HeaderName = HeaderName::from_static("grpc-timeout");

pub const CANCELLED: u8 = 1;
const UNKNOWN: u8 = 2;

/// The `grpc-status` of a head or of trailers. Clients read one that is malformed as UNKNOWN.
pub fn status(fields: &HeaderMap) -> Option<u8> {
    let code = fields.get(STATUS)?.to_str().ok().and_then(|code| code.parse().ok());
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

/// How long the caller will wait, from a `grpc-timeout` such as `250m`.
pub fn timeout(headers: &HeaderMap) -> Option<Duration> {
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
