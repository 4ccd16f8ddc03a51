//! The part of Spring's expression language that discovery locators use. It is evaluated as it is parsed.
//!
//! Each method of `Parser` takes one level of precedence, from `a ? b : c` down to a literal. So for the service `USERS`,
//! `'/' + serviceId.toLowerCase()` goes down to `sum`, which joins two `calls`, and gives the text `/users`.

use std::collections::BTreeMap;

use super::pattern::WholeMatch;
use super::values::FromText;
use crate::message::RegexBudget;

const MAX_NESTING: u8 = 32;
/// Each `replace` can multiply the length.
const MAX_REPLACED_LENGTH: usize = 4096;

#[derive(Clone, Debug, PartialEq)]
pub enum Term {
    Null,
    /// Java would have thrown. Unlike null, it cannot be compared or replaced, so it never turns into `true`.
    Thrown,
    Bool(bool),
    Text(String),
}

/// What an expression can ask about.
pub struct Scope<'a> {
    pub service_id: &'a str,
    pub metadata: &'a BTreeMap<String, String>,
    /// How text from the registry is written into the result. `None` keeps it out.
    pub quote: fn(&str) -> Option<String>,
}

/// The error says what could not be read. Both sides of a choice are read, so it does not depend on the scope.
pub fn evaluate(text: &str, scope: &Scope) -> Result<Term, String> {
    let mut parser = Parser {
        rest: text,
        scope,
        depth: 0,
    };
    let term = parser.choice()?;
    if !parser.rest.trim().is_empty() {
        return Err("there is more after the expression".to_owned());
    }
    Ok(term)
}

struct Parser<'a> {
    rest: &'a str,
    scope: &'a Scope<'a>,
    depth: u8,
}

#[derive(Clone, Copy, PartialEq)]
enum Operator {
    And,
    Or,
}

type Evaluation = Result<Term, String>;

impl<'a> Parser<'a> {
    /// Steps over `sign`, if it comes next.
    fn takes(&mut self, sign: &str) -> bool {
        let Some(rest) = self.rest.trim_start().strip_prefix(sign) else {
            return false;
        };
        let is_word = sign.starts_with(char::is_alphabetic);
        if is_word && rest.starts_with(char::is_alphanumeric) {
            return false;
        }
        self.rest = rest;
        true
    }

    fn expect(&mut self, sign: &str) -> Result<(), String> {
        if self.takes(sign) {
            Ok(())
        } else {
            Err(format!("`{sign}` is missing"))
        }
    }

