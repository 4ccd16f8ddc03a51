//! Finds the secrets of a document by where they stand.

use super::in_text::{self, Pair, Span, is_secret_name};
use super::{Certainty, Secrets};
use crate::config::node::{Content, Entry, Node, Text};
use crate::config::same_name;
use crate::message::{KeySpec, parse_network};

/// The keys of these maps are values from requests, which may be API keys.
const KEYED_BY_CALLER: [&str; 2] = ["overrides", "directory"];
const SECTIONS_WITH_PLAIN_KEYS: [&str; 4] = ["args", "services", "key-resolvers", "errors"];
/// The arguments that name a header, cookie or parameter, and those that give its value.
const PAIR_NAMES: [&str; 5] = ["name", "key", "header", "param", "_genkey_0"];
const PAIR_VALUES: [&str; 4] = ["value", "regexp", "replacement", "_genkey_1"];

/// So many sibling keys, and steps of a path, are looked at. More would let a huge file take quadratic time.
const MAX_CONTEXT: usize = 16;
/// The shortest key of AES.
const MIN_KEY_LENGTH: usize = 16;

/// What a value holds, going by its place.
#[derive(Clone, Copy, PartialEq)]
enum Holds {
    Anything,
    Secret(Certainty),
    /// The arguments of a filter or predicate that takes a name and a value.
    Arguments(Pair),
    /// `Name:value, Name:value`.
    Headers,
    /// The entries of `ApiKey` or `BasicAuth`, or the keys of a shard.
    Callers,
}

pub fn mask(document: &mut Node, secrets: &mut Secrets) {
    mask_node(document, Holds::Anything, &[], secrets);
}

fn is_any(key: &str, names: &[&str]) -> bool {
    names.iter().any(|name| same_name(name, key))
}

/// `path` has the last keys that lead to `node`, cut at their dots.
fn mask_node(node: &mut Node, holds: Holds, path: &[&str], secrets: &mut Secrets) {
    match &mut node.content {
        Content::Null => {}
        Content::Text(text) => mask_text(text, holds, secrets),
        Content::List(items) => {
            let mut lost_value = None;
            for item in items {
                let is_rest = item
                    .text()
                    .is_some_and(|text| !text.value.trim_end_matches('=').contains('='));
                mask_node(
                    item,
                    lost_value.filter(|_| is_rest).unwrap_or(holds),
                    path,
                    secrets,
                );
                lost_value = item
                    .text()
                    .filter(|text| lacks_its_value(&text.value))
                    .map(|_| Holds::Secret(Certainty::Possible));
            }
        }
        Content::Map(entries) => {
            let kinds: Vec<_> = entries
                .iter()
                .map(|entry| holds_of(entry, entries, holds, path))
                .collect();
            let mut line_of_secret = None;
            for (entry, kind) in entries.iter_mut().zip(kinds) {
                // In `{token: a,b}` the comma has made a key of the secret's end.
                if entry.value.is_null() && line_of_secret == Some(entry.line) {
                    secrets.add(&entry.key, Certainty::Possible);
                } else {
                    line_of_secret = matches!(kind, Holds::Secret(_)).then_some(entry.line);
                }
                let steps: Vec<_> = path.iter().copied().chain(entry.key.split('.')).collect();
                entry.masked_key = masked_key(&entry.key, &steps, path.len(), secrets);
                mask_node(
                    &mut entry.value,
                    kind,
                    &steps[steps.len().saturating_sub(MAX_CONTEXT)..],
                    secrets,
                );
            }
        }
    }
}

/// `[AddRequestHeader=X-Key, secret]` is a list of two, since it has no quotes.
fn lacks_its_value(shortcut: &str) -> bool {
    let (call, start) = in_text::split_name(shortcut);
    let (name, value_start) = in_text::split_name(&shortcut[start..]);
    let has_only_a_name = !name.is_empty() && start + value_start == shortcut.len();
    has_only_a_name && Pair::of_call(call) == Some(Pair::OnRequest)
}

fn text_under<'a>(entries: &'a [Entry], keys: &[&str]) -> Option<&'a str> {
    let entry = entries
        .iter()
        .take(MAX_CONTEXT)
        .find(|entry| is_any(&entry.key, keys))?;
    Some(&entry.value.text()?.value)
}

/// Long enough for a cipher, and not something that a limiter could count by.
fn is_key_material(value: &Node) -> bool {
    value.text().is_some_and(|text| {
        text.value.len() >= MIN_KEY_LENGTH
            && !text.value.contains(':')
            && text.value.parse::<KeySpec>().is_err()
    })
}

/// Such as `header:Authorization|cookie:at`, which says where a client puts its token.
fn names_places(value: &Node) -> bool {
    value
        .text()
        .is_some_and(|text| text.value.contains(':') && text.value.parse::<KeySpec>().is_ok())
}

