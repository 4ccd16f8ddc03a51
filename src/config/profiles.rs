//! Which of Spring's profiles are active, and whether a document is meant for them.

use super::Section;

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

/// The line of a document's condition, and its expressions, of which one must hold.
pub fn condition(root: &Section) -> Option<(u32, Vec<String>)> {
    let spring = root.section("spring");
    let activation = spring.section("config").section("activate");
    match activation.optional("on-profile") {
        Some(wanted) => Some((activation.line_of("on-profile"), wanted)),
        None if spring.is_text("profiles") => {
            Some((spring.line_of("profiles"), spring.optional("profiles")?))
        }
        None => None,
    }
}

/// Whether an expression such as `prod & !(eu | us)` holds. `None` if it is malformed.
pub fn holds(expression: &str, active: &[String]) -> Option<bool> {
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
