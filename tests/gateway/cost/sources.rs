//! Each kind of `cost`, on each limiter, and beside other filters.

use super::*;
use crate::check::check;
use crate::limiters::in_each_store;

const BY_HEADER: &str = "{from: 'header:Cost', reserve: 10}";

#[test]
fn each_limiter_takes_a_number_or_reserves_and_settles_into_debt() {
    let backend = charging(&Gate::default());
    let limiters = [
        ("TokenBucket", "rate: 100/day"),
        ("SlidingWindow", "limit: 100, window: 24h"),
        ("Quota", "limit: 100, period: month"),
    ];
    let mut yaml = "routes:\n".to_owned();
    for (name, args) in limiters {
        for (kind, cost) in [("fixed", "30"), ("header", BY_HEADER)] {
            yaml += &format!(
                "- {{id: {name}-{kind}, uri: '{backend}', predicates: [Path=/{name}/{kind}], filters: [{{name: {name}, args: {{{args}, cost: {cost}}}}}]}}\n"
            );
        }
    }
    in_each_store(&yaml, |gateway| {
        for (name, _) in limiters {
            assert_eq!(
                gateway.statuses(&format!("/{name}/fixed"), 4),
                [200, 200, 200, 429]
            );
            let call = |cost: &str| {
                let response =
                    gateway.get_with(&format!("/{name}/header"), &[&format!("Pay: {cost}")]);
                let header = response.header("ratelimit");
                format!("{} {}", response.status, header.split(';').nth(1).unwrap())
            };
            // Each response tells what is left with its own reserve taken.
            assert_eq!(
                ["3", "0", "1.2", "nonsense", "-5", "65", "1", "1"].map(call),
                [
                    "200 r=90", "200 r=87", "200 r=87", "200 r=85", "200 r=75", "200 r=65",
                    "200 r=0", "429 r=9"
                ],
                "{name}"
            );
        }
        gateway.await_metric("tidegate_limiter_cost_total", 3.0 * (90.0 + 91.0));
        assert_eq!(
            gateway.logged(|line| line["route"] == "Quota-fixed")["cost"],
            30
        );
        assert!(gateway.logged(|line| line["status"] == 429)["cost"].is_null());
    });
}

#[test]
fn bytes_and_a_value_in_the_json_are_costs() {
    let document = r#"{"items":[{"cost":1},"\"cost\":2"],"meta":{"bills":[{"cost":3},{"c\u006fst" : "42"}]},"cost":5}"#;
    let backend = Backend::new(move |request, connection| {
        if request.target() == "/stream" {
            let events = [
                "data: {\"cost\":\ndata: 7}\n\n",
                "data: {\"cost\":8}\n\n",
                "",
            ];
            connection
                .send(STREAM_HEAD)
                .send(events.map(chunk).concat());
        } else {
            connection.answer(200, document);
        }
    });
    let gateway = Gateway::start(&budget(&backend, 10 << 30, "1", ALONE));
    let mut expected = 10 << 30;
    for (from, path, cost) in [
        ("bytes", "/", document.len() as u64),
        ("json:$.meta.bills[1].cost", "/", 42),
        ("json:meta.bills.0.cost", "/", 3),
        ("json:cost", "/", 5),
        ("json:cost", "/stream", 8),
        ("json:meta", "/", 20),
        ("json:absent", "/", 20),
    ] {
        let file = budget(
            &backend,
            10 << 30,
            &format!("{{from: '{from}', reserve: 20}}"),
            ALONE,
        );
        gateway.reload(&file.replace("10737418240", "10GB"));
        assert_eq!(gateway.get(path).status, 200);
        expected -= cost;
        assert_eq!(left(&gateway), expected, "{from}");
    }
}

#[test]
fn a_retry_after_the_limiter_pays_once_and_one_before_it_for_each_answer() {
    let backend = Backend::new(|_, connection| {
        connection.send("HTTP/1.1 503 Busy\r\nCost: 3\r\nContent-Length: 0\r\n\r\n");
    });
    for (around, cost) in [(["", "Retry=2"], 3), (["Retry=2", ""], 9)] {
        let gateway = Gateway::start(&budget(&backend, 100, BY_HEADER, around));
        assert_eq!(gateway.get_with("/", &["X-Request-Id: one"]).status, 503);
        assert_eq!(logged_cost(&gateway, "one"), cost);
        assert_eq!(left(&gateway), 100 - cost);
    }
}

#[test]
fn a_request_that_another_limiter_refuses_or_that_reaches_no_upstream_costs_nothing() {
    let backend = charging(&Gate::default());
    let nowhere = format!("http://127.0.0.1:{}", free_port());
    let once = "'SlidingWindow=1, 1h'";
    in_each_store(&budget(&backend, 100, BY_HEADER, ["", once]), |gateway| {
        assert_eq!([4, 4, 4].map(|cost| pay(gateway, cost)), [200, 429, 429]);
        assert_eq!(left(gateway), 96);

        gateway.reload(&budget(&nowhere, 100, BY_HEADER, ALONE));
        assert_eq!(gateway.get_with("/", &["X-Request-Id: lost"]).status, 502);
        assert_eq!(logged_cost(gateway, "lost"), 0);

        let breaker = "{name: CircuitBreaker, args: {fallbackUri: 'forward:/sorry'}}";
        let sorry = "- {uri: 'no://op', order: -1, predicates: [Path=/sorry]}";
        gateway.reload(&(budget(&nowhere, 100, BY_HEADER, ["", breaker]) + sorry));
        assert_eq!(pay(gateway, 4), 200);
        assert_eq!(left(gateway), 96);
    });
}

#[test]
fn a_mistake_in_a_cost_is_named() {
    for (args, words) in [
        ("cost: 0", "a whole number from 1"),
        ("cost: llm-token", "did you mean `llm-tokens`"),
        ("cost: {reserve: 5}", "`from` is missing"),
        ("cost: {from: 'json:a..b'}", "write a path"),
        ("cost: {from: 'header:'}", "header:NAME"),
        ("cost: {from: bytes, reserv: 5}", "did you mean `reserve`"),
        ("cost: {from: bytes, reserve: 101}", "no request could pass"),
        ("cost: bytes, grace: 5", "needs a `cost` with a `reserve`"),
    ] {
        let quota = format!("{{name: Quota, args: {{limit: 100, period: day, {args}}}}}");
        let output = check(route("no://op", &quota));
        assert!(
            output.code != 0 && output.text.contains(words),
            "{args}: {}",
            output.text
        );
    }
}
