//! The classes and `@Bean` methods of one file, found by the shape of their first line.

use super::tokens::{Language, Token, tokens};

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
    /// Its file puts a filter of its own on a route.
    pub adds_filters: bool,
}

pub fn declarations(code: &str, language: Language) -> Vec<Declaration> {
    let tokens = tokens(code, language);
    let adds_filters = tokens.windows(4).any(is_filter_call);
    let mut found = Vec::new();
    let mut annotations = Vec::new();
    for (position, token) in tokens.iter().enumerate() {
        let previous = position.checked_sub(1).map_or("", |at| tokens[at].text);
        let rest = &tokens[position + 1..];
        let rest = &rest[..rest.len().min(MAX_HEADER_TOKENS)];
        let declaration = match (previous, token.text) {
            (
                "@",
                "RestController" | "Controller" | "EnableWebFluxSecurity" | "EnableWebSecurity",
            ) => {
                annotations.push(format!("@{}", token.text));
                None
            }
            (_, "bean" | "registerBean") if language == Language::Kotlin => registered_bean(rest),
            (_, "import") => alias(rest),
            ("@" | ".", "Bean") => bean(rest),
            // `Order.class` and `Order::class` declare nothing.
            ("." | ":", _) => None,
            (_, "class" | "interface" | "object" | "record" | "enum") => {
                class(rest).map(|mut class| {
                    class.is_abstract = previous == "abstract" || token.text == "interface";
                    class.types.append(&mut annotations);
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

/// `filters(f -> ..)` only opens the list, where `filters(auth)` adds to it.
fn is_filter_call(tokens: &[Token]) -> bool {
    match tokens[0].text {
        "filter" | "before" => matches!(tokens[1].text, "(" | "{"),
        "filters" => tokens[1].text == "(" && tokens[2].is_word() && tokens[3].text != "-",
        _ => false,
    }
}

/// Kotlin's `import a.GlobalFilter as Other` counts as an interface that extends the type.
fn alias(tokens: &[Token]) -> Option<Declaration> {
    let line = tokens.first()?.line;
    let length = tokens.iter().take_while(|token| token.line == line).count();
    let [.., original, keyword, name] = &tokens[..length] else {
        return None;
    };
    (keyword.text == "as").then(|| Declaration {
        name: name.text.to_owned(),
        is_abstract: true,
        types: vec![original.text.to_owned()],
        ..Declaration::default()
    })
}

/// Kotlin's `bean<GlobalFilter> { .. }` or `bean { GlobalFilter { .. } }`. It has no name but its type's.
fn registered_bean(tokens: &[Token]) -> Option<Declaration> {
    if !matches!(tokens.first()?.text, "<" | "{" | "(") {
        return None;
    }
    let kind = tokens
        .iter()
        .find(|token| token.is_word() && token.text != "object")?;
    Some(Declaration {
        name: kind.text.to_owned(),
        line: kind.line,
        is_bean: true,
        types: vec![kind.text.to_owned()],
        ..Declaration::default()
    })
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
            // Kotlin leaves the type out in `fun auth() = GlobalFilter { .. }` and `= object : GlobalFilter`.
            if token.text == "=" {
                let length = match bean.body.first() {
                    Some(first) if first == "object" => BODY_TOKENS,
                    _ => 1,
                };
                bean.types.extend(bean.body.iter().take(length).cloned());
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
