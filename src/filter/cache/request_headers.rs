//! What a request header says about its sender. A credential can have any name, so a header is personal unless it is
//! known not to be.

use compact_str::CompactString;
use http::{HeaderName, HeaderValue};

use crate::message::{Name, Value};

#[derive(Clone, Copy, PartialEq)]
pub enum HeaderRole {
    /// It is not in the key, unless `Vary` names it.
    Ignored,
    /// It says which site was asked, and is in every key.
    Site,
    /// It picks among forms of a response, and names nobody.
    Preference,
    /// The gateway adds it to every request.
    Constant,
    Personal,
}

/// What a route knows about its own headers.
#[derive(Clone, Default)]
pub struct KnownHeaders {
    /// Request ids, and those that the operator has listed.
    pub ignored: Vec<HeaderName>,
    /// Lines that filters add to every request.
    pub constant: Vec<(HeaderName, HeaderValue)>,
    /// Those by which filters pick another upstream.
    pub steering: Vec<HeaderName>,
}

impl KnownHeaders {
    pub fn line<'a>(&self, name: Name, value: Value<'a>) -> KeyedHeader<'a> {
        let lower_case: CompactString = name
            .as_sent()
            .iter()
            .map(|byte| char::from(byte.to_ascii_lowercase()))
            .collect();
        let is_constant = |(own, constant): &(HeaderName, HeaderValue)| {
            name == own && constant == value.as_bytes()
        };
        let role = match usual_role(&lower_case) {
            HeaderRole::Site => HeaderRole::Site,
            _ if self.steering.iter().any(|own| name == own) => HeaderRole::Site,
            _ if self.ignored.iter().any(|own| name == own) => HeaderRole::Ignored,
            HeaderRole::Personal if self.constant.iter().any(is_constant) => HeaderRole::Constant,
            role => role,
        };
        KeyedHeader {
            name: lower_case,
            value: value.as_bytes(),
            role,
        }
    }
}

pub struct KeyedHeader<'a> {
    /// In lower case.
    pub name: CompactString,
    pub value: &'a [u8],
    pub role: HeaderRole,
}

fn usual_role(name: &str) -> HeaderRole {
    match name {
        "host" | "forwarded" | "x-forwarded-host" | "x-forwarded-proto" | "x-forwarded-port"
        | "x-forwarded-prefix" => HeaderRole::Site,
        "accept" | "accept-charset" | "accept-encoding" | "accept-language" | "origin"
        | "range" | "save-data" => HeaderRole::Preference,
        // The browser, and how it came to ask.
        "user-agent"
        | "referer"
        | "dnt"
        | "sec-gpc"
        | "sec-purpose"
        | "priority"
        | "upgrade-insecure-requests" => HeaderRole::Ignored,
        // The cache answers these itself.
        "cache-control" | "pragma" | "if-none-match" | "if-modified-since" => HeaderRole::Ignored,
        // Tracing.
        "traceparent"
        | "tracestate"
        | "b3"
        | "sw8"
        | "uber-trace-id"
        | "sentry-trace"
        | "x-amzn-trace-id"
        | "x-cloud-trace-context"
        | "x-request-id"
        | "x-correlation-id" => HeaderRole::Ignored,
        // The way here. With the client's address in the key, no two browsers would share a response.
        "x-forwarded-for" | "x-real-ip" | "via" | "cdn-loop" => HeaderRole::Ignored,
        _ if ["sec-fetch-", "sec-ch-ua", "x-b3-"]
            .iter()
            .any(|start| name.starts_with(start)) =>
        {
            HeaderRole::Ignored
        }
        _ => HeaderRole::Personal,
    }
}
