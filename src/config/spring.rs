//! The parts of a Spring file that are ours.

use std::time::Duration;

use super::section::Section;
use super::ssl_bundle;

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

/// After how long an idle session ends. Here a bare number counts seconds.
pub fn session_timeout(root: &Section) -> Option<Duration> {
    let own = if is_mvc(root) {
        "server.servlet.session.timeout"
    } else {
        "server.reactive.session.timeout"
    };
    let (key, node) = ["spring.session.timeout", own]
        .into_iter()
        .find_map(|key| Some((key, root.borrow_value(key)?)))?;
    let seconds = node.text().and_then(|text| text.value.trim().parse().ok());
    seconds
        .map(Duration::from_secs)
        .or_else(|| root.convert(key, node))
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
