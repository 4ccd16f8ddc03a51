//! `tidegate script test`

use super::*;

fn run_test(test: &str) -> Output {
    let source = script(
        "request:set_header('X-User', redis.call('GET', 'session:a'))
        log.info('asked')
        return chain()",
    );
    let file = format!("script: own.lua\ntests:\n- {{name: one, {test}}}");
    run_with_files(
        &[("own.lua", &source), ("own.yaml", &file)],
        &["script", "test", "own.yaml"],
    )
}

const SESSION: &str = "redis: [{command: [GET, 'session:a'], reply: ann}]";

#[test]
fn each_expectation_that_is_not_met_fails_the_test_and_is_named() {
    for (expectation, mismatch) in [
        ("status: 401", "the response's status is `200`, not `401`"),
        (
            "status: 200, reason: forbidden",
            "reason is absent, not `forbidden`",
        ),
        ("status: 200, json: {a: 1}", "the response's JSON is ``"),
        ("status: 200, upstream: false", "the upstream was called"),
        (
            "status: 200, upstream: {headers: {X-User: null}}",
            "header X-User is `ann`, not absent",
        ),
        (
            "status: 200, principal: ann",
            "principal is absent, not `ann`",
        ),
        (
            "status: 200, log: refused",
            "the log does not say `refused`",
        ),
    ] {
        assert_says(
            &run_test(&format!("{SESSION}, expect: {{{expectation}}}")),
            1,
            mismatch,
        );
    }
}

#[test]
fn a_call_that_is_not_listed_fails_the_test() {
    assert_says(
        &run_test("expect: {status: 500}"),
        1,
        "Redis was asked `GET session:a`",
    );
}

#[test]
fn a_listed_call_that_is_not_made_fails_the_test() {
    let test = format!("{SESSION}, http: [{{url: 'lb://a/'}}], expect: {{status: 200}}");
    assert_says(&run_test(&test), 1, "lb://a/ was not called");
}

#[test]
fn a_misspelt_key_is_an_error() {
    let test = format!("{SESSION}, expect: {{status: 200, upstream: {{header: {{}}}}}}");
    assert_says(&run_test(&test), 2, "unknown field `header`");
}

#[test]
fn the_manuals_script_passes_the_manuals_test() {
    let manual = include_str!("../../../docs/scripts.md");
    let block = |start: &str| {
        manual
            .split(start)
            .nth(1)
            .unwrap()
            .split("```")
            .next()
            .unwrap()
    };
    let files = [
        ("auth.lua", block("-- scripts/auth.lua\n")),
        ("auth.test.yaml", block("# scripts/auth.test.yaml\n")),
    ];
    assert_says(
        &run_with_files(&files, &["script", "test", "auth.test.yaml"]),
        0,
        "2 passed",
    );
}
