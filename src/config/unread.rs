//! What to say of the keys that nothing has read: a warning for most, and an error for what may guard a route.

use std::collections::BTreeSet;

use super::document::Document;
use super::names::{canonical_name, same_name};
use super::node::Node;
use super::problem::Report;
use super::secrets::shown_name;
use super::section::Section;

/// Sections whose loss would leave routes unprotected, at any depth.
const SECURITY_SECTIONS: [&str; 3] = ["security", "secure", "sa-token"];
/// What is read under `spring`.
const OURS: [&str; 6] = ["cloud", "config", "data", "profiles", "redis", "security"];
/// Keys of the gateway's section that tune Java's machinery.
const TUNING: [&str; 8] = [
    "fail-on-route-definition-error",
    "global-filter",
    "httpserver",
    "metrics",
    "observability",
    "route-filter-cache-enabled",
    "route-refresh-listener",
    "streaming-media-types",
];
const AUTH_FILTERS: &str =
    "protect the routes with Login, Jwt, Introspect, ApiKey, BasicAuth or ForwardAuth";

/// Accounts for every key that has not been read. Call it last. `in_use` names what was read under `spring.cloud`.
pub fn check_foreign_sections(
    document: &Document,
    root: &Section,
    gateway: &Section,
    in_use: &[&str],
    is_all_guarded: bool,
) {
    let mut audit = Audit {
        report: root.report(),
        acknowledged: root.or("acknowledge", Vec::new()),
        unused: Vec::new(),
    };
    audit.check_files(document);
    audit.check_gateway(gateway);
    audit.check_spring(root, in_use);
    let foreign = audit.check_top_level(root);
    audit.check_misplaced_lists();
    audit.check_security(document, &foreign, is_all_guarded);
    audit.warn_of_unused(document);
}

struct Audit<'a> {
    report: &'a Report,
    acknowledged: Vec<String>,
    /// The whole name and the line of each key that only gets a warning.
    unused: Vec<(String, u32)>,
}

impl Audit<'_> {
    fn is_acknowledged(&self, name: &str) -> bool {
        self.acknowledged.iter().any(|known| same_name(known, name))
    }

    fn refuse(&self, name: &str, line: u32, why: &str, remedy: &str) {
        if !self.is_acknowledged(name) {
            let hint = format!("{remedy}; then remove it, or add `acknowledge: [{name}]`");
            self.report
                .error(line, format!("`{name}` {why}"))
                .hint(hint);
        }
    }

    fn check_files(&self, document: &Document) {
        for (line, scheme) in &document.unread_imports {
            let why = format!("brings in settings that are not read ({scheme})");
            let remedy = "copy its routes and settings into a YAML file";
            self.refuse("spring.config.import", *line, &why, remedy);
        }
        for name in &document.unread_files {
            let why = "stands beside this file and is not read";
            self.refuse(name, 0, why, "copy its settings into this file");
        }
    }

    fn check_gateway(&mut self, gateway: &Section) {
        if !gateway.or("enabled", true) {
            gateway
                .error(
                    "enabled",
                    "the gateway is turned off, so its routes must not be served",
                )
                .hint("remove this key");
        }
        let ours = gateway.asked();
        for (key, line) in gateway.unasked() {
            let name = format!("spring.cloud.gateway.{}", shown_name(key));
            if is_any(key, &TUNING) {
                self.unused.push((name, line));
            } else if is_misspelling(key, &ours) {
                gateway.reject(key, line);
            } else {
                let remedy = "see whether your routes depend on it";
                self.refuse(&name, line, "is not supported", remedy);
            }
        }
    }

    fn check_spring(&mut self, root: &Section, in_use: &[&str]) {
        let spring = root.section("spring").lenient();
        let remote = self.report.files.remote.as_ref();
        let is_from_server = |key: &str| remote.is_some_and(|remote| remote.uses_section(key));
        if ["nacos", "consul", "config"]
            .into_iter()
            .any(is_from_server)
        {
            // Its name picks the documents.
            spring.section("application");
        }
        for (key, line) in spring.unasked() {
            if is_any(key, &OURS) {
                continue;
            }
            if is_misspelling(key, &["cloud".to_owned()]) {
                self.refuse_misspelling("spring", key, "cloud", line);
            } else {
                self.unused
                    .push((format!("spring.{}", shown_name(key)), line));
            }
        }
        for (key, line) in spring.section("cloud").unasked() {
            let is_used = is_any(key, &["gateway", "discovery", "sentinel"])
                || is_any(key, in_use)
                || is_from_server(key);
            if is_used {
                continue;
            }
            if is_misspelling(key, &["gateway".to_owned()]) {
                self.refuse_misspelling("spring.cloud", key, "gateway", line);
            } else {
                self.unused
                    .push((format!("spring.cloud.{}", shown_name(key)), line));
            }
        }
    }

    /// For the keys above the gateway's section, with which all its guards would be lost.
    fn refuse_misspelling(&self, parent: &str, key: &str, meant: &str, line: u32) {
        self.report
            .error(line, format!("{parent}: unknown key `{}`", shown_name(key)))
            .hint(format!("did you mean `{meant}`?"));
    }

    /// Returns the names of the sections that belong to other programs.
    fn check_top_level<'a>(&mut self, root: &Section<'a>) -> Vec<&'a str> {
        // Its endpoints are always on, on the admin port.
        root.section("management").lenient();
        // The loader has read it.
        root.optional::<Vec<String>>("include");
        let ours = root.asked();
        let mut foreign = vec!["spring"];
        for (key, line) in root.unasked() {
            // `x-` sections hold anchors, as in Compose files.
            if key.starts_with("x-") || self.is_acknowledged(key) {
                continue;
            }
            if is_misspelling(key, &ours) && !is_security(key) {
                root.reject(key, line);
            } else {
                foreign.push(key);
                self.unused.push((shown_name(key), line));
            }
        }
        foreign
    }

    /// With the wrong indent, a list that guards routes lands in a section that is not read.
    fn check_misplaced_lists(&mut self) {
        let is_misplaced = |(name, _): &mut (String, u32)| {
            let key = name.rsplit('.').next().unwrap_or_default();
            is_any(key, &["filters", "default-filters", "routes"])
        };
        let misplaced: Vec<_> = self.unused.extract_if(.., is_misplaced).collect();
        for (name, line) in misplaced {
            let remedy = "move it to its route, to the top level or under `spring.cloud.gateway`";
            self.refuse(&name, line, "is not read here", remedy);
        }
    }

    fn check_security(&mut self, document: &Document, foreign: &[&str], is_all_guarded: bool) {
        let mut guards = Vec::new();
        for node in document.nodes() {
            find_security(node, "", &mut guards);
        }
        for (name, line, path) in guards {
            let is_read = |part| path.starts_with(&format!("spring.security.oauth2.{part}"));
            let parts = ["client.", "resourceserver.jwt", "resourceserver.opaque"];
            let is_taken_over = is_all_guarded && parts.into_iter().any(is_read);
            let top_level = name.split('.').next().unwrap_or_default();
            if foreign.contains(&top_level) && !is_taken_over {
                self.refuse(
                    &name,
                    line,
                    "protects routes in Java and would be lost",
                    AUTH_FILTERS,
                );
                self.unused.retain(|(unused, _)| *unused != name);
            }
        }
    }

    fn warn_of_unused(self, document: &Document) {
        let unused = without_referenced(self.unused, document, self.report);
        let Some(line) = unused.iter().map(|(_, line)| *line).min() else {
            return;
        };
        let names: BTreeSet<_> = unused.iter().map(|(name, _)| format!("`{name}`")).collect();
        let names = Vec::from_iter(names).join(", ");
        self.report
            .warning(line, format!("not used by Tidegate: {names}"));
    }
}

