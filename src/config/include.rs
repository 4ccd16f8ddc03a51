//! `include: [teams/*.yaml]`: files that add routes and services, and can replace nothing.

use std::path::{Path, PathBuf};

use super::files::Glob;
use super::layout::folder_of;
use super::node::{Content, Node};
use super::{Report, Section, parse_other, placeholder, shown_name};

/// The sections whose entries an included file can add to, with what an entry is called.
const NAMED_SECTIONS: [(&str, &str); 3] = [
    ("services", "service"),
    ("key-resolvers", "key resolver"),
    ("scripts", "script"),
];

/// The documents of the files that `document` includes. `own` are all of the main file's, with placeholders filled.
/// `loaded` has the real paths of the files that were read, and each is read once.
pub fn read(
    document: &Node,
    path: &Path,
    own: &[Node],
    loaded: &mut Vec<PathBuf>,
    report: &Report,
) -> Vec<Node> {
    let root = Section::root(std::slice::from_ref(document), report).lenient();
    let mut included = Vec::new();
    let patterns = root.or("include", Vec::<String>::new());
    for pattern in &patterns {
        for file in files_of(pattern, path, &root) {
            let real = report.files.real_path(&file);
            if loaded.contains(&real) {
                continue;
            }
            loaded.push(real);
            match report.files.read(&file) {
                Ok(bytes) => {
                    let mut nodes = parse_other(&file.display().to_string(), &bytes, report);
                    // A step that should have written the file may have failed, and its guards would go.
                    if bytes.trim_ascii().is_empty() {
                        root.error("include", format!("{} is empty", file.display()))
                            .hint("delete it, or write `routes: []`");
                    }
                    placeholder::fill_all(&mut nodes, &[own], report);
                    included.append(&mut nodes);
                }
                Err(error) => {
                    root.error(
                        "include",
                        format!("cannot read {}: {error}", file.display()),
                    );
                }
            }
        }
    }
    for pattern in &patterns {
        warn_of_near_misses(pattern, path, loaded, &root);
    }
    included
}

/// `teams/*.yaml` does not match `teams/b.yml`, which is hardly what its author meant.
fn warn_of_near_misses(pattern: &str, includer: &Path, loaded: &[PathBuf], root: &Section) {
    let other = match pattern.rsplit_once('.') {
        Some((start, "yaml")) => format!("{start}.yml"),
        Some((start, "yml")) => format!("{start}.yaml"),
        _ => return,
    };
    // Beside the main file stand the files of other programs too.
    if !Glob::has_wildcards(pattern) || !pattern.contains('/') {
        return;
    }
    let report = root.report();
    for file in report
        .files
        .list(Glob::new(folder_of(includer), &other))
        .unwrap_or_default()
    {
        if !loaded.contains(&report.files.real_path(&file)) {
            let message = format!(
                "{} is not read, since `{pattern}` does not match it",
                file.display()
            );
            report
                .warning(root.line_of("include"), message)
                .hint(format!("rename it, or include `{other}` too"));
        }
    }
}

fn files_of(pattern: &str, includer: &Path, root: &Section) -> Vec<PathBuf> {
    let base = folder_of(includer);
    if !Glob::has_wildcards(pattern) {
        return vec![base.join(pattern)];
    }
    match root.report().files.list(Glob::new(base, pattern)) {
        Ok(files) => {
            if files.is_empty() {
                root.report().warning(
                    root.line_of("include"),
                    format!("no file matches `{pattern}`"),
                );
            }
            files
        }
        Err(cause) => {
            root.error("include", format!("cannot list `{pattern}`: {cause}"));
            Vec::new()
        }
    }
}

/// Adds the named entries of `included` to `documents`, and returns its routes.
pub fn merge(documents: &mut Vec<Node>, included: &[Node], report: &Report) -> Vec<Node> {
    let quiet = report.quiet_copy();
    let mut lines = ahash::AHashMap::new();
    for (section, _) in NAMED_SECTIONS {
        let entries = Section::root(documents, &quiet).section(section).named();
        lines.extend(
            entries
                .into_iter()
                .map(|(name, node)| ((section, name.to_owned()), node.line)),
        );
    }
    let mut routes = Vec::new();
    for document in included {
        let root = Section::root(std::slice::from_ref(document), report);
        routes.extend_from_slice(root.node("routes").map(Node::items).unwrap_or_default());
        for (section, noun) in NAMED_SECTIONS {
            for (name, node) in root.section(section).named() {
                if let Some(first) = lines.insert((section, name.to_owned()), node.line) {
                    let first = report.place(first, node.line);
                    report
                        .error(
                            node.line,
                            format!("the {noun} `{name}` is already defined on {first}"),
                        )
                        .hint("rename one of them");
                }
            }
        }
        for (key, line) in root
            .unasked()
            .into_iter()
            .filter(|(key, _)| !key.starts_with("x-"))
        {
            report
                .error(line, format!("`{}` cannot be set in an included file", shown_name(key)))
                .hint("it takes `routes`, `services`, `key-resolvers` and `scripts`; put anything else in the main file");
        }
        if matches!(document.content, Content::Map(_)) {
            documents.push(document.only(&[&NAMED_SECTIONS.map(|(section, _)| section)]));
        }
    }
    routes
}
