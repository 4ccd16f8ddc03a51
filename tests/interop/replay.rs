//! Tidegate against Spring's recorded outcomes. This needs no Java; `make interop` keeps the record true.

#![allow(clippy::unwrap_used)]

mod oracle;
#[allow(dead_code, unused_imports, unused_macros)]
#[path = "../gateway/support/mod.rs"]
mod support;

use std::collections::BTreeSet;

use oracle::bench::Bench;
use oracle::corpus::Suite;
use oracle::record::{self, Comparison};
use oracle::rules::RULES;
use oracle::{SUITES, in_repository};

#[test]
fn the_written_corpus_differs_from_spring_only_as_recorded() {
    for suite in SUITES.map(Suite::written) {
        let spring = record::read(&suite);
        Comparison::run(&Bench::start(), &suite, &spring).assert_as_recorded(&suite);
    }
}

#[test]
fn the_manual_has_exactly_the_differences_that_the_tests_allow() {
    let manual = std::fs::read_to_string(in_repository("docs/spring-differences.md")).unwrap();
    let (compared, _) = manual.split_once("## In operation").unwrap();
    let in_manual: BTreeSet<_> = compared
        .lines()
        .filter_map(|line| line.strip_prefix("| `")?.split_once("` |"))
        .map(|(row, _)| row.to_owned())
        .collect();

    let mut allowed: BTreeSet<_> = RULES.iter().map(|(row, _)| (*row).to_owned()).collect();
    for case in SUITES
        .into_iter()
        .flat_map(|name| Suite::written(name).cases)
    {
        allowed.extend(case.refused.map(|refusal| refusal.row));
        allowed.extend(
            case.requests
                .into_iter()
                .flat_map(|request| request.differs),
        );
    }

    let on_one_side: Vec<_> = in_manual.symmetric_difference(&allowed).collect();
    assert!(on_one_side.is_empty(), "{on_one_side:?}");
}
