//! What to say of a predicate or a filter that is not in the catalog.

use super::catalog::Catalog;
use crate::config::{Call, Report, same_name, suggest};

/// What to use in place of Spring's filters and predicates that are tied to Java.
const REPLACEMENTS: [(&str, &str); 5] = [
    (
        "ModifyRequestBody",
        "do the rewrite in a script, under `scripts`",
    ),
    (
        "ModifyResponseBody",
        "use RemoveJsonAttributesResponseBody, or do the rewrite in a script, under `scripts`",
    ),
    (
        "JsonToGrpc",
        "have clients speak gRPC, which is passed through",
    ),
    ("Hystrix", "use CircuitBreaker"),
    ("ReadBody", "route by Path, Header or Query"),
];

pub fn report_predicate(call: &Call, catalog: &Catalog, report: &Report) {
    let hint = match replacement(call) {
        Some(advice) => advice.to_owned(),
        None => suggest(&call.name, catalog.predicate_names()),
    };
    report
        .error(
            call.line,
            format!("unknown predicate `{}`", call.shown_name),
        )
        .hint(hint);
}

pub fn report_filter(call: &Call, catalog: &Catalog, report: &Report) {
    report
        .error(call.line, format!("unknown filter `{}`", call.shown_name))
        .hint(filter_hint(call, catalog));
}

fn filter_hint(call: &Call, catalog: &Catalog) -> String {
    if call.shown_name != call.name {
        return "write `Name=a, b`, in quotes if it stands between `[` and `]`".to_owned();
    }
    let guess = suggest(&call.name, catalog.filter_names());
    // Java filters are named so, and that ending alone makes `AuthFilter` look like `IpFilter`.
    let is_typo = |known| strsim::damerau_levenshtein(&call.name, known) == 1;
    let is_java_name = call.name.ends_with("Filter") && !catalog.filter_names().any(is_typo);
    let is_close = guess.ends_with('?') && !is_java_name;
    let advice = match replacement(call) {
        Some(advice) => advice,
        None if is_close => return guess,
        None => {
            return format!(
                "if it is a Java filter, write it as a script with `scripts: {{{name}: FILE.lua}}`; or use Jwt, ApiKey, \
                BasicAuth or ForwardAuth in its place, and then remove it or add `acknowledge: [{name}]`",
                name = call.shown_name
            );
        }
    };
    format!(
        "{advice}; then remove it, or add `acknowledge: [{}]`",
        call.shown_name
    )
}

fn replacement(call: &Call) -> Option<&'static str> {
    let (_, advice) = REPLACEMENTS
        .iter()
        .find(|(name, _)| same_name(name, &call.name))?;
    Some(advice)
}
