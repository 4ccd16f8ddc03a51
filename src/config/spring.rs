//! The parts of a Spring file that are ours, and what to say about the rest.

use super::problem::closest;
use super::{Section, same_name};

/// Sections whose loss would leave routes unprotected.
const SECURITY_SECTIONS: [&str; 3] = ["security", "secure", "sa-token"];

/// `spring.cloud.gateway`, with `server.webflux` laid over it.
pub fn gateway_section<'a>(root: &Section<'a>) -> Section<'a> {
    let gateway = root.section("spring").lenient().section("cloud").section("gateway").owned();
    let webflux = gateway.section("server").section("webflux");
    let mut merged = webflux.over(gateway);
    merged.forget("server");
    merged
}

/// Accounts for every key that has not been read. Call it last.
pub fn check_foreign_sections(root: &Section, gateway: &Section) {
    let report = root.report();
    let acknowledged: Vec<String> = root.or("acknowledge", Vec::new());
    let is_acknowledged = |name: &str| acknowledged.iter().any(|known| same_name(known, name));
    let refuse = |name: &str, line: u32, why: &str| {
        if !is_acknowledged(name) {
            report
                .error(line, format!("`{name}` {why}"))
                .hint(format!("remove it, or accept its loss with `acknowledge: [{name}]`"));
        }
    };
    let spring = root.section("spring").lenient();
    if spring.has("security") {
        refuse("spring.security", spring.line_of("security"), "protects routes in Java and would be lost");
    }
    let config = spring.section("config");
    if config.node("import").is_some_and(|import| import.text().is_none_or(|text| !text.value.trim().is_empty())) {
        refuse("spring.config.import", config.line_of("import"), "brings in settings that are not read");
    }
    let ours = gateway.asked();
    let ours: Vec<_> = ours.iter().map(String::as_str).collect();
    for (key, line) in gateway.unasked() {
        match closest(key, &ours) {
            Some(_) => gateway.reject(key, line),
            None => refuse(&format!("spring.cloud.gateway.{key}"), line, "is not supported"),
        }
    }
    root.section("management").lenient();
    let ours = root.asked();
    let ours: Vec<_> = ours.iter().map(String::as_str).collect();
    // `x-` sections hold anchors, as in Compose files.
    for (key, line) in root.unasked().into_iter().filter(|(key, _)| !key.starts_with("x-") && !is_acknowledged(key)) {
        if SECURITY_SECTIONS.iter().any(|name| same_name(name, key)) {
            refuse(key, line, "protects routes in Java and would be lost");
        } else if closest(key, &ours).is_some() {
            root.reject(key, line);
        } else {
            report
                .warning(line, format!("`{key}` is not a Tidegate section and is not used"))
                .hint("start its name with `x-` if it only holds anchors");
        }
    }
}
