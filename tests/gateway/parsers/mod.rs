//! Seeded property tests of the parsers and the route index.

mod feed;

use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};

use crate::import::workbook;

/// Where, how many bytes go, and what comes in their place.
type Edit = (Index, usize, Vec<u8>);
/// The start and end of a path, a host, and a method.
type Predicates<'a> = (Option<(String, &'a str)>, Option<String>, &'a str);

pub fn seeded(cases: u32) -> TestRunner {
    let config = Config {
        cases,
        failure_persistence: None,
        ..Config::default()
    };
    TestRunner::new_with_rng(config, TestRng::deterministic_rng(RngAlgorithm::ChaCha))
}

#[test]
fn no_edit_of_a_sound_input_breaks_a_parser() {
    for parser in feed::parsers() {
        let piece = prop_oneof![4 => select(&b"{}()[]*?$%\\/.,;:=|&'\"\n -+09e"[..]).prop_map(|byte| vec![byte]), 1 => any::<char>().prop_map(|c| c.to_string().into_bytes()), 1 => any::<Vec<u8>>()];
        let edited = (
            select(parser.seeds),
            prop::collection::vec((any::<Index>(), 0..3_usize, piece), 0..4),
        );
        let feed = |(seed, edits): (&str, Vec<Edit>)| {
            let mut input = seed.as_bytes().to_vec();
            for (at, removed, piece) in edits {
                let at = at.index(input.len() + 1);
                input.splice(at..input.len().min(at + removed), piece);
            }
            (parser.feed)(&input);
            Ok(())
        };
        let result = seeded(200).run(&edited, feed);
        assert!(result.is_ok(), "{}: {result:?}", parser.name);
    }
}

#[test]
fn the_index_finds_the_route_that_a_plain_scan_finds() {
    let joined = |pieces: &'static [&str], with: &'static str| {
        prop::collection::vec(select(pieces), 0..4).prop_map(move |pieces| pieces.join(with))
    };
    let path = (
        joined(
            &[
                "a", "b", "%61", "é", "*", "a*", "?", "{x}", "{y:[ab]}", "{z:a+}",
            ],
            "/",
        ),
        select(&["", "/", "/**", "/{*rest}", ", false"][..]),
    );
    let host = joined(&["a", "b", "*", "**", "{h}", "A", "example"], ".")
        .prop_map(|start| format!("'Host={start}.com'").replace("=.", "="));
    let predicates = (
        prop::option::weighted(0.8, path),
        prop::option::weighted(0.4, host),
        select(&["Method=GET", "Method=GET", "Method=PUT", ""][..]),
    );
    let target = (
        joined(&["a", "b", "aa", "%61", "%C3%A9", "a;p=1", "c"], "/"),
        select(&["", "/"][..]),
    );
    let compared = std::cell::Cell::new(0);
    let cases = (
        prop::collection::vec(predicates, 1..12),
        prop::collection::vec(target, 20),
    );
    let result = seeded(400).run(&cases, |(routes, targets)| {
        let route = |(number, (path, host, method)): (usize, Predicates)| {
            let path = path.map(|(start, end)| format!("'Path=/{start}{end}'").replace("//", "/"));
            let all: Vec<_> = path
                .into_iter()
                .chain(host)
                .chain([method.to_owned()])
                .filter(|text| !text.is_empty())
                .collect();
            format!(
                "- {{id: r{number}, uri: 'no://op', predicates: [{}]}}\n",
                all.join(", ")
            )
        };
        let sound = routes
            .into_iter()
            .enumerate()
            .map(route)
            .filter(|route| feed::compile(format!("routes:\n{route}")).is_some());
        let Some(table) = feed::compile(format!("routes:\n{}", sound.collect::<String>())) else {
            return Ok(());
        };
        for mut request in targets
            .into_iter()
            .filter_map(|(start, end)| feed::request("/", format!("{start}{end}").as_bytes()))
        {
            let scanned = table
                .routes
                .iter()
                .find(|route| route.matches(&request, &mut Vec::new()) == Ok(true))
                .map(|route| &route.description.route_id);
            prop_assert_eq!(
                table
                    .find(&mut request)
                    .ok()
                    .map(|route| &route.description.route_id),
                scanned,
                "{}",
                request.path()
            );
            compared.set(compared.get() + usize::from(scanned.is_some()));
        }
        Ok(())
    });
    result.unwrap();
    assert!(compared.get() > 2000);
}
