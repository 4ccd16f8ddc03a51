//! A route's filters.

use serde_json::{Value, json};

use super::{Dice, definition};

const HEADER_NAMES: &[&str] = &["X-A", "x-a", "X-B", "X-C"];
const HEADER_VALUES: &[&str] = &["1", "two words", "a, b", "a=b;c", "\"q\"", "50%", "/x/y"];

/// None matches the empty text after a match (row `empty-match`), or leaves a path without its `/` (row `relative-path`).
const PATH_REWRITES: &[(&str, &str)] = &[
    (r"^/[^/]+/(?<rest>.*)", r"/$\{rest}"),
    (r"^/([^/]+)/([^/]+)", "/$2/$1"),
    (r"^/(.*)", "/base/$1"),
    (r"/([^/]*)$", "/last-$1"),
    (r"^(/x)?(/.*)", "/r$1$2"),
    (r"^/(?=.)", r"/\$"),
    (r"^/(\w*)", "/$10"),
];

const HEADER_REWRITES: &[(&str, &str)] = &[
    (r"\d", "#"),
    (r"(\w+)=(\w+)", "$2=$1"),
    (r"(?<word>[a-z]+)", r"<$\{word}>"),
    (r"^", "x-"),
    (r"\s+", "_"),
    (r"(?<=a).", "$0$0"),
    (r"\b", "!"),
];

pub fn generate(dice: &mut Dice, variables: &[String]) -> Vec<Value> {
    let mut filters = Vec::new();
    for _ in 0..dice.up_to(3) {
        filters.push(match dice.up_to(2) {
            0 => on_request_header(dice, variables),
            1 => on_response(dice, variables),
            _ => on_query(dice),
        });
    }
    for filter in on_path(dice, variables) {
        filters.insert(dice.up_to(filters.len()), filter);
    }
    if dice.one_in(10) {
        filters.insert(dice.up_to(filters.len()), on_body(dice));
    }
    if dice.one_in(12) {
        // It is last, since Spring repeats what later filters do to the response (row `retry`).
        filters.push(json!(dice.pick(&["Retry=1", "Retry=2, NOT_FOUND, GET"])));
    }
    filters
}

/// `{name}` for one of the variables, or plain text if there are none.
fn hole(dice: &mut Dice, variables: &[String]) -> String {
    match variables.len() {
        0 => "plain".to_owned(),
        count => format!("{{{}}}", variables[dice.up_to(count - 1)]),
    }
}

fn header_value(dice: &mut Dice, variables: &[String]) -> String {
    if dice.one_in(2) {
        format!("<{}>", hole(dice, variables))
    } else {
        dice.pick(HEADER_VALUES).to_owned()
    }
}

fn on_path(dice: &mut Dice, variables: &[String]) -> Vec<Value> {
    // A template comes alone: what Spring has unescaped in it would change what the next filter does.
    if dice.one_in(4) {
        let filter = dice.pick(&["SetPath=/set-@", "SetPath=/a/b-@/c", "PrefixPath=/by-@"]);
        return vec![json!(filter.replace('@', &hole(dice, variables)))];
    }
    let mut filters = Vec::new();
    for _ in 0..dice.up_to(2) {
        filters.push(match dice.up_to(3) {
            0 | 1 => {
                let parts = dice.pick(&["0", "1", "1", "2", "3"]);
                definition(dice, "StripPrefix", &[("parts", parts)])
            }
            2 => {
                let prefix = dice.pick(&["/p", "/p/q", "/p.q", "/v3"]);
                definition(dice, "PrefixPath", &[("prefix", prefix)])
            }
            _ => {
                let (regex, replacement) = dice.pick(PATH_REWRITES);
                let arguments = [("regexp", regex), ("replacement", replacement)];
                definition(dice, "RewritePath", &arguments)
            }
        });
    }
    filters
}

fn on_body(dice: &mut Dice) -> Value {
    if dice.one_in(2) {
        json!({"name": "CacheRequestBody", "args": {"bodyClass": "java.lang.String"}})
    } else {
        // Every chunked body is within it (row `request-size`).
        json!({"name": "RequestSize", "args": {"maxSize": dice.pick(&["9", "12B", "1KB"])}})
    }
}

fn on_query(dice: &mut Dice) -> Value {
    let name = ("name", dice.pick(&["p", "q", "new"]));
    let value = dice.pick(&["1", "a-b", "x.y_z"]);
    match dice.up_to(2) {
        0 => definition(dice, "AddRequestParameter", &[name, ("value", value)]),
        1 => definition(dice, "RemoveRequestParameter", &[name]),
        _ => definition(
            dice,
            "RewriteRequestParameter",
            &[name, ("replacement", value)],
        ),
    }
}

fn on_request_header(dice: &mut Dice, variables: &[String]) -> Value {
    let name = dice.pick(HEADER_NAMES);
    let value = header_value(dice, variables);
    let name_and_value = [("name", name), ("value", value.as_str())];
    match dice.up_to(5) {
        0 => definition(dice, "AddRequestHeader", &name_and_value),
        1 => definition(dice, "SetRequestHeader", &name_and_value),
        2 => definition(dice, "RemoveRequestHeader", &[("name", name)]),
        3 => {
            let to = dice.pick(&["X-B", "X-D"]);
            definition(
                dice,
                "MapRequestHeader",
                &[("fromHeader", name), ("toHeader", to)],
            )
        }
        4 => {
            let hole = hole(dice, variables);
            json!(format!(
                "AddRequestHeadersIfNotPresent={name}:1,X-D:<{hole}>"
            ))
        }
        _ => json!("PreserveHostHeader"),
    }
}

fn on_response(dice: &mut Dice, variables: &[String]) -> Value {
    let name = ("name", dice.pick(HEADER_NAMES));
    let value = header_value(dice, variables);
    let value = ("value", value.as_str());
    match dice.up_to(7) {
        0 => {
            let always = ("override", dice.pick(&["true", "false"]));
            definition(dice, "AddResponseHeader", &[name, value, always])
        }
        1 => definition(dice, "SetResponseHeader", &[name, value]),
        2 => definition(dice, "RemoveResponseHeader", &[name]),
        3 => {
            let (regex, replacement) = dice.pick(HEADER_REWRITES);
            let arguments = [name, ("regexp", regex), ("replacement", replacement)];
            definition(dice, "RewriteResponseHeader", &arguments)
        }
        4 => {
            let strategy = dice.pick(&["RETAIN_FIRST", "RETAIN_LAST", "RETAIN_UNIQUE"]);
            let arguments = [("name", "X-A X-B"), ("strategy", strategy)];
            definition(dice, "DedupeResponseHeader", &arguments)
        }
        5 => {
            let strip = dice.pick(&["NEVER_STRIP", "AS_IN_REQUEST", "ALWAYS_STRIP"]);
            definition(
                dice,
                "RewriteLocationResponseHeader",
                &[("stripVersion", strip)],
            )
        }
        6 => {
            let status = dice.pick(&["201", "ACCEPTED", "418", "bad_gateway"]);
            definition(dice, "SetStatus", &[("status", status)])
        }
        _ => json!("SecureHeaders"),
    }
}
