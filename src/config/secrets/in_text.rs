//! Finds the secrets inside one text. The text may have mistakes, so nothing here relies on its being well formed.

use std::ops::Range;
use std::sync::LazyLock;

use fancy_regex::Regex;

use super::{Certainty, MASK};

/// Names of settings, headers and parameters that hold one of these take a secret.
const SECRET_WORDS: [&str; 9] = [
    "password",
    "passwd",
    "secret",
    "token",
    "credential",
    "authorization",
    "apikey",
    "accesskey",
    "privatekey",
];
/// In the name of a header or parameter, these are likely to.
const CREDENTIAL_WORDS: [&str; 10] = [
    "key",
    "sig",
    "signature",
    "auth",
    "pwd",
    "pass",
    "session",
    "sid",
    "jwt",
    "hmac",
];
/// Headers and parameters whose names start so never do.
const OPEN_NAMES: [&str; 9] = [
    "accept",
    "cache-control",
    "content-",
    "host",
    "origin",
    "referer",
    "sslmode",
    "user-agent",
    "x-forwarded-",
];
/// A credential can have any name, so a value that goes with requests is masked from this length on.
const MIN_OPAQUE_LENGTH: usize = 8;
/// What is longer, or has more digits, is more likely a secret than a name.
const MAX_NAME_LENGTH: usize = 64;
const MAX_NAME_DIGITS: usize = 3;
const MIN_RANDOM_DIGITS: usize = 4;
const MIN_RANDOM_WORD_LENGTH: usize = 20;

pub type Span = (Range<usize>, Certainty);

/// In each, the first group is the secret. None backtracks, so none can give up.
static FORMS: LazyLock<[(Regex, Certainty); 5]> = LazyLock::new(|| {
    [
        // The password of a URL, with or without its scheme, and a token in the place of a user.
        (r"://[^/@\s:]*:(\S*)@", Certainty::Certain),
        (r"(?:^|[\s,=])[\w.-]*:([^/\s]\S*)@", Certainty::Possible),
        (r"(?i)(?:https?|rediss?)://([^/@\s:]+)@", Certainty::Possible),
        (r"(?i)\b(?:bearer|basic)\s+([^\s,]{6,})", Certainty::Possible),
        (
            r#"(?i)(?:password|passwd|pwd|secret|token|(?:api|access|account)[-_]?key|authorization)["']?\s*[:=]\s*([^&]+)"#,
            Certainty::Possible,
        ),
    ]
    .map(|(source, certainty)| (pattern(source), certainty))
});
/// A webhook has its secret in its path. What follows `//` is a host.
static SEGMENT: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?:^|[^/])/([\w:-]{20,})"));
static PARAMETER: LazyLock<Regex> = LazyLock::new(|| pattern(r"[?&]([\w.-]+)=([^&\s]+)"));
/// What follows the host in `token-service:8080/path`.
static PORT: LazyLock<Regex> = LazyLock::new(|| pattern(r"^\d{1,5}(?:[/,]|$)"));
/// `${NAME}` and `{variable}`. Their names are no secret, but a default would be.
static VARIABLES: LazyLock<Regex> = LazyLock::new(|| pattern(r"\$?\{[\w.-]+:?\}"));

fn pattern(source: &str) -> Regex {
    Regex::new(source).expect("the patterns are valid")
}

pub fn is_secret_name(name: &str) -> bool {
    let name = name
        .rsplit('.')
        .next()
        .unwrap_or_default()
        .replace(['-', '_'], "")
        .to_lowercase();
    // Spring's `requestedTokens` is a number, and `tokens` has a section for each.
    (SECRET_WORDS.iter().any(|word| name.contains(word)) && !name.ends_with("tokens"))
        || name == "cookie"
}

/// For the name of a header or parameter.
pub fn names_credential(name: &str) -> bool {
    let is_listed = |word: &str| {
        CREDENTIAL_WORDS
            .iter()
            .any(|known| known.eq_ignore_ascii_case(word))
    };
    is_secret_name(name) || name.split(['-', '_', '.']).any(is_listed)
}

