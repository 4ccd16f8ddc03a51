//! The admin API and the commands, on one gateway.

use rustix::process::Signal;

use super::*;

on_every_database!(a_consumer_lives_from_its_first_key_to_its_last_bill);

fn a_consumer_lives_from_its_first_key_to_its_last_bill() {
    let mut gateway = start();
    let first = sign_up(&gateway, "Acme");
    let second = issue(&gateway, "Acme");
    sign_up(&gateway, "acme");
    assert_eq!(
        gateway
            .admin("POST /api/consumers", r#"{"name":"Acme"}"#)
            .status,
        409
    );
    assert_eq!(
        [&first, &second].map(|key| status(&gateway, &key.text)),
        [200, 200]
    );
    assert_eq!(rows(&gateway, ""), json!([row("Acme", 2, 0)]));

    succeeded(gateway.admin(&format!("DELETE {}", first.path), ""));
    assert_eq!(
        [&first, &second].map(|key| status(&gateway, &key.text)),
        [401, 200]
    );
    let edit = |change: &str| succeeded(gateway.admin("PATCH /api/consumers/Acme", change));
    assert_eq!(edit(r#"{"enabled":false}"#)["plan"], "pro");
    assert_eq!(status(&gateway, &second.text), 401);
    let shown = edit(r#"{"enabled":true,"plan":"100%_Ü","claims":{"tier":[1]}}"#);
    assert_eq!(
        (&shown["keyCount"], &shown["claims"]),
        (&json!(1), &json!({"tier": [1]}))
    );
    assert!(shown["keys"][0]["lastUsedAt"].is_string(), "{shown}");
    assert!(
        second
            .text
            .starts_with(shown["keys"][0]["prefix"].as_str().unwrap())
    );
    assert!(!shown.to_string().contains(&second.text));

    let found = |query: &str| {
        let page = succeeded(gateway.admin(&format!("GET /api/consumers?{query}"), ""));
        let names = page["consumers"]
            .as_array()
            .unwrap()
            .iter()
            .map(|one| one["name"].clone());
        json!([page["total"], names.collect::<Value>()])
    };
    assert_eq!(found("q=CM&limit=1&offset=1"), json!([2, ["acme"]]));
    assert_eq!(found("q=%25_%C3%BC"), json!([1, ["Acme"]]));
    assert_eq!(found("q=a_me"), json!([0, []]));

    let statuses = [(); 3].map(|()| get(&gateway, "/scarce", &second.text).status);
    assert_eq!(statuses, [200, 200, 429]);
    assert_eq!(
        import(
            &gateway,
            "consumer,key\nAcme,an-older-key\nZoë 李,another-old-key"
        )["imported"],
        2
    );
    assert_eq!(
        ["an-older-key", "another-old-key"].map(|key| status(&gateway, key)),
        [200, 200]
    );
    succeeded(gateway.admin("GET /api/consumers/Zo%C3%AB%20%E6%9D%8E", ""));
    succeeded(gateway.admin("DELETE /api/consumers/Acme", ""));
    sign_up(&gateway, "Acme");
    assert_eq!(status(&gateway, &second.text), 401);
    assert_eq!(
        rows(&gateway, ""),
        json!([row("Acme", 6, 1), row("Zoë 李", 1, 0)])
    );

    save_repeated_batches(&gateway);
    gateway.signal(Signal::TERM);
    gateway.restart();
    let once_each = json!([{"consumer": "saved", "requests": 11, "refused": 11, "cost": 11}]);
    until("the saved batches are written", || {
        !gateway.path(&saved_file(&gateway)).exists()
    });
    assert_eq!(rows(&gateway, "?month=2020-01"), once_each);
}

fn saved_file(gateway: &Gateway) -> String {
    let files = std::fs::read_dir(gateway.path("data")).unwrap();
    let names: Vec<_> = files
        .map(|file| file.unwrap().file_name().into_string().unwrap())
        .collect();
    let tag = names
        .iter()
        .find_map(|name| name.strip_prefix("database-")?.strip_suffix(".json"));
    format!("data/usage-{}-7.json", tag.unwrap())
}

/// As after writes that were given up on, and still arrived.
fn save_repeated_batches(gateway: &Gateway) {
    let batches = [(1, 1), (1, 1), (2, 10), (1, 1), (2, 10)].map(|(number, count)| {
        let row = json!({"consumer": "saved", "day": 20200131, "route": "api", "requests": count, "refused": count, "cost": count});
        json!({"writer": 7, "number": number, "events": [row]})
    });
    std::fs::write(
        gateway.path(&saved_file(gateway)),
        json!(batches).to_string(),
    )
    .unwrap();
}

#[test]
fn the_upstream_is_told_the_consumer_and_a_key_is_stored_nowhere() {
    let backend = Backend::saying("ok");
    let filter = "{name: ApiKey, args: {query: key, principal-header: X-User, claim-headers: {plan: X-Plan, org.id: X-Org}}}";
    let mut gateway = Gateway::start(&route(&backend, filter));
    let consumer = json!({"name": "a/b ü", "plan": "pro", "claims": {"org": {"id": 7}}});
    succeeded(gateway.admin("POST /api/consumers", consumer.to_string()));
    let key = issue(&gateway, "a%2Fb%20%C3%BC");
    assert_eq!(status(&gateway, &key.text), 200);
    assert_eq!(
        ["x-plan", "x-org"].map(|name| backend.last().header(name)),
        ["pro", "7"]
    );
    assert_eq!(gateway.get("/").header("www-authenticate"), "ApiKey");

    gateway.signal(Signal::TERM);
    gateway.exit_code();
    for name in ["data/tidegate.db", "log", "access"] {
        let bytes = std::fs::read(gateway.path(name)).unwrap();
        assert!(
            !String::from_utf8_lossy(&bytes).contains(&key.text[10..]),
            "{name}"
        );
    }
    gateway.restart();
    assert_eq!(gateway.get(&format!("/?key={}", key.text)).status, 200);

    // A copy of the database has the keys and the usage.
    gateway.signal(Signal::TERM);
    gateway.exit_code();
    let url = new_database(Sql::Postgres);
    let copied = run(
        gateway.directory.path(),
        &["db", "copy", "sqlite://data/tidegate.db", &url],
    );
    assert_eq!(copied.code, 0, "{}", copied.text);
    let moved = Gateway::start(&format!("database: '{url}'\n{ROUTES}"));
    assert_eq!(status(&moved, &key.text), 200);
    assert_eq!(
        rows(&moved, "?from=2020-01-01"),
        json!([row("a/b ü", 3, 0)])
    );
}

#[test]
fn a_key_ends_at_its_expiry() {
    let gateway = start();
    let key = sign_up(&gateway, "ann");
    let expire_in = |seconds: i64| {
        let time = jiff::Timestamp::now().as_second() + seconds;
        gateway.admin(
            &format!("PATCH {}", key.path),
            json!({"expireTime": time}).to_string(),
        )
    };
    assert_eq!(expire_in(-5).json()["rule"], "in_the_past");
    succeeded(expire_in(3600));
    assert_eq!(status(&gateway, &key.text), 200);
    until("an expiry is set", || expire_in(1).status == 200);
    until("the key has expired", || status(&gateway, &key.text) == 401);
    succeeded(gateway.admin(&format!("PATCH {}", key.path), r#"{"expireTime":null}"#));
    assert_eq!(status(&gateway, &key.text), 200);
}

#[test]
fn bad_input_is_refused_with_its_cause() {
    let gateway = start();
    sign_up(&gateway, "ann");
    let long = "x".repeat(5000);
    for (call, body, status, words) in [
        ("POST /api/consumers", json!({"name": ""}), 400, "one line"),
        (
            "POST /api/consumers",
            json!({"name": "a\r\nX-User: b"}),
            400,
            "one line",
        ),
        (
            "POST /api/consumers",
            json!({"name": "ann "}),
            400,
            "no spaces",
        ),
        (
            "POST /api/consumers",
            json!({"name": ".."}),
            400,
            "another meaning",
        ),
        (
            "POST /api/consumers",
            json!({"name": long}),
            400,
            "200 bytes",
        ),
        (
            "POST /api/consumers",
            json!({"name": "b", "claims": {"a": long}}),
            400,
            "4096 bytes",
        ),
        (
            "POST /api/consumers",
            json!({"name": "b", "claims": {"plan": "x"}}),
            400,
            "as `plan`",
        ),
        (
            "POST /api/consumers",
            json!({"name": "b", "plans": "x"}),
            400,
            "unknown field",
        ),
        (
            "PATCH /api/consumers/ann",
            json!({"name": "b"}),
            400,
            "keeps its `name`",
        ),
        (
            "POST /api/consumers/ann/keys",
            json!({"expireTime": "soon"}),
            400,
            "must be a time",
        ),
        (
            "POST /api/consumers/ann/keys",
            json!({"expires": "2999-01-01"}),
            400,
            "unknown field",
        ),
        ("POST /api/consumers/ann/keys", json!([]), 400, "an object"),
        (
            "POST /api/consumers/b/keys",
            json!({}),
            404,
            "no such consumer",
        ),
        ("DELETE /api/consumers/ann/keys/1", json!({}), 404, "no key"),
        ("GET /api/consumers?limit=0", json!({}), 400, "1 to 1000"),
        ("GET /api/usage?by=week", json!({}), 400, "`day,route`"),
        (
            "GET /api/usage?from=yesterday",
            json!({}),
            400,
            "must be dates",
        ),
        (
            "GET /api/usage?from=2027-02-01&to=2027-01-01",
            json!({}),
            400,
            "not be after",
        ),
    ] {
        let answer = gateway.admin(call, body.to_string());
        assert_eq!(answer.status, status, "{call} {}", answer.text());
        assert!(answer.text().contains(words), "{call} {}", answer.text());
    }
    assert_eq!(gateway.admin("GET /api/consumers", "").json()["total"], 1);
}

#[test]
fn a_billing_system_s_token_reaches_only_consumers_and_usage() {
    let tokens = "admin.tokens: {billing: {token: billing-token, access: consumers}, viewer: {token: viewer-token, access: read-only}, \
                  marketing: {token: marketing-token, access: links}}";
    let gateway = Gateway::start(&format!("{tokens}\n{ROUTES}"));
    for (call, statuses) in [
        ("POST /api/consumers", [201, 403, 403]),
        ("POST /api/consumers/ann/keys", [400, 403, 403]),
        ("GET /api/consumers/ann", [200, 200, 403]),
        ("GET /api/usage", [200, 200, 403]),
        ("GET /api/routes", [403, 200, 403]),
        ("GET /api/links", [403, 200, 200]),
        ("POST /api/reload", [403, 403, 403]),
    ] {
        let answers = ["billing", "viewer", "marketing"].map(|name| {
            let token = format!("Authorization: Bearer {name}-token");
            let headers = [&token, "Content-Type: application/json"];
            Connection::to(gateway.admin_port)
                .begin(call, &headers, r#"{"name":"ann"}"#)
                .read()
                .status
        });
        assert_eq!(answers, statuses, "{call}");
    }
    gateway.await_log("change by billing: POST /api/consumers 201");
}

#[test]
fn the_commands_manage_consumers_and_report_usage() {
    let gateway = start();
    let command = |words: &str| {
        let output = gateway.command(&words.split(' ').collect::<Vec<_>>());
        assert_eq!(output.code, 0, "{}", output.text);
        output.text
    };
    let data =
        |words: &str| serde_json::from_str::<Value>(&command(&format!("{words} --json"))).unwrap();
    command("consumers add acme --plan free --claim tenant=7 --claim old=1");
    let edited = data(r#"consumers edit acme --plan pro --claim roles=["ADMIN"] --claim old="#);
    assert_eq!(edited["claims"], json!({"tenant": "7", "roles": ["ADMIN"]}));
    let printed = command("consumers keys add acme --expires 2999-01-01");
    let key = printed.lines().next().unwrap();
    assert_eq!(status(&gateway, key), 200);
    assert!(command("consumers list PRO").contains("acme  pro"));
    assert!(command("usage acme --by route").contains("acme      api    1"));
    command("usage --output bill.csv");
    let bill = std::fs::read_to_string(gateway.path("bill.csv")).unwrap();
    assert_eq!(bill, "\u{feff}consumer,requests,refused,cost\nacme,1,0,0\n");

    let keys = data("consumers keys list acme");
    command(&format!(
        "consumers keys rm acme {}",
        keys[0]["id"].as_str().unwrap()
    ));
    assert_eq!(status(&gateway, key), 401);
    std::fs::write(
        gateway.path("keys.csv"),
        "consumer,key\nann,an-older-key\nbob,short",
    )
    .unwrap();
    let imported = gateway.command(&["consumers", "import", "keys.csv"]);
    assert_eq!(imported.code, 1);
    assert!(
        imported
            .text
            .starts_with("1 imported, 0 already there, 1 failed\nrow 3:"),
        "{}",
        imported.text
    );
    command("consumers rm ann");
    assert_eq!(status(&gateway, "an-older-key"), 401);
}
