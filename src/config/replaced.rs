//! A later list takes the place of an earlier one, as in Spring. This says what routes and default filters that drops.

use super::{Call, Document, Node, RouteSpec, Section, same_name};

/// Names the routes that were replaced. An import that drops top-level routes is an error, since it was meant to add.
pub fn check_routes(document: &Document, section: &Section, is_top_level: bool, kept: &[RouteSpec]) {
    let report = section.report();
    let line = section.line_of("routes");
    let kept: ahash::AHashSet<_> = kept.iter().map(|spec| spec.id.as_str()).collect();
    for list in section.replaced("routes") {
        let is_by_import = !document.have_one_origin(list.line, line);
        let ids = list.items().iter().map(|route| RouteSpec::id_of(route, report));
        let dropped: Vec<_> =
            ids.filter(|id| is_by_import || !kept.contains(id.as_str())).map(|id| format!("`{id}`")).collect();
        if dropped.is_empty() {
            continue;
        }
        let message =
            format!("these `routes` replace those on {}: {}", report.place(list.line, line), dropped.join(", "));
        let mut problem =
            if is_by_import && is_top_level { report.error(line, message) } else { report.warning(line, message) };
        problem.hint("to serve both lists, move one to a file that `include: [FILE]` names, under top-level `routes`");
    }
}

/// The default filters that were replaced, and whose like is not among those that run. Each comes with the line of
/// the list that took its place.
pub fn lost_filters(section: &Section, kept: &[&Call]) -> Vec<(Call, u32)> {
    let quiet = section.report().quiet_copy();
    let read = |list: &Node| Call::read_list(Some(list), &quiet);
    let replaced = section.replaced("default-filters").into_iter().flat_map(read);
    let lost = replaced.filter(|call| !kept.iter().any(|other| same_name(&other.name, &call.name)));
    lost.map(|call| (call, section.line_of("default-filters"))).collect()
}
