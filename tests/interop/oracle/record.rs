//! `record/NAME.txt`: what Spring did with each written request, and the lines in which Tidegate differs.
//!
//! ```text
//! case refused-connection
//! route {"uri":"http://CLOSED"}
//!
//! send GET /
//! client 500 | content-type: application/json | | {...}
//! differs upstream-failure
//! - response: 500
//! + response: 502
//! ```
//!
//! The record repeats the settings, routes and requests, so it is stale as soon as the corpus changes.

use std::path::PathBuf;

use super::bench::Bench;
use super::corpus::{Case, Request, Suite};
use super::in_repository;
use super::message::Outcome;
use super::rules::{self, Exchange};
use crate::support::{Gateway, run};

const HOW_TO_RECORD: &str = "if the change is meant, run `make interop RECORD=1`";

pub fn path(suite: &Suite) -> PathBuf {
    in_repository(&format!("tests/interop/record/{}.txt", suite.name))
}

/// Spring's outcomes, case by case.
pub fn read(suite: &Suite) -> Vec<Vec<Outcome>> {
    let text = std::fs::read_to_string(path(suite)).unwrap();
    let mut blocks = text
        .split("\n\n")
        .filter(|block| block.starts_with("send "));
    let mut next = || {
        let block = blocks.next();
        Outcome::parse(block.unwrap_or_else(|| panic!("the record is stale: {HOW_TO_RECORD}")))
    };
    let cases = suite.cases.iter();
    cases
        .map(|case| case.requests.iter().map(|_| next()).collect())
        .collect()
}

/// How Tidegate compares with Spring on a written suite.
#[derive(Default)]
pub struct Comparison {
    /// What the record should be.
    pub record: String,
    /// Differences that name no row, and rows that are named where nothing differs.
    pub faults: Vec<String>,
}

impl Comparison {
    /// Plays the suite to Tidegate.
    pub fn run(bench: &Bench, suite: &Suite, spring: &[Vec<Outcome>]) -> Self {
        let served = suite.served();
        let gateway = Gateway::start(&bench.file(suite, &served));
        let mut tidegate = bench.play(&served, gateway.port).into_iter();

        let mut comparison = Self::default();
        for line in suite.settings.lines() {
            comparison.write(&format!("setting {line}"));
        }
        for (case, spring) in suite.cases.iter().zip(spring) {
            comparison.write(&format!("\ncase {}", case.name));
            for route in &case.routes {
                comparison.write(&format!("route {route}"));
            }
            let ours = match &case.refused {
                Some(refusal) => {
                    comparison.write(&format!("refused {}", refusal.row));
                    comparison.expect_error(&bench.file(suite, &[case]), &refusal.error);
                    Vec::new()
                }
                None => tidegate.next().unwrap(),
            };
            for (index, request) in case.requests.iter().enumerate() {
                comparison.write(&format!("\nsend {}", request.message));
                for answer in &request.answers {
                    comparison.write(&format!("answer {answer}"));
                }
                comparison.record += &spring[index].to_string();
                if let Some(ours) = ours.get(index) {
                    let mut exchange = Exchange::new(suite, case, request, &spring[index], ours);
                    rules::apply(&mut exchange);
                    comparison.judge(case, request, &exchange.diff());
                }
            }
        }
        comparison
    }

    fn write(&mut self, line: &str) {
        self.record += line;
        self.record.push('\n');
    }

    fn expect_error(&mut self, file: &str, error: &str) {
        let directory = tempfile::tempdir().unwrap();
        std::fs::write(directory.path().join("gateway.yaml"), file).unwrap();
        let output = run(directory.path(), &["check"]);
        if output.code == 0 || !output.text.contains(error) {
            let fault = format!("`check` should fail with `{error}`:\n{}", output.text);
            self.faults.push(fault);
        }
    }

    fn judge(&mut self, case: &Case, request: &Request, diff: &[String]) {
        let place = format!("{}: {}", case.name, request.message);
        let rows = request.differs.join(", ");
        let lines = diff.join("\n");
        match (diff.is_empty(), rows.is_empty()) {
            (true, true) => {}
            (true, false) => self
                .faults
                .push(format!("{place}\nnames {rows}, but does not differ")),
            (false, true) => self.faults.push(format!("{place}\n{lines}")),
            (false, false) => self.write(&format!("differs {rows}\n{lines}")),
        }
    }

    #[track_caller]
    pub fn assert_as_recorded(&self, suite: &Suite) {
        assert!(
            self.faults.is_empty(),
            "{} differences from Spring (-) that are not in the table:\n\n{}",
            self.faults.len(),
            self.faults.join("\n\n")
        );
        let path = path(suite);
        let recorded = std::fs::read_to_string(&path).unwrap();
        for (then, now) in recorded.split("\n\n").zip(self.record.split("\n\n")) {
            assert!(
                then == now,
                "{} has\n\n{then}\n\nbut now it is\n\n{now}\n\n{HOW_TO_RECORD}",
                path.display()
            );
        }
        assert!(
            recorded == self.record,
            "the record is stale: {HOW_TO_RECORD}"
        );
    }
}
