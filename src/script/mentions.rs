//! What a script's text says it will do. A load must know some things before any request has run: the files to
//! read, the variables that later filters may use, and the headers that clients must not send.

use std::sync::LazyLock;

use fancy_regex::Regex;

/// A comment, a call of interest with its first argument if that is a whole string, any other string, or a word.
/// Comments and strings are matched so that what is inside them is passed over.
static TOKEN: LazyLock<Option<Regex>> = LazyLock::new(|| {
    let pattern = r#"(?sx)
        --\[=*\[.*?\]=*\] | --[^\n]* | \[=*\[.*?\]=*\]
        | (?<receiver>[A-Za-z0-9_]*) \s* : \s* (?<method>set_variable|set_header|add_header|header|body|json)
          \s* \( \s* (?: ["'] (?<argument>[^"'\n]*) ["'] \s* [,)] )?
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

impl Mentions {
    pub fn add_file(&mut self, file: &str, source: &str) {
        let tokens = TOKEN.iter().flat_map(|token| token.captures_iter(source));
        for token in tokens.flatten() {
            let text = |group| token.name(group).map(|found| found.as_str());
            if let Some(name) = token.name("module") {
                self.modules.push(Mention {
                    name: name.as_str().to_owned(),
                    file: file.to_owned(),
                    line: source[..name.start()].matches('\n').count() as u32 + 1,
                });
            }
            self.calls_http |= text("word") == Some("http");
            if let Some(method) = text("method") {
                self.add_call(
                    text("receiver").unwrap_or_default(),
                    method,
                    text("argument"),
                );
            }
        }
    }

    /// A receiver with another name than `request` or `response` may be either.
    fn add_call(&mut self, receiver: &str, method: &str, argument: Option<&str>) {
        let argument = argument.map(str::to_owned);
        match method {
            "set_variable" => {
                self.sets_any_variable |= argument.is_none();
                self.variables.extend(argument);
            }
            "body" | "json" => self.reads_response_body |= receiver != "request",
            _ if receiver == "response" => {}
            "header" => self.read_headers.extend(argument),
            _ => {
                self.writes_any_header |= argument.is_none();
                self.written_headers.extend(argument);
            }
        }
    }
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
