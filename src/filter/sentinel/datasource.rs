//! `spring.cloud.sentinel.datasource.NAME.{file,nacos}`: where the rules are.

use crate::config::{Node, RemoteContent, Section, parse_other, same_name};
use crate::upstream::registry_api::non_blank;

const MAX_ITEMS: usize = 10_000;

#[derive(Clone, Copy)]
pub enum RuleKind {
    Flow,
    ApiGroup,
}

/// The rules and groups of every data source. One that cannot be applied is an error until it is acknowledged.
pub fn items(sentinel: &Section, root: &Section, acknowledged: &[String]) -> Vec<(RuleKind, Node)> {
    let mut items = Vec::new();
    let all = sentinel.section("datasource");
    for (name, datasource) in all.subsections() {
        let path = format!("spring.cloud.sentinel.datasource.{name}");
        if acknowledged.iter().any(|known| same_name(known, &path)) {
            continue;
        }
        for (store, source) in datasource.subsections() {
            match rule_kind(store, &source) {
                Ok(kind) => {
                    let listed = read_list(store, &source, root);
                    items.extend(listed.into_iter().map(|item| (kind, item)));
                }
                Err((why, remedy)) => {
                    let hint = format!("{remedy}; then remove it, or add `acknowledge: [{path}]`");
                    let message = format!("`{path}` would be lost: {why}");
                    root.report().error(all.line_of(name), message).hint(hint);
                }
            }
        }
    }
    if items.len() > MAX_ITEMS {
        sentinel.error("datasource", format!("there may be {MAX_ITEMS} rules"));
        items.clear();
    }
    items
}

/// The error says why the rules cannot be applied, and what to do.
fn rule_kind(store: &str, source: &Section) -> Result<RuleKind, (String, &'static str)> {
    if !same_name(store, "file") && !same_name(store, "nacos") {
        let why = format!("rules are not read from `{store}`");
        return Err((why, "move them to a file or to Nacos"));
    }
    let data_type = non_blank(source, "data-type");
    if data_type.is_some_and(|name| !same_name(&name, "json")) {
        return Err(("only JSON is read".to_owned(), "write the rules as JSON"));
    }
    let Some(rule_type) = non_blank(source, "rule-type") else {
        let remedy = "add `rule-type: gw-flow` or `rule-type: gw-api-group`";
        return Err(("it has no `rule-type`".to_owned(), remedy));
    };
    let remedy = match rule_type.to_lowercase().replace('_', "-").as_str() {
        "gw-flow" => return Ok(RuleKind::Flow),
        "gw-api-group" => return Ok(RuleKind::ApiGroup),
        "degrade" => "put a CircuitBreaker on the routes",
        "system" => "put an AdaptiveLimit on the routes",
        "authority" => "put an IpFilter or an authentication filter on the routes",
        _ => "write them as `gw-flow` rules, or put limiters on the routes",
    };
    Err((format!("`{rule_type}` rules are not applied"), remedy))
}

fn read_list(store: &str, source: &Section, root: &Section) -> Vec<Node> {
    let report = root.report();
    let document = if same_name(store, "file") {
        read_file(source)
    } else {
        read_nacos(source, root)
    };
    let Some((name, bytes)) = document else {
        return Vec::new();
    };
    let nodes = parse_other(&name, &bytes, report);
    let mut items = Vec::new();
    for node in &nodes {
        if node.text().is_some() || node.entries().is_some() {
            report.error(node.line, "Sentinel's rules must be a JSON array");
        } else {
            items.extend_from_slice(node.items());
        }
    }
    items
}

fn read_file(source: &Section) -> Option<(String, Vec<u8>)> {
    let location: String = source.required("file")?;
    // Sentinel's own examples write `classpath: rules.json`.
    let location = location.trim().replace("classpath: ", "classpath:");
    let bytes = source.read_file("file", &location)?;
    let name = source.report().locate(&location).display().to_string();
    if bytes.trim_ascii().is_empty() {
        source
            .error("file", format!("{name} is empty"))
            .hint("write `[]` for no rules");
    }
    Some((name, bytes))
}

fn read_nacos(source: &Section, root: &Section) -> Option<(String, Vec<u8>)> {
    let remote = root.report().files.remote.as_ref()?;
    let document = remote.nacos_rules(source, root)?;
    match document.content {
        RemoteContent::Routes(bytes) | RemoteContent::Yaml(bytes) => {
            Some((document.name, bytes.into()))
        }
        RemoteContent::Properties(_) | RemoteContent::Flat(_) => None,
    }
}
