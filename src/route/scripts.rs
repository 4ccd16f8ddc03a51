//! Adds the file's scripts to the catalog of its load.

use std::sync::Arc;

use super::catalog::{Catalog, FilterEntry};
use crate::config::{Section, shown_name};
use crate::filter;
use crate::script::{Args, Definition, ScriptStore};

pub fn add_scripts(catalog: &mut Catalog, root: &Section, store: &ScriptStore) {
    let report = root.report();
    for (name, node) in root.section("scripts").named() {
        if let Some(taken) = catalog.filter(name) {
            let message = format!("there is a filter `{}` already", taken.name);
            report
                .error(node.line, message)
                .hint("give the script another name");
            continue;
        }
        if name.is_empty()
            || !name
                .chars()
                .all(|c| c.is_alphanumeric() || "-_".contains(c))
        {
            let message = format!("`{}` cannot be the name of a filter", shown_name(name));
            report
                .error(node.line, message)
                .hint("use letters, digits, `-` and `_`");
            continue;
        }
        let definition = Definition::read(name, node, report, store);
        catalog.add_filter(FilterEntry {
            name: name.to_owned().into(),
            summary: "A script.",
            example: "",
            role: filter::script::role_of(&definition),
            shortcut: Args::SHORTCUT,
            build: Arc::new(move |args, context| filter::script::build(&definition, args, context)),
        });
    }
}
