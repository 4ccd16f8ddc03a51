//! Every YAML example of the old manual loads in the new build.

use std::path::Path;

use crate::common::Report;
use crate::support::run;

/// A whole file for each example of a page.
fn files(page: &str) -> Vec<String> {
    let mut files: Vec<String> = Vec::new();
    for block in page.split("```yaml").skip(1) {
        let (mark, rest) = block.split_once('\n').unwrap();
        let example = rest.split("```").next().unwrap();
        let file = if mark == " partial" {
            // It changes the example before it. A later document is laid over the earlier ones.
            let whole = files.last().unwrap();
            format!("{whole}---\n{example}")
        } else if example.starts_with("- ") {
            let filters = example.replace('\n', "\n  ");
            format!(
                "routes:\n- uri: no://op\n  predicates: ['Path=/{{id}}']\n  filters:\n  {filters}"
            )
        } else if example.contains("routes:") || example.contains("locator:") {
            example.to_owned()
        } else {
            format!("routes: []\n{example}")
        };
        files.push(file);
    }
    files
}

pub fn check(report: &mut Report, source: &Path) {
    let read = |path| std::fs::read_to_string(path).unwrap();
    let pages = glob::glob(source.join("docs/*.md").to_str().unwrap()).unwrap();
    let pages = pages.map(Result::unwrap).chain([source.join("README.md")]);
    let mut examples: Vec<_> = pages.flat_map(|page| files(&read(page))).collect();
    examples.push(read(source.join("gateway.yaml")));

    let directory = tempfile::tempdir().unwrap();
    let failure = |example: &String| {
        std::fs::write(directory.path().join("gateway.yaml"), example).unwrap();
        let output = run(directory.path(), &["check"]);
        (output.code != 0).then(|| format!("{example}\n{}", output.text))
    };
    let failures: Vec<_> = examples.iter().filter_map(failure).collect();
    report.check_none(
        &failures,
        format!("all {} examples of the old manual load", examples.len()),
    );
}