/// A key, or the name of a filter, that is not known. A typo may have joined a secret to it, or put one in
/// its place, so only what looks like a name is shown.
pub fn shown_name(text: &str) -> String {
    let end = text
        .find(|sign: char| !sign.is_alphanumeric() && !"-_.".contains(sign))
        .unwrap_or(text.len());
    let (name, rest) = text.split_at(end);
    let numbers: Vec<_> = name
        .split(|sign: char| !sign.is_ascii_digit())
        .filter(|digits| !digits.is_empty())
        .collect();
    let is_name = name.len() <= MAX_NAME_LENGTH
        && numbers.len() <= 1
        && numbers.concat().len() <= MAX_NAME_DIGITS;
    match rest.chars().next() {
        _ if !is_name => MASK.to_owned(),
        Some(separator) if rest.contains(char::is_alphanumeric) => {
            format!("{name}{separator}{MASK}")
        }
        _ => text.to_owned(),
    }
}

/// What a predicate or filter does with a name and a value.
#[derive(Clone, Copy, PartialEq)]
pub enum Pair {
    /// It sends the value to the upstream, or asks it of the client.
    OnRequest,
    /// Clients see the value anyway.
    Other,
}

impl Pair {
    /// By parts of the name, so that a misspelt one still counts.
    pub fn of_call(name: &str) -> Option<Self> {
        let name = name.to_lowercase();
        let has_any = |parts: &[&str]| parts.iter().any(|part| name.contains(part));
        if !has_any(&["request", "head", "param", "query", "cookie"])
            || has_any(&[
                "map",
                "dedupe",
                "remove",
                "size",
                "uri",
                "host",
                "limit",
                "requestid",
                "fallback",
                "secure",
            ])
        {
            return None;
        }
        Some(if name.contains("response") {
            Self::Other
        } else {
            Self::OnRequest
        })
    }

    /// Whether the value under that name is masked.
    pub fn secrecy(self, name: &str, value: &str) -> Option<Certainty> {
        if is_secret_name(name) {
            return Some(Certainty::Certain);
        }
        let is_open = OPEN_NAMES
            .iter()
            .any(|start| name.to_lowercase().starts_with(start));
        let is_opaque = !is_open && opaque_parts(value).next().is_some();
        (self == Self::OnRequest && (names_credential(name) || is_opaque))
            .then_some(Certainty::Possible)
    }
}

/// The long runs of a value, between its variables and the signs of a regular expression.
pub fn opaque_parts(value: &str) -> impl Iterator<Item = &str> {
    let literals = VARIABLES.split(value).flatten();
    let parts = literals.flat_map(|literal| literal.split(|sign| r"*+?()[]{}|\^$".contains(sign)));
    parts.filter(|part| part.len() >= MIN_OPAQUE_LENGTH)
}

/// Whether nothing is written out but an authentication scheme, or a pattern for any value.
fn is_harmless(value: &str) -> bool {
    let literal = VARIABLES.replace_all(value, "");
    ["", "bearer", "basic", ".*", ".+"]
        .iter()
        .any(|word| word.eq_ignore_ascii_case(literal.trim()))
}

/// Cuts `Name, value` at whatever stands between the two. Gives the name, and where the value starts.
pub fn split_name(text: &str) -> (&str, usize) {
    let name_start = text.len() - text.trim_start().len();
    let is_separator = |sign: char| sign.is_whitespace() || ",:=".contains(sign);
    let name = text[name_start..]
        .split(is_separator)
        .next()
        .unwrap_or_default();
    let value = text[name_start + name.len()..].trim_start_matches(is_separator);
    (name, text.len() - value.len())
}

/// The value of `Name, value` from `start` on. A secret may hold commas, so it runs to the end.
pub fn in_pair(text: &str, start: usize, pair: Pair) -> Option<Span> {
    let (name, value_start) = split_name(&text[start..]);
    let value = start + value_start..text.len();
    pair.secrecy(name, &text[value.clone()])
        .map(|certainty| (value, certainty))
}

/// From the first secret of `Name:value, Name:value` to the end.
pub fn in_header_list(text: &str, mut start: usize) -> Option<Span> {
    for item in text[start..].split(',') {
        if let Some((value, certainty)) =
            in_pair(&text[..start + item.len()], start, Pair::OnRequest)
        {
            return Some((value.start..text.len(), certainty));
        }
        start += item.len() + 1;
    }
    None
}

/// In a shortcut such as `SetRequestHeader=Authorization, Bearer x`.
pub fn in_shortcut(text: &str) -> Option<Span> {
    let (call, start) = split_name(text);
    let pair = Pair::of_call(call)?;
    if call.to_lowercase().contains("headers") {
        in_header_list(text, start)
    } else {
        in_pair(text, start, pair)
    }
}

