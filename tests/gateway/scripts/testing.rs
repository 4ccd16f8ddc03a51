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

/// The rest of the manual's code block that starts with this line.
fn in_manual(first_line: &str) -> &'static str {
    let manual = include_str!("../../../docs/scripts.md");
    let rest = manual.split_once(first_line).unwrap().1;
    rest.split_once("```").unwrap().0
}

#[test]
fn the_manuals_test_passes() {
    let files = [
        ("session.lua", in_manual("-- scripts/session.lua")),
        ("own.yaml", in_manual("# scripts/session.test.yaml")),
    ];
    assert_says(
        &run_with_files(&files, &["script", "test", "own.yaml"]),
        0,
        "2 passed",
    );
}

#[test]
fn the_manuals_first_script_admits_only_a_token_with_a_session() {
    let test = r#"script: auth.lua
authenticates: true
args: {secret: an-example-secret-of-at-least-32-bytes}
now: 2031-05-01T08:00:00Z
tests:
  - name: a signed-in user is named to the backend
    request:
      path: /orders
      headers:
        Authorization: Bearer eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiJhbm4iLCJzZXNzaW9uIjoiczEiLCJleHAiOjE5MzUzOTI0MDB9.0zThObPOxOU7lXzm58ltheJ64DkSPSeRST0gQuCLJrM
    redis:
      - {command: [EXISTS, "session:s1"], reply: 1}
    expect:
      status: 200
      upstream:
        headers: {X-User-Id: ann}
  - name: a request with no token is refused
    request: {path: /orders}
    expect: {status: 401, upstream: false}
"#;
    let files = [
        ("auth.lua", in_manual("-- scripts/auth.lua")),
        ("own.yaml", test),
    ];
    assert_says(
        &run_with_files(&files, &["script", "test", "own.yaml"]),
        0,
        "2 passed",
    );
}

#[test]
fn a_path_is_normalised_as_the_gateway_does() {
    let source = script("return {status = request:matches('/open/**') and 200 or 401}");
    let file = "script: own.lua
tests:
- {name: dots, request: {path: /open/%2e%2e/x}, expect: {status: 401}}
- {name: hidden dots, request: {path: '/open/..;/x'}, expect: {status: 400}}
- {name: slashes, request: {path: //open//x}, expect: {status: 200}}";
    let files = [("own.lua", &*source), ("own.yaml", file)];
    assert_says(
        &run_with_files(&files, &["script", "test", "own.yaml"]),
        0,
        "3 passed",
    );
}
