//! `tidegate db`, and what each engine must do beyond the suite that they share.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::links::{file, sql, start, start_on};
use crate::support::*;

fn stop(mut gateway: Gateway) -> Gateway {
    gateway.signal(Signal::TERM);
    assert_eq!(gateway.exit_code(), Some(0));
    gateway
}

/// All that the API tells of what `fill` stored.
fn contents(gateway: &Gateway) -> Vec<String> {
    [
        "links/export",
        "stats/Sale",
        "stats/Sale/clicks",
        "stats?tag=春",
        "links?q=größe",
        "links?tag=t3&limit=3",
    ]
    .map(|call| {
        gateway
            .admin(
                &format!(
                    "GET /api/{}",
                    call.replace('春', "%E6%98%A5")
                        .replace("öß", "%C3%B6%C3%9F")
                ),
                "",
            )
            .text()
    })
    .into()
}

fn fill(gateway: &Gateway) -> String {
    let link = |n: usize| json!({"longUrl": format!("https://example.com/{n}"), "tags": [format!("t{}", n % 7)], "externalId": n.to_string()});
    gateway.admin(
        "POST /api/shorten/batch",
        json!((0..1200).map(link).collect::<Vec<_>>()).to_string(),
    );
    for code in ["Sale", "sale", "gone"] {
        gateway.link(json!({"longUrl": "https://example.com/", "customCode": code, "title": "Größe 🙂", "tags": ["春"], "maxVisits": 9}));
        gateway.visit(code);
    }
    gateway.admin("DELETE /api/links/gone", "");
    assert_eq!(gateway.admin("GET /api/segment/get/order", "").text(), "1");
    gateway.link(json!({"longUrl": "https://example.com/reused"}))
}

#[test]
fn a_copy_through_every_engine_keeps_everything() {
    let settings = file("click-log: {enabled: true}");
    let first = start_on("sqlite://data/tidegate.db", &settings);
    let reused = fill(&first);
    let expected = contents(&first);
    assert!(expected[1..].iter().all(|answer| answer.contains("\"pv\":")
        || answer.contains("Firefox")
        || answer.contains("shortCode")));
    let copy = |from: &str, to: &str| run(std::path::Path::new("."), &["db", "copy", from, to]);
    let directory = tempfile::tempdir().unwrap();
    let [postgres, pooled, mariadb, mysql, spider] = [
        Sql::Postgres,
        Sql::PgBouncer,
        Sql::MariaDb,
        Sql::MySql8,
        Sql::Spider,
    ]
    .map(new_database);
    let [from, last] = [
        first.path("data/tidegate.db"),
        directory.path().join("last.db"),
    ]
    .map(|path| format!("sqlite://{}", path.display()));
    assert!(
        copy(&from, &postgres)
            .text
            .contains("another gateway is using it")
    );
    let _first = stop(first);
    for pair in [&from, &postgres, &pooled, &mariadb, &mysql, &spider, &last].windows(2) {
        let copied = copy(pair[0], pair[1]);
        assert!(
            copied.code == 0
                && copied.text.contains("1,204  links")
                && copied.text.contains("now holds the same"),
            "{}",
            copied.text
        );
        let gateway = start_on(pair[1], &settings);
        assert_eq!(contents(&gateway), expected, "{}", pair[1]);
        assert_eq!(
            gateway.link(json!({"longUrl": "https://example.com/reused"})),
            reused
        );
        assert_eq!(
            gateway
                .shorten(json!({"longUrl": "https://example.com/other", "externalId": "7"}))
                .status,
            409
        );
        let order = gateway
            .admin("GET /api/segment/get/order", "")
            .json()
            .as_i64()
            .unwrap();
        assert!(
            (1001..10_000).contains(&order),
            "a copy that was compared skips nothing, but went on from {order}"
        );
        stop(gateway);
    }
    let again = copy(&from, &postgres);
    assert!(
        again.code == 1 && again.text.contains("is not empty"),
        "{}",
        again.text
    );
    let bad = copy(&from, "postgres://me:hunter2/x@127.0.0.1/db");
    assert!(
        bad.code == 2 && bad.text.contains("percent-encode") && !bad.text.contains("hunter2"),
        "{}",
        bad.text
    );
}

