//! One `gw-api-group`: a name for some paths.

use crate::config::{FromText, Node, Report, Section, WholeMatch, try_any};
use crate::message::{Failure, Request, path};

const STRATEGY_ANT: u32 = 1;
const STRATEGY_REGEX: u32 = 2;

pub struct ApiGroup {
    paths: Vec<WholeMatch>,
}

impl ApiGroup {
    /// With its name.
    pub fn read(node: &Node, report: &Report) -> Option<(String, Self)> {
        let group = Section::of("a Sentinel API group", node, report).lenient();
        let name = group.required("apiName");
        let items = group.node("predicateItems").map(Node::items);
        if items.is_none() {
            group.error("predicateItems", "`predicateItems` is missing");
        }
        let read = |item| read_path(&Section::of("a path of an API group", item, report).lenient());
        let paths = items?.iter().filter_map(read).collect();
        Some((name?, Self { paths }))
    }

    /// Sentinel compares the path as it was sent. The decoded one counts too, or `/%61pi` would pass for free.
    pub fn matches(&self, request: &Request) -> Result<bool, Failure> {
        let budget = &request.ctx.regex_budget;
        let sent = request.path();
        let decoded = path::canonical(sent);
        try_any(&self.paths, |pattern| {
            let is_match = pattern.is_match(sent, budget)?;
            Ok(is_match || (decoded != sent && pattern.is_match(&decoded, budget)?))
        })
    }
}

fn read_path(item: &Section) -> Option<WholeMatch> {
    let pattern: String = item.required("pattern")?;
    let warn = |why: &str, remedy: &str| {
        let message = format!("as in Sentinel, `{pattern}` {why}");
        item.report()
            .warning(item.line_of("pattern"), message)
            .hint(remedy);
    };
    match item.or("matchStrategy", 0) {
        STRATEGY_REGEX => item.required("pattern"),
        STRATEGY_ANT if !pattern.starts_with('/') || !pattern.contains(['*', '?', '{']) => {
            warn("matches no path", "write it like `/orders/**`");
            None
        }
        STRATEGY_ANT => {
            let parsed = WholeMatch::parse(&ant_to_regex(&pattern));
            if parsed.is_err() {
                item.error(
                    "pattern",
                    "`pattern` is not an Ant pattern such as /orders/**",
                );
            }
            parsed.ok()
        }
        _ => {
            if pattern.contains('*') {
                warn("matches only itself", "add `\"matchStrategy\": 1`");
            }
            Some(WholeMatch::Literal(pattern))
        }
    }
}

/// Unlike in a Path predicate, `**` may stand in the middle.
fn ant_to_regex(pattern: &str) -> String {
    let mut regex = "(?s)".to_owned();
    for segment in pattern.split('/').skip(1) {
        if segment == "**" {
            regex += "(?:/.*)?";
            continue;
        }
        regex.push('/');
        let mut rest = segment;
        while let Some(first) = rest.chars().next() {
            rest = &rest[first.len_utf8()..];
            let variable_end = if first == '{' {
                closing_brace(rest)
            } else {
                None
            };
            match (first, variable_end) {
                ('*', _) => regex += "[^/]*",
                ('?', _) => regex += "[^/]",
                ('{', Some(end)) => {
                    let own = rest[..end].split_once(':').map(|(_, own)| own);
                    regex += &format!("(?:{})", own.unwrap_or("[^/]+"));
                    rest = &rest[end + 1..];
                }
                _ => regex += &fancy_regex::escape(&first.to_string()),
            }
        }
    }
    regex
}

/// Where the `}` is for a `{` that stands just before `text`.
fn closing_brace(text: &str) -> Option<usize> {
    let mut depth = 1;
    text.find(|character| {
        depth += i32::from(character == '{') - i32::from(character == '}');
        depth == 0
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ant_patterns_match_as_in_spring() {
        let cases = [
            ("/a/**", "/a", true),
            ("/a/**", "/a/b/c", true),
            ("/a/**", "/ab", false),
            ("/a/*", "/a/b", true),
            ("/a/*", "/a/b/c", false),
            ("/**/x.js", "/a/b/x.js", true),
            ("/**/x.js", "/x.js", true),
            ("/**/x.js", "/a/xxjs", false),
            ("/a/?", "/a/bb", false),
            ("/a/{id}/b", "/a/7/b", true),
            ("/a/{id:\\d{2}}", "/a/77", true),
            ("/a/{id:\\d{2}}", "/a/7", false),
        ];
        for (pattern, path, expected) in cases {
            let regex = WholeMatch::parse(&ant_to_regex(pattern)).unwrap();
            let is_match = regex.is_match(path, &Default::default());
            assert_eq!(is_match, Ok(expected), "{pattern} {path}");
        }
    }
}
