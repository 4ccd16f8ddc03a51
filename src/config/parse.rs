//! From the bytes of one file to its documents.

use std::path::Path;

use super::RESOURCES;
use super::node::Node;
use super::problem::Report;
use super::{build_tokens, keys, lookalikes, properties, yaml};

#[derive(Clone, Copy, PartialEq)]
pub enum Format {
    Yaml,
    Properties,
}

impl Format {
    pub fn of(path: &Path) -> Option<Self> {
        match &*path.extension()?.to_str()?.to_lowercase() {
            "yml" | "yaml" => Some(Self::Yaml),
            "properties" => Some(Self::Properties),
            _ => None,
        }
    }
}

/// The documents of the report's own file, or `None` after reporting why it cannot be read.
pub fn documents(bytes: &[u8], format: Format, report: &Report) -> Option<Vec<Node>> {
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    let is_unreadable = |line: &str| {
        let is_comment = format == Format::Properties && properties::is_comment(line);
        line.contains(char::REPLACEMENT_CHARACTER) && !is_comment
    };
    if is_malformed && let Some(index) = text.lines().position(is_unreadable) {
        report
            .error(index as u32 + 1, "this line is not UTF-8")
            .hint(match format {
                Format::Yaml => "save the file as UTF-8",
                Format::Properties => {
                    r"write each such letter as an escape, such as `\u00fc`, which Spring reads too"
                }
            });
        return None;
    }
    // Anywhere else, text between two `@` is the user's own.
    let has_tokens = report
        .path()
        .ancestors()
        .any(|folder| folder.ends_with(RESOURCES))
        || (format == Format::Yaml && has_unquoted_token(&text));
    let text = if has_tokens {
        build_tokens::hide(&text).into()
    } else {
        text
    };
    let mut documents = match format {
        Format::Yaml => yaml::parse(&text, report)?,
        Format::Properties => properties::parse(&text, report),
    };
    for document in &mut documents {
        if format == Format::Yaml {
            keys::expand(document);
        }
        if has_tokens {
            build_tokens::to_placeholders(document);
        }
        lookalikes::check_keys(document, report);
    }
    Some(documents)
}

fn has_unquoted_token(text: &str) -> bool {
    text.contains('@')
        && yaml::rest_after_mistake(text).is_some_and(build_tokens::starts_with_token)
}

/// Lets `parse` report under the name of a further file, and gives its documents that file's lines.
pub fn under_name(
    name: &str,
    report: &Report,
    parse: impl FnOnce(&Report) -> Option<Vec<Node>>,
) -> Option<Vec<Node>> {
    let own = report.for_other(name);
    let documents = parse(&own);
    let offset = report.include(own);
    let mut documents = documents?;
    for document in &mut documents {
        document.shift_lines(offset);
    }
    Some(documents)
}

/// The documents of a further YAML or JSON file, whose mistakes are reported under its own name.
pub fn parse_other(name: &str, bytes: &[u8], report: &Report) -> Vec<Node> {
    under_name(name, report, |own| documents(bytes, Format::Yaml, own)).unwrap_or_default()
}
