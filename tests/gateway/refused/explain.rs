//! Explain says what a real request gets at that moment, and uses nothing up.

use super::*;

#[track_caller]
fn explain(gateway: &Gateway, question: Value) -> Value {
    let answer = post(gateway, "explain", question);
    assert_eq!(answer.status, 200, "{}", answer.text());
    answer.json()
}

/// Explains the request twice, which would show if that used anything up, and then sends it.
#[track_caller]
fn assert_foretold(gateway: &Gateway, path: &str, headers: &[&str], status: u16) -> Value {
    let question = json!({"url": path, "headers": headers});
    let [_, told] = [(); 2].map(|()| explain(gateway, question.clone()));
    let real = gateway.get_with(path, headers);
    assert_eq!(
        (&told["status"], real.status),
        (&json!(status), status),
        "{told}"
    );
    told
}

#[test]
fn limits_bans_and_sizes_are_read_in_memory_and_in_redis() {
    let redis = Redis::start();
    let stacked = format!("{KEYS}, 'Quota=9, month', TokenBucket=1/h");
    let file = routes(&[
        ("stacked", &stacked),
        (
            "grace",
            "{name: Quota, args: {limit: 1, period: month, grace: 1}}",
        ),
        (
            "trial",
            "{name: Quota, args: {limit: 1, period: month, dry-run: true}}",
        ),
        (
            "soft",
            "{name: Quota, args: {limit: 1, period: month, fallbackUri: 'forward:/busy'}}",
        ),
        ("busy", "'Respond=202, later'"),
        ("small", "RequestSize=10B"),
    ]);
    for store in [String::new(), redis.section("")] {
        let gateway = Gateway::start(&(store + &file));
        for (path, statuses) in [
            ("/stacked", [200, 429, 429]),
            ("/grace", [200, 200, 429]),
            ("/trial", [200, 200, 200]),
            ("/soft", [200, 202, 202]),
        ] {
            for status in statuses {
                assert_foretold(&gateway, path, ANN, status);
            }
        }
        let report = look_up(&gateway, "ann");
        assert!(
            limits(&report).contains(&"stacked:Quota principal:ann 8 open".to_owned()),
            "{report}"
        );
        let refused = gateway.metric("tidegate_limiter_decisions_total", &["stacked", "refused"]);
        assert_eq!(refused, 2.0);

        post(&gateway, "bans", json!({"key": "bob", "duration": "1h"}));
        assert_eq!(
            assert_foretold(&gateway, "/stacked", BOB, 403)["reason"],
            "banned"
        );
        post(
            &gateway,
            "bans",
            json!({"key": "192.0.2.0/24", "duration": "1h"}),
        );
        assert_foretold(&gateway, "/busy", &["X-Forwarded-For: 192.0.2.1"], 403);
        assert_eq!(
            explain(&gateway, json!({"url": "/busy", "from": "192.0.2.1"}))["status"],
            403
        );

        for (body, status) in [("ten bytes.", 200), ("eleven bytes", 413)] {
            let length = format!("Content-Length: {}", body.len());
            let told = explain(
                &gateway,
                json!({"url": "/small", "method": "POST", "headers": [length]}),
            );
            let real = gateway.connect().begin("POST /small", &[], body).read();
            assert_eq!((&told["status"], real.status), (&json!(status), status));
        }
    }
}

