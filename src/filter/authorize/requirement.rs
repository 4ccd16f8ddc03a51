//! What a rule of `Authorize` asks of the caller.

use std::borrow::Cow;
use std::fmt;

use serde_json::Value;

use crate::auth::claims::has_scopes;
use crate::config::{FromText, Section, choice};
use crate::message::{Context, Principal, Template, TemplatePart, Variable};

#[derive(Clone, Copy, PartialEq)]
enum Allow {
    Anyone,
    Authenticated,
    Nobody,
}

impl FromText for Allow {
    const EXPECTED: &str = "anyone, authenticated or nobody";

    fn parse(text: &str) -> Result<Self, Option<String>> {
        let options = [
            ("anyone", Self::Anyone),
            ("authenticated", Self::Authenticated),
            ("nobody", Self::Nobody),
        ];
        choice(text, &options)
    }
}

pub struct Requirement {
    allow: Allow,
    /// The caller needs one of them, unless there are none.
    roles: Vec<String>,
    /// The caller needs all of them.
    scopes: Vec<String>,
    /// Each claim must have one of its values.
    claims: Vec<(String, Vec<Template>)>,
}

/// Why a request is refused.
#[derive(Clone, Copy)]
pub enum Lack<'a> {
    Rule,
    Permission,
    Principal,
    Role(&'a [String]),
    Scope(&'a [String]),
    Claim(&'a str),
}

impl Lack<'_> {
    pub fn depends_on_caller(self) -> bool {
        !matches!(self, Self::Rule | Self::Permission)
    }
}

impl fmt::Display for Lack<'_> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Rule => write!(out, "no rule matches"),
            Self::Permission => write!(out, "it allows nobody"),
            Self::Principal => write!(out, "the caller is not authenticated"),
            Self::Role(roles) => write!(out, "the caller lacks the role {}", roles.join(" or ")),
            Self::Scope(scopes) => {
                write!(out, "the caller needs the scope {}", scopes.join(" and "))
            }
            Self::Claim(name) => write!(out, "the caller's claim `{name}` does not match"),
        }
    }
}

/// Empty if the key is not written. A list that is written and empty is a mistake, since it would lift a restriction.
pub fn read_list<T: FromText>(section: &Section, key: &str) -> Option<Vec<T>> {
    let list = section.optional::<Vec<T>>(key);
    if !section.mentions(key) {
        return Some(Vec::new());
    }
    if !section.has(key) || list.as_ref().is_some_and(Vec::is_empty) {
        section
            .error(key, format!("`{key}` is empty"))
            .hint(format!("give it a value, or remove `{key}`"));
        return None;
    }
    list
}

/// A role, a scope or the value of a claim.
struct Word(String);

impl FromText for Word {
    const EXPECTED: &str = "text that is not empty";

    fn parse(text: &str) -> Result<Self, Option<String>> {
        match text.trim() {
            "" => Err(None),
            word => Ok(Self(word.to_owned())),
        }
    }
}

fn read_words(section: &Section, key: &str) -> Option<Vec<String>> {
    let words = read_list(section, key)?;
    Some(words.into_iter().map(|Word(word)| word).collect())
}

fn read_claims(claims: &Section) -> Vec<(String, Vec<Template>)> {
    let mut wanted = Vec::new();
    for (name, node) in claims.named() {
        if node.items().is_empty() {
            claims.error(name, format!("`{name}` has no value"));
        }
        let words = node
            .items()
            .iter()
            .filter_map(|item| claims.convert(name, item));
        let values = words.map(|Word(word)| Template::new(&word));
        wanted.push((name.to_owned(), values.collect()));
    }
    if claims.is_present() && wanted.is_empty() {
        claims.error("", "it names no claim");
    }
    wanted
}

impl Requirement {
    pub const KEYS: [&str; 4] = ["allow", "roles", "scopes", "claims"];

    pub fn read(section: &Section) -> Option<Self> {
        let allow = section.or("allow", Allow::Authenticated);
        let roles = read_words(section, "roles");
        let scopes = read_words(section, "scopes");
        let claims = read_claims(&section.section("claims"));
        let requirement = Self {
            allow,
            roles: roles?,
            scopes: scopes?,
            claims,
        };
        let [_, conditions @ ..] = Self::KEYS;
        match conditions.into_iter().find(|key| section.mentions(key)) {
            Some(key) if allow != Allow::Authenticated => {
                section
                    .error("allow", format!("`allow` leaves no room for `{key}`"))
                    .hint("remove one of them");
            }
            None if !section.has("allow") => {
                section
                    .error("allow", "it does not say who may pass")
                    .hint("add `roles`, `scopes`, `claims`, or `allow:` with anyone, authenticated or nobody");
            }
            _ => {}
        }
        Some(requirement)
    }

    pub fn allows_anyone(&self) -> bool {
        self.allow == Allow::Anyone
    }

    pub fn variables(&self) -> impl Iterator<Item = &str> {
        let values = self.claims.iter().flat_map(|(_, values)| values);
        values.flat_map(Template::holes)
    }

    /// `captures` are those of the rule's own path, which come before the route's.
    pub fn check(
        &self,
        ctx: &Context,
        role_claims: &[String],
        captures: &[Variable],
    ) -> Result<(), Lack<'_>> {
        let principal = match self.allow {
            Allow::Anyone => return Ok(()),
            Allow::Nobody => return Err(Lack::Permission),
            Allow::Authenticated => ctx.principal().ok_or(Lack::Principal)?,
        };
        let has_role = |claim: &String| {
            let own = principal.claim_value(claim);
            own.is_some_and(|own| self.roles.iter().any(|role| holds_role(own, role)))
        };
        if !self.roles.is_empty() && !role_claims.iter().any(has_role) {
            return Err(Lack::Role(&self.roles));
        }
        if !has_scopes(&principal.claims, &self.scopes) {
            return Err(Lack::Scope(&self.scopes));
        }
        for (name, values) in &self.claims {
            let own = principal.claim_value(name).ok_or(Lack::Claim(name))?;
            let mut wanted = values.iter().filter_map(|value| fill(value, captures, ctx));
            if !wanted.any(|wanted| holds(own, &wanted)) {
                return Err(Lack::Claim(name));
            }
        }
        Ok(())
    }
}

/// Text holds roles between commas or spaces, as a header does.
fn holds_role(claim: &Value, role: &str) -> bool {
    match claim {
        Value::String(text) => text.split([',', ' ']).any(|own| own == role),
        other => holds(other, role),
    }
}

/// Whether the claim is that value, or is a list with it.
fn holds(claim: &Value, wanted: &str) -> bool {
    match claim {
        Value::Array(items) => items.iter().any(|item| holds(item, wanted)),
        Value::Object(_) | Value::Null => false,
        plain => Principal::text_of(plain) == wanted,
    }
}

/// `None` if a variable is missing or empty, so that it cannot match an empty claim.
fn fill<'a>(value: &'a Template, captures: &[Variable], ctx: &Context) -> Option<Cow<'a, str>> {
    if let Some(text) = value.constant() {
        return Some(text.into());
    }
    let mut filled = String::new();
    for part in value.parts() {
        match part {
            TemplatePart::Text(text) => filled += text,
            TemplatePart::Hole(name) => {
                let own = captures.iter().find(|variable| variable.name == name);
                let text = own.or_else(|| ctx.variable(name))?.text();
                if text.is_empty() {
                    return None;
                }
                filled += &text;
            }
        }
    }
    Some(filled.into())
}