/// Unlike `customer-notifications-v2`.
fn looks_random(segment: &str) -> bool {
    segment.matches(|sign: char| sign.is_ascii_digit()).count() >= MIN_RANDOM_DIGITS
        || segment
            .split(['-', '_'])
            .any(|word| word.len() >= MIN_RANDOM_WORD_LENGTH)
}

/// The secrets that their form gives away, wherever the text stands.
pub fn by_form(text: &str) -> Vec<Span> {
    if !text.contains([':', '=', ' ', '/']) {
        return Vec::new();
    }
    let mut spans = Vec::new();
    for (form, certainty) in FORMS.iter() {
        let secrets = form
            .captures_iter(text)
            .flatten()
            .filter_map(|found| found.get(1));
        let secrets = secrets.filter(|secret| {
            *certainty == Certainty::Certain || PORT.is_match(secret.as_str()).ok() != Some(true)
        });
        spans.extend(secrets.map(|secret| (secret.range(), *certainty)));
    }
    let segments = SEGMENT
        .captures_iter(text)
        .flatten()
        .filter_map(|found| found.get(1));
    spans.extend(
        segments
            .filter(|segment| looks_random(segment.as_str()))
            .map(|segment| (segment.range(), Certainty::Possible)),
    );
    for found in PARAMETER.captures_iter(text).flatten() {
        let certainty = Pair::OnRequest.secrecy(&found[1], &found[2]);
        spans.extend(found.get(2).map(|value| value.range()).zip(certainty));
    }
    spans
}

/// `None` if there is nothing to mask.
pub fn mask_spans(text: &str, mut spans: Vec<Span>) -> Option<String> {
    spans.retain(|(range, _)| !is_harmless(&text[range.clone()]));
    spans.sort_by_key(|(range, _)| range.start);
    let mut masked = String::new();
    let mut copied = None;
    for (range, _) in spans {
        if copied.is_none_or(|end| range.start > end) {
            masked.extend([&text[copied.unwrap_or(0)..range.start], MASK]);
        }
        copied = copied.max(Some(range.end));
    }
    Some(masked + &text[copied?..])
}

/// Without the secrets that their form gives away.
pub fn masked(text: &str) -> String {
    mask_spans(text, by_form(text)).unwrap_or_else(|| text.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(text: &str) -> String {
        let spans = by_form(text).into_iter().chain(in_shortcut(text)).collect();
        mask_spans(text, spans).unwrap_or_else(|| text.to_owned())
    }

    #[test]
    fn secrets_are_masked_however_they_are_written() {
        for (text, masked) in [
            (
                "AddRequestHeader=Authorization, Bearer a,b",
                "AddRequestHeader=Authorization, ***",
            ),
            (
                "AddRequestHeader=Authorization Bearer abc",
                "AddRequestHeader=Authorization ***",
            ),
            (
                "AddRequestHeder X-Api-Key:abc",
                "AddRequestHeder X-Api-Key:***",
            ),
            (
                "SetRequestHeader=X-Internal, p@ss!w0rd",
                "SetRequestHeader=X-Internal, ***",
            ),
            ("Header=X-Door, open-sesame", "Header=X-Door, ***"),
            (
                "SetPath=/hooks/T0/Xq7abcdefghijklmnopqrs",
                "SetPath=/hooks/T0/***",
            ),
            (
                "RewritePath=/a, /bot123456:AbC-dEf_ghIjk/send",
                "RewritePath=/a, /***/send",
            ),
            ("redis://:a/b@host:1", "redis://:***@host:1"),
            (
                "http://a/?page=1&t=0123456789&n=2",
                "http://a/?page=1&t=***&n=2",
            ),
        ] {
            assert_eq!(shown(text), masked);
        }
    }

    #[test]
    fn ordinary_values_stay_readable() {
        for text in [
            "TokenBucket=5/min, 5, header:X-Auth-Token",
            "AddRequestHeader=X-Tenant, {tenant-name}",
            "AddRequestHeader=Authorization, Bearer ${TOKEN}",
            "AddResponseHeader=X-Gateway, tidegate-edge",
            "DedupeResponseHeader=Access-Control-Allow-Credentials Access-Control-Allow-Origin",
            "MapRequestHeader=Authorization, X-Original-Authorization",
            "Header=Content-Type, application/json",
            r"Header=X-Request-Id, \d+",
            "SetPath=/customer-notifications-v2/send",
            "http://auth-token:8080/check",
            "postgres://app:${DB_PASSWORD}@db/app?sslmode=verify-full",
        ] {
            assert_eq!(shown(text), text);
        }
    }
}
