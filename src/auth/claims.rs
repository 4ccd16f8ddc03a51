//! What claims say of a caller, whether a token or a service gave them.

use serde_json::{Map, Value};

/// The first of `names` that the token has, or an empty name. `None` if it cannot be a name: a backend would trim
/// `" admin "` to another caller's, and would take `null` or `["admin"]` for text.
pub fn caller_name(claims: &Map<String, Value>, names: &[&str]) -> Option<String> {
    match names.iter().find_map(|name| claims.get(*name)) {
        None => Some(String::new()),
        Some(Value::Number(number)) => Some(number.to_string()),
        Some(Value::String(name)) => {
            let is_valid =
                !name.is_empty() && name.trim() == name && !name.contains(char::is_control);
            is_valid.then(|| name.clone())
        }
        Some(_) => None,
    }
}

/// Text holds scopes between spaces, and a list one in each item. A comma is part of a scope (RFC 6749, section 3.3).
pub fn has_scopes(claims: &Map<String, Value>, wanted: &[String]) -> bool {
    let has = |scope: &String| match claims.get("scope").or_else(|| claims.get("scp")) {
        Some(Value::String(text)) => text.split(' ').any(|own| own == scope),
        Some(Value::Array(items)) => items.iter().any(|own| own == scope),
        _ => false,
    };
    wanted.iter().all(has)
}
