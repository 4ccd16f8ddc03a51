//! The parts of a Spring file that are ours, and what to say about the rest.

use super::names::canonical_name;
use super::{Document, Node, Report, Section, same_name, shown_name, ssl_bundle};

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
const AUTH_FILTERS: &str = "protect the routes with Jwt, ApiKey, BasicAuth or ForwardAuth";

/// `spring.cloud.gateway`, with its `mvc`, `server.webmvc` and `server.webflux` laid over it.
pub fn gateway_section<'a>(root: &Section<'a>) -> Section<'a> {
    let gateway = plain_section(root).owned();
    let server = gateway.section("server");
    let mut merged = server
        .section("webflux")
        .over(server.section("webmvc"))
        .over(gateway.section("mvc"))
        .over(gateway);
    merged.forget("server");
    merged.forget("mvc");
    ssl_bundle::add_client_bundle(&mut merged, root);
    merged
}

fn plain_section<'a>(root: &Section<'a>) -> Section<'a> {
    root.section("spring")
        .lenient()
        .section("cloud")
        .section("gateway")
}

/// Whether the routes are written for the servlet variant, whose filters take other arguments.
pub(super) fn is_mvc(root: &Section) -> bool {
    let gateway = plain_section(root);
    gateway.has("mvc") || gateway.section("server").has("webmvc")
}

/// What all paths start with, with no `/` at its end. Each variant of the gateway has its own key, and ignores the other.
pub fn base_path(root: &Section) -> Option<String> {
    let key = if is_mvc(root) {
        "server.servlet.context-path"
    } else {
        "spring.webflux.base-path"
    };
    let path: String = root.convert(key, root.borrow_value(key)?)?;
    let path = path.trim().trim_matches('/');
    (!path.is_empty()).then(|| format!("/{path}"))
}

/// Where Spring Boot says that requests carry their API version.
pub fn api_version_section<'a>(root: &Section<'a>) -> Section<'a> {
    let variant = if is_mvc(root) { "mvc" } else { "webflux" };
    for key in ["use", "default", "required"] {
        root.report()
            .mark_referenced(&format!("spring.{variant}.apiversion.{key}"));
    }
    let spring = root.section("spring").lenient();
    spring.section(variant).section("apiversion")
}

/// Accounts for every key that has not been read. Call it last. `in_use` names what was read under `spring.cloud`.
pub fn check_foreign_sections(
    document: &Document,
    root: &Section,
    gateway: &Section,
    in_use: &[&str],
    is_all_guarded: bool,
) {
    let report = root.report();
    let acknowledged: Vec<String> = root.or("acknowledge", Vec::new());
    let is_acknowledged = |name: &str| acknowledged.iter().any(|known| same_name(known, name));
    let refuse = |name: &str, line: u32, why: &str, remedy: &str| {
        if !is_acknowledged(name) {
            report.error(line, format!("`{name}` {why}")).hint(format!(
                "{remedy}; then remove it, or add `acknowledge: [{name}]`"
            ));
        }
    };
    for (line, scheme) in &document.unread_imports {
        let why = format!("brings in settings that are not read ({scheme})");
        refuse(
            "spring.config.import",
            *line,
            &why,
            "copy its routes and settings into a YAML file",
        );
    }
    for name in &document.unread_files {
        let why = "stands beside this file and is not read";
        refuse(name, 0, why, "copy its settings into this file");
    }
    if !gateway.or("enabled", true) {
        gateway
            .error(
                "enabled",
                "the gateway is turned off, so its routes must not be served",
            )
            .hint("remove this key");
    }
    let mut unused = Vec::new();
    let ours = gateway.asked();
    for (key, line) in gateway.unasked() {
        let name = format!("spring.cloud.gateway.{}", shown_name(key));
        match () {
            () if TUNING.iter().any(|known| same_name(known, key)) => unused.push((name, line)),
            () if is_misspelling(key, &ours) => gateway.reject(key, line),
            () => refuse(
                &name,
                line,
                "is not supported",
                "see whether your routes depend on it",
            ),
        }
    }
    let spring = root.section("spring").lenient();
    let is_from_server = |key: &str| {
        let mut remote = report.files.remote.iter();
        remote.any(|remote| remote.uses_section(key))
    };
    if ["nacos", "consul", "config"]
        .into_iter()
        .any(is_from_server)
    {
        // Its name picks the documents.
        spring.section("application");
    }
    let springs = spring
        .unasked()
        .into_iter()
        .filter(|(key, _)| !OURS.iter().any(|ours| same_name(ours, key)));
    unused.extend(springs.map(|(key, line)| (format!("spring.{}", shown_name(key)), line)));
    let is_used = |key: &str| {
        ["gateway", "discovery", "sentinel"]
            .iter()
            .chain(in_use)
            .any(|used| same_name(used, key))
            || is_from_server(key)
    };
    let cloud = spring
        .section("cloud")
        .unasked()
        .into_iter()
        .filter(|(key, _)| !is_used(key));
    unused.extend(cloud.map(|(key, line)| (format!("spring.cloud.{}", shown_name(key)), line)));
    // Its endpoints are always on, on the admin port.
    root.section("management").lenient();
    // The loader has read it.
    root.optional::<Vec<String>>("include");
    let ours = root.asked();
    let mut foreign = vec!["spring"];
    // `x-` sections hold anchors, as in Compose files.
    for (key, line) in root
        .unasked()
        .into_iter()
        .filter(|(key, _)| !key.starts_with("x-") && !is_acknowledged(key))
    {
        if is_misspelling(key, &ours) && !is_security(key) {
            root.reject(key, line);
        } else {
            foreign.push(key);
            unused.push((shown_name(key), line));
        }
    }
    // With the wrong indent, a list that guards routes lands in a section that is not read.
    let is_misplaced = |(name, _): &mut (String, u32)| {
        let key = name.rsplit('.').next().unwrap_or_default();
        ["filters", "default-filters", "routes"]
            .iter()
            .any(|list| same_name(list, key))
    };
    for (name, line) in unused.extract_if(.., is_misplaced) {
        refuse(
            &name,
            line,
            "is not read here",
            "move it to its route, to the top level or under `spring.cloud.gateway`",
        );
    }
    let mut guards = Vec::new();
    document
        .nodes()
        .iter()
        .for_each(|node| find_security(node, "", &mut guards));
    for (name, line, path) in guards {
        let is_taken_over =
            is_all_guarded && path.starts_with("spring.security.oauth2.resourceserver.jwt");
        if foreign.contains(&name.split('.').next().unwrap_or_default()) && !is_taken_over {
            refuse(
                &name,
                line,
                "protects routes in Java and would be lost",
                AUTH_FILTERS,
            );
            unused.retain(|(unused, _)| *unused != name);
        }
    }
    let unused = without_referenced(unused, document, report);
    if let Some(line) = unused.iter().map(|(_, line)| *line).min() {
        let names: std::collections::BTreeSet<_> =
            unused.iter().map(|(name, _)| format!("`{name}`")).collect();
        report.warning(
            line,
            format!("not used by Tidegate: {}", Vec::from_iter(names).join(", ")),
        );
    }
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
            found[first..]
                .iter_mut()
                .for_each(|(_, line, _)| *line = entry.line);
        }
    }
}
