//! Java or Kotlin as words and signs, without its comments and literals.

#[derive(Clone, Copy)]
pub struct Token<'a> {
    pub text: &'a str,
    pub line: u32,
}

impl Token<'_> {
    pub fn is_word(&self) -> bool {
        self.text.starts_with(is_in_word)
    }
}

fn is_in_word(sign: char) -> bool {
    sign.is_alphanumeric() || sign == '_' || sign == '$'
}

pub fn tokens(code: &str) -> Vec<Token<'_>> {
    let mut tokens = Vec::new();
    let mut line = 1;
    let mut rest = code;
    while let Some(first) = rest.chars().next() {
        let skipped = skipped_length(rest, first);
        let length = match skipped {
            Some(length) => length,
            None if is_in_word(first) => rest.find(|sign| !is_in_word(sign)).unwrap_or(rest.len()),
            None => first.len_utf8(),
        };
        let (text, after) = rest.split_at(length);
        if skipped.is_none() {
            tokens.push(Token { text, line });
        }
        line += text.matches('\n').count() as u32;
        rest = after;
    }
    tokens
}

/// The length of the space, comment or literal that `code` starts with.
fn skipped_length(code: &str, first: char) -> Option<usize> {
    for (start, end) in [("//", "\n"), ("/*", "*/"), ("\"\"\"", "\"\"\"")] {
        if let Some(inside) = code.strip_prefix(start) {
            let after = inside.split_once(end).map_or("", |(_, after)| after);
            return Some(code.len() - after.len());
        }
    }
    match first {
        '"' | '\'' => Some(literal_length(code, first)),
        _ => first.is_whitespace().then_some(first.len_utf8()),
    }
}

/// It ends with its line at the latest, so a stray quote hides nothing further.
fn literal_length(code: &str, quote: char) -> usize {
    let mut is_escaped = false;
    for (position, sign) in code.char_indices().skip(1) {
        if sign == '\n' || (sign == quote && !is_escaped) {
            return position + 1;
        }
        is_escaped = sign == '\\' && !is_escaped;
    }
    code.len()
}