/// What `entry` holds, in a map that holds `outer`.
fn holds_of(entry: &Entry, map: &[Entry], outer: Holds, path: &[&str]) -> Holds {
    let key = entry.key.rsplit('.').next().unwrap_or_default();
    let is_map = entry.value.entries().is_some();
    let parent = entry
        .key
        .rsplit('.')
        .nth(1)
        .or(path.last().copied())
        .unwrap_or_default();
    match outer {
        Holds::Secret(_) => return outer,
        Holds::Callers if is_any(key, &["name", "plan", "roles"]) => return Holds::Anything,
        Holds::Callers => return Holds::Secret(Certainty::Certain),
        _ => {}
    }
    if is_any(key, &PAIR_VALUES) {
        let name = text_under(map, &PAIR_NAMES).unwrap_or_default();
        let pair = if let Holds::Arguments(pair) = outer {
            pair
        } else {
            Pair::Other
        };
        let value = entry.value.text().map_or("", |text| &text.value);
        if let Some(certainty) = pair.secrecy(name, value) {
            return Holds::Secret(certainty);
        }
    }
    if same_name(key, "args") {
        return text_under(map, &["name"])
            .and_then(Pair::of_call)
            .map_or(Holds::Anything, Holds::Arguments);
    }
    if is_any(key, &["keys", "users"]) && (!is_map || same_name(parent, "args")) {
        return Holds::Callers;
    }
    if same_name(key, "headers") || same_name(parent, "headers") {
        return Holds::Secret(if is_secret_name(key) {
            Certainty::Certain
        } else {
            Certainty::Possible
        });
    }
    if same_name(key, "allowCredentials") {
        return Holds::Anything;
    }
    if same_name(key, "token") && same_name(parent, "args") && names_places(&entry.value) {
        return Holds::Anything;
    }
    // What stands under a caller's key is a limit or a shard, whatever that key looks like.
    if is_secret_name(key) && !is_map && !is_any(parent, &KEYED_BY_CALLER) {
        return Holds::Secret(Certainty::Certain);
    }
    // In our own sections a bare `key` says what to count or to balance by. Elsewhere it is as in `jwt.key`.
    let mut steps = path.iter().copied().chain(entry.key.split('.'));
    let is_ours = steps.any(|step| is_any(step, &SECTIONS_WITH_PLAIN_KEYS));
    if !is_map && !is_ours && is_any(key, &["key", "sk"]) {
        return Holds::Secret(Certainty::Possible);
    }
    // A route may give a script its cipher's key under that name.
    if outer == Holds::Anything
        && same_name(key, "key")
        && same_name(parent, "args")
        && is_key_material(&entry.value)
    {
        return Holds::Secret(Certainty::Possible);
    }
    // Other programs' sections have these.
    let is_qualified_key = ["-key", "_key", "Key"].iter().any(|end| key.ends_with(end))
        && !same_name(key, "deny-empty-key");
    if !is_map
        && (is_qualified_key || is_any(key, &["pwd", "pass", "passphrase", "salt", "pepper"]))
    {
        return Holds::Secret(Certainty::Possible);
    }
    // A name with a mistake may run on into its value.
    let is_name = outer == Holds::Arguments(Pair::OnRequest) && is_any(key, &PAIR_NAMES);
    if is_name
        || is_any(key, &["keyValues", "keyValue"])
        || (key.starts_with("_genkey_") && outer != Holds::Anything)
    {
        return Holds::Headers;
    }
    // Settings of the operator's own, such as a route's `metadata`.
    let is_own = path.iter().any(|step| same_name(step, "metadata"))
        && !path.iter().any(|step| same_name(step, "cors"));
    let is_script_argument = matches!(path, ["scripts", _, "args", ..]);
    if (is_own || is_script_argument) && in_text::names_credential(key) {
        Holds::Secret(Certainty::Possible)
    } else {
        Holds::Anything
    }
}

/// `steps` lead through `key`, whose own begin at `first`.
fn masked_key(key: &str, steps: &[&str], first: usize, secrets: &mut Secrets) -> Option<String> {
    // A service may itself be called `directory`.
    let is_callers_map = |at: usize| {
        is_any(steps[at], &KEYED_BY_CALLER) && (at == 0 || !same_name(steps[at - 1], "services"))
    };
    if let Some(at) = (first.saturating_sub(1)..steps.len() - 1).find(|&at| is_callers_map(at)) {
        let caller = steps[at + 1..].join(".");
        let open = &key[..key.len() - caller.len()];
        return parse_network(&caller)
            .is_none()
            .then(|| format!("{open}{}", secrets.masked_key(&caller)));
    }
    // `{token:abc}` lacks a space, and is one key.
    let spans = in_text::by_form(key);
    remember(key, &spans, secrets);
    in_text::mask_spans(key, spans)
}

fn spans_in(text: &str, holds: Holds) -> Vec<Span> {
    let by_place = match holds {
        Holds::Secret(certainty) => Some((0..text.len(), certainty)),
        Holds::Callers => Some((0..text.len(), Certainty::Possible)),
        Holds::Headers => in_text::in_header_list(text, 0),
        Holds::Anything | Holds::Arguments(_) => in_text::in_shortcut(text),
    };
    by_place.into_iter().chain(in_text::by_form(text)).collect()
}

fn mask_text(text: &mut Text, holds: Holds, secrets: &mut Secrets) {
    // The name of a placeholder that is not set is no secret, and a message has to give it.
    let mut value = text.value.clone();
    for name in &text.unset {
        value = value.replace(&format!("${{{name}}}"), "{x}");
    }
    let mut spans = spans_in(&value, holds);
    remember(&value, &spans, secrets);
    if value != text.as_written() {
        spans = spans_in(text.as_written(), holds);
    }
    text.masked = in_text::mask_spans(text.as_written(), spans).map(Into::into);
}

fn remember(text: &str, spans: &[Span], secrets: &mut Secrets) {
    for (range, certainty) in spans {
        let secret = &text[range.clone()];
        secrets.add(secret, *certainty);
        // A filter may put variables between its parts, or send its items as several headers.
        for part in in_text::opaque_parts(secret).flat_map(|part| part.split(',')) {
            secrets.add(part, Certainty::Possible);
            secrets.add(&part[in_text::split_name(part).1..], Certainty::Possible);
        }
    }
}
