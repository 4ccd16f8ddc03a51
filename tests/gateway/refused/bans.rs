//! Bans act on the client that was meant, and say what is true afterwards.

use super::*;

fn ban(gateway: &Gateway, key: &str, duration: &str) -> Message {
    post(gateway, "bans", json!({"key": key, "duration": duration}))
}

#[test]
fn a_ban_by_key_name_or_request_id_refuses_that_principal_on_every_route() {
    let limited = format!("{KEYS}, 'Quota=1, day'");
    let gateway = Gateway::start(&routes(&[("plain", KEYS), ("limited", &limited)]));
    assert_eq!(statuses(&gateway, "/limited", ANN), [200]);
    let id = gateway.get_with("/limited", ANN).header("x-request-id");
    for text in ["planted-a", "X-Api-Key: planted-a", "ann", &id] {
        let said = gateway
            .command(&["limits", "ban", text, "--for", "1h"])
            .text;
        assert!(said.starts_with("principal:ann is banned until "), "{said}");
        let refusal = gateway.get_with("/plain", ANN);
        assert_eq!(refusal.failure(), "403 banned");
        assert_eq!(statuses(&gateway, "/limited", ANN), [403]);
        assert_eq!(statuses(&gateway, "/plain", BOB), [200]);
        let report = look_up(&gateway, &refusal.header("x-request-id"));
        assert_eq!(rows(&report["bans"], &["key"]), ["principal:ann"]);
        assert!(report["bans"][0]["since"].is_string());
        assert_eq!(
            gateway.command(&["limits", "lift", text]).text,
            "Bans lifted: 1.\n"
        );
        assert_eq!(statuses(&gateway, "/plain", ANN), [200]);
    }
    assert_eq!(
        broken_rule(&ban(&gateway, "planted-typo", "1h")),
        "404 key matches_nobody"
    );
    assert_eq!(gateway.admin("GET /api/bans", "").json(), json!([]));
    assert!(!gateway.log().contains("planted"));
}

#[test]
fn a_ban_on_a_value_holds_where_a_limiter_combines_it_and_says_if_nobody_has_sent_it() {
    let limiter = "{name: TokenBucket, args: {rate: 99/s, key: ['header:X-Tenant', path]}}";
    let gateway = Gateway::start(&routes(&[("api", limiter)]));
    assert_eq!(ban(&gateway, "acme", "1h").json()["matchedBy"], "nobody");
    assert_eq!(statuses(&gateway, "/api/7", &["X-Tenant: acme"]), [403]);
    assert_eq!(statuses(&gateway, "/api/7", &["X-Tenant: globex"]), [200]);
    assert_eq!(look_up(&gateway, "acme")["refused"], true);
}

#[test]
fn a_ban_that_nothing_enforces_is_refused_and_is_not_said_to_refuse() {
    let file = |dry_run| {
        let limiter = format!(
            "{{name: Quota, args: {{limit: 9, period: month, key: 'header:X-Tenant', dry-run: {dry_run}}}}}"
        );
        routes(&[("api", &limiter)])
    };
    let gateway = Gateway::start(&file(false));
    ban(&gateway, "acme", "1h");
    gateway.reload(&file(true));
    assert_eq!(statuses(&gateway, "/api", &["X-Tenant: acme"]), [200]);
    assert_eq!(look_up(&gateway, "acme")["refused"], false);
    assert_eq!(
        broken_rule(&ban(&gateway, "acme", "2h")),
        "400 key ban_does_nothing"
    );
}

#[test]
fn one_ban_is_lifted_alone_the_longer_stays_and_a_network_shows_on_its_addresses() {
    let gateway = Gateway::start(&routes(&[(
        "api",
        "TokenBucket=99/s, 'Quota=999, day, route'",
    )]));
    assert_eq!(
        broken_rule(&ban(&gateway, "203.0.113.9", "3600")),
        "400 duration needs_time_unit"
    );
    for everybody in ["route", "0.0.0.0/0", "203.0.113.9/0", "::/0"] {
        let answer = ban(&gateway, everybody, "1h");
        assert_eq!(broken_rule(&answer), "400 key bans_everybody");
    }
    let in_limiter = |key, limiter| {
        post(
            &gateway,
            "bans",
            json!({"key": key, "duration": "1h", "limiter": limiter}),
        )
    };
    assert_eq!(
        broken_rule(&in_limiter("203.0.113.0/24", "api")),
        "400 limiter not_counted"
    );
    assert_eq!(
        broken_rule(&in_limiter("203.0.113.9", "apo")),
        "400 limiter unknown_limiter"
    );
    assert_eq!(statuses(&gateway, "/api", ANN), [200]);

    let long = ban(&gateway, "203.0.113.9", "24h").json();
    let short = ban(&gateway, "203.0.113.9", "1m").json();
    assert_eq!(
        (&short["until"], &short["keptLonger"]),
        (&long["until"], &json!(true))
    );
    let wait: u32 = gateway
        .get_with("/api", ANN)
        .header("retry-after")
        .parse()
        .unwrap();
    assert!(wait > 80_000, "{wait}");

    in_limiter("203.0.113.9", "api");
    ban(&gateway, "203.0.113.0/24", "2h");
    let report = look_up(&gateway, "203.0.113.77");
    assert_eq!(rows(&report["bans"], &["key"]), ["203.0.113.0/24"]);
    assert_eq!(report["refused"], true);
    let listed = gateway.admin("GET /api/bans?q=203.0.113.9&offset=1&limit=1", "");
    assert_eq!(listed.header("x-total-count"), "3");
    assert_eq!(rows(&listed.json(), &["key"]), ["203.0.113.0/24"]);

    let lift = |rest: &str| gateway.admin(&format!("DELETE /api/bans/{rest}"), "");
    let not_its_own = lift("203.0.113.77").text();
    assert!(not_its_own.contains("held by the ban on 203.0.113.0/24"));
    let shown = gateway.command(&["limits", "show", "203.0.113.9"]).text;
    assert!(shown.contains("a ban on 203.0.113.9 in the limiter api since"));
    let left = |rest: &str| rows(&lift(rest).json()["remaining"], &["key", "limiter"]);
    assert_eq!(
        left("203.0.113.9?limiter="),
        ["203.0.113.9 api", "203.0.113.0/24 null"]
    );
    assert_eq!(
        broken_rule(&lift("203.0.113.9?limiter=")),
        "404 key not_banned"
    );
    assert_eq!(left("203.0.113.0/24"), ["203.0.113.9 api"]);
    assert_eq!(statuses(&gateway, "/api", ANN), [403]);
    assert!(left("203.0.113.9?limiter=api").is_empty());
    assert_eq!(statuses(&gateway, "/api", ANN), [200]);
}
