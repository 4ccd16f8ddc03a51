//! The reference page and the JSON Schema. Both tell what the readers of a file ask for and what each filter does to a
//! sample request, so neither can drift.

mod demo;
mod page;
mod schema;

use serde_json::json;

use crate::config::{Report, Shortcut, Survey};
use crate::route::{Catalog, load};

pub use page::reference;
pub use schema::json_schema;

/// What the catalog's examples need around them.
const SAMPLE_VALUES: &str = "spring.cloud.gateway.version.header-name: X-Version\nANN_KEY: sample\nANN_PASSWORD: sample\nCLIENT_SECRET: sample";
/// The examples of filters may use `{id}`.
const FILTER_PLACE: &str = "predicates: ['Path=/{id}/**'], filters";

/// A predicate or a filter, with the arguments that it asked for when its example was built.
struct Entry<'a> {
    name: &'a str,
    shortcut: Shortcut,
    summary: &'a str,
    example: &'a str,
    survey: Survey,
    /// For a filter: a request and its response, before and after.
    demo: Option<String>,
}

fn survey(file: String, catalog: &Catalog) -> anyhow::Result<Survey> {
    Ok(load(Report::surveying(), Ok(file.into()), &[], catalog, None)?.survey)
}

/// `place` is the route up to the list that takes the example.
fn file_with(place: &str, example: &str) -> String {
    let item = if is_shortcut(example) {
        json!(example).to_string()
    } else {
        example.to_owned()
    };
    format!("{SAMPLE_VALUES}\nroutes: [{{id: orders, uri: 'http://orders', {place}: [{item}]}}]")
}

fn is_shortcut(example: &str) -> bool {
    !example.starts_with('{')
}

fn predicates(catalog: &Catalog) -> anyhow::Result<Vec<Entry<'_>>> {
    let mut entries = Vec::new();
    for factory in &catalog.predicates {
        entries.push(Entry {
            name: factory.name,
            shortcut: factory.shortcut,
            summary: factory.summary,
            example: factory.example,
            survey: survey(file_with("predicates", factory.example), catalog)?,
            demo: None,
        });
    }
    Ok(entries)
}

fn filters(catalog: &Catalog) -> anyhow::Result<Vec<Entry<'_>>> {
    let mut samples = demo::samples()?;
    let mut entries = Vec::new();
    for filter in &catalog.filters {
        let sample = samples.remove(&*filter.name).unwrap_or_default();
        entries.push(Entry {
            name: &filter.name,
            shortcut: filter.shortcut,
            summary: filter.summary,
            example: filter.example,
            survey: survey(file_with(FILTER_PLACE, filter.example), catalog)?,
            demo: Some(sample.run(filter.example, catalog)?),
        });
    }
    Ok(entries)
}
