//! The gateway's own cookies. They are taken out of every request before it is routed, so no upstream sees them.

use std::sync::LazyLock;
use std::time::Duration;

use http::{HeaderValue, header};
use memchr::memmem::Finder;
use smallvec::SmallVec;

use super::browser;
use crate::message::{Request, Response};

const STEM: &str = "tidegate-";
/// Followed by the registration's id.
pub const SESSION: &str = "tidegate-session-";
/// Followed by the start of the attempt's `state`.
pub const ATTEMPT: &str = "tidegate-login-";
/// A browser takes a cookie of such a name only from this very host, and only over HTTPS.
const HOST_ONLY: &str = "__Host-";

/// What was taken from a request.
struct Hidden {
    /// As in a `Cookie` line.
    line: SmallVec<[u8; 128]>,
    /// Noted now, since a filter may change the forwarding headers.
    is_https: bool,
}

fn pairs(line: &[u8]) -> impl DoubleEndedIterator<Item = &[u8]> {
    line.split(|&byte| byte == b';')
        .map(<[u8]>::trim_ascii)
        .filter(|pair| !pair.is_empty())
}

fn is_ours(pair: &[u8]) -> bool {
    let name = pair.strip_prefix(HOST_ONLY.as_bytes()).unwrap_or(pair);
    name.starts_with(SESSION.as_bytes()) || name.starts_with(ATTEMPT.as_bytes())
}

/// Moves our cookies from the request's headers to its state.
pub fn hide_cookies(request: &mut Request) {
    static FINDER: LazyLock<Finder> = LazyLock::new(|| Finder::new(STEM));
    let lines = request
        .headers
        .get_all(header::COOKIE)
        .map(|line| line.as_bytes());
    if !lines.clone().any(|line| FINDER.find(line).is_some()) {
        return;
    }
    let mut ours = SmallVec::new();
    let mut others = SmallVec::new();
    for pair in lines.flat_map(pairs) {
        let line: &mut SmallVec<[u8; 128]> = if is_ours(pair) {
            &mut ours
        } else {
            &mut others
        };
        if !line.is_empty() {
            line.extend_from_slice(b"; ");
        }
        line.extend_from_slice(pair);
    }
    request.headers.remove(header::COOKIE);
    if !others.is_empty()
        && let Ok(line) = HeaderValue::from_bytes(&others)
    {
        request.headers.append("Cookie", line);
    }
    let is_https = browser::is_https(request);
    request.ctx.state.insert(Hidden {
        line: ours,
        is_https,
    });
}

/// Our cookies in one browser.
pub struct Jar<'a> {
    line: &'a str,
    is_secure: bool,
}

impl<'a> Jar<'a> {
    /// `is_always_secure` is for a site that is known to be on HTTPS, whatever reaches the gateway.
    pub fn of(request: &'a Request, is_always_secure: bool) -> Self {
        match request.ctx.state.get::<Hidden>() {
            Some(hidden) => Self {
                line: str::from_utf8(&hidden.line).unwrap_or_default(),
                is_secure: is_always_secure || hidden.is_https,
            },
            None => Self {
                line: "",
                is_secure: is_always_secure || browser::is_https(request),
            },
        }
    }

    fn prefix(&self) -> &'static str {
        if self.is_secure { HOST_ONLY } else { "" }
    }

    /// Names and values, the oldest first. Over HTTPS, those that another host could have set are left out.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (&'a str, &'a str)> + use<'a> {
        let prefix = self.prefix();
        self.line.split(';').filter_map(move |pair| {
            pair.trim_ascii_start()
                .strip_prefix(prefix)?
                .split_once('=')
        })
    }

    pub fn get(&self, name: &str) -> Option<&'a str> {
        let (_, value) = self.iter().find(|(own, _)| *own == name)?;
        Some(value)
    }

    /// With no `max_age`, it lasts until the browser is closed.
    pub fn set(&self, response: &mut Response, name: &str, value: &str, max_age: Option<Duration>) {
        // `Strict` would keep it from the request that comes back from the provider.
        let mut line = format!(
            "{}{name}={value}; Path=/; HttpOnly; SameSite=Lax",
            self.prefix()
        );
        if self.is_secure {
            line += "; Secure";
        }
        if let Some(max_age) = max_age {
            line += &format!("; Max-Age={}", max_age.as_secs());
        }
        response.headers.append_text(header::SET_COOKIE, &[&line]);
    }

    pub fn remove(&self, response: &mut Response, name: &str) {
        self.set(response, name, "", Some(Duration::ZERO));
    }
}
