//! Keeps secrets that are written out in the file from being shown, as placeholders do for those that are not.

use std::sync::LazyLock;

use fancy_regex::Regex;

use super::node::{Content, Entry, Node, Text};
use super::same_name;

const MASK: &str = "***";
/// Names of settings, headers and parameters that hold one of these take a secret.
const SECRET_WORDS: [&str; 9] =
    ["password", "passwd", "secret", "token", "credential", "authorization", "apikey", "accesskey", "privatekey"];

/// A password in a URL, and the value in a shortcut such as `SetRequestHeader=Authorization, Bearer x`.
static PATTERNS: LazyLock<[Regex; 2]> = LazyLock::new(|| {
    [
        r"(?i)(://[^/@\s:]*:)[^\s]*(?=@)|([?&]password=)[^&\s]*",
        r"^(\w*(?:Header|Headers\w+|Parameter|Query|Cookie)=\s*([\w-]+)\s*[,:]\s*)(?!\$\{[^:]*$)\S",
    ]
    .map(|pattern| Regex::new(pattern).expect("the patterns are valid"))
});

pub fn is_secret_name(name: &str) -> bool {
    let name = name.rsplit('.').next().unwrap_or_default().to_lowercase().replace(['-', '_'], "");
    // Spring's `requestedTokens` is a number, and `tokens` has a section for each.
    SECRET_WORDS.iter().any(|word| name.contains(word)) && !name.ends_with("tokens") || name == "cookie"
}

pub fn without_passwords(text: &str) -> String {
    PATTERNS[0].try_replacen(text, 0, format!("${{1}}${{2}}{MASK}")).map_or(MASK.to_owned(), Into::into)
}

/// Changes only how values are shown.
pub fn mask(node: &mut Node, is_secret: bool) {
    match &mut node.content {
        Content::Text(text) => mask_text(text, is_secret),
        Content::List(items) => items.iter_mut().for_each(|item| mask(item, is_secret)),
        Content::Map(entries) => {
            let names_secret = |entry: &Entry| {
                ["name", "header", "param", "_genkey_0"].contains(&&*entry.key)
                    && entry.value.text().is_some_and(|name| is_secret_name(&name.value))
            };
            let is_secret_pair = entries.iter().any(names_secret);
            for Entry { key, value, .. } in entries {
                let is_value = ["value", "regexp", "replacement", "_genkey_1"].contains(&&**key);
                let is_group = ["keys", "users", "tracing.headers", "headers"].iter().any(|name| same_name(name, key));
                let is_own = if is_secret {
                    key != "name"
                } else {
                    is_group || (is_secret_name(key) && value.entries().is_none())
                };
                mask(value, is_own || (is_secret_pair && is_value));
            }
        }
        Content::Null => {}
    }
}

fn mask_text(text: &mut Text, is_secret: bool) {
    let shown = text.shown();
    let masked = if is_secret {
        // A placeholder's name is no secret, but its default is.
        (text.written.is_none() || shown.contains(':')).then(|| MASK.to_owned())
    } else if shown.contains('@') || shown.contains("password=") || shown.contains([',', ':']) && shown.contains('=') {
        let start = PATTERNS[1]
            .captures(shown)
            .ok()
            .flatten()
            .filter(|parts| is_secret_name(&parts[2]))
            .map(|parts| format!("{}{MASK}", &parts[1]));
        Some(start.unwrap_or_else(|| without_passwords(shown))).filter(|masked| masked != shown)
    } else {
        None
    };
    text.written = masked.or(text.written.take());
}
