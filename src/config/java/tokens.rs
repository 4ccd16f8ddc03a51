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

#[derive(Clone, Copy, PartialEq)]
pub enum Language {
    Java,
    Kotlin,
}

pub fn tokens(code: &str, language: Language) -> Vec<Token<'_>> {
    let mut tokens = Vec::new();
    let mut line = 1;
    let mut rest = code;
    while let Some(first) = rest.chars().next() {
        let skipped = skipped_length(rest, first, language);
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
fn skipped_length(code: &str, first: char, language: Language) -> Option<usize> {
    if code.starts_with("//") {
        return Some(code.find(['\n', '\r']).unwrap_or(code.len()));
    }
    if code.starts_with("/*") {
        return Some(block_comment_length(code, language));
    }
    if let Some(inside) = code.strip_prefix("\"\"\"") {
        let after = inside.split_once("\"\"\"").map_or("", |(_, after)| after);
        return Some(code.len() - after.len());
    }
    match first {
        '"' | '\'' => Some(literal_length(code, first, language)),
        _ => first.is_whitespace().then_some(first.len_utf8()),
    }
}

/// Kotlin's comments nest.
fn block_comment_length(code: &str, language: Language) -> usize {
    let mut depth = 1;
    let mut position = "/*".len();
    while let Some(pair) = code.as_bytes().get(position..position + 2) {
        position += 2;
        match pair {
            b"*/" if depth == 1 => return position,
            b"*/" => depth -= 1,
            b"/*" if language == Language::Kotlin => depth += 1,
            _ => position -= 1,
        }
    }
    code.len()
}

/// It ends with its line at the latest, so a stray quote hides nothing further. Kotlin's `${..}` may hold quotes.
fn literal_length(code: &str, quote: char, language: Language) -> usize {
    let mut is_escaped = false;
    let mut opens_template = false;
    let mut braces = 0;
    for (position, sign) in code.char_indices().skip(1) {
        match sign {
            '\n' | '\r' => return position,
            '{' if opens_template || braces > 0 => braces += 1,
            '}' if braces > 0 => braces -= 1,
            _ if sign == quote && !is_escaped && braces == 0 => return position + 1,
            _ => {}
        }
        opens_template = sign == '$' && !is_escaped && language == Language::Kotlin;
        is_escaped = sign == '\\' && !is_escaped;
    }
    code.len()
}
