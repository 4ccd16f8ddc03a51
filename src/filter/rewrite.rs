//! `RewritePath=/api/(?<rest>.*), /v2/$\{rest}`: a replace-all on the escaped path, with Java's replacement syntax.

use super::{BuiltFilter, FilterFactory, Role};
use crate::config::{FromText, Pattern, Section, Shortcut};
use crate::message::{Edit, Failure, RegexBudget, Request, path};

pub const REWRITE_PATH: FilterFactory = FilterFactory {
    name: "RewritePath",
    summary: "Replaces every match in the escaped path.",
    example: r"RewritePath=/api/(?<rest>.*), /v2/$\{rest}",
    role: Role::Ordinary,
    shortcut: Shortcut::InOrder(&["regexp", "replacement"]),
    build: |args, _| {
        let mut rewrite = Rewrite::read(args)?;
        for piece in &mut rewrite.pieces {
            if let ReplacementPart::Text(text) = piece {
                if text.contains(['?', '#']) {
                    args.error(
                        "replacement",
                        "`replacement` must be a path alone, with no query or fragment",
                    );
                }
                *text = path::encode_written(text).into_owned();
            }
        }
        BuiltFilter::edit(RewritePath(rewrite))
    },
};

struct RewritePath(Rewrite);

impl Edit for RewritePath {
    fn request(&self, request: &mut Request) -> Result<(), Failure> {
        let budget = &request.ctx.regex_budget;
        let mut rewritten = self.0.apply(request.path(), budget)?;
        if rewritten.is_none() {
            // `/%61pi` matches the route for `/api`, so it must not slip past that route's rewrite.
            rewritten = self.0.apply(&path::canonical(request.path()), budget)?;
        }
        rewritten.map_or(Ok(()), |rewritten| request.set_path(&rewritten))
    }
}

pub struct Rewrite {
    regex: Pattern,
    pieces: Vec<ReplacementPart>,
}

enum ReplacementPart {
    Text(String),
    Group(usize),
}

struct Replacement(String);

impl FromText for Replacement {
    const EXPECTED: &str = "text, with $1 or $\\{name} for a group";
    const KEEPS_PLACEHOLDERS: bool = true;

    fn parse(text: &str) -> Result<Self, Option<String>> {
        // `$\{name}` is how Spring files keep `${name}` from being read as a placeholder.
        Ok(Self(text.replace("$\\", "$")))
    }
}

impl Rewrite {
    /// Reads `regexp` and `replacement`.
    pub fn read(args: &Section) -> Option<Self> {
        let pattern = args.required::<Pattern>("regexp");
        let replacement = args.required::<Replacement>("replacement");
        let regex = pattern?;
        let pieces = parse_replacement(&replacement?.0, &regex).map_err(|group| {
            let hint =
                "name a group of `regexp`, set the variable, or write `\\$` for a dollar sign";
            args.error(
                "replacement",
                format!("`replacement` uses `${group}`, which is not a group of `regexp`"),
            )
            .hint(hint);
        });
        Some(Self {
            pieces: pieces.ok()?,
            regex,
        })
    }

    /// `None` when nothing matches.
    pub fn apply(&self, text: &str, budget: &RegexBudget) -> Result<Option<String>, Failure> {
        let mut rewritten = String::new();
        // Where the last match ended.
        let mut copied = None;
        let mut start = 0;
        while start <= text.len()
            && let Some(captures) = self.regex.captures(text, start, budget)?
            && let Some(whole) = captures.get(0)
        {
            let is_empty = whole.start() == whole.end();
            let step = if is_empty {
                text[whole.end()..].chars().next().map_or(1, char::len_utf8)
            } else {
                0
            };
            start = whole.end() + step;
            // Or `.*` would match once more, at the end of its first match.
            if is_empty && copied == Some(whole.end()) {
                continue;
            }
            rewritten.push_str(
                text.get(copied.unwrap_or(0)..whole.start())
                    .unwrap_or_default(),
            );
            rewritten.extend(self.pieces.iter().map(|piece| match piece {
                ReplacementPart::Text(text) => text,
                ReplacementPart::Group(number) => {
                    captures.get(*number).map_or("", |group| group.as_str())
                }
            }));
            copied = Some(whole.end());
        }
        Ok(copied.map(|end| rewritten + &text[end..]))
    }
}

/// The error is the reference that names no group.
fn parse_replacement(mut rest: &str, regex: &Pattern) -> Result<Vec<ReplacementPart>, String> {
    let mut pieces = Vec::new();
    while let Some(at) = rest.find(['$', '\\']) {
        pieces.push(ReplacementPart::Text(rest[..at].to_owned()));
        let is_escape = rest[at..].starts_with('\\');
        let after = &rest[at + 1..];
        let first = after.chars().next().map_or(0, char::len_utf8);
        let (piece, length) = if is_escape {
            (ReplacementPart::Text(after[..first].to_owned()), first)
        } else if let Some((name, _)) = after
            .strip_prefix('{')
            .and_then(|braced| braced.split_once('}'))
        {
            let number = regex.group_number(name);
            (
                ReplacementPart::Group(number.ok_or_else(|| format!("{{{name}}}"))?),
                name.len() + 2,
            )
        } else {
            // Java takes as many digits as still name a group.
            let digits = after.bytes().take_while(u8::is_ascii_digit).count();
            let numbers = (1..=digits)
                .map_while(|length| Some((after[..length].parse::<usize>().ok()?, length)));
            let (number, length) = numbers
                .take_while(|(number, _)| *number < regex.group_count())
                .last()
                .ok_or(&after[..first])?;
            (ReplacementPart::Group(number), length)
        };
        pieces.push(piece);
        rest = &after[length..];
    }
    pieces.push(ReplacementPart::Text(rest.to_owned()));
    Ok(pieces)
}
