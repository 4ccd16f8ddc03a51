//! Java's `.properties` format, and any other list of flat keys, to [`Node`]s.

use java_properties::{LineContent, PropertiesIter};

use super::keys::{self, KeyTree, MAX_STEPS};
use super::node::{Content, Node};
use super::problem::Report;

/// One key with its value.
#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Property {
    /// 0 if it has none.
    pub line: u32,
    pub key: String,
    pub value: String,
    /// It is a number or a boolean, and not a text that looks like one.
    pub is_literal: bool,
}

impl Property {
    /// From a format that has no quotes, in which `500` can only be meant as a number.
    pub fn untyped(line: u32, key: String, value: String) -> Self {
        let is_literal =
            value.parse::<bool>().is_ok() || value.parse::<serde_json::Number>().is_ok();
        Self {
            line,
            key,
            value,
            is_literal,
        }
    }
}

/// The documents of a file, which `#---` lines divide.
pub fn parse(text: &str, report: &Report) -> Vec<Node> {
    // The parser drops a last line that ends in a backslash and no line break.
    let text = text.replace("\r\n", "\n").replace('\r', "\n") + "\n";
    let text = join_surrogates(&text);
    let lines: Vec<_> = text.lines().collect();
    let mut documents = Vec::new();
    let mut properties = Vec::new();
    for parsed in PropertiesIter::new_with_encoding(text.as_bytes(), encoding_rs::UTF_8) {
        let parsed = match parsed {
            Ok(parsed) => parsed,
            Err(error) => {
                report_bad_escape(&lines, error.line_number().unwrap_or(1), report);
                continue;
            }
        };
        let number = parsed.line_number();
        match parsed.consume_content() {
            LineContent::KVPair(key, value) => {
                let line = number as u32;
                if value.len() > 1 && value.starts_with('"') && value.ends_with('"') {
                    report
                        .warning(line, "in a properties file, quotes are a part of the value")
                        .hint("remove them, unless that is meant");
                }
                properties.push(Property::untyped(line, key, value));
            }
            LineContent::Comment(_) if is_separator(&lines, number) => {
                documents.push(document(std::mem::take(&mut properties), report));
            }
            LineContent::Comment(_) => {}
        }
    }
    documents.push(document(properties, report));
    documents
}

/// Java escapes an emoji as two halves, `\ud83d\ude80`, and the parser takes neither.
fn join_surrogates(text: &str) -> String {
    const ESCAPE_LENGTH: usize = r"\u0000".len();
    let half_at = |text: &str, start: usize| {
        let digits = text
            .get(start..start + ESCAPE_LENGTH)?
            .strip_prefix(r"\u")?;
        u16::from_str_radix(digits, 16).ok()
    };
    let pair_at = |text: &str| {
        let halves = [half_at(text, 0)?, half_at(text, ESCAPE_LENGTH)?];
        let character = char::decode_utf16(halves).next()?.ok()?;
        (character.len_utf16() == 2).then_some(character)
    };
    let mut joined = String::new();
    let mut rest = text;
    while let Some(start) = rest.find('\\') {
        joined += &rest[..start];
        rest = &rest[start..];
        if let Some(character) = pair_at(rest) {
            joined.push(character);
            rest = &rest[2 * ESCAPE_LENGTH..];
        } else {
            let length = if rest.starts_with(r"\\") { 2 } else { 1 };
            joined += &rest[..length];
            rest = &rest[length..];
        }
    }
    joined + rest
}

pub fn is_comment(line: &str) -> bool {
    line.trim_start().starts_with(['#', '!'])
}

fn line_at<'a>(lines: &[&'a str], number: usize) -> &'a str {
    let line = number.checked_sub(1).and_then(|index| lines.get(index));
    line.copied().unwrap_or_default()
}

/// The parser also reads the escapes of a comment, which Java does not.
fn report_bad_escape(lines: &[&str], number: usize, report: &Report) {
    if !is_comment(line_at(lines, number)) {
        report
            .error(number as u32, "a `\\u` here does not stand for a character")
            .hint("write the character itself, or `\\\\` for a backslash");
    }
}

/// As in Spring Boot, one that touches a comment of the same kind is a part of that comment.
fn is_separator(lines: &[&str], number: usize) -> bool {
    let sign = match line_at(lines, number).trim_end() {
        "#---" => '#',
        "!---" => '!',
        _ => return false,
    };
    [number - 1, number + 1]
        .iter()
        .all(|&neighbour| !line_at(lines, neighbour).starts_with(sign))
}

/// Of two values for one key the later wins, and an empty one counts as absent.
pub fn document(properties: Vec<Property>, report: &Report) -> Node {
    let first_line = properties.first().map_or(1, |first| first.line);
    let mut tree = KeyTree::default();
    for Property {
        line,
        key,
        value,
        is_literal,
    } in properties
    {
        let steps = keys::steps(&key);
        if steps.len() > MAX_STEPS {
            report.error(line, format!("this key has more than {MAX_STEPS} parts"));
            continue;
        }
        let mut node = Node::from_string(line, value.clone());
        if let Content::Text(text) = &mut node.content {
            text.is_literal = is_literal;
        }
        if value.is_empty() {
            node.content = Content::Null;
        }
        let earlier = tree.insert(steps, line, node);
        let is_lost = |earlier: &Node| earlier.text().is_some_and(|text| text.value != value);
        if let Some(earlier) = earlier.filter(is_lost) {
            let earlier = Report::own_line(earlier.line);
            report
                .warning(
                    line,
                    format!("this key replaces its value on line {earlier}"),
                )
                .hint("remove one of them");
        }
    }
    Node::from_entries(first_line, tree.into_entries())
}
