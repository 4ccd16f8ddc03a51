//! One segment of a path pattern, or one label of a host pattern.

use std::borrow::Cow;

use compact_str::CompactString;

use crate::config::{FromText, Pattern, try_any};
use crate::message::{Failure, RegexBudget, Variable, path};

#[derive(Debug)]
pub enum Piece {
    Literal(String),
    /// Plain text in any letter case. It is kept as [`path::fold`] gives it.
    AnyCase(String),
    /// `*` or `{name}`: any text but the empty one.
    Whole(Option<CompactString>),
    /// `{name:regex}` alone. It captures all of the text, so the regex need not say where its groups lie.
    Checked {
        regex: Box<Pattern>,
        name: CompactString,
    },
    /// Text with `?`, `*`, `{name}` or `{name:regex}` in it.
    Mixed {
        regex: Box<Pattern>,
        names: Vec<CompactString>,
    },
    /// `**` or `{*name}`: any number of segments.
    Many(Option<CompactString>),
}

impl Piece {
    /// Cuts a pattern at each `separator` that is outside braces.
    pub fn parse_all(
        pattern: &str,
        separator: char,
        ignore_case: bool,
    ) -> Result<Vec<Self>, String> {
        let mut depth = 0_i32;
        let is_cut = |character| {
            depth += i32::from(character == '{') - i32::from(character == '}');
            character == separator && depth == 0
        };
        pattern
            .split(is_cut)
            .map(|text| Self::parse(text, ignore_case))
            .collect()
    }

    fn parse(text: &str, ignore_case: bool) -> Result<Self, String> {
        let is_name = |name: &&str| !name.is_empty() && !name.contains(['{', '}', ':', '*']);
        let braced = text
            .strip_prefix('{')
            .and_then(|rest| rest.strip_suffix('}'));
        Ok(if let Some(name) = braced.filter(is_name) {
            Self::Whole(Some(name.into()))
        } else if let Some(name) = braced
            .and_then(|inner| inner.strip_prefix('*'))
            .filter(is_name)
        {
            Self::Many(Some(name.into()))
        } else if text == "*" {
            Self::Whole(None)
        } else if text == "**" {
            Self::Many(None)
        } else if text.contains(['*', '?', '{', '}']) {
            Self::parse_mixed(text, ignore_case)?
        } else {
            Self::Literal(if ignore_case {
                text.to_lowercase()
            } else {
                path::decode(text).into_owned()
            })
        })
    }

    fn parse_mixed(text: &str, ignore_case: bool) -> Result<Self, String> {
        let mut source = String::from(if ignore_case { "(?is)^" } else { "(?s)^" });
        let mut names: Vec<CompactString> = Vec::new();
        let mut has_other_text = false;
        let mut characters = text.chars();
        while let Some(character) = characters.next() {
            has_other_text |= character != '{';
            match character {
                '*' => source.push_str(".*"),
                '?' => source.push('.'),
                '{' => {
                    let mut depth = 1;
                    let is_inside = |&character: &char| {
                        depth += i32::from(character == '{') - i32::from(character == '}');
                        depth > 0
                    };
                    let inner: String = characters.by_ref().take_while(is_inside).collect();
                    let (name, regex) = inner.split_once(':').unwrap_or((&inner, ".*"));
                    if depth > 0 {
                        return Err(
                            "close the `{`; a regular expression with a comma needs `name:` and `args:`".to_owned()
                        );
                    } else if name.is_empty() || name.starts_with('*') {
                        return Err(
                            "write `{name}`, `{name:regex}`, or `{*name}` as a whole segment"
                                .to_owned(),
                        );
                    }
                    source.push_str(&format!("(?<v{}>{regex})", names.len()));
                    names.push(name.into());
                }
                '}' => {
                    return Err(
                        "this `}` has no `{`; a regular expression with a comma needs `name:` and `args:`".to_owned()
                    );
                }
                _ => source.push_str(&fancy_regex::escape(character.encode_utf8(&mut [0; 4]))),
            }
        }
        let regex = Pattern::parse(&(source + "$")).map_err(Option::unwrap_or_default)?;
        let regex = Box::new(regex);
        if let [name] = &names[..]
            && !has_other_text
        {
            let name = name.clone();
            return Ok(Self::Checked { regex, name });
        }
        Ok(Self::Mixed { regex, names })
    }

