//! The files that Spring would read beside the main one, and Tidegate does not.

use std::collections::BTreeSet;
use std::path::PathBuf;

use super::Report;

/// The names of those that exist and hold settings. `loaded` has the real paths of the files that were read.
pub fn unread(profiles: &[String], loaded: &[PathBuf], report: &Report) -> Vec<String> {
    let Some(own_stem) = report.path().file_stem().map(|stem| stem.to_string_lossy()) else {
        return Vec::new();
    };
    let mut kinds = vec![
        (&*own_stem, "properties"),
        ("application", "properties"),
        ("bootstrap", "properties"),
        ("bootstrap", "yml"),
        ("bootstrap", "yaml"),
    ];
    if own_stem == "application" {
        for stem in ["application", "config/application"] {
            kinds.extend(["properties", "yml", "yaml"].map(|extension| (stem, extension)));
        }
    }
    let mut names = BTreeSet::new();
    for (stem, extension) in kinds {
        names.insert(format!("{stem}.{extension}"));
        names.extend(
            profiles
                .iter()
                .map(|profile| format!("{stem}-{profile}.{extension}")),
        );
    }
    let is_unread = |name: &String| {
        let path = report.path().with_file_name(name);
        let is_loaded = loaded.contains(&report.files.real_path(&path));
        // Read through the report, so that one that appears later is noticed.
        !is_loaded
            && report
                .files
                .read(&path)
                .map_or_else(|error| !is_absent(&error), |bytes| has_settings(&bytes))
    };
    names.into_iter().filter(is_unread).collect()
}

fn is_absent(error: &std::io::Error) -> bool {
    matches!(
        error.kind(),
        std::io::ErrorKind::NotFound | std::io::ErrorKind::NotADirectory
    )
}

fn has_settings(bytes: &[u8]) -> bool {
    String::from_utf8_lossy(bytes)
        .lines()
        .map(str::trim)
        .any(|line| !line.is_empty() && !line.starts_with(['#', '!']))
}
