//! Callers who change plan, and the headers that tell them where they stand.

use super::*;
use crate::check::check;

fn admitted(gateway: &Gateway, path: &str, plan: &str, tries: usize) -> usize {
    let passes = |_: &usize| gateway.get_with(path, &[&format!("Plan: {plan}")]).status == 200;
    (0..tries).filter(passes).count()
}

fn limiter(id: &str, name: &str, args: &str) -> String {
    format!(
        "- {{id: {id}, uri: 'no://op', predicates: [Path=/{id}], filters: [{{name: {name}, args: {{by: 'header:Plan', {args}}}}}]}}\n"
    )
}

#[test]
fn what_was_used_stays_used_under_each_plan_and_with_none() {
    let overrides = "overrides: {pro: 9, top: 20, staff: unlimited}";
    let yaml = [
        "routes:\n".to_owned(),
        limiter(
            "quota",
            "Quota",
            &format!("limit: 3, period: month, {overrides}"),
        ),
        limiter(
            "window",
            "SlidingWindow",
            &format!("limit: 3, window: 1h, {overrides}"),
        ),
        limiter(
            "periods",
            "Quota",
            "limit: 3, period: day, overrides: {pro: {limit: 9, period: month}, top: 20, staff: unlimited}",
        ),
        limiter(
            "apart",
            "Quota",
            &format!("limit: 3, period: month, count-apart: true, {overrides}"),
        ),
        limiter(
            "shared",
            "Quota",
            &format!("limit: 3, period: month, key: route, {overrides}"),
        ),
    ];
    let story = [
        ("free", 5),
        ("pro", 8),
        ("free", 1),
        ("staff", 7),
        ("top", 6),
    ];
    in_each_store(&yaml.concat(), |gateway| {
        let play = |path| story.map(|(plan, tries)| admitted(gateway, path, plan, tries));
        assert_eq!(
            ["/quota", "/window", "/periods"].map(play),
            [[3, 6, 0, 7, 4]; 3]
        );
        assert_eq!(["/apart", "/shared"].map(play), [[3, 8, 0, 7, 6]; 2]);
        let shown = gateway.admin("GET /api/limits/quota/127.0.0.1", "").json();
        assert_eq!(shown["buckets"][0]["capacity"], 20, "{shown}");
        gateway.admin("DELETE /api/limits/periods/127.0.0.1", "");
        assert_eq!(admitted(gateway, "/periods", "pro", 10), 9);
    });
}

#[test]
fn an_unlimited_callers_use_reaches_the_other_gateways() {
    let redis = Redis::start();
    let quota = limiter(
        "quota",
        "Quota",
        "limit: 3, period: month, overrides: {pro: 90, staff: unlimited}",
    );
    let yaml = format!("{}routes:\n{quota}", redis.section(""));
    let [mut first, second] = [(); 2].map(|()| Gateway::start(&yaml));
    assert_eq!(admitted(&first, "/quota", "staff", 85), 85);
    first.signal(rustix::process::Signal::TERM);
    first.exit_code();
    assert_eq!(admitted(&second, "/quota", "pro", 9), 5);
}

#[test]
fn counts_that_were_kept_apart_are_carried_over_after_a_restart() {
    let file = |apart: bool| {
        let args = format!("limit: 3, count-apart: {apart}, overrides: {{pro: 9, top: 20}}");
        let window = limiter("window", "SlidingWindow", &format!("window: 1h, {args}"));
        format!(
            "routes:\n{window}{}",
            limiter("quota", "Quota", &format!("period: month, {args}"))
        )
    };
    let redis = Redis::start();
    for store in [String::new(), redis.section("")] {
        let mut gateway = Gateway::start(&(store.clone() + &file(true)));
        assert_eq!(
            [("free", 2), ("pro", 4), ("top", 5)]
                .map(|(plan, tries)| admitted(&gateway, "/quota", plan, tries)),
            [2, 4, 5]
        );
        assert_eq!(admitted(&gateway, "/window", "pro", 7), 7);
        for tries in [4, 9] {
            gateway.signal(rustix::process::Signal::TERM);
            gateway.exit_code();
            std::fs::write(
                gateway.path("gateway.yaml"),
                Gateway::file(&(store.clone() + &file(false))),
            )
            .unwrap();
            gateway.restart();
            assert_eq!(admitted(&gateway, "/quota", "top", tries), tries.min(5));
        }
        if !store.is_empty() {
            assert_eq!(admitted(&gateway, "/window", "pro", 9), 2);
        }
    }
}

