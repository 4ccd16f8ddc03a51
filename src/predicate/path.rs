//! `Path=/api/{version}/users/**`

use compact_str::CompactString;

use super::piece::{self, Piece};
use super::{BuiltPredicate, Clue, Predicate, PredicateFactory};
use crate::config::{FromText, Shortcut, try_any};
use crate::message::{Failure, RegexBudget, Request, Variable, path};

pub const PATH: PredicateFactory = PredicateFactory {
    name: "Path",
    summary: "The path matches one of the patterns.",
    example: "Path=/api/{version}/**",
    depends_on_caller: false,
    shortcut: Shortcut::List {
        name: "patterns",
        flag: Some("matchTrailingSlash"),
    },
    build: |args, _| {
        let patterns = args.required("patterns");
        let trailing_slash = args.or("matchTrailingSlash", true);
        BuiltPredicate::of(Path {
            patterns: patterns?,
            trailing_slash,
        })
    },
};

struct Path {
    patterns: Vec<PathPattern>,
    trailing_slash: bool,
}

#[derive(Debug)]
pub struct PathPattern(Vec<Piece>);

/// The leading segments of a pattern, with `None` for each that is not plain text.
pub type Shape<'a> = Vec<Option<&'a str>>;

impl FromText for PathPattern {
    const EXPECTED: &str = "a path pattern such as /api/**";

    fn parse(text: &str) -> Result<Self, Option<String>> {
        let Some(rest) = text.trim().strip_prefix('/') else {
            return Err(Some("start it with `/`".to_owned()));
        };
        let pieces = Piece::parse_all(rest, '/', false)?;
        let leading = &pieces[..pieces.len() - 1];
        let is_many = |piece: &Piece| matches!(piece, Piece::Many(_));
        let is_in_the_middle = leading.iter().skip(1).any(is_many);
        if is_in_the_middle || pieces.iter().filter(|piece| is_many(piece)).count() > 1 {
            return Err(Some(
                "use `**` or `{*name}` once, either first or last".to_owned(),
            ));
        }
        if leading.iter().any(|piece| piece.literal() == Some(""))
            || pieces
                .iter()
                .any(|piece| matches!(piece.literal(), Some("." | "..")))
        {
            return Err(Some(
                "remove `//`, `.` and `..`: paths are matched after they are resolved".to_owned(),
            ));
        }
        Ok(Self(pieces))
    }
}

impl PathPattern {
    /// What a pattern means to a backend that ignores letter case and a trailing slash. `text` has been parsed before.
    pub fn lenient(text: &str) -> Result<Self, String> {
        let text = text.trim().trim_matches('/');
        let mut pieces = Piece::parse_all(text, '/', true)?;
        for piece in &mut pieces {
            if let Piece::Literal(text) = piece {
                *piece = Piece::AnyCase(path::fold(text).into_owned());
            }
        }
        Ok(Self(pieces))
    }

    pub fn shape(&self) -> Shape<'_> {
        let leading = self
            .0
            .iter()
            .take_while(|piece| !matches!(piece, Piece::Many(_)));
        leading.map(Piece::literal).collect()
    }

    /// The variables that it captures.
    pub fn names(&self) -> impl Iterator<Item = &CompactString> {
        self.0.iter().flat_map(Piece::names)
    }

    pub fn takes_all(&self) -> bool {
        matches!(self.0[..], [Piece::Many(_)])
    }

    /// Whether it matches every path that `other` matches. `false` where that is hard to tell.
    pub fn covers(&self, other: &Self) -> bool {
        let all_cover = |own: &[Piece], others: &[Piece]| {
            own.len() == others.len()
                && own.iter().zip(others).all(|(own, other)| own.covers(other))
        };
        match (&self.0[..], &other.0[..]) {
            ([leading @ .., Piece::Many(_)], others) => others
                .get(..leading.len())
                .is_some_and(|others| all_cover(leading, others)),
            ([Piece::Many(_), last @ ..], others) => others
                .len()
                .checked_sub(last.len())
                .is_some_and(|start| all_cover(last, &others[start..])),
            (own, others) => all_cover(own, others),
        }
    }

    pub fn matches(
        &self,
        path: &str,
        trailing_slash: bool,
        budget: &RegexBudget,
        captures: &mut Vec<Variable>,
    ) -> Result<bool, Failure> {
        let segments = path::segments(path);
        let [Piece::Many(name), _, ..] = &self.0[..] else {
            return match_segments(&self.0, segments, trailing_slash, budget, captures);
        };
        let fixed = &self.0[1..];
        // A leading `**` takes what the other pieces leave, or one segment less before a trailing slash.
        let spare = segments.clone().count().saturating_sub(fixed.len());
        let counts = [Some(spare), spare.checked_sub(1)];
        let before = captures.len();
        try_any(counts.into_iter().flatten(), |count| {
            captures.truncate(before);
            capture_many(name.as_ref(), segments.clone().take(count), captures);
            let rest = segments.clone().skip(count);
            match_segments(fixed, rest, trailing_slash, budget, captures)
        })
    }
}