    fn word(&mut self) -> &'a str {
        let text = self.rest.trim_start();
        let end = text.find(|sign: char| !sign.is_ascii_alphanumeric());
        let (word, rest) = text.split_at(end.unwrap_or(text.len()));
        self.rest = rest;
        word
    }

    fn choice(&mut self) -> Evaluation {
        self.depth += 1;
        if self.depth > MAX_NESTING {
            return Err("it nests too deeply".to_owned());
        }
        let mut term = self.logic(Operator::Or)?;
        if self.takes("?:") {
            let other = self.choice()?;
            term = if term == Term::Null || term == Term::Text(String::new()) {
                other
            } else {
                term
            };
        } else if self.takes("?") {
            let yes = self.choice()?;
            self.expect(":")?;
            let no = self.choice()?;
            term = match term {
                Term::Null | Term::Thrown => Term::Thrown,
                Term::Bool(true) => yes,
                _ => no,
            };
        }
        self.depth -= 1;
        Ok(term)
    }

    /// Unless one part settles it, a part that is null throws.
    fn logic(&mut self, operator: Operator) -> Evaluation {
        let signs = match operator {
            Operator::Or => ["||", "or"],
            Operator::And => ["&&", "and"],
        };
        let decisive = operator == Operator::Or;
        let part = |parser: &mut Self| match operator {
            Operator::Or => parser.logic(Operator::And),
            Operator::And => parser.comparison(),
        };
        let mut term = part(self)?;
        while signs.iter().any(|sign| self.takes(sign)) {
            let other = part(self)?;
            if other == Term::Bool(decisive) || term == Term::Bool(!decisive) {
                term = other;
            }
            if term == Term::Null {
                term = Term::Thrown;
            }
        }
        Ok(term)
    }

    fn comparison(&mut self) -> Evaluation {
        let left = self.sum()?;
        let compare = |right: Term, wanted: bool| match (&left, &right) {
            (Term::Thrown, _) | (_, Term::Thrown) => Term::Thrown,
            _ => Term::Bool((left == right) == wanted),
        };
        Ok(if self.takes("==") {
            compare(self.sum()?, true)
        } else if self.takes("!=") {
            compare(self.sum()?, false)
        } else if self.takes("matches") {
            let pattern = self.sum()?;
            call(&left, "matches", &[pattern])?
        } else {
            left
        })
    }

    fn sum(&mut self) -> Evaluation {
        let mut term = self.calls()?;
        while self.takes("+") {
            term = match (term, self.calls()?) {
                (Term::Text(left), Term::Text(right)) => Term::Text(left + &right),
                (Term::Thrown, _) | (_, Term::Thrown) => Term::Thrown,
                _ => Term::Null,
            };
        }
        Ok(term)
    }

    fn calls(&mut self) -> Evaluation {
        let mut negations = 0;
        while self.takes("!") || self.takes("not") {
            negations += 1;
        }
        let mut term = self.atom()?;
        while let Some(sign) = [".", "?."].into_iter().find(|sign| self.takes(sign)) {
            let name = self.word();
            let result = call(&term, name, &self.arguments()?)?;
            if sign == "." || term != Term::Null {
                term = result;
            }
        }
        Ok(match term {
            Term::Bool(flag) => Term::Bool(flag ^ (negations % 2 == 1)),
            term if negations == 0 => term,
            _ => Term::Thrown,
        })
    }

    fn arguments(&mut self) -> Result<Vec<Term>, String> {
        self.expect("(")?;
        let mut arguments = Vec::new();
        while !self.takes(")") {
            if !arguments.is_empty() {
                self.expect(",")?;
            }
            arguments.push(self.choice()?);
        }
        Ok(arguments)
    }

    fn atom(&mut self) -> Evaluation {
        if let Some(quote) = ["'", "\""].into_iter().find(|quote| self.takes(quote)) {
            return self.literal(quote);
        }
        if self.takes("(") {
            let term = self.choice()?;
            self.expect(")")?;
            return Ok(term);
        }
        match self.word() {
            "serviceId" => Ok(self.quoted(Some(self.scope.service_id))),
            "metadata" => self.metadata(),
            word @ ("true" | "false") => Ok(Term::Bool(word == "true")),
            "null" => Ok(Term::Null),
            "" => Err("a value is missing, or text has no quotes around it".to_owned()),
            word if word.parse::<u64>().is_ok() => Ok(Term::Text(word.to_owned())),
            word => Err(format!("`{word}` is not known")),
        }
    }

    /// A quote is doubled to stand for itself.
    fn literal(&mut self, quote: &str) -> Evaluation {
        let mut text = String::new();
        loop {
            let (piece, rest) = self.rest.split_once(quote).ok_or("a quote is not closed")?;
            text += piece;
            self.rest = rest.strip_prefix(quote).unwrap_or(rest);
            if !rest.starts_with(quote) {
                return Ok(Term::Text(text));
            }
            text += quote;
        }
    }

    fn metadata(&mut self) -> Evaluation {
        let (method, arguments) = if self.takes("[") {
            let name = self.choice()?;
            self.expect("]")?;
            ("get", vec![name])
        } else {
            self.expect(".")?;
            (self.word(), self.arguments()?)
        };
        match (method, &arguments[..]) {
            ("get", [Term::Text(name)]) => {
                Ok(self.quoted(self.scope.metadata.get(name).map(String::as_str)))
            }
            ("containsKey", [Term::Text(name)]) => {
                Ok(Term::Bool(self.scope.metadata.contains_key(name)))
            }
            _ => Err("write `metadata['name']`".to_owned()),
        }
    }

    fn quoted(&self, text: Option<&str>) -> Term {
        text.and_then(self.scope.quote)
            .map_or(Term::Null, Term::Text)
    }
}

