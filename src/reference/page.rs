//! `tidegate reference`, in Markdown.

use indexmap::IndexMap;

use super::{Entry, filters, predicates};
use crate::config::{Shortcut, Survey, SurveyedKey, WhenAbsent, same_name};
use crate::route::Catalog;

const INTRODUCTION: &str = "# Reference

`tidegate reference` prints this page. Arguments in bold make up the shortcut, in that order. Each filter is shown with what
it did to a sample request on a route with `uri: http://orders` and `Path=/{id}/**`. Other headers are left out.
";

pub fn reference(catalog: &Catalog) -> anyhow::Result<String> {
    let mut page = INTRODUCTION.to_owned();
    page += &chapter("Predicates", &predicates(catalog)?);
    page += &chapter("Filters", &filters(catalog)?);
    page += "\n## Targets\n\n| `uri` | Meaning |\n|---|---|\n";
    for target in &catalog.targets {
        let examples = target.examples.join("`, `");
        page += &format!("| `{examples}` | {} |\n", target.summary);
    }
    Ok(page)
}

fn chapter(title: &str, entries: &[Entry]) -> String {
    let links: Vec<_> = entries
        .iter()
        .map(|entry| format!("[{}](#{})", entry.name, entry.name.to_lowercase()))
        .collect();
    let mut text = format!("\n## {title}\n\n{}\n", links.join(" · "));
    for entry in entries {
        text += &format!("\n### {}\n\n{}\n", entry.name, entry.summary);
        let example = entry.demo.as_deref().unwrap_or(entry.example);
        text += &format!("\n```text\n{}\n```\n", example.trim_end());
        text += &table_of_arguments(entry);
    }
    text
}

/// Those of the shortcut come first, in bold.
fn table_of_arguments(entry: &Entry) -> String {
    let mut arguments = keys_under(&entry.survey, entry.name);
    if arguments.is_empty() {
        return String::new();
    }
    let in_shortcut = match entry.shortcut {
        Shortcut::InOrder(names) => names.to_vec(),
        Shortcut::List { name, flag } => [name].into_iter().chain(flag).collect(),
    };
    let position = |name: &str| in_shortcut.iter().position(|known| same_name(known, name));
    arguments.sort_by_cached_key(|name, _| position(name).unwrap_or(usize::MAX));

    let mut table = "\n| Argument | Type | Default |\n|---|---|---|\n".to_owned();
    for (name, key) in arguments {
        let stress = if position(&name).is_some() { "**" } else { "" };
        let expected = key.expected.as_deref().unwrap_or("a list or a map");
        let default = match &key.when_absent {
            WhenAbsent::Unset => "none".to_owned(),
            WhenAbsent::Mistake => "required".to_owned(),
            WhenAbsent::Value(value) => format!("`{value}`"),
            WhenAbsent::Described(words) => (*words).to_owned(),
        };
        let cells = [
            format!("{stress}{name}{stress}"),
            expected.to_owned(),
            default,
        ];
        table += &format!(
            "| {} |\n",
            cells.map(|cell| cell.replace('|', "\\|")).join(" | ")
        );
    }
    table
}

/// The keys of a section, and as `map.key` those of the maps inside it.
fn keys_under<'a>(survey: &'a Survey, title: &str) -> IndexMap<String, &'a SurveyedKey> {
    let mut all = IndexMap::new();
    for (name, key) in survey.get(title).into_iter().flatten() {
        let nested = keys_under(survey, &format!("{title}.{name}"));
        if key.expected.is_some() || nested.is_empty() {
            all.insert(name.clone(), key);
        }
        for (inner, key) in nested {
            all.insert(format!("{name}.{inner}"), key);
        }
    }
    all
}