fn match_segments<'a>(
    pieces: &[Piece],
    mut segments: impl Iterator<Item = &'a str>,
    trailing_slash: bool,
    budget: &RegexBudget,
    captures: &mut Vec<Variable>,
) -> Result<bool, Failure> {
    for (index, piece) in pieces.iter().enumerate() {
        if let Piece::Many(name) = piece {
            capture_many(name.as_ref(), segments, captures);
            return Ok(true);
        }
        let Some(segment) = segments.next() else {
            return Ok(false);
        };
        let is_final_star = index + 1 == pieces.len() && matches!(piece, Piece::Whole(None));
        if !piece.matches(segment, budget, captures)? && !is_final_star {
            return Ok(false);
        }
    }
    match segments.next() {
        None => Ok(true),
        Some(extra) => Ok(trailing_slash && extra.is_empty() && segments.next().is_none()),
    }
}

fn capture_many<'a>(
    name: Option<&CompactString>,
    segments: impl Iterator<Item = &'a str>,
    captures: &mut Vec<Variable>,
) {
    if let Some(name) = name {
        captures.push(Variable {
            name: name.clone(),
            escaped: segments.flat_map(|segment| ["/", segment]).collect(),
        });
    }
}

impl Predicate for Path {
    fn test(&self, request: &Request, captures: &mut Vec<Variable>) -> Result<bool, Failure> {
        piece::any_matches(&self.patterns, captures, |pattern, captures| {
            pattern.matches(
                request.path(),
                self.trailing_slash,
                &request.ctx.regex_budget,
                captures,
            )
        })
    }

    fn variables(&self) -> Vec<CompactString> {
        piece::common_names(self.patterns.iter().map(|pattern| &*pattern.0))
    }

    fn is_settled_by_clue(&self) -> bool {
        let is_plain_prefix = |pieces: &[Piece]| match pieces {
            [leading @ .., Piece::Many(None)] => {
                leading.iter().all(|piece| piece.literal().is_some())
            }
            _ => false,
        };
        self.patterns
            .iter()
            .all(|pattern| is_plain_prefix(&pattern.0))
    }

    fn clue(&self) -> Option<Clue<'_>> {
        let shapes = self.patterns.iter().map(PathPattern::shape);
        Some(Clue::Paths(shapes.collect()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn captures(pattern: &str, path: &str) -> Option<Vec<String>> {
        let mut captures = Vec::new();
        let matched = PathPattern::parse(pattern)
            .unwrap()
            .matches(path, true, &RegexBudget::default(), &mut captures)
            .unwrap();
        matched.then(|| {
            captures
                .iter()
                .map(|variable| format!("{}={}", variable.name, variable.escaped))
                .collect()
        })
    }

    #[test]
    fn patterns_match_as_in_spring() {
        for (pattern, hits, misses) in [
            ("/a/**", "/a /a/ /a/b/c /%61/b /a;v=1/b", "/ab / /A /a%2Fb"),
            ("/a", "/a /a/", "/a/b"),
            ("/a/", "/a/", "/a"),
            ("/", "/", "/a"),
            ("/a/*", "/a/ /a/b /a/b/", "/a /a/b/c"),
            ("/*/b", "/a/b", "/b"),
            ("/**/b", "/b /b/ /a/b /b/a/b/", "/ /a /b/a"),
            ("/*.css", "/x.css /.css /x%0A.css", "/xcss /a/x.css"),
            ("/a?c", "/abc /a%C3%A9c", "/ac"),
            (r"/{id:\d{1,3}}", "/1 /123", "/1234 /a /1%0A"),
            ("/{id}", "/a", "/ /a/b"),
        ] {
            for path in hits.split(' ') {
                assert!(
                    captures(pattern, path).is_some(),
                    "{pattern} should take {path}"
                );
            }
            for path in misses.split(' ') {
                assert!(
                    captures(pattern, path).is_none(),
                    "{pattern} should not take {path}"
                );
            }
        }
    }

    #[test]
    fn captures_stay_escaped() {
        assert_eq!(
            captures("/{a}/{*rest}", "/x%2Fy/b/c%20d").unwrap(),
            ["a=x%2Fy", "rest=/b/c%20d"]
        );
        assert_eq!(
            captures("/{name}.{ext}", "/a.b%3F.c").unwrap(),
            ["name=a.b%3F", "ext=c"]
        );
        assert_eq!(captures("/a/{*rest}", "/a").unwrap(), ["rest="]);
    }

    #[test]
    fn patterns_that_could_never_match_are_refused() {
        for pattern in [
            "a/**", "/a/**/b", "/**/a/**", "/a//b", "/a/../b", "/{id", "/{id:(}", "/a{*b}",
        ] {
            assert!(PathPattern::parse(pattern).is_err(), "{pattern}");
        }
    }
}
