//! The part of Spring's expression language that discovery locators use. It is worked out as it is read.

use std::collections::BTreeMap;

use super::{FromText, WholeMatch};
use crate::message::RegexBudget;

const MAX_NESTING: u8 = 32;
/// Each `replace` can multiply the length.
const MAX_REPLACED_LENGTH: usize = 4096;

#[derive(Clone, Debug, PartialEq)]
pub enum Term {
    Null,
    /// Java would have thrown. Unlike null, it cannot be compared or replaced, so it never turns into `true`.
    Thrown,
    Flag(bool),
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
    let mut reader = Reader {
        rest: text,
        scope,
        depth: 0,
    };
    let term = reader.choice()?;
    reader
        .rest
        .trim()
        .is_empty()
        .then_some(term)
        .ok_or_else(|| "there is more after the expression".to_owned())
}

struct Reader<'a> {
    rest: &'a str,
    scope: &'a Scope<'a>,
    depth: u8,
}

type Read = Result<Term, String>;

impl<'a> Reader<'a> {
    fn takes(&mut self, sign: &str) -> bool {
        let is_word = sign.starts_with(char::is_alphabetic);
        let rest = self.rest.trim_start().strip_prefix(sign);
        rest.filter(|rest| !(is_word && rest.starts_with(char::is_alphanumeric)))
            .map(|rest| self.rest = rest)
            .is_some()
    }

    fn expect(&mut self, sign: &str) -> Result<(), String> {
        self.takes(sign)
            .then_some(())
            .ok_or_else(|| format!("`{sign}` is missing"))
    }

    fn word(&mut self) -> &'a str {
        let (word, rest) = self.rest.trim_start().split_at(
            self.rest
                .trim_start()
                .find(|c: char| !c.is_ascii_alphanumeric())
                .unwrap_or(self.rest.trim_start().len()),
        );
        self.rest = rest;
        word
    }

    fn choice(&mut self) -> Read {
        self.depth += 1;
        if self.depth > MAX_NESTING {
            return Err("it nests too deeply".to_owned());
        }
        let mut term = self.logic(["||", "or"], true)?;
        if self.takes("?:") {
            let other = self.choice()?;
            term = if term == Term::Null || term == Term::Text(String::new()) {
                other
            } else {
                term
            };
        } else if self.takes("?") {
            let (yes, (), no) = (self.choice()?, self.expect(":")?, self.choice()?);
            term = match term {
                Term::Null | Term::Thrown => Term::Thrown,
                Term::Flag(true) => yes,
                _ => no,
            };
        }
        self.depth -= 1;
        Ok(term)
    }

    /// `decisive` is the value that settles it. Short of that, a part that is null throws.
    fn logic(&mut self, signs: [&str; 2], decisive: bool) -> Read {
        let part = |reader: &mut Self| {
            if decisive {
                reader.logic(["&&", "and"], false)
            } else {
                reader.comparison()
            }
        };
        let mut term = part(self)?;
        while signs.iter().any(|sign| self.takes(sign)) {
            let other = part(self)?;
            if other == Term::Flag(decisive) || term == Term::Flag(!decisive) {
                term = other;
            }
            if term == Term::Null {
                term = Term::Thrown;
            }
        }
        Ok(term)
    }

    fn comparison(&mut self) -> Read {
        let left = self.sum()?;
        let compare = |right: Term, wanted: bool| match (&left, &right) {
            (Term::Thrown, _) | (_, Term::Thrown) => Term::Thrown,
            _ => Term::Flag((left == right) == wanted),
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

    fn sum(&mut self) -> Read {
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

    fn calls(&mut self) -> Read {
        let negations =
            std::iter::from_fn(|| (self.takes("!") || self.takes("not")).then_some(())).count();
        let mut term = self.atom()?;
        while let Some(sign) = [".", "?."].into_iter().find(|sign| self.takes(sign)) {
            let name = self.word();
            let result = call(&term, name, &self.arguments()?)?;
            if sign == "." || term != Term::Null {
                term = result;
            }
        }
        Ok(match term {
            Term::Flag(flag) => Term::Flag(flag ^ (negations % 2 == 1)),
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

    fn atom(&mut self) -> Read {
        if let Some(quote) = ["'", "\""].into_iter().find(|quote| self.takes(quote)) {
            return self.literal(quote);
        }
        if self.takes("(") {
            return self
                .choice()
                .and_then(|term| self.expect(")").map(|()| term));
        }
        match self.word() {
            "serviceId" => Ok(self.quoted(Some(self.scope.service_id))),
            "metadata" => self.metadata(),
            word @ ("true" | "false") => Ok(Term::Flag(word == "true")),
            "null" => Ok(Term::Null),
            "" => Err("a value is missing, or text has no quotes around it".to_owned()),
            word if word.parse::<u64>().is_ok() => Ok(Term::Text(word.to_owned())),
            word => Err(format!("`{word}` is not known")),
        }
    }

    /// A quote is doubled to stand for itself.
    fn literal(&mut self, quote: &str) -> Read {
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

    fn metadata(&mut self) -> Read {
        let (method, arguments) = if self.takes("[") {
            (
                "get",
                vec![
                    self.choice()
                        .and_then(|name| self.expect("]").map(|()| name))?,
                ],
            )
        } else {
            self.expect(".")?;
            (self.word(), self.arguments()?)
        };
        match (method, &arguments[..]) {
            ("get", [Term::Text(name)]) => {
                Ok(self.quoted(self.scope.metadata.get(name).map(String::as_str)))
            }
            ("containsKey", [Term::Text(name)]) => {
                Ok(Term::Flag(self.scope.metadata.contains_key(name)))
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
fn call(subject: &Term, method: &str, arguments: &[Term]) -> Read {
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
        ("substring", [start]) => start
            .parse()
            .ok()
            .and_then(|start: usize| text.get(start..))
            .map_or(Term::Thrown, |rest| Term::Text(rest.into())),
        ("contains", [part]) => Term::Flag(text.contains(part)),
        ("startsWith", [part]) => Term::Flag(text.starts_with(part)),
        ("endsWith", [part]) => Term::Flag(text.ends_with(part)),
        ("equals", [other]) => Term::Flag(has_texts && text == *other),
        ("equalsIgnoreCase", [other]) => Term::Flag(has_texts && text.eq_ignore_ascii_case(other)),
        ("matches", [pattern]) => {
            let pattern =
                WholeMatch::parse(pattern).map_err(|_| "the regular expression is not valid")?;
            pattern
                .is_match(text, &RegexBudget::default())
                .map_or(Term::Thrown, Term::Flag)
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

    fn value(text: &str) -> Read {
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
                Term::Flag(true),
            ),
            (
                "serviceId matches 'USER' or metadata.get('x') != null",
                Term::Flag(false),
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
        assert_eq!(value("''.equals(metadata['x'])"), Ok(Term::Flag(false)));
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
