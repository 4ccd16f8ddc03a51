//! The classes and `@Bean` methods of one file, found by the shape of their first line.

use super::tokens::{Token, tokens};

/// Keeps the work on one declaration bounded, whatever follows it.
const MAX_HEADER_TOKENS: usize = 400;
/// So much of the start of a bean's body is searched for what it makes.
const BODY_TOKENS: usize = 6;

#[derive(Debug, Default)]
pub struct Declaration {
    pub name: String,
    pub line: u32,
    pub is_bean: bool,
    /// An interface or an abstract class, which counts only through what extends it.
    pub is_abstract: bool,
    /// What a class extends and implements, or what a bean returns.
    pub types: Vec<String>,
    /// The words among a bean's parameters.
    pub parameters: Vec<String>,
    /// The first words of a bean's body, as in `return new AuthFilter(`.
    pub body: Vec<String>,
    /// Its file calls `.filter(..)`.
    pub adds_filters: bool,
}

pub fn declarations(code: &str) -> Vec<Declaration> {
    let tokens = tokens(code);
    let adds_filters = tokens
        .windows(2)
        .any(|pair| pair[0].text == "filter" && matches!(pair[1].text, "(" | "{"));
    let mut found = Vec::new();
    let mut is_controller = false;
    for (position, token) in tokens.iter().enumerate() {
        let previous = position.checked_sub(1).map_or("", |at| tokens[at].text);
        let rest = &tokens[position + 1..];
        let rest = &rest[..rest.len().min(MAX_HEADER_TOKENS)];
        let declaration = match (previous, token.text) {
            ("@", "RestController" | "Controller") => {
                is_controller = true;
                None
            }
            ("@" | ".", "Bean") => bean(rest),
            // `Order.class` and `Order::class` declare nothing.
            ("." | ":", _) => None,
            (_, "class" | "interface" | "object" | "record" | "enum") => {
                class(rest).map(|mut class| {
                    class.is_abstract = previous == "abstract" || token.text == "interface";
                    if std::mem::take(&mut is_controller) {
                        class.types.push("Controller".to_owned());
                    }
                    class
                })
            }
            _ => None,
        };
        found.extend(declaration.map(|declaration| Declaration {
            adds_filters,
            ..declaration
        }));
    }
    found
}

/// `tokens` start after the keyword.
fn class(tokens: &[Token]) -> Option<Declaration> {
    let (name, rest) = tokens.split_first()?;
    // In Java `object` may be a variable, and in Kotlin `enum` stands before `class`.
    if !name.is_word() || matches!(name.text, "instanceof" | "class") {
        return None;
    }
    let mut class = Declaration {
        name: name.text.to_owned(),
        line: name.line,
        ..Declaration::default()
    };
    let mut nesting = Nesting::default();
    for token in rest {
        if !nesting.is_outside(token) {
            continue;
        }
        // A Kotlin class may have no body, and then the next declaration ends it.
        if matches!(
            token.text,
            "{" | ";" | "=" | "class" | "object" | "interface" | "fun" | "permits"
        ) {
            break;
        }
        if token.is_word() {
            class.types.push(token.text.to_owned());
        }
    }
    Some(class)
}

/// `tokens` start after `@Bean`. The name is the first word before a `(` that is not an annotation's.
fn bean(tokens: &[Token]) -> Option<Declaration> {
    let mut bean = Declaration {
        is_bean: true,
        ..Declaration::default()
    };
    let mut nesting = Nesting::default();
    let mut is_in_annotation = false;
    for (position, token) in tokens.iter().enumerate() {
        let next = tokens.get(position + 1).map_or("", |next| next.text);
        let word = token.is_word().then(|| token.text.to_owned());
        if !nesting.is_outside(token) {
            if !bean.name.is_empty() {
                bean.parameters.extend(word);
            }
        } else if matches!(token.text, "{" | "=" | ";") {
            let body = tokens[position..].iter().filter(|token| token.is_word());
            bean.body = body
                .take(BODY_TOKENS)
                .map(|token| token.text.to_owned())
                .collect();
            // Kotlin leaves the type out in `fun auth() = GlobalFilter { .. }`.
            if token.text == "=" {
                bean.types.extend(bean.body.first().cloned());
            }
            break;
        } else if token.text == "@" || is_in_annotation {
            is_in_annotation = word.is_none() || next == ".";
        } else if word.is_some() && next == "(" && bean.name.is_empty() {
            bean.name = token.text.to_owned();
            bean.line = token.line;
        } else {
            bean.types.extend(word);
        }
    }
    (!bean.name.is_empty()).then_some(bean)
}

/// How deep a header is in parentheses and in type arguments.
#[derive(Default)]
struct Nesting {
    parentheses: u32,
    angles: u32,
}

impl Nesting {
    /// Steps over `token`, and says whether it stands outside both.
    fn is_outside(&mut self, token: &Token) -> bool {
        match token.text {
            "(" => self.parentheses += 1,
            ")" => self.parentheses = self.parentheses.saturating_sub(1),
            "<" if self.parentheses == 0 => self.angles += 1,
            ">" if self.parentheses == 0 => self.angles = self.angles.saturating_sub(1),
            _ => return self.parentheses == 0 && self.angles == 0,
        }
        false
    }
}
