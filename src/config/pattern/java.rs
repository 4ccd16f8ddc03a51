//! Java's regular expressions in the syntax of our engine.
//!
//! The two mostly agree. But Java's `\d`, `\w`, `\s` and `\p{Alpha}` hold only ASCII unless `(?U)` is given, its `\h`
//! is a blank and not a hex digit, its `\v` is any line break, its `\<` is that sign and not the start of a word, and
//! it quotes with `\Q...\E`. So `\d+\Q.\E` becomes `[[:digit:]]+\x{2E}`.

const UNICODE_FLAG: &str = "(?U)";
const BLANKS: &str = r"\t\p{Zs}";
const LINE_BREAKS: &str = r"\n-\r\x{85}\x{2028}\x{2029}";
const POSIX_CLASSES: [&str; 13] = [
    "Alnum", "Alpha", "ASCII", "Blank", "Cntrl", "Digit", "Graph", "Lower", "Print", "Punct",
    "Space", "Upper", "XDigit",
];

pub fn translate(java: &str) -> String {
    let mut translated = String::new();
    let mut is_ascii = true;
    let mut rest = java;
    while let Some(character) = rest.chars().next() {
        if let Some(after) = rest.strip_prefix(UNICODE_FLAG) {
            is_ascii = false;
            rest = after;
        } else if let Some(after) = rest.strip_prefix(r"\Q") {
            let (quoted, after) = after.split_once(r"\E").unwrap_or((after, ""));
            translated.extend(quoted.chars().map(literal));
            rest = after;
        } else if let Some((class, after)) = class(rest, is_ascii) {
            translated += &class;
            rest = after;
        } else {
            // A backslash takes its character along, so that `\\d` stays a backslash and a letter.
            let count = if character == '\\' { 2 } else { 1 };
            let length = rest.chars().take(count).map(char::len_utf8).sum();
            let (same, after) = rest.split_at(length);
            translated += same;
            rest = after;
        }
    }
    translated
}

/// Means itself both inside and outside brackets.
fn literal(character: char) -> String {
    format!(r"\x{{{:X}}}", u32::from(character))
}

/// The class that `text` starts with, if the engine would read it otherwise, and the text after it.
fn class(text: &str, is_ascii: bool) -> Option<(String, &str)> {
    let mut characters = text.strip_prefix('\\')?.chars();
    let letter = characters.next()?;
    let mut rest = characters.as_str();
    let members = match letter.to_ascii_lowercase() {
        'h' => BLANKS.to_owned(),
        'v' => LINE_BREAKS.to_owned(),
        '<' | '>' => return Some((literal(letter), rest)),
        'd' if is_ascii => "[:digit:]".to_owned(),
        's' if is_ascii => "[:space:]".to_owned(),
        'w' if is_ascii => "[:word:]".to_owned(),
        'p' if is_ascii => {
            let (name, after) = rest.strip_prefix('{')?.split_once('}')?;
            if !POSIX_CLASSES.contains(&name) {
                return None;
            }
            rest = after;
            format!("[:{}:]", name.to_ascii_lowercase())
        }
        _ => return None,
    };
    let negation = if letter.is_ascii_uppercase() { "^" } else { "" };
    Some((format!("[{negation}{members}]"), rest))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_the_engine_would_misread_changes() {
        for (java, ours) in [
            (r"\d+\Q.\E", r"[[:digit:]]+\x{2E}"),
            (r"[^\w-]\S", r"[^[[:word:]]-][^[:space:]]"),
            (r"\P{Upper}\p{L}", r"[^[:upper:]]\p{L}"),
            (r"\d(?U)\d", r"[[:digit:]]\d"),
            (r"\<a\>", r"\x{3C}a\x{3E}"),
            (r"\V", r"[^\n-\r\x{85}\x{2028}\x{2029}]"),
            (r"a\Q)", r"a\x{29}"),
            (r"\\d\é\", r"\\d\é\"),
        ] {
            assert_eq!(translate(java), ours);
        }
    }
}
