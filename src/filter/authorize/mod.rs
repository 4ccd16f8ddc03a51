//! `Authorize`: what a caller may do. The first rule whose path and method match decides, and no match refuses.
//!
//! Backends do not all read a request as the gateway does, so it is judged once for each way to read it, and must pass
//! every time. With the rules `/admin/**` for admins and then `/**` for any user, a user's `/ADMIN/x` passes by the second
//! rule as it is written, and is refused by the first when letter case is ignored.
//!
//! `rule` reads and matches one rule, `requirement` is what it asks of the caller, `index` finds the rules that could
//! match a path, and `lint` reports those that never can.

mod index;
mod lint;
mod requirement;
mod rule;

use self::index::Index;
pub use self::lint::Arrivals;
use self::requirement::{Lack, Requirement};
use self::rule::{Reading, Rule};
use super::auth::CallerUnknown;
use super::{BuildContext, BuiltFilter, FilterFactory, Role};
use crate::config::{Section, Shortcut};
use crate::message::{Edit, Failure, Filter, Name, Request, Variable, path};
use crate::upstream::Outbound;

const MAX_RULES: usize = 2000;

/// Many frameworks take the method from one of these, or from the parameter `_method`.
const METHOD_OVERRIDES: [&str; 3] = [
    "x-http-method-override",
    "x-http-method",
    "x-method-override",
];

/// Some backends read `_` as `-`.
fn is_method_override(name: Name) -> bool {
    let is_named = |own: &&str| name.as_sent().len() == own.len() && name.starts_like(own);
    METHOD_OVERRIDES.iter().any(is_named)
}

pub const AUTHORIZE: FilterFactory = FilterFactory {
    name: "Authorize",
    summary: "[Decides what the caller may do](authorization.md), by path, method, roles, scopes and claims.",
    example: "Authorize=ADMIN, OWNER",
    role: Role::Authorizes,
    shortcut: Shortcut::List {
        name: "roles",
        flag: None,
    },
    build,
};

fn build(args: &Section, context: &BuildContext) -> Option<BuiltFilter> {
    let role_claims = args.or("roles-claim", vec!["roles".to_owned()]);
    let rules = read_rules(args, context)?;
    lint::check(&rules, &context.route_build_state().borrow(), args.report());
    let uses_route = rules
        .iter()
        .any(|rule| rule.route_variables().next().is_some());
    let built = BuiltFilter::guard(Filter::edit(Authorize {
        index: Index::of(&rules),
        has_methods: rules.iter().any(|rule| !rule.methods.is_empty()),
        rules,
        role_claims,
        outbound: context.file.dialer.outbound.clone(),
    }));
    Some(if uses_route {
        built.for_one_route()
    } else {
        built
    })
}

/// With no `rules`, the filter's own arguments are one rule for all requests.
fn read_rules(args: &Section, context: &BuildContext) -> Option<Vec<Rule>> {
    let Some(list) = args.node("rules") else {
        return Some(vec![Rule::for_all(args, context)?]);
    };
    if let Some(key) = Requirement::KEYS
        .into_iter()
        .find(|key| args.node(key).is_some())
    {
        args.error(key, format!("`{key}` cannot stand beside `rules`"))
            .hint("move it into a rule");
    }
    if !(1..=MAX_RULES).contains(&list.items().len()) {
        args.error(
            "rules",
            format!("`rules` must hold from 1 to {MAX_RULES} rules"),
        );
        return None;
    }
    let read = |(number, node)| {
        let section = Section::of(format!("Authorize rule {number}"), node, args.report());
        Rule::read(&section, node, context)
    };
    // All are read, so that one run shows every mistake.
    let rules: Vec<_> = (1..).zip(list.items()).map(read).collect();
    rules.into_iter().collect()
}

struct Authorize {
    rules: Vec<Rule>,
    index: Index,
    has_methods: bool,
    role_claims: Vec<String>,
    outbound: Outbound,
}

