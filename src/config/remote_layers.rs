//! Asks the configuration servers, and lays their documents among those of the files.

use super::loader::{Layers, Origin, PendingImport};
use super::names::same_name;
use super::node::{Content, Entry, Node};
use super::parse::{self, Format};
use super::problem::Report;
use super::properties;
use super::remote::{RemoteContent, RemoteDocument};
use super::section::Section;
use super::values::unset_placeholder;
use super::{placeholder, profiles};

/// What the servers gave beside documents of settings.
#[derive(Default)]
pub struct RemoteExtras {
    /// The remote documents brought the first error of the load.
    pub has_errors: bool,
    /// The documents that are lists of routes.
    pub route_lists: Vec<Node>,
    /// The line and scheme of each import that nothing reads.
    pub unread_imports: Vec<(u32, String)>,
}

pub fn add(
    layers: &mut Layers,
    imports: Vec<PendingImport>,
    environment: &[Entry],
    profiles: &[String],
    report: &Report,
) -> RemoteExtras {
    let mut extras = RemoteExtras::default();
    let had_errors = report.has_errors();
    let mut found = ask(layers, imports, environment, profiles, report, &mut extras);
    found.sort_by_key(|(position, _)| *position);
    let mut added = 0;
    for (position, document) in found {
        for node in parse_document(&document, report) {
            if matches!(node.content, Content::List(_)) {
                extras.route_lists.push(node);
            } else if applies(&node, profiles, report) {
                let origin = Origin {
                    import: Some(document.name.clone()),
                    ..Origin::default()
                };
                layers.insert(position + added, node, origin);
                added += 1;
            }
        }
    }
    extras.has_errors = !had_errors && report.has_errors();
    extras
}

/// Each document, with the number of local ones that it overrides.
fn ask(
    layers: &Layers,
    imports: Vec<PendingImport>,
    environment: &[Entry],
    profiles: &[String],
    report: &Report,
    extras: &mut RemoteExtras,
) -> Vec<(usize, RemoteDocument)> {
    let unread = |pending: PendingImport| (pending.import.line, pending.import.scheme);
    let has_bootstrap = layers.origins.iter().any(|origin| origin.is_bootstrap);
    let is_needed = has_bootstrap || !imports.is_empty();
    let Some(remote) = report.files.remote.as_ref().filter(|_| is_needed) else {
        extras
            .unread_imports
            .extend(imports.into_iter().map(unread));
        return Vec::new();
    };
    let mut local = layers.nodes.clone();
    placeholder::fill_all(&mut local, &[], report);
    report.secrets.borrow_mut().mask(&mut local);
    let settings = Section::root(&local, report)
        .with_environment(environment)
        .lenient();
    let acknowledged: Vec<String> = settings.or("acknowledge", Vec::new());
    let skips_imports = acknowledged
        .iter()
        .any(|name| same_name(name, "spring.config.import"));

    let mut found = Vec::new();
    for pending in imports.into_iter().filter(|_| !skips_imports) {
        if let Some(name) = pending.text.unset.first() {
            let (message, hint) = unset_placeholder(name);
            report
                .error(pending.import.line, format!("this import {message}"))
                .hint(hint);
            continue;
        }
        let Some(documents) = remote.import(&pending.import, &settings, profiles) else {
            extras.unread_imports.push(unread(pending));
            continue;
        };
        for document in documents {
            if document.is_profile_specific {
                found.push((local.len(), document));
            } else {
                found.push((pending.position, document));
            }
        }
    }
    if has_bootstrap {
        let documents = local.iter().zip(&layers.origins);
        let bootstrap: Vec<_> = documents
            .filter(|(_, origin)| origin.is_bootstrap)
            .map(|(node, _)| node.clone())
            .collect();
        let settings = Section::root(&bootstrap, report)
            .with_environment(environment)
            .lenient();
        for document in remote.bootstrap(&settings, profiles) {
            found.push((local.len(), document));
        }
    }
    found
}

fn parse_document(document: &RemoteDocument, report: &Report) -> Vec<Node> {
    let parse = |own: &Report| match &document.content {
        RemoteContent::Yaml(bytes) => parse::documents(bytes, Format::Yaml, own),
        RemoteContent::Properties(bytes) => parse::documents(bytes, Format::Properties, own),
        RemoteContent::Flat(pairs) => Some(vec![properties::document(pairs.clone(), own)]),
        RemoteContent::Routes(bytes) => {
            let documents = parse::documents(bytes, Format::Yaml, own)?;
            if matches!(&documents[..], [only] if matches!(only.content, Content::List(_))) {
                return Some(documents);
            }
            own.error(0, "this must be a list of routes")
                .hint("write `[]` for none");
            None
        }
    };
    parse::under_name(&document.name, report, parse).unwrap_or_default()
}

/// Whether its condition holds, if it has one.
fn applies(node: &Node, profiles: &[String], report: &Report) -> bool {
    let root = Section::root(std::slice::from_ref(node), report).lenient();
    let condition = profiles::Condition::read(&root);
    if condition.is_some_and(|condition| !condition.holds(Some(profiles), report)) {
        return false;
    }
    let config = root.section("spring").section("config");
    if config.has("import") {
        report
            .warning(
                config.line_of("import"),
                "as in Spring, the imports of a remote document are not followed",
            )
            .hint("move them to the local file");
    }
    true
}
