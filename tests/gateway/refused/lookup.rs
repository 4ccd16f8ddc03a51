//! Finding a client, and letting it through.

use jiff::Timestamp;

use super::*;
use crate::fleet::pair;

fn time(value: &Value) -> Timestamp {
    value.as_str().unwrap().parse().unwrap()
}

#[test]
fn a_client_refused_by_the_second_of_two_limits_is_found_by_anything_on_any_node_and_let_through() {
    let redis = Redis::with("appendonly yes\nappendfsync always");
    let filters = format!("{KEYS}, 'Quota=100, month', 'SlidingWindow=2, 1h'");
    let [a, b] = pair(&redis.section(""), &routes(&[("api", &filters)]));
    assert_eq!(statuses(&a, "/api", BOB), [200]);
    assert_eq!(statuses(&a, "/api", ANN), [200, 200]);
    let before = Timestamp::now();
    let refusals = [(); 3].map(|()| a.get_with("/api", ANN));
    assert_eq!(refusals.each_ref().map(|each| each.status), [429; 3]);
    let ids = refusals.each_ref().map(|each| each.header("x-request-id"));
    let retry_after: i64 = refusals[0].header("retry-after").parse().unwrap();
    until("the other node has heard of all three", || {
        let counts = rows(&look_up(&b, &ids[2])["refusals"], &["count"]);
        counts
            .iter()
            .map(|count| count.parse::<u32>().unwrap())
            .sum::<u32>()
            == 3
    });

    for node in [&a, &b] {
        for (text, kind) in [
            ("planted-a", "apiKey"),
            (" ann ", "name"),
            ("principal:ann", "name"),
            ("'Authorization: Bearer planted-a'", "apiKey"),
            ("203.0.113.9", "address"),
            ("\"203.0.113.9\"", "address"),
            (&ids[0], "requestId"),
            (&ids[2], "requestId"),
        ] {
            let report = look_up(node, text);
            assert_eq!(
                (&report["matchedBy"], &report["refused"]),
                (&json!(kind), &json!(true)),
                "{report}"
            );
            assert_eq!(
                limits(&report),
                [
                    "api:SlidingWindow principal:ann 0 refusing",
                    "api:Quota principal:ann 98 open"
                ],
                "{text}"
            );
            let refusing = &report["limits"][0];
            assert!(
                (-60..60).contains(&(time(&refusing["since"]).as_second() - before.as_second()))
            );
            let wait = time(&refusing["until"]).as_second() - before.as_second();
            assert!((wait - retry_after).abs() < 30, "{wait} {retry_after}");
            assert_eq!(
                rows(&report["requests"], &["address", "route"]),
                ["203.0.113.9 api"]
            );
            assert!(!report.to_string().contains("planted"));
        }
    }
    let shown = b.command(&["limits", "show", "planted-a"]).text;
    assert!(
        shown.contains("Refused as principal:ann by api:SlidingWindow since "),
        "{shown}"
    );
    assert_eq!(look_up(&b, "bob")["refused"], false);

    let done = b.command(&["limits", "reset", &ids[0]]).text;
    assert_eq!(
        done,
        "Refilled api:SlidingWindow for principal:ann.\nNo limit or ban refuses it now.\n"
    );
    until("the first node lets it through", || {
        a.get_with("/api", ANN).status == 200
    });
    assert_eq!(
        limits(&look_up(&b, "ann")),
        [
            "api:Quota principal:ann 97 open",
            "api:SlidingWindow principal:ann 1 open"
        ]
    );
    assert_eq!(
        limits(&look_up(&b, "bob"))[1],
        "api:SlidingWindow principal:bob 1 open"
    );
    assert_eq!(look_up(&b, "planted-typo")["matchedBy"], "nobody");
    assert!(!(redis.all_writes() + &a.log() + &b.log() + &shown).contains("planted"));
}