/// Java's methods of a string.
fn call(subject: &Term, method: &str, arguments: &[Term]) -> Evaluation {
    fn text_of(term: &Term) -> &str {
        if let Term::Text(text) = term {
            text
        } else {
            ""
        }
    }
    let text = text_of(subject);
    let texts = arguments.iter().map(text_of).collect::<Vec<_>>();
    let has_texts = arguments
        .iter()
        .all(|argument| matches!(argument, Term::Text(_)));
    let result = match (method, &texts[..]) {
        ("toLowerCase", []) => Term::Text(text.to_lowercase()),
        ("toUpperCase", []) => Term::Text(text.to_uppercase()),
        ("replace", [old, new]) => {
            let growth = text
                .matches(old)
                .count()
                .saturating_mul(new.len().saturating_sub(old.len()));
            if has_texts && growth > MAX_REPLACED_LENGTH.saturating_sub(text.len()) {
                return Err(format!(
                    "`replace` makes more than {MAX_REPLACED_LENGTH} bytes"
                ));
            }
            if has_texts {
                Term::Text(text.replace(old, new))
            } else {
                Term::Thrown
            }
        }
        ("substring", [start]) => {
            let rest = start
                .parse()
                .ok()
                .and_then(|start: usize| text.get(start..));
            rest.map_or(Term::Thrown, |rest| Term::Text(rest.into()))
        }
        ("contains", [part]) => Term::Bool(text.contains(part)),
        ("startsWith", [part]) => Term::Bool(text.starts_with(part)),
        ("endsWith", [part]) => Term::Bool(text.ends_with(part)),
        ("equals", [other]) => Term::Bool(has_texts && text == *other),
        ("equalsIgnoreCase", [other]) => Term::Bool(has_texts && text.eq_ignore_ascii_case(other)),
        ("matches", [pattern]) => {
            let pattern =
                WholeMatch::parse(pattern).map_err(|_| "the regular expression is not valid")?;
            pattern
                .is_match(text, &RegexBudget::default())
                .map_or(Term::Thrown, Term::Bool)
        }
        _ => {
            return Err(format!(
                "`{method}` with {} arguments is not supported",
                arguments.len()
            ));
        }
    };
    let takes_arguments =
        has_texts || (method.starts_with("equals") && !arguments.contains(&Term::Thrown));
    Ok(if matches!(subject, Term::Text(_)) && takes_arguments {
        result
    } else {
        Term::Thrown
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn value(text: &str) -> Evaluation {
        let metadata = [("edge".to_owned(), "true".to_owned())].into();
        evaluate(
            text,
            &Scope {
                service_id: "USER-api",
                metadata: &metadata,
                quote: |text| Some(text.to_owned()),
            },
        )
    }

    #[test]
    fn the_usual_expressions_have_their_values() {
        for (expression, text) in [
            ("'/svc/'+serviceId.toLowerCase()+'/**'", "/svc/user-api/**"),
            (
                "metadata['path'] ?: serviceId.replace('-api', '').substring(1)",
                "SER",
            ),
            ("metadata.containsKey('edge') ? 'it''s' : 2", "it's"),
        ] {
            assert_eq!(
                value(expression),
                Ok(Term::Text(text.to_owned())),
                "{expression}"
            );
        }
        for (expression, term) in [
            (
                "metadata['edge'] == 'true' && !serviceId.contains('gateway')",
                Term::Bool(true),
            ),
            (
                "serviceId matches 'USER' or metadata.get('x') != null",
                Term::Bool(false),
            ),
            ("true and not metadata['x'].equals('a')", Term::Thrown),
            ("'/' + metadata['x']", Term::Null),
        ] {
            assert_eq!(value(expression), Ok(term), "{expression}");
        }
    }

    #[test]
    fn missing_metadata_never_makes_a_test_true() {
        for method in ["contains", "startsWith", "endsWith", "matches"] {
            for shape in [
                "@",
                "!@",
                "@ != true",
                "@ == null",
                "@ ? false : true",
                "@ ?: true",
                "(@ and true) != true",
            ] {
                let expression = shape.replace('@', &format!("serviceId.{method}(metadata['x'])"));
                assert_eq!(value(&expression), Ok(Term::Thrown), "{expression}");
            }
        }
        assert_eq!(value("''.equals(metadata['x'])"), Ok(Term::Bool(false)));
        assert_eq!(
            value("metadata['x']?.toLowerCase() ?: 'a'"),
            Ok(Term::Text("a".to_owned()))
        );
    }

    #[test]
    fn replacing_cannot_grow_without_end() {
        assert!(value(&format!("'a'{}", ".replace('a', 'aaaa')".repeat(8))).is_err());
    }

    #[test]
    fn anything_else_is_an_error() {
        for expression in [
            "",
            "/a/**",
            "'a",
            "uri",
            "T(System).exit(1)",
            "false ? serviceId.trim() : 1",
            &"(".repeat(999),
        ] {
            assert!(value(expression).is_err(), "{expression}");
        }
    }
}
