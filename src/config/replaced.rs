//! A later list takes the place of an earlier one, as in Spring. This finds the routes and default filters that it drops.

use super::{Call, Document, Node, RouteSpec, Section, Timeouts};

/// Something that is written down and not used.
pub struct Replaced<T> {
    pub earlier: T,
    /// The line of the list that has taken the place of its own.
    pub line: u32,
}

/// Names the routes that were replaced. An import that drops top-level routes is an error, since it was meant to add.
pub fn routes(
    document: &Document,
    section: &Section,
    is_top_level: bool,
    kept: &[RouteSpec],
    timeouts: Timeouts,
) -> Vec<Replaced<RouteSpec>> {
    let report = section.report();
    let quiet = report.quiet_copy();
    let line = section.line_of("routes");
    let kept: ahash::AHashSet<_> = kept.iter().map(|spec| spec.id.as_str()).collect();
    let mut replaced = Vec::new();
    for list in section.replaced("routes") {
        let is_by_import = !document.have_one_origin(list.line, line);
        let specs: Vec<_> = list
            .items()
            .iter()
            .filter_map(|node| RouteSpec::read(node, timeouts, false, &quiet))
            .collect();
        let dropped = specs
            .iter()
            .filter(|spec| is_by_import || !kept.contains(spec.id.as_str()));
        let dropped: Vec<_> = dropped.map(|spec| format!("`{}`", spec.id)).collect();
        replaced.extend(specs.into_iter().map(|earlier| Replaced { earlier, line }));
        if dropped.is_empty() {
            continue;
        }
        let message = format!(
            "these `routes` replace those on {}: {}",
            report.place(list.line, line),
            dropped.join(", ")
        );
        let mut problem = if is_by_import && is_top_level {
            report.error(line, message)
        } else {
            report.warning(line, message)
        };
        problem.hint("to serve both lists, move one to a file that `include: [FILE]` names, under top-level `routes`");
    }
    replaced
}

pub fn default_filters(section: &Section) -> Vec<Replaced<Call>> {
    let quiet = section.report().quiet_copy();
    let line = section.line_of("default-filters");
    let read = |list: &Node| Call::read_list(Some(list), &quiet);
    section
        .replaced("default-filters")
        .into_iter()
        .flat_map(read)
        .map(|earlier| Replaced { earlier, line })
        .collect()
}
