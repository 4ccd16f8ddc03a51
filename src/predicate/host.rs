//! `Host=**.example.com,{tenant}.example.org:8443`

use compact_str::CompactString;
use smallvec::SmallVec;

use super::piece::{self, Piece};
use super::{BuiltPredicate, Clue, Predicate, PredicateFactory};
use crate::config::{FromText, Section, Shortcut, try_any};
use crate::message::{Failure, RegexBudget, Request, Variable, headers};

pub const HOST: PredicateFactory = PredicateFactory {
    name: "Host",
    summary: "The host matches one of the patterns.",
    example: "Host=**.example.com",
    depends_on_caller: false,
    shortcut: Shortcut::List {
        name: "patterns",
        flag: None,
    },
    build: |args, _| any_of(args, "patterns"),
};

pub fn any_of(args: &Section, key: &str) -> Option<BuiltPredicate> {
    BuiltPredicate::of(Host(args.required(key)?))
}

/// The longest name that DNS allows. It bounds the work of matching `**`.
const MAX_NAME_LENGTH: usize = 253;

struct Host(Vec<HostPattern>);

struct HostPattern {
    labels: Vec<Piece>,
    port: Option<String>,
}

impl FromText for HostPattern {
    const EXPECTED: &str = "a host pattern such as **.example.com";

    fn parse(text: &str) -> Result<Self, Option<String>> {
        let (name, port) = headers::split_port(text.trim().trim_end_matches(":*"));
        let labels = Piece::parse_all(name.trim_end_matches('.'), '.', true)?;
        if labels
            .iter()
            .filter_map(Piece::literal)
            .any(|label| label.is_empty() || label.contains('/') || !label.is_ascii())
        {
            return Err(Some(
                "write the host alone, with no scheme or path, and in its `xn--` form if it has one".to_owned(),
            ));
        }
        let wildcards = labels
            .iter()
            .filter(|label| matches!(label, Piece::Many(_)));
        if wildcards.count() > 2 {
            return Err(Some("use `**` at most twice".to_owned()));
        }
        Ok(Self {
            labels,
            port: port.map(str::to_owned),
        })
    }
}

fn matches(
    pieces: &[Piece],
    labels: &[&str],
    budget: &RegexBudget,
    captures: &mut Vec<Variable>,
) -> Result<bool, Failure> {
    match (pieces, labels) {
        ([Piece::Many(name), rest @ ..], _) => try_any(0..=labels.len(), |taken| {
            let before = captures.len();
            captures.extend(name.iter().map(|name| Variable {
                name: name.clone(),
                escaped: labels[..taken].join(".").into(),
            }));
            let matched = matches(rest, &labels[taken..], budget, captures)?;
            if !matched {
                captures.truncate(before);
            }
            Ok(matched)
        }),
        ([piece, rest @ ..], [label, others @ ..]) => {
            Ok(piece.matches(label, budget, captures)? && matches(rest, others, budget, captures)?)
        }
        _ => Ok(pieces.is_empty() && labels.is_empty()),
    }
}

impl Predicate for Host {
    fn test(&self, request: &Request, captures: &mut Vec<Variable>) -> Result<bool, Failure> {
        let name = request.ctx.host_name();
        let port = request.ctx.host_and_port().1;
        let port = port.unwrap_or(if request.ctx.peer.is_tls { "443" } else { "80" });
        if name.len() > MAX_NAME_LENGTH {
            return Err(Failure::BadHost);
        }
        let labels: SmallVec<[&str; 8]> = name.split('.').collect();
        piece::any_matches(&self.0, captures, |pattern, captures| {
            let has_port = pattern.port.as_ref().is_none_or(|wanted| wanted == port);
            Ok(has_port
                && matches(
                    &pattern.labels,
                    &labels,
                    &request.ctx.regex_budget,
                    captures,
                )?)
        })
    }

    fn variables(&self) -> Vec<CompactString> {
        piece::common_names(self.0.iter().map(|pattern| &*pattern.labels))
    }

    fn first_host(&self) -> Option<String> {
        let exact = |pattern: &HostPattern| {
            let name = pattern
                .labels
                .iter()
                .map(Piece::literal)
                .collect::<Option<Vec<_>>>()?
                .join(".");
            match &pattern.port {
                Some(port) => Some(format!("{name}:{port}")),
                None => Some(name),
            }
        };
        self.0.iter().find_map(exact)
    }

    fn clue(&self) -> Option<Clue<'_>> {
        let ending = |pattern: &HostPattern| {
            let mut labels: Vec<_> = pattern
                .labels
                .iter()
                .rev()
                .map_while(Piece::literal)
                .collect();
            labels.reverse();
            Some(labels.join(".")).filter(|ending| !ending.is_empty())
        };
        self.0
            .iter()
            .map(ending)
            .collect::<Option<_>>()
            .map(Clue::HostEndings)
    }
}
