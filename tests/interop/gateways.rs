//! The same file and the same requests for both gateways.

use std::collections::BTreeMap;

use crate::generator;
use crate::java::Java;
use crate::oracle::bench::Bench;
use crate::oracle::corpus::{Case, Suite};
use crate::oracle::message::Outcome;
use crate::oracle::record::{self, Comparison};
use crate::oracle::rules::{self, Exchange, RULES};
use crate::oracle::{SUITES, in_repository};
use crate::support::{Gateway, free_port};

const MIN_GENERATED_COMPARISONS: usize = 20_000;
const DIFFERENCES_SHOWN: usize = 5;

/// Starts Spring with the whole suite, and stops it again.
fn ask_spring(bench: &Bench, suite: &Suite) -> Vec<Vec<Outcome>> {
    let cases: Vec<&Case> = suite.cases.iter().collect();
    let directory = tempfile::tempdir().unwrap();
    let file = directory.path().join("gateway.yaml");
    std::fs::write(&file, Gateway::file(&bench.file(suite, &cases))).unwrap();
    let port = free_port();
    let location = format!("--spring.config.location={}", file.display());
    let _spring = Java::start("spring/gateway.jar", port, &[&location]);
    bench.play(&cases, port)
}

fn setting(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

#[test]
fn the_record_of_the_written_corpus_is_current() {
    let mut comparisons = Vec::new();
    for suite in SUITES.map(Suite::written) {
        let bench = Bench::start();
        let spring = ask_spring(&bench, &suite);
        let comparison = Comparison::run(&bench, &suite, &spring);
        if setting("RECORD").is_some() {
            std::fs::write(record::path(&suite), &comparison.record).unwrap();
        }
        println!("{}: {} written requests", suite.name, spring.concat().len());
        comparisons.push((suite, comparison));
    }
    for (suite, comparison) in comparisons {
        comparison.assert_as_recorded(&suite);
    }
}

#[test]
fn generated_requests_differ_only_by_the_rules() {
    let seed = setting("SEED").map_or(1, |seed| seed.parse().unwrap());
    let mut tally = Tally::default();
    for suite in generator::suites(seed) {
        let bench = Bench::start();
        let spring = ask_spring(&bench, &suite);
        let cases = suite.served();
        let gateway = Gateway::start(&bench.file(&suite, &cases));
        let tidegate = bench.play(&cases, gateway.port);
        for (index, case) in cases.iter().enumerate() {
            tally.compare(&suite, case, &spring[index], &tidegate[index]);
        }
    }
    println!(
        "seed {seed}: {} comparisons, of which {} reached the backend; rules used: {:?}",
        tally.comparisons, tally.proxied, tally.rules_used
    );

    let report = in_repository("target/interop-differences.txt");
    std::fs::write(&report, tally.differences.join("\n\n")).unwrap();
    let shown = tally.differences.len().min(DIFFERENCES_SHOWN);
    assert!(
        tally.differences.is_empty(),
        "{} differences from Spring (-) that are not in the table. {} has them all.\n\n{}",
        tally.differences.len(),
        report.display(),
        tally.differences[..shown].join("\n\n")
    );
    assert!(tally.comparisons >= MIN_GENERATED_COMPARISONS);
    assert!(
        tally.proxied * 2 > tally.comparisons,
        "most requests should match a route"
    );
    for (row, _) in RULES {
        assert!(tally.rules_used.contains_key(row), "{row} no longer shows");
    }
}

#[derive(Default)]
struct Tally {
    comparisons: usize,
    proxied: usize,
    rules_used: BTreeMap<&'static str, usize>,
    differences: Vec<String>,
}

impl Tally {
    fn compare(&mut self, suite: &Suite, case: &Case, spring: &[Outcome], tidegate: &[Outcome]) {
        for (index, request) in case.requests.iter().enumerate() {
            self.comparisons += 1;
            self.proxied += usize::from(!spring[index].calls.is_empty());
            let mut exchange =
                Exchange::new(suite, case, request, &spring[index], &tidegate[index]);
            for row in rules::apply(&mut exchange) {
                *self.rules_used.entry(row).or_default() += 1;
            }
            let diff = exchange.diff();
            if !diff.is_empty() {
                self.differences.push(format!(
                    "{} {}\nsend {}\nanswers {:?}\n{}",
                    suite.name,
                    serde_json::to_string(&case.routes).unwrap(),
                    request.message,
                    request.answers,
                    diff.join("\n")
                ));
            }
        }
    }
}
