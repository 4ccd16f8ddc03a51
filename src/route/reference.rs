//! The reference page. Arguments are those that each example's builder asks for, so the page cannot drift.

use std::fmt::Write;

use super::catalog::{FILTERS, PREDICATES};
use super::{Rejected, load};
use crate::config::{Report, Shortcut};

pub fn reference() -> Result<String, Rejected> {
    let mut page = "# Reference\n\n`tidegate reference` prints this page. Arguments in bold make up the shortcut, in that order.\n".to_owned();
    let predicates = PREDICATES.iter().map(|row| (row.kind.name, row.kind.shortcut, row.summary, row.example));
    let filters = FILTERS.iter().map(|row| (row.kind.name, row.kind.shortcut, row.summary, row.example));
    let parts = [
        ("Predicates", "predicates: [@]", predicates.collect::<Vec<_>>()),
        ("Filters", "predicates: ['Path=/{id}'], filters: [@]", filters.collect()),
    ];
    for (title, place, rows) in parts {
        write!(page, "\n## {title}\n\n| Name | Meaning | Arguments | Example |\n|---|---|---|---|\n").ok();
        for (name, shortcut, summary, example) in rows {
            let item = if example.starts_with('{') { example.to_owned() } else { format!("'{example}'") };
            let file = format!(
                "spring.cloud.gateway.version.header-name: X-Version\nroutes: [{{uri: 'no://op', {}}}]",
                place.replace('@', &item)
            );
            let asked = load(Report::new(name), Ok(file.into()), &[], None)?.arguments.remove(name).unwrap_or_default();
            let mut seen = match shortcut {
                Shortcut::InOrder(names) => names.to_vec(),
                Shortcut::List { name, flag } => [name].into_iter().chain(flag).collect(),
            };
            let mut arguments: Vec<_> = seen.iter().map(|name| format!("**{name}**")).collect();
            for argument in &asked {
                if !seen.iter().any(|known| crate::config::same_name(known, argument)) {
                    arguments.push(seen.push_mut(argument).to_string());
                }
            }
            writeln!(page, "| `{name}` | {summary} | {} | `{}` |", arguments.join(", "), example.replace('|', "\\|"))
                .ok();
        }
    }
    Ok(page)
}