#[test]
fn text_that_matches_nobody_or_is_a_mistyped_network_is_said_to_be_so() {
    let filters = format!("{KEYS}, TokenBucket=1/h");
    let gateway = Gateway::start(&routes(&[
        ("api", &filters),
        ("tenants", "'Quota=9, day, header:X-Tenant'"),
    ]));
    for text in [
        "anne",
        "X-User: anne",
        "principal:anne",
        "/nowhere",
        "aa:bb:cc:dd:ee:ff",
    ] {
        let report = look_up(&gateway, text);
        assert_eq!(
            (&report["matchedBy"], &report["limits"]),
            (&json!("nobody"), &json!([]))
        );
        assert!(!report.to_string().contains(text));
        let reset = post(&gateway, "clients/reset", json!({"client": text}));
        assert_eq!(broken_rule(&reset), "404 client matches_nobody");
    }
    assert_eq!(
        gateway.admin("GET /api/limits/api/anne", "").json()["buckets"],
        json!([])
    );
    assert_eq!(
        gateway.admin("DELETE /api/limits/api/anne", "").json()["reset"],
        false
    );
    let shown = gateway.command(&["limits", "show", "anne"]);
    assert!(
        shown.code != 0 && shown.text.contains("matches nobody"),
        "{}",
        shown.text
    );

    for text in [
        "203.0.113.*",
        "203.0.113.5:4431",
        "203.0.113.5,203.0.113.6",
        "203.0.113",
        "10.0.0.0/33",
        "[::1]:80",
    ] {
        let found = post(&gateway, "clients/lookup", json!({"client": text}));
        assert_eq!(broken_rule(&found), "400 client bad_network", "{text}");
        let banned = post(&gateway, "bans", json!({"key": text, "duration": "1h"}));
        assert_eq!(broken_rule(&banned), "400 key bad_network", "{text}");
        assert!(banned.text().contains("203.0.113.0/24"));
    }
    for (body, expected) in [
        (json!({"client": "  "}), "400 client blank_client"),
        (
            json!({"client": "x".repeat(9000)}),
            "400 client too_many_bytes",
        ),
        (
            json!({"client": "ann", "route": "gone"}),
            "404 route unknown_route",
        ),
    ] {
        assert_eq!(
            broken_rule(&post(&gateway, "clients/lookup", body)),
            expected
        );
    }

    // A value that only looks like an address is found once it has been counted.
    gateway.get_with("/tenants", &["X-Tenant: 1.2.3"]);
    assert_eq!(
        rows(&look_up(&gateway, "1.2.3")["limits"], &["id", "remaining"]),
        ["tenants:Quota 8"]
    );
    let by_address = look_up(&gateway, "192.0.2.1");
    assert_eq!(by_address["limits"], json!([]));
    assert_eq!(
        rows(&by_address["unreadLimiters"], &["id", "countsBy"]),
        [
            "api:TokenBucket principal|ip",
            "tenants:Quota header:x-tenant"
        ]
    );
}