#[test]
fn counts_that_were_kept_apart_in_memory_are_joined_by_a_reload() {
    let file = |apart: bool| {
        let args = format!("limit: 3, period: month, count-apart: {apart}, overrides: {{pro: 9}}");
        format!("routes:\n{}", limiter("quota", "Quota", &args))
    };
    let gateway = Gateway::start(&file(true));
    assert_eq!(
        ["free", "pro"].map(|plan| admitted(&gateway, "/quota", plan, 2)),
        [2, 2]
    );
    gateway.reload(&file(false));
    assert_eq!(admitted(&gateway, "/quota", "pro", 9), 5);
}

#[test]
fn check_reports_a_plan_that_no_override_names() {
    let output = |overrides: &str| {
        let keys = "{name: ApiKey, args: {keys: [{name: ann, key: anns-secret-key, plan: premum}, {name: bob, key: bobs-secret-key, plan: free}]}}";
        let quota = format!(
            "{{name: Quota, args: {{limit: 3, period: month, by: 'claim:plan', overrides: {overrides}}}}}"
        );
        check(route("no://op", &format!("{keys}, {quota}"))).text
    };
    let text = output("{premium: 9, free: {}}");
    assert!(
        text.contains("no override names the plan `premum`")
            && text.contains("did you mean `premium`"),
        "{text}"
    );
    assert!(!text.contains("`free`"), "{text}");
    assert!(!output("{premum: unlimited, free: 3}").contains("no override"));
}

#[test]
fn a_consumer_that_is_given_a_plan_that_no_override_names_brings_a_warning() {
    let quota =
        "{name: Quota, args: {limit: 3, period: month, by: 'claim:plan', overrides: {premium: 9}}}";
    let gateway = Gateway::start(&route("no://op", &format!("ApiKey, {quota}")));
    let run = |line: &str| {
        let output = gateway.command(&line.split(' ').collect::<Vec<_>>());
        assert_eq!(output.code, 0, "{}", output.text);
        output.text.contains("did you mean `premium`")
    };
    assert!(run("consumers add ann --plan premum"));
    gateway.await_log("no override names the plan `premum`");
    assert!(run("consumers list") && run("consumers show ann"));
    assert!(run("consumers edit ann --plan Premium"));
    assert!(!run("consumers edit ann --plan premium"));
    std::fs::write(
        gateway.path("new.csv"),
        "consumer,plan,key\nbob,premium,\ncy,premiun,\n",
    )
    .unwrap();
    assert!(run("consumers import new.csv"));
}

#[test]
fn the_legacy_headers_agree_with_the_ietfs() {
    let backend = Backend::new(|_, connection| {
        connection.send("HTTP/1.1 200 OK\r\nX-RateLimit-Limit: 77\r\nContent-Length: 0\r\n\r\n");
    });
    let file = |style| {
        format!(
            "server.rate-limit-headers: {style}\n{}",
            route(&backend, "'SlidingWindow=3, 1h'")
        )
    };
    let gateway = Gateway::start(&file("true"));
    let began = jiff::Timestamp::now().as_second();
    let seen = ["true", "legacy", "both", "both", "false"].map(|style| {
        gateway.reload(&file(style));
        let response = gateway.get("/");
        if let Ok(reset) = response.header("x-ratelimit-reset").parse::<i64>() {
            assert!(
                (began - 1..=jiff::Timestamp::now().as_second() + 1).contains(&(reset - 3600)),
                "{reset}"
            );
        }
        let [limit, remaining, policy] = [
            "x-ratelimit-limit",
            "x-ratelimit-remaining",
            "ratelimit-policy",
        ]
        .map(|name| response.header(name));
        format!("{} {limit} {remaining} {policy}", response.status)
    });
    let policy = r#""api";q=3;w=3600"#;
    assert_eq!(
        seen,
        [
            format!("200 77  {policy}"),
            "200 3 1 ".to_owned(),
            format!("200 3 0 {policy}"),
            format!("429 3 0 {policy}"),
            "429   ".to_owned()
        ]
    );
}
