//! What a link may lead to.

use std::borrow::Cow;

use compact_str::CompactString;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use url::Url;

use super::codes;
use super::error::{LinkError, Result};
use super::policy::{Policy, is_loopback};
use crate::message::{headers, path};

const MAX_URL_LENGTH: usize = 2048;
/// Besides all that is not ASCII.
const ESCAPED: &AsciiSet = &CONTROLS.add(b' ');

/// Checks the targets of one call.
pub struct UrlChecker<'a> {
    pub policy: &'a Policy,
    own_bases: Vec<Url>,
    accepted: Vec<String>,
}

/// The host as a browser would read it.
pub fn host_of(url: &str) -> CompactString {
    Url::parse(url)
        .as_ref()
        .map(host_name)
        .unwrap_or_default()
        .into()
}

fn host_name(url: &Url) -> &str {
    url.host_str().unwrap_or_default().trim_end_matches('.')
}

/// The text byte for byte, except that spaces and all that is not ASCII are made legal.
pub fn legal(text: &str) -> Result<(String, Url)> {
    let breaking = |rule: &'static str, words: &str| {
        LinkError::invalid(format!("the long URL {words}")).breaking("longUrl", rule)
    };
    let invalid = |words: &str| breaking("web_address", words);
    let too_long = |words: &str| breaking("url_too_long", words).with("max", MAX_URL_LENGTH);
    let text = text.trim();
    let is_web = |(scheme, _): &(&str, &str)| {
        ["http", "https"]
            .iter()
            .any(|web| web.eq_ignore_ascii_case(scheme))
    };
    let (scheme, rest) = text
        .split_once("://")
        .filter(is_web)
        .ok_or_else(|| invalid("must start with http:// or https://"))?;
    let (authority, tail) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
    if text.len() > MAX_URL_LENGTH {
        return Err(too_long("must be at most 2,048 bytes"));
    } else if text.contains(char::is_control) {
        return Err(invalid(
            "must not hold a line break or another control character",
        ));
    } else if authority.is_empty() || authority.contains('\\') {
        return Err(invalid("must have a host after `//`, with no backslash"));
    }
    let parsed = Url::parse(text).map_err(|error| invalid(&format!("is not a URL: {error}")))?;
    let (login, host_and_port) = authority.split_at(authority.rfind('@').map_or(0, |at| at + 1));
    let (host, _) = headers::split_port(host_and_port);
    let ascii_host = if host.is_ascii() {
        host
    } else {
        parsed.host_str().unwrap_or_default()
    };
    let escape = |text| Cow::from(utf8_percent_encode(text, ESCAPED));
    let legal = [
        scheme,
        "://",
        &escape(login),
        ascii_host,
        &host_and_port[host.len()..],
        &escape(tail),
    ]
    .concat();
    if legal.len() > MAX_URL_LENGTH {
        Err(too_long("must be at most 2,048 bytes once it is escaped"))
    } else {
        Ok((legal, parsed))
    }
}

impl<'a> UrlChecker<'a> {
    pub fn new(policy: &'a Policy) -> Self {
        Self {
            policy,
            own_bases: policy.own_bases(),
            accepted: Vec::new(),
        }
    }

    /// These pass whatever the policy says of them now.
    pub fn accepting(self, accepted: Vec<String>) -> Self {
        Self { accepted, ..self }
    }

    pub fn check(&self, text: &str) -> Result<String> {
        let (legal, url) = legal(text)?;
        let host = host_name(&url);
        let allowed = self.policy.allowed.as_ref();
        let refuse = |rule: &'static str, message: String| {
            Err(LinkError::invalid(message)
                .breaking("longUrl", rule)
                .with("host", host))
        };
        if self.accepted.contains(&legal) {
            Ok(legal)
        } else if self.policy.blocked.covers(host) {
            refuse("domain_blocked", format!("the domain {host} is blocked"))
        } else if allowed.is_some_and(|allowed| !allowed.covers(host)) {
            refuse(
                "domain_not_allowed",
                format!("the domain {host} is not among the allowed ones"),
            )
        } else if self.own_bases.iter().any(|base| is_short_link(&url, base)) {
            let message = "the long URL is a short link of this gateway, which could loop";
            refuse("own_short_link", message.to_owned())
        } else {
            Ok(legal)
        }
    }
}

/// Other pages may share a host with the links, so at its root only what looks like a code counts.
fn is_short_link(url: &Url, base: &Url) -> bool {
    let is_same_place = url.port() == base.port()
        && (host_name(url) == host_name(base) || (is_loopback(url) && is_loopback(base)));
    is_same_place
        && path::normalize(url.path()).is_ok_and(|normal| {
            let canonical = path::canonical(&normal);
            canonical.strip_prefix(base.path()).is_some_and(|rest| {
                // Under a prefix such as `/s/`, an imported code can be anything.
                let is_reserved = base.path() != "/" && !rest.is_empty();
                is_reserved || codes::without_punctuation(&path::decode(rest)).any(codes::is_plain)
            })
        })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_target_is_kept_byte_for_byte_apart_from_what_is_not_ascii() {
        let kept = "HTTPS://Example.com:443/a/../p?flag&q=a+b&x=1&x=2&y=%7e|#top";
        assert_eq!(legal(kept).unwrap().0, kept);
        assert_eq!(
            legal(" https://bücher.example:8443/é a ").unwrap().0,
            "https://xn--bcher-kva.example:8443/%C3%A9%20a"
        );
        for text in [
            "javascript:alert(1)",
            "example.com",
            "https:///a",
            "https://a\\@b",
            "https://a/\r\nX: 1",
            "http://a b/",
            "ftp://a",
        ] {
            assert!(legal(text).is_err(), "{text}");
        }
    }
}