#[test]
fn a_reset_refills_what_is_picked_and_says_what_still_refuses() {
    let plan = format!("{KEYS}, TokenBucket=1/h, 'Quota=2, month'");
    let combined =
        format!("{KEYS}, {{name: TokenBucket, args: {{rate: 1/h, key: [principal, path]}}}}");
    let gateway = Gateway::start(&routes(&[
        ("plan", &plan),
        ("combined", &combined),
        ("wide", "TokenBucket=9/h, 'SlidingWindow=1, 1h, route'"),
    ]));
    let reset = |words: &[&str]| {
        gateway
            .command(&[&["limits", "reset"], words].concat())
            .text
    };

    assert_eq!(statuses(&gateway, "/plan", ANN), [200, 429]);
    reset(&["plan", "ann"]);
    assert_eq!(statuses(&gateway, "/plan", ANN), [200, 429]);
    let said = reset(&["plan", "ann"]);
    assert!(
        said.contains("Refused as principal:ann by plan:Quota")
            && said.contains("--limiter 'plan:Quota'"),
        "{said}"
    );
    assert_eq!(statuses(&gateway, "/plan", ANN), [429]);
    assert!(
        reset(&["ann", "--limiter", "plan"]).contains("pick among: plan:TokenBucket, plan:Quota")
    );
    assert!(
        reset(&["plan", "ann", "--limiter", "quota"]).contains("No limit or ban refuses it now")
    );
    assert_eq!(statuses(&gateway, "/plan", ANN), [200]);

    assert_eq!(statuses(&gateway, "/combined/a", BOB), [200]);
    assert_eq!(statuses(&gateway, "/combined/b", BOB), [200, 429]);
    let after = post(
        &gateway,
        "clients/reset",
        json!({"client": "planted-b", "route": "combined"}),
    )
    .json();
    let mut refilled = rows(&after["refilled"], &["key"]);
    refilled.sort();
    assert_eq!(
        refilled,
        ["principal:bob,/combined/a", "principal:bob,/combined/b"]
    );
    assert_eq!(
        ["/combined/a", "/combined/b"].map(|path| gateway.get_with(path, BOB).status),
        [200; 2]
    );

    assert_eq!(gateway.statuses("/wide", 2), [200, 429]);
    let after = post(&gateway, "clients/reset", json!({"client": "127.0.0.1"})).json();
    assert_eq!(
        (&after["refused"], gateway.get("/wide").status),
        (&json!(true), 429)
    );
    assert_eq!(limits(&after)[0], "wide:SlidingWindow route 0 refusing");
    assert_eq!(statuses(&gateway, "/plan", ANN), [429]);
    let shown = gateway.command(&["limits", "show", "ann"]).text;
    let own = shown.find("Refused as principal:ann by plan:TokenBucket");
    let of_all = shown.find("wide:SlidingWindow refuses all callers of its routes until");
    assert!(own.is_some() && own < of_all, "{shown}");
    let said = reset(&["127.0.0.1"]);
    assert!(
        said.contains("wide:SlidingWindow for all callers"),
        "{said}"
    );
    reset(&["127.0.0.1", "--limiter", "wide:SlidingWindow"]);
    assert_eq!(gateway.get("/wide").status, 200);
    assert_eq!(
        limits(&look_up(&gateway, "127.0.0.0/8"))[1],
        "wide:TokenBucket 127.0.0.1 8 open"
    );
}

#[test]
fn a_reset_frees_no_slot_and_says_so() {
    let backend = Backend::manual();
    let gateway = Gateway::start(&route(&backend, "ConcurrencyLimit=1"));
    let mut client = gateway.connect();
    client.begin("GET /", &[], "");
    let mut held = backend.take_request();
    let after = post(&gateway, "clients/reset", json!({"client": "127.0.0.1"})).json();
    assert_eq!(
        (&after["refilled"], &after["refused"]),
        (&json!([]), &json!(true))
    );
    assert_eq!(
        rows(&after["limits"], &["state", "until"]),
        ["refusing null"]
    );
    assert_eq!(gateway.get("/").status, 429);
    held.answer(200, "");
    assert_eq!(client.read().status, 200);
    until("the slot is free", || {
        look_up(&gateway, "127.0.0.1")["refused"] == false
    });
}

#[test]
fn the_plan_in_force_is_shown_after_a_change_and_for_an_unlimited_one() {
    let file = |plan: &str| {
        let keys = format!(
            "{{name: ApiKey, args: {{keys: [{{name: ann, key: planted-a, plan: {plan}}}]}}}}"
        );
        let quota = "{name: Quota, args: {limit: 1, period: month, by: 'claim:plan', overrides: {pro: 50, top: unlimited}}}";
        let others = "{name: ApiKey, args: {keys: [{name: bob, key: planted-b}]}}, TokenBucket=1/h";
        routes(&[
            ("api", &format!("{keys}, {quota}")),
            ("others", others),
            ("consumers", "ApiKey, TokenBucket=1/h"),
        ])
    };
    let gateway = Gateway::start(&file("free"));
    let shown = |client| {
        rows(
            &look_up(&gateway, client)["limits"],
            &["plan", "capacity", "used", "state"],
        )
    };
    assert_eq!(statuses(&gateway, "/api", ANN), [200, 429]);
    assert_eq!(shown("ann"), ["free 1 1 refusing"]);
    for (plan, expected) in [("pro", "pro 50 1 open"), ("top", "top null 2 unlimited")] {
        gateway.reload(&file(plan));
        for client in ["ann", "planted-a", "203.0.113.9"] {
            assert_eq!(shown(client), [expected], "{client}");
        }
        assert_eq!(statuses(&gateway, "/api", ANN), [200]);
    }
}