    pub fn names(&self) -> &[CompactString] {
        match self {
            Self::Literal(_) | Self::AnyCase(_) => &[],
            Self::Whole(name) | Self::Many(name) => name.as_slice(),
            Self::Checked { name, .. } => std::slice::from_ref(name),
            Self::Mixed { names, .. } => names,
        }
    }

    pub fn literal(&self) -> Option<&str> {
        if let Self::Literal(text) = self {
            Some(text)
        } else {
            None
        }
    }

    /// Whether it takes every segment that `other` takes. `false` where only a regular expression could tell.
    pub fn covers(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Literal(own), Self::Literal(other)) => own == other,
            (_, Self::Literal(text)) => {
                let escaped = path::encode_segment(text);
                self.matches(&escaped, &RegexBudget::default(), &mut Vec::new()) == Ok(true)
            }
            (Self::Whole(_), other) => !matches!(other, Self::Many(_)),
            _ => false,
        }
    }

    /// Tests one segment, which is still escaped.
    pub fn matches(
        &self,
        escaped: &str,
        budget: &RegexBudget,
        captures: &mut Vec<Variable>,
    ) -> Result<bool, Failure> {
        let mut capture = |name: &CompactString, escaped: Cow<str>| {
            captures.push(Variable {
                name: name.clone(),
                escaped: escaped.into(),
            })
        };
        Ok(match self {
            Self::Literal(literal) => path::decode(escaped) == **literal,
            Self::AnyCase(folded) => path::fold(escaped) == **folded,
            Self::Whole(name) | Self::Many(name) => {
                if let Some(name) = name {
                    capture(name, escaped.into());
                }
                !escaped.is_empty()
            }
            Self::Checked { regex, name } => {
                let text = path::decode(escaped);
                if !regex.is_match(&text, budget)? {
                    return Ok(false);
                }
                capture(name, path::encode_segment(&text));
                !escaped.is_empty()
            }
            Self::Mixed { regex, names } if names.is_empty() => {
                regex.is_match(&path::decode(escaped), budget)?
            }
            Self::Mixed { regex, names } => {
                let text = path::decode(escaped);
                let Some(found) = regex.captures(&text, 0, budget)? else {
                    return Ok(false);
                };
                for (index, name) in names.iter().enumerate() {
                    let group = found.name(&compact_str::format_compact!("v{index}"));
                    capture(
                        name,
                        path::encode_segment(group.map_or("", |group| group.as_str())),
                    );
                }
                !escaped.is_empty()
            }
        })
    }
}

/// The names that all of several patterns capture.
pub fn common_names<'a>(patterns: impl Iterator<Item = &'a [Piece]>) -> Vec<CompactString> {
    let names = patterns.map(|pieces| {
        pieces
            .iter()
            .flat_map(Piece::names)
            .cloned()
            .collect::<Vec<_>>()
    });
    names
        .reduce(|common, names| {
            common
                .into_iter()
                .filter(|name| names.contains(name))
                .collect()
        })
        .unwrap_or_default()
}

/// Whether any of the patterns matches. Only that one's captures are kept.
pub fn any_matches<P>(
    patterns: &[P],
    captures: &mut Vec<Variable>,
    matches: impl Fn(&P, &mut Vec<Variable>) -> Result<bool, Failure>,
) -> Result<bool, Failure> {
    let before = captures.len();
    try_any(patterns, |pattern| {
        captures.truncate(before);
        matches(pattern, captures)
    })
}
