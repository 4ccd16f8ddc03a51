//! `@project.version@`: what Maven fills in when it copies a file. Each becomes the placeholder `${@project.version@}`,
//! so it is an error only where its value is used, and the environment can supply it.

use std::ops::Range;

use super::names::variable_name;
use super::node::Node;

/// Takes the place of a token's first `@`, with which no unquoted YAML value may start.
const STAND_IN: char = '\u{e000}';

pub fn starts_with_token(text: &str) -> bool {
    tokens(text).next().is_some_and(|token| token.start == 0)
}

/// Text that a parser takes. [`to_placeholders`] must follow.
pub fn hide(text: &str) -> String {
    replace(text, |token| format!("{STAND_IN}{}", &token[1..]))
}

pub fn to_placeholders(document: &mut Node) {
    document.for_each_text(&mut |_, text| {
        if text.value.contains(STAND_IN) {
            let value = text.value.replace(STAND_IN, "@");
            text.value = replace(&value, |token| format!("${{{token}}}"));
        }
    });
}

/// A token touches no letter or digit, which keeps `user:p@ss@host` from holding one.
fn tokens(text: &str) -> impl Iterator<Item = Range<usize>> {
    let is_in_name = |sign: char| sign.is_ascii_alphanumeric() || "._-".contains(sign);
    let mut last_end = 0;
    text.match_indices('@').filter_map(move |(start, _)| {
        let (name, after) = text[start + 1..].split_once('@')?;
        let is_token = start >= last_end
            && name.starts_with(|sign: char| sign.is_ascii_alphabetic())
            && name.chars().all(is_in_name)
            && !text[..start].ends_with(char::is_alphanumeric)
            && !after.starts_with(char::is_alphanumeric);
        if !is_token {
            return None;
        }
        last_end = text.len() - after.len();
        Some(start..last_end)
    })
}

fn replace(text: &str, replacement: impl Fn(&str) -> String) -> String {
    let mut replaced = String::new();
    let mut copied = 0;
    for token in tokens(text) {
        replaced += &text[copied..token.start];
        copied = token.end;
        replaced += &replacement(&text[token]);
    }
    replaced + &text[copied..]
}

/// The variable that supplies a placeholder such as `@nacos.server-addr@`, if it is a token.
pub fn variable_of(placeholder: &str) -> Option<String> {
    let name = placeholder.strip_prefix('@')?.strip_suffix('@')?;
    Some(variable_name(name))
}
