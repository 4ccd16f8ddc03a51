//! Which of Spring's profiles are active, and whether a document is meant for them.

use super::names::same_name;
use super::problem::Report;
use super::section::Section;

/// The ones that were asked for, else the file's own, with those that they include. Later ones win.
pub fn active(asked: &[String], root: &Section) -> Vec<String> {
    let section = root.section("spring").section("profiles");
    let chosen = if asked.is_empty() {
        section.or("active", Vec::new())
    } else {
        asked.to_vec()
    };
    let mut pending = [section.or("include", Vec::new()), chosen].concat();
    if pending.is_empty() {
        pending = section.or("default", vec!["default".to_owned()]);
    }
    pending.reverse();
    let mut active: Vec<String> = Vec::new();
    while let Some(name) = pending.pop() {
        if !active.contains(&name) {
            pending.extend(
                section
                    .section("group")
                    .or(&name, Vec::new())
                    .into_iter()
                    .rev(),
            );
            active.push(name);
        }
    }
    active
}

/// When a document applies.
pub struct Condition {
    line: u32,
    /// Profile expressions, of which one must hold.
    expressions: Option<Vec<String>>,
    platform: Option<String>,
}

impl Condition {
    /// `None` for a document that always applies.
    pub fn read(root: &Section) -> Option<Self> {
        let spring = root.section("spring");
        let activation = spring.section("config").section("activate");
        let mut condition = Self {
            line: activation.line_of("on-profile"),
            expressions: activation.optional("on-profile"),
            platform: activation.optional("on-cloud-platform"),
        };
        // The form before Spring Boot 2.4.
        if condition.expressions.is_none() && spring.is_text("profiles") {
            condition.line = spring.line_of("profiles");
            condition.expressions = spring.optional("profiles");
        }
        (condition.expressions.is_some() || condition.platform.is_some()).then_some(condition)
    }

    pub fn profile_names(&self) -> impl Iterator<Item = String> {
        let expressions = self.expressions.iter().flatten();
        expressions
            .flat_map(|expression| expression.split(['!', '&', '|', '(', ')', ' ']))
            .map(str::to_owned)
    }

    /// `active` is `None` while the profiles are not known, and no expression holds then.
    pub fn holds(&self, active: Option<&[String]>, report: &Report) -> bool {
        if self
            .platform
            .as_ref()
            .is_some_and(|name| !same_name(name, platform()))
        {
            return false;
        }
        let Some(expressions) = &self.expressions else {
            return true;
        };
        let Some(active) = active else {
            return false;
        };
        expressions.iter().any(|expression| {
            evaluate(expression, active).unwrap_or_else(|| {
                report
                    .error(
                        self.line,
                        format!("`{expression}` is not a profile expression"),
                    )
                    .hint("write it like `prod & !(eu | us)`");
                false
            })
        })
    }
}

/// The cloud platform, by the variables that Spring Boot looks for.
fn platform() -> &'static str {
    let platforms = [
        ("VCAP_APPLICATION", "cloud-foundry"),
        ("DYNO", "heroku"),
        ("NOMAD_ALLOC_ID", "nomad"),
        ("KUBERNETES_SERVICE_HOST", "kubernetes"),
    ];
    platforms
        .into_iter()
        .find(|(variable, _)| std::env::var_os(variable).is_some())
        .map_or("none", |(_, name)| name)
}

/// Whether an expression such as `prod & !(eu | us)` holds. `None` if it is malformed.
fn evaluate(expression: &str, active: &[String]) -> Option<bool> {
    let spaced = "!&|()".chars().fold(expression.to_owned(), |text, sign| {
        text.replace(sign, &format!(" {sign} "))
    });
    let mut tokens: Vec<_> = spaced.split_whitespace().rev().collect();
    (tokens.len() < 200)
        .then(|| combination(&mut tokens, active))?
        .filter(|_| tokens.is_empty())
}

/// As in Spring, `&` and `|` do not mix without brackets.
fn combination(tokens: &mut Vec<&str>, active: &[String]) -> Option<bool> {
    let mut value = operand(tokens, active)?;
    let sign = tokens
        .last()
        .copied()
        .filter(|sign| matches!(*sign, "&" | "|"));
    while tokens.pop_if(|token| Some(*token) == sign).is_some() {
        let next = operand(tokens, active)?;
        value = if sign == Some("&") {
            value && next
        } else {
            value || next
        };
    }
    Some(value)
}

fn operand(tokens: &mut Vec<&str>, active: &[String]) -> Option<bool> {
    match tokens.pop()? {
        "!" => operand(tokens, active).map(|value| !value),
        "(" => combination(tokens, active).filter(|_| tokens.pop() == Some(")")),
        "&" | "|" | ")" => None,
        name => Some(active.iter().any(|profile| profile == name)),
    }
}
