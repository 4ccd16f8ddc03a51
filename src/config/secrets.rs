//! Keeps secrets that are written out in the file from being shown, as placeholders do for those that are not.

use std::sync::LazyLock;

use fancy_regex::Regex;
use smallvec::SmallVec;

use super::node::{Content, Entry, Node, Text};
use super::same_name;

pub const MASK: &str = "***";
/// Names of settings, headers and parameters that hold one of these take a secret.
const SECRET_WORDS: [&str; 9] =
    ["password", "passwd", "secret", "token", "credential", "authorization", "apikey", "accesskey", "privatekey"];
/// These take one too, but only in a URL.
const SECRET_PARAMETERS: [&str; 5] = ["key", "sig", "signature", "auth", "pwd"];

static URL_PASSWORD: LazyLock<Regex> = LazyLock::new(|| pattern(r"(://[^/@\s:]*:)[^\s]*(?=@)"));
/// The start of a shortcut such as `SetRequestHeader=Authorization, Bearer x`, up to the value.
static NAMING_SHORTCUT: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"^\s*\w*(?:Header|Parameter|Query|Cookie)\s*=\s*([\w-]+)\s*[,:]\s*"));

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("the patterns are valid")
}

/// The response cache asks this of every request header, so it does not allocate.
pub fn is_secret_name(name: &str) -> bool {
    let last = name.as_bytes().rsplit(|&byte| byte == b'.').next().unwrap_or_default();
    let name: SmallVec<[u8; 64]> =
        last.iter().filter(|byte| !matches!(byte, b'-' | b'_')).map(u8::to_ascii_lowercase).collect();
    let name = name.as_slice();
    let has_word = (0..name.len()).any(|at| SECRET_WORDS.iter().any(|word| name[at..].starts_with(word.as_bytes())));
    // Spring's `requestedTokens` is a number, and `tokens` has a section for each.
    has_word && !name.ends_with(b"tokens") || name == b"cookie"
}

/// A placeholder's name is no secret, but its default is.
fn is_harmless(value: &str) -> bool {
    let value = value.trim();
    value.is_empty() || value.starts_with("${") && value.ends_with('}') && !value.contains(':')
}

/// Masks the password and the secret parameters of the URLs in `text`.
pub fn without_passwords(text: &str) -> String {
    let Ok(text) = URL_PASSWORD.try_replacen(text, 0, format!("${{1}}{MASK}")) else { return MASK.to_owned() };
    let mut parts = text.split_inclusive(['?', '&']);
    let mut masked = parts.next().unwrap_or_default().to_owned();
    let is_secret = |name| is_secret_name(name) || SECRET_PARAMETERS.iter().any(|known| same_name(known, name));
    for part in parts {
        let pair = part.trim_end_matches('&');
        match pair.split_once('=').filter(|(name, value)| is_secret(name) && !is_harmless(value)) {
            Some((name, _)) => masked.extend([name, "=", MASK, &part[pair.len()..]]),
            None => masked.push_str(part),
        }
    }
    masked
}

/// What a value holds, going by its place.
#[derive(Clone, Copy, PartialEq)]
enum Holds {
    Anything,
    /// `Name:value, Name:value`.
    Headers,
    Secret,
}

/// Changes only how values are shown.
pub fn mask(node: &mut Node, is_secret: bool) {
    mask_as(node, if is_secret { Holds::Secret } else { Holds::Anything });
}

fn mask_as(node: &mut Node, holds: Holds) {
    match &mut node.content {
        Content::Text(text) => mask_text(text, holds),
        Content::List(items) => items.iter_mut().for_each(|item| mask_as(item, holds)),
        Content::Map(entries) => {
            let names_secret = |entry: &Entry| {
                ["name", "key", "header", "param", "_genkey_0"].contains(&&*entry.key)
                    && entry.value.text().is_some_and(|name| is_secret_name(&name.value))
            };
            let is_secret_pair = entries.iter().any(names_secret);
            for Entry { key, value, .. } in entries {
                let is_any = |names: &[&str]| names.iter().any(|name| same_name(name, key));
                let is_own = if holds == Holds::Secret {
                    key != "name"
                } else {
                    is_any(&["keys", "users", "tracing.headers", "headers"])
                        || (is_secret_name(key) && value.entries().is_none())
                };
                let inner = if is_own || (is_secret_pair && is_any(&["value", "regexp", "replacement", "_genkey_1"])) {
                    Holds::Secret
                } else if is_any(&["keyValues", "keyValue"]) || key.starts_with("_genkey_") {
                    Holds::Headers
                } else {
                    Holds::Anything
                };
                mask_as(value, inner);
            }
        }
        Content::Null => {}
    }
}

fn mask_text(text: &mut Text, holds: Holds) {
    let shown = text.shown();
    let masked = if holds == Holds::Secret {
        (text.written.is_none() || shown.contains(':')).then(|| MASK.to_owned())
    } else {
        // A secret may hold commas, so all that follows its start is masked.
        let start = start_of_secret(shown, holds).filter(|&start| !is_harmless(&shown[start..]));
        let open = &shown[..start.unwrap_or(shown.len())];
        (start.is_some() || open.contains(['@', '?', '&']))
            .then(|| without_passwords(open) + start.map_or("", |_| MASK))
            .filter(|masked| masked != shown)
    };
    text.written = masked.map(Into::into).or(text.written.take());
}

/// Where the value of the first header or parameter with a secret name begins.
fn start_of_secret(text: &str, holds: Holds) -> Option<usize> {
    let shortcut = text.split_once('=');
    let pairs = match shortcut {
        Some((name, pairs)) if same_name(name.trim(), "AddRequestHeadersIfNotPresent") => pairs,
        _ if holds == Holds::Headers => text,
        _ => {
            let parts = shortcut.and_then(|_| NAMING_SHORTCUT.captures(text).ok()?)?;
            return is_secret_name(&parts[1]).then(|| parts[0].len());
        }
    };
    let mut at = text.len() - pairs.len();
    for pair in pairs.split(',') {
        match pair.split_once(':') {
            Some((name, _)) if is_secret_name(name.trim()) => return Some(at + name.len() + 1),
            _ => at += pair.len() + 1,
        }
    }
    None
}
