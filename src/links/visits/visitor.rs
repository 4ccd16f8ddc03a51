//! Who is asking for a link: a person on some device, a bot, or a browser that is only looking ahead.

use std::cell::RefCell;
use std::hash::Hasher;
use std::net::IpAddr;
use std::sync::LazyLock;

use crate::message::Headers;
use compact_str::CompactString;
use http::header;
use serde::{Deserialize, Serialize};
use siphasher::sip::SipHasher13;

/// Longer user agents and referrers are cut here.
const MAX_HEADER_LENGTH: usize = 512;
const AGENTS_REMEMBERED: usize = 8192;

static BOTS: LazyLock<isbot::Bots> = LazyLock::new(|| {
    let mut bots = isbot::Bots::default();
    // A person at a terminal, and the browsers inside some apps.
    bots.remove(&[
        "^curl",
        "wget",
        "^snapchat",
        "^duckduckgo",
        "^ddg_android",
        "sogou",
    ]);
    bots.append(&[
        "^sogou",
        "^whatsapp",
        "preview",
        "spider",
        "^(slack|discord|telegram|twitter|linkedin)",
        "googlemessages",
        "ms-office|microsoft office",
    ]);
    bots
});

thread_local! {
    /// By the hash of the user agent. `None` is a bot.
    static AGENTS: RefCell<quick_cache::unsync::Cache<u64, Option<Device>>> = RefCell::new(quick_cache::unsync::Cache::new(AGENTS_REMEMBERED));
}

/// Compiles the list of bots, which takes too long to leave to the first visitor.
pub fn prepare() {
    LazyLock::force(&BOTS);
}

/// The order is stored.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Device {
    Desktop,
    Mobile,
    Tablet,
    Other,
}

impl Device {
    pub const NAMES: [&str; 4] = ["desktop", "mobile", "tablet", "other"];

    fn of(agent: &str) -> Option<Self> {
        let has = |words: &[&str]| words.iter().any(|word| agent.contains(word));
        // One make of phone has `bot` in its name.
        if BOTS.is_bot(agent) && !has(&["CUBOT", "Cubot"]) {
            return None;
        }
        let device = if has(&["iPad", "Tablet"]) {
            Self::Tablet
        } else if has(&["Mobi", "iPhone", "iPod"]) {
            Self::Mobile
        } else if has(&["Android"]) {
            Self::Tablet
        } else if has(&["Windows NT", "Macintosh", "X11", "CrOS"]) {
            Self::Desktop
        } else {
            Self::Other
        };
        Some(device)
    }
}

/// Keyed hashes, from which neither the address nor the user agent can be read.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Visitor {
    pub identity: u32,
    pub address: u32,
    /// `None` for a bot.
    pub device: Option<Device>,
}

impl Visitor {
    pub fn new(ip: IpAddr, headers: &Headers, key: &SipHasher13) -> Self {
        let agent = clipped(headers, header::USER_AGENT);
        let agent_hash = key.hash(agent);
        let device = AGENTS.with_borrow_mut(|known| {
            known.get(&agent_hash).copied().unwrap_or_else(|| {
                let device = Device::of(&String::from_utf8_lossy(agent));
                known.insert(agent_hash, device);
                device
            })
        });
        let mut hasher = *key;
        match ip {
            IpAddr::V4(ip) => hasher.write(&ip.octets()),
            IpAddr::V6(ip) => hasher.write(&ip.octets()),
        }
        let address = hasher.finish() as u32;
        hasher.write(&agent_hash.to_le_bytes());
        Self {
            identity: hasher.finish() as u32,
            address,
            device,
        }
    }
}

pub fn clipped(headers: &Headers, name: header::HeaderName) -> &[u8] {
    let value = headers
        .get(name)
        .map(|value| value.as_bytes())
        .unwrap_or_default();
    &value[..value.len().min(MAX_HEADER_LENGTH)]
}

pub fn is_prefetch(headers: &Headers) -> bool {
    let mut purposes = ["sec-purpose", "purpose", "x-purpose", "x-moz"]
        .into_iter()
        .flat_map(|name| headers.get_all(name));
    purposes.any(|value| {
        value
            .as_bytes()
            .get(..3)
            .is_some_and(|start| start.eq_ignore_ascii_case(b"pre"))
    })
}

/// The site that the visitor came from.
pub fn referrer(headers: &Headers) -> Option<CompactString> {
    let url = url::Url::parse(
        str::from_utf8(clipped(headers, header::REFERER))
            .ok()
            .filter(|text| !text.is_empty())?,
    )
    .ok()?;
    url.host_str()
        .filter(|host| host.len() <= 100)
        .map(|host| host.trim_start_matches("www.").into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn people_and_bots_are_told_apart() {
        for (agent, device) in [
            (
                "Mozilla/5.0 (Windows NT 10.0; Win64; x64) AppleWebKit/537.36 Chrome/140.0 Safari/537.36",
                Some(Device::Desktop),
            ),
            (
                "Mozilla/5.0 (iPhone; CPU iPhone OS 18_0 like Mac OS X) Mobile/15E148 Instagram 350.0",
                Some(Device::Mobile),
            ),
            (
                "Mozilla/5.0 (Linux; Android 14; CUBOT) Chrome/140.0 Mobile Safari/537.36",
                Some(Device::Mobile),
            ),
            (
                "Mozilla/5.0 (Linux; Android 14; SM-X710) Chrome/140.0 Safari/537.36",
                Some(Device::Tablet),
            ),
            ("curl/8.5.0", Some(Device::Other)),
            (
                "Mozilla/5.0 (Macintosh) Safari/601.2.4 facebookexternalhit/1.1 Facebot Twitterbot/1.0",
                None,
            ),
            (
                "Slackbot-LinkExpanding 1.0 (+https://api.slack.com/robots)",
                None,
            ),
            (
                "Mozilla/5.0 (compatible; Googlebot/2.1; +http://www.google.com/bot.html)",
                None,
            ),
            ("WhatsApp/2.24.20.89 A", None),
            ("TelegramBot (like TwitterBot)", None),
            ("python-requests/2.32", None),
        ] {
            assert_eq!(Device::of(agent), device, "{agent}");
        }
    }
}