#[test]
fn a_file_is_backed_up_while_it_is_in_use() {
    let gateway = start("");
    let code = gateway.link(json!({"longUrl": "https://example.com/kept"}));
    let backup = || run(gateway.directory.path(), &["db", "backup", "copy.db"]);
    assert_eq!(
        [backup().text, backup().text],
        ["wrote copy.db\n", "error: copy.db exists already\n"]
    );
    assert_eq!(
        std::os::unix::fs::MetadataExt::mode(&gateway.path("copy.db").metadata().unwrap()) & 0o777,
        0o600
    );
    let restored = start_on(
        &format!("sqlite://{}", gateway.path("copy.db").display()),
        &file(""),
    );
    assert_eq!(
        restored.visit(&code).header("location"),
        "https://example.com/kept"
    );
}

#[test]
fn spider_spreads_links_evenly_and_a_redirect_or_a_count_reads_one_shard() {
    let url = new_database(Sql::Spider);
    let gateway = start_on(&url, &file(""));
    let name = url.rsplit('/').next().unwrap();
    let links: Vec<_> = (0..900)
        .map(|n| json!({"longUrl": format!("https://example.com/{n}")}))
        .collect();
    let code = gateway
        .admin("POST /api/shorten/batch", json!(links).to_string())
        .json()[0]["shortCode"]
        .as_str()
        .unwrap()
        .to_owned();
    let on_shards =
        |statement: &str| [1, 2, 3].map(|node| query(&SPIDER[node].url(name), statement).concat());
    assert!(
        on_shards("SELECT count(*) FROM links")
            .iter()
            .all(|count| (200..400).contains(&count.parse().unwrap()))
    );
    gateway.await_metric("tidegate_link_filter_ready", 1.0);
    // The other shards lose their tables, so any touch of them would fail.
    let holds = on_shards(&format!("SELECT count(*) FROM links WHERE code = '{code}'"));
    for node in [1, 2, 3].into_iter().filter(|node| holds[node - 1] == "0") {
        query(
            &SPIDER[node].url(name),
            "RENAME TABLE links TO away, link_days TO days_away",
        );
    }
    assert_eq!(gateway.visit(&code).status, 302);
    assert_eq!(
        gateway.admin(&format!("GET /api/stats/{code}"), "").json()["pv"],
        1
    );
    assert_eq!(gateway.admin("GET /api/links", "").status, 503);
}

fn gateways_that_start_together_make_one_schema() {
    let url = new_database(ENGINE.get());
    let directory = tempfile::tempdir().unwrap();
    let (url, count) = if ENGINE.get() == Sql::Sqlite {
        (format!("sqlite://{}/one.db", directory.path().display()), 1)
    } else {
        (url, 4)
    };
    let gateways: Vec<_> = std::thread::scope(|scope| {
        let starting: Vec<_> = (0..count)
            .map(|_| scope.spawn(|| start_on(&url, &file(""))))
            .collect();
        starting
            .into_iter()
            .map(|gateway| gateway.join().unwrap())
            .collect()
    });
    let codes: Vec<_> = gateways
        .iter()
        .map(|gateway| gateway.link(json!({"longUrl": "https://example.com/"})))
        .collect();
    assert!(codes.iter().all(|code| *code == codes[0]));
    query(
        &url,
        "UPDATE gateway_settings SET version = 99 WHERE name = 'schema'",
    );
    let stopped: Vec<_> = gateways.into_iter().map(stop).collect();
    assert!(
        run(stopped[0].directory.path(), &["run"])
            .text
            .contains("written by a later release")
    );
}

fn a_create_that_was_cut_short_is_finished_by_its_retry() {
    let gateway = start("");
    let link = json!({"longUrl": "https://example.com/", "customCode": "half", "externalId": "order-1", "tags": ["Tag "]});
    gateway.link(link.clone());
    sql(&gateway, "DELETE FROM link_claims");
    assert_eq!(
        (
            gateway.link(link),
            gateway.link(json!({"longUrl": "https://example.com/", "externalId": "order-1"}))
        ),
        ("half".into(), "half".into())
    );
    assert_eq!(
        [
            gateway.codes("tag=Tag"),
            gateway.codes("tag=tag"),
            gateway.codes("tag=Tag+"),
            gateway.codes("tag=%00")
        ]
        .map(|codes| codes.len()),
        [1, 1, 0, 0]
    );
    gateway.admin("DELETE /api/links/half", "");
    let other: Value = json!({"longUrl": "https://example.com/other", "externalId": "order-1"});
    assert_eq!(gateway.link(other.clone()), gateway.link(other));
}

on_every_database![
    gateways_that_start_together_make_one_schema,
    a_create_that_was_cut_short_is_finished_by_its_retry
];
