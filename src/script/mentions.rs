//! What a script's text says it will do. A load must know some things before any request has run: the files to
//! read, the variables that later filters may use, and the headers that clients must not send.

use std::sync::LazyLock;

use fancy_regex::{Captures, Match, Regex};

/// A comment, a call of interest with its first argument if that is a whole string, any other string, or a word.
/// Comments and strings are matched so that what is inside them is passed over.
static TOKEN: LazyLock<Option<Regex>> = LazyLock::new(|| {
    let pattern = r#"(?sx)
        --\[=*\[.*?\]=*\] | --[^\n]* | \[=*\[.*?\]=*\]
        | (?<receiver>[A-Za-z0-9_]*) \s* : \s* (?<method>set_variable|set_header|add_header|header|body|json)
          \s* \( \s* (?: ["'] (?<argument>[^"'\n]*) ["'] \s* [,)] )?
        | (?<bound>[A-Za-z0-9_]+) \s* = \s* (?: pcall \s* \( \s* )? chain \b
        | return \s+ function \s* \( \s* (?<parameter>[A-Za-z0-9_]+)
        | require \s* \(? \s* ["'] (?<module>[^"'\n]*) ["']
        | "(?:\\.|[^"\\\n])*" | '(?:\\.|[^'\\\n])*'
        | (?<word>[A-Za-z0-9_]+)"#;
    Regex::new(pattern).ok()
});

/// A name, and where it is written.
#[derive(Clone)]
pub struct Mention {
    pub name: String,
    pub file: String,
    pub line: u32,
}

#[derive(Default)]
pub struct Mentions {
    pub modules: Vec<Mention>,
    pub calls_http: bool,
    pub variables: Vec<String>,
    /// It sets a variable whose name it works out.
    pub sets_any_variable: bool,
    pub written_headers: Vec<String>,
    /// It writes a header whose name it works out.
    pub writes_any_header: bool,
    pub read_headers: Vec<String>,
    pub reads_response_body: bool,
}

/// What stands before the colon of a call, going by its name.
#[derive(PartialEq)]
enum Receiver {
    Request,
    Response,
    Unknown,
}

impl Mentions {
    pub fn add_file(&mut self, file: &str, source: &str) {
        let mut responses = vec!["response"];
        responses.extend(found_in(source, "bound").map(|name| name.as_str()));
        let mut requests = vec!["request"];
        requests.extend(found_in(source, "parameter").map(|name| name.as_str()));
        for token in tokens(source) {
            let text = |group| token.name(group).map(|found| found.as_str());
            if let Some(name) = token.name("module") {
                self.modules.push(Mention {
                    name: name.as_str().to_owned(),
                    file: file.to_owned(),
                    line: line_at(source, name.start()),
                });
            }
            self.calls_http |= text("word") == Some("http");
            // As in `pcall(request.set_header, …)`, where the name cannot be told.
            self.writes_any_header |= matches!(text("word"), Some("set_header" | "add_header"));
            if let (Some(name), Some(method)) = (text("receiver"), text("method")) {
                let receiver = match (requests.contains(&name), responses.contains(&name)) {
                    (true, false) => Receiver::Request,
                    (false, true) => Receiver::Response,
                    _ => Receiver::Unknown,
                };
                self.add_call(receiver, method, text("argument"));
            }
        }
    }

    fn add_call(&mut self, receiver: Receiver, method: &str, argument: Option<&str>) {
        let argument = argument.map(str::to_owned);
        match method {
            "set_variable" => {
                self.sets_any_variable |= argument.is_none();
                self.variables.extend(argument);
            }
            "body" | "json" => self.reads_response_body |= receiver != Receiver::Request,
            _ if receiver == Receiver::Response => {}
            "header" => self.read_headers.extend(argument),
            _ => {
                self.writes_any_header |= argument.is_none();
                self.written_headers.extend(argument);
            }
        }
    }
}

fn tokens(source: &str) -> impl Iterator<Item = Captures<'_, str>> {
    TOKEN
        .iter()
        .flat_map(move |token| token.captures_iter(source))
        .flatten()
}

fn found_in<'a>(source: &'a str, group: &'a str) -> impl Iterator<Item = Match<'a>> {
    tokens(source).filter_map(move |token| token.name(group))
}

fn line_at(source: &str, offset: usize) -> u32 {
    source[..offset].matches('\n').count() as u32 + 1
}

pub fn first_line_with(source: &str, word: &str) -> Option<u32> {
    let mut words =
        tokens(source).filter_map(|token| token.name("word").or(token.name("receiver")));
    let found = words.find(|found| found.as_str() == word)?;
    Some(line_at(source, found.start()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn mentions(source: &str) -> Mentions {
        let mut mentions = Mentions::default();
        mentions.add_file("a.lua", source);
        mentions
    }

    #[test]
    fn comments_and_strings_mention_no_module() {
        let found = mentions(
            "-- require('a')\n--[[\nrequire('b')]] local c = \"require('c')\"\nlocal d = require 'd'",
        );
        let modules: Vec<_> = found.modules.iter().map(|m| (&*m.name, m.line)).collect();
        assert_eq!(modules, [("d", 4)]);
    }

    #[test]
    fn a_variable_with_a_computed_name_may_be_any() {
        assert!(!mentions("request:set_variable('a', 1)").sets_any_variable);
        assert!(mentions("request:set_variable('a' .. b, 1)").sets_any_variable);
    }
}