#[test]
fn a_breaker_is_read_and_an_upstreams_answer_is_not_guessed() {
    let backend = Backend::obedient();
    let gateway = Gateway::start(&route(
        &backend,
        "{name: CircuitBreaker, args: {consecutiveFailures: 1}}",
    ));
    let told = explain(
        &gateway,
        json!({"url": "/500", "headers": ["Content-Length: 99000000000"]}),
    );
    assert_eq!(
        (&told["status"], &told["reason"]),
        (&Value::Null, &Value::Null)
    );
    assert_eq!(told["calls"][0]["url"], format!("{backend}/500"));
    assert_eq!(gateway.get("/500").status, 500);
    until("it has opened", || {
        gateway.admin("GET /api/breakers/api", "").json()["state"] == "open"
    });
    assert_eq!(
        assert_foretold(&gateway, "/200", &[], 503)["reason"],
        "breaker_open"
    );
    gateway.admin("DELETE /api/breakers/api", "");
    assert_eq!(
        explain(&gateway, json!({"url": "/200"}))["status"],
        Value::Null
    );
    gateway.admin("PUT /api/breakers/api", r#"{"state":"open"}"#);
    assert_foretold(&gateway, "/200", &[], 503);
    assert_eq!(backend.seen().len(), 1);
}

#[test]
fn a_short_link_is_looked_up_and_no_visit_is_counted_or_used() {
    let gateway = crate::links::start("");
    gateway
        .link(json!({"longUrl": "https://example.com/sale", "customCode": "demo", "maxVisits": 1}));
    let told = assert_foretold(&gateway, "/s/demo", &[BROWSER], 302);
    assert!(
        told["headers"]
            .to_string()
            .contains("location: https://example.com/sale"),
        "{told}"
    );
    assert_foretold(&gateway, "/s/demo", &[BROWSER], 410);
    assert_foretold(&gateway, "/s/other", &[BROWSER], 404);
    assert_eq!(gateway.metric("tidegate_link_redirects_total", &[]), 3.0);
    let visits = || gateway.admin("GET /api/links/demo", "").json()["clicks"].clone();
    until("the visit is counted", || visits() != 0);
    assert_eq!(visits(), 1);
}

#[test]
fn a_question_is_read_as_a_person_means_it() {
    let mut file = "routes:\n".to_owned();
    for number in 0..133 {
        file += &format!(
            "- {{id: r{number}, uri: 'no://op', predicates: [Path=/service{number}/**]}}\n"
        );
    }
    file += "- {id: near, uri: 'no://op', predicates: [Path=/api/users/**, Method=POST]}
- {id: old, uri: 'no://op', predicates: [Path=/shop/**, 'Weight=shop, 3']}
- {id: new, uri: 'no://op', predicates: [Path=/shop/**, 'Weight=shop, 1']}
- {id: city, uri: 'http://127.0.0.1:9', predicates: [Path=/city/**], filters: [PreserveHostHeader]}
";
    let gateway = Gateway::start(&file);
    let told = explain(&gateway, json!({"url": "api/users/7"}));
    assert_eq!(told["passedOver"][0], json!(["near", "Method=POST"]));
    assert_eq!(
        (&told["status"], &told["shares"]),
        (&json!(404), &json!([]))
    );
    assert_eq!(
        explain(&gateway, json!({"url": "/api/usres/7"}))["passedOver"][0][0],
        "near"
    );
    let shares = explain(&gateway, json!({"url": "example.com/shop"}))["shares"].clone();
    assert_eq!(rows(&shares, &["route", "share"]), ["old 0.75", "new 0.25"]);

    let told = explain(
        &gateway,
        json!({"url": "/city/北京", "headers": ["X-City: 北京"]}),
    );
    assert_eq!(
        told["calls"][0]["url"],
        "http://127.0.0.1:9/city/%E5%8C%97%E4%BA%AC"
    );
    let sent = told["calls"][0]["headers"].to_string();
    assert!(
        sent.contains("x-city: 北京")
            && sent.contains(&format!("host: localhost:{}", gateway.port)),
        "{sent}"
    );

    for (question, expected) in [
        (json!({"url": " "}), "400 url bad_request_url"),
        (
            json!({"url": "/", "from": "10.0.0.1:80"}),
            "400 from bad_address",
        ),
        (
            json!({"url": "/", "headers": ["X-City"]}),
            "400 headers bad_header_line",
        ),
        (
            json!({"url": "/", "headers": ["Content-Length: 2MB"]}),
            "400 headers bad_content_length",
        ),
        (
            json!({"url": "/", "headers": vec!["A: 1"; 257]}),
            "400 headers too_many_lines",
        ),
    ] {
        assert_eq!(broken_rule(&post(&gateway, "explain", question)), expected);
    }
}

#[test]
fn a_drained_instance_is_not_named_and_a_service_with_none_left_answers_503() {
    let [first, second] = [(); 2].map(|()| Backend::obedient());
    let services = format!("services: {{orders: {{instances: ['{first}', '{second}']}}}}\n");
    let gateway = Gateway::start(&(services + &route("lb://orders", "")));
    let drain = |backend: &Backend| {
        let instance = backend.to_string().replace("http://", "");
        let done = gateway.command(&["services", "drain", "orders", &instance, "--force"]);
        assert_eq!(done.code, 0, "{}", done.text);
    };
    drain(&first);
    for _ in 0..4 {
        let told = explain(&gateway, json!({"url": "/200"}));
        assert_eq!(told["calls"][0]["url"], format!("{second}/200"));
        assert_eq!(
            told["notes"],
            json!([format!(
                "orders sends requests to 1 of its 2 instances: {second}."
            )])
        );
    }
    assert_eq!(
        gateway.admin("GET /api/services/orders", "").json()["instances"][1]["requests"],
        0
    );
    drain(&second);
    assert_eq!(
        assert_foretold(&gateway, "/200", &[], 503)["reason"],
        "no_instance"
    );
}

#[test]
fn a_consumer_is_explained_and_found_by_its_key_or_name_with_its_plan_and_state() {
    let quota =
        "{name: Quota, args: {limit: 1, period: month, by: 'claim:plan', overrides: {pro: 50}}}";
    let gateway = Gateway::start(&routes(&[("api", &format!("ApiKey, {quota}"))]));
    post(&gateway, "consumers", json!({"name": "acme"}));
    let issued = gateway.admin("POST /api/consumers/acme/keys", "").json();
    let key = issued["key"].as_str().unwrap();
    let header = format!("X-Api-Key: {key}");
    assert_foretold(&gateway, "/api", &["X-Api-Key: wrong"], 401);
    for status in [200, 429] {
        assert_foretold(&gateway, "/api", &[&header], status);
    }
    let shown = |client| {
        rows(
            &look_up(&gateway, client)["limits"],
            &["key", "plan", "capacity", "state"],
        )
    };
    assert_eq!(shown(key), ["principal:acme null 1 refusing"]);

    let change = |body: Value| gateway.admin("PATCH /api/consumers/acme", body.to_string());
    change(json!({"plan": "pro"}));
    for client in ["acme", key, "127.0.0.1"] {
        assert_eq!(shown(client), ["principal:acme pro 50 open"]);
    }
    change(json!({"enabled": false}));
    assert_eq!(look_up(&gateway, "acme")["keyProblem"], "consumer_disabled");
    gateway.admin(
        &format!(
            "DELETE /api/consumers/acme/keys/{}",
            issued["id"].as_str().unwrap()
        ),
        "",
    );
    assert_eq!(look_up(&gateway, key)["keyProblem"], "key_revoked");
    assert_foretold(&gateway, "/api", &[&header], 401);
    assert_eq!(look_up(&gateway, "nul\0")["missing"], json!([]));
}