#[test]
fn a_plan_that_only_requests_tell_is_as_last_seen_and_is_not_guessed_elsewhere() {
    let redis = Redis::start();
    let quota =
        "{name: Quota, args: {limit: 1, period: month, by: 'header:Plan', overrides: {pro: 50}}}";
    let [a, b] = pair(&redis.section(""), &routes(&[("api", quota)]));
    let shown = |node| {
        rows(
            &look_up(node, "127.0.0.1")["limits"],
            &["planKnown", "capacity", "used", "state"],
        )
    };
    assert_eq!(statuses(&a, "/api", &["Plan: pro"]), [200, 200]);
    assert_eq!(shown(&a), ["false 50 2 open"]);
    assert_eq!(shown(&b), ["false 1 2 unknown"]);
    assert_eq!(statuses(&a, "/api", &["Plan: free"]), [429]);
    assert_eq!(shown(&a), ["true 1 2 refusing"]);
    assert_eq!(statuses(&a, "/api", &["Plan: pro"]), [200]);
    assert_eq!(shown(&a), ["false 50 3 open"]);
}

#[test]
fn without_redis_the_answer_says_what_it_cannot_know() {
    let mut redis = Redis::start();
    let [a, b] = pair(&redis.section(""), &routes(&[("api", "'Quota=2, month'")]));
    assert_eq!(a.statuses("/api", 3), [200, 200, 429]);
    assert_eq!(
        limits(&look_up(&b, "127.0.0.1")),
        ["api:Quota 127.0.0.1 0 refusing"]
    );
    redis.kill();
    for node in [&a, &b] {
        node.await_metric("tidegate_redis_up", 0.0);
        assert_eq!(
            node.admin("GET /api/limits", "").json()["missing"],
            json!(["redis"])
        );
    }
    for (node, state) in [(&a, "refusing local"), (&b, "unknown local")] {
        let report = look_up(node, "127.0.0.1");
        assert_eq!(report["missing"], json!(["redis"]));
        assert_eq!(rows(&report["limits"], &["state", "store"]), [state]);
    }
    assert!(
        b.command(&["limits", "show", "127.0.0.1"])
            .text
            .contains("Redis is down")
    );
    let shown = b.command(&["limits", "show", "carol"]).text;
    assert!(shown.contains("this gateway knows by itself") && !shown.contains("no limiter"));
    let reset = post(&b, "clients/reset", json!({"client": "carol"}));
    assert_eq!(broken_rule(&reset), "503 client cannot_tell_who");
}

#[test]
fn many_refused_clients_are_counted_searched_and_paged_and_a_flood_keeps_its_last_id() {
    let gateway = Gateway::start(&routes(&[("api", "TokenBucket=1/h")]));
    let mut connection = gateway.connect();
    let mut send = |number: u32| {
        let from = format!("X-Forwarded-For: 10.0.0.{number}");
        connection.begin("GET /api", &[&from], "").read()
    };
    let first = (0..2).map(|_| send(0)).last().unwrap();
    let last = (0..250).map(|_| send(0)).last().unwrap();
    for number in 1..120 {
        assert_eq!([send(number).status, send(number).status], [200, 429]);
    }
    for refusal in [first, last] {
        assert_eq!(
            look_up(&gateway, &refusal.header("x-request-id"))["keys"],
            json!(["10.0.0.0"])
        );
    }
    let page = |query: &str| {
        let found = gateway
            .admin(&format!("GET /api/limits?{query}"), "")
            .json();
        (
            found["total"].as_u64().unwrap(),
            rows(&found["mostRefused"], &["key", "count"]),
        )
    };
    assert_eq!(page("limit=1"), (120, vec!["10.0.0.0 251".to_owned()]));
    assert_eq!((page("").1.len(), page("offset=100").1.len()), (100, 20));
    assert_eq!(page("q=0.119"), (1, vec!["10.0.0.119 1".to_owned()]));
    assert!(
        gateway
            .command(&["limits", "show"])
            .text
            .contains("100 of 120")
    );
}
