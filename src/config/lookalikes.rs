//! Characters that pass for a space or a colon on the screen, and come with text that was pasted from a page.

use super::node::{Content, Node};
use super::problem::Report;

/// Names the first one in `text`, as in "a no-break space (U+00A0)".
pub fn find(text: &str) -> Option<String> {
    text.chars().find_map(|sign| {
        let name = match sign {
            '\u{a0}' | '\u{2007}' | '\u{202f}' => "a no-break space",
            '\u{3000}' => "a full-width space",
            '\u{2000}'..='\u{200a}' => "a typographic space",
            '\u{200b}' | '\u{2060}' | '\u{feff}' => "a zero-width space",
            '\u{ff1a}' => "a full-width colon",
            _ => return None,
        };
        Some(format!("{name} (U+{:04X})", u32::from(sign)))
    })
}

pub const HINT: &str = "type it again with a plain space or colon";

/// Such a key would be taken for some other program's, and its setting would be lost.
pub fn check_keys(node: &Node, report: &Report) {
    match &node.content {
        Content::List(items) => {
            for item in items {
                check_keys(item, report);
            }
        }
        Content::Map(entries) => {
            for entry in entries {
                if let Some(lookalike) = find(&entry.key)
                    && is_in_syntax(&entry.key)
                {
                    report
                        .error(
                            entry.line,
                            format!("the key on this line holds {lookalike}"),
                        )
                        .hint(HINT);
                }
                check_keys(&entry.value, report);
            }
        }
        Content::Null | Content::Text(_) => {}
    }
}

/// In the middle of a name in another script, such a character may be meant.
fn is_in_syntax(key: &str) -> bool {
    key.chars()
        .all(|sign| sign.is_ascii() || find(sign.encode_utf8(&mut [0; 4])).is_some())
}