impl Edit for Authorize {
    fn request(&self, request: &mut Request) -> Result<(), Failure> {
        request.ctx.is_private = true;
        let own_path = request.ctx.routed_path();
        let other_path = path::with_slashes_unescaped(own_path);
        let other_path = other_path.as_deref().map(path::normalize).transpose()?;
        let other_method = self.other_method(request)?;
        let mut first_rule = None;
        for path in [Some(own_path), other_path.as_deref()]
            .into_iter()
            .flatten()
        {
            let candidates = self.index.candidates(path);
            for method in [Some(request.method.as_str()), other_method.as_deref()]
                .into_iter()
                .flatten()
            {
                for reading in Reading::both(method, path) {
                    let rule = self.judge(&reading, &candidates, first_rule, request)?;
                    first_rule = first_rule.or(rule);
                }
            }
        }
        Ok(())
    }
}

impl Authorize {
    /// The method that the request asks a backend to take in place of its own.
    fn other_method(&self, request: &Request) -> Result<Option<String>, Failure> {
        if !self.has_methods {
            return Ok(None);
        }
        let lines = request.headers.iter();
        let mut asked = lines
            .filter(|(name, _)| is_method_override(*name))
            .map(|(_, line)| String::from_utf8_lossy(line.as_bytes()))
            .chain(request.query("_method"));
        let Some(first) = asked.next() else {
            return Ok(None);
        };
        if asked.any(|other| !other.eq_ignore_ascii_case(&first)) {
            return Err(Failure::MalformedRequest);
        }
        Ok(Some(first.trim().to_owned()))
    }

    fn first_match(
        &self,
        reading: &Reading,
        candidates: &[u16],
        request: &Request,
        captures: &mut Vec<Variable>,
    ) -> Result<Option<usize>, Failure> {
        for position in candidates.iter().copied().map(usize::from) {
            if self.rules[position].matches(reading, &request.ctx.regex_budget, captures)? {
                return Ok(Some(position));
            }
        }
        Ok(None)
    }

    /// Gives the rule that lets it through. `first_rule` did so for the request as it was sent, unless this is that reading.
    fn judge(
        &self,
        reading: &Reading,
        candidates: &[u16],
        first_rule: Option<usize>,
        request: &Request,
    ) -> Result<Option<usize>, Failure> {
        let ctx = &request.ctx;
        let mut captures = Vec::new();
        let position = self.first_match(reading, candidates, request, &mut captures)?;
        let lack = match position {
            Some(position) => {
                let requirement = &self.rules[position].requirement;
                requirement.check(ctx, &self.role_claims, &captures).err()
            }
            None => Some(Lack::Rule),
        };
        let is_unknown = || ctx.state.get::<CallerUnknown>().is_some();
        let verdict = match lack {
            None => Ok(position),
            Some(lack) if lack.depends_on_caller() && is_unknown() => Ok(position),
            Some(_) if ctx.principal.is_none() && !is_unknown() => Err(Failure::Unauthenticated),
            Some(_) => Err(Failure::Forbidden),
        };
        let is_as_sent = first_rule.is_none();
        if is_as_sent || (lack.is_some() && verdict != Ok(first_rule)) {
            self.outbound
                .note(|| self.describe(position, lack, reading, is_as_sent, request));
        }
        verdict
    }

    fn describe(
        &self,
        position: Option<usize>,
        lack: Option<Lack>,
        reading: &Reading,
        is_as_sent: bool,
        request: &Request,
    ) -> String {
        let start = if is_as_sent {
            "Authorize:".to_owned()
        } else {
            format!("Authorize: a backend may read this as {reading}, and then")
        };
        let Some(position) = position else {
            return format!("{start} no rule matches, so the request is refused.");
        };
        let rule = format!(
            "{start} rule {}, {},",
            position + 1,
            self.rules[position].shown
        );
        let is_unknown = request.ctx.state.get::<CallerUnknown>().is_some();
        match lack {
            None => format!("{rule} lets the request through."),
            Some(lack) if is_unknown && lack.depends_on_caller() => {
                format!("{rule} decides. The caller was not checked here, and is taken to pass.")
            }
            Some(lack) => format!("{rule} refuses the request: {lack}."),
        }
    }
}