fn is_any(key: &str, names: &[&str]) -> bool {
    names.iter().any(|name| same_name(name, key))
}

/// A section of which placeholders read a part gives way to those of its keys that none reads.
fn without_referenced(
    unused: Vec<(String, u32)>,
    document: &Document,
    report: &Report,
) -> Vec<(String, u32)> {
    let referenced = report.referenced_keys.borrow();
    if referenced.is_empty() {
        return unused;
    }
    let is_within = |key: &str, section: &str| {
        key.strip_prefix(section)
            .is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
    };
    let is_referenced = |key: &str| {
        let mut parents = key.match_indices('.').map(|(end, _)| &key[..end]);
        referenced.contains(key) || parents.any(|parent| referenced.contains(parent))
    };
    let mut keys = Vec::new();
    for node in document.nodes() {
        collect_keys(node, "", &mut keys);
    }
    let mut left = Vec::new();
    for (name, line) in unused {
        let section = canonical_name(&name);
        let is_read = |(key, _): &(String, u32)| {
            let key = canonical_name(key);
            is_within(&key, &section) && is_referenced(&key)
        };
        let may_be_read = referenced.iter().any(|key| is_within(key, &section));
        if !may_be_read || !keys.iter().any(is_read) {
            left.push((name, line));
            continue;
        }
        for (key, line) in &keys {
            let canonical = canonical_name(key);
            if is_within(&canonical, &section) && !is_referenced(&canonical) {
                left.push((shown_name(key), *line));
            }
        }
    }
    left
}

/// The whole name and the line of each value that is not a map.
fn collect_keys(node: &Node, prefix: &str, keys: &mut Vec<(String, u32)>) {
    for entry in node.entries().unwrap_or_default() {
        let key = format!("{prefix}{}", entry.shown_key());
        if entry.value.entries().is_some() {
            collect_keys(&entry.value, &format!("{key}."), keys);
        } else {
            keys.push((key, entry.line));
        }
    }
}

fn is_security(key: &str) -> bool {
    SECURITY_SECTIONS.iter().any(|name| same_name(name, key))
}

/// Stricter than a suggestion: `springdoc` and `service-mesh` are sections of their own.
fn is_misspelling(key: &str, known: &[String]) -> bool {
    let edits = |known: &String| strsim::damerau_levenshtein(&key.to_lowercase(), known);
    known
        .iter()
        .any(|known| edits(known) <= if known.len() > 8 { 2 } else { 1 })
}

/// For each value inside a security section: the section's name, its line, and the value's own path.
fn find_security(node: &Node, path: &str, found: &mut Vec<(String, u32, String)>) {
    for entry in node.entries().unwrap_or_default() {
        let path = format!("{path}{}", entry.key);
        let first = found.len();
        let parts: Vec<_> = path.split('.').collect();
        // A plain value, such as a cookie's `secure: true`, is not a section.
        let sections = if entry.value.text().is_some() && parts.len() > 1 {
            &parts[..parts.len() - 1]
        } else {
            &parts
        };
        match sections.iter().position(|part| is_security(part)) {
            _ if entry.value.entries().is_some() => {
                find_security(&entry.value, &format!("{path}."), found)
            }
            Some(at) if !entry.value.is_null() => {
                found.push((parts[..=at].join("."), entry.line, path.clone()))
            }
            _ => {}
        }
        if entry.key.split('.').any(is_security) {
            for (_, line, _) in &mut found[first..] {
                *line = entry.line;
            }
        }
    }
}
