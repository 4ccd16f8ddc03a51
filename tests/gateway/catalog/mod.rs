//! Spring's predicates and filters.

mod filters;
mod predicates;

use crate::support::*;

/// Answers with these header lines and this body.
pub fn answering(lines: &'static str, body: impl Into<String>) -> Backend {
    let body = body.into();
    Backend::new(move |_, connection| {
        connection.send(format!(
            "HTTP/1.1 200 OK\r\n{lines}Content-Length: {}\r\n\r\n{body}",
            body.len()
        ));
    })
}

#[test]
fn the_reference_page_is_the_generated_one() {
    assert!(
        run(&std::env::temp_dir(), &["reference"]).text
            == include_str!("../../../docs/reference.md"),
        "run `tidegate reference > docs/reference.md`"
    );
}
