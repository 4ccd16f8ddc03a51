//! Several gateways on one PostgreSQL, and its outages.

use std::collections::BTreeMap;
use std::sync::RwLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use rustix::process::Signal;

use super::*;

const LOG_READS: &str = "tidegate_consumer_log_reads_total";

fn numbered_keys(count: usize) -> String {
    let lines = (0..count).map(|number| format!("c{number:04},key-number-{number}\n"));
    format!("consumer,key\n{}", lines.collect::<String>())
}

#[test]
fn the_report_of_three_gateways_equals_what_their_clients_counted_across_a_restart() {
    const CONSUMERS: usize = 1000;
    const REQUESTS: usize = 4000;
    let _alone = alone();
    let routes = ROUTES.replace("Quota=2", "Quota=1");
    let yaml = file(&new_database(Sql::Postgres), &routes);
    let gateways = [(); 3].map(|()| RwLock::new(Gateway::start(&yaml)));
    assert_eq!(
        import(&gateways[0].read().unwrap(), numbered_keys(CONSUMERS))["imported"],
        CONSUMERS
    );
    for gateway in &gateways {
        gateway
            .read()
            .unwrap()
            .await_metric("tidegate_consumer_keys", CONSUMERS as f64);
    }

    let sent = AtomicUsize::new(0);
    let generate = |seed: usize| {
        let mut seen = Vec::new();
        let mut state = seed;
        while let first @ ..REQUESTS = sent.fetch_add(50, Ordering::Relaxed) {
            let gateway = gateways[(seed + seen.len() / 50) % 3].read().unwrap();
            let mut connection = gateway.connect();
            for number in first..first + 50 {
                state = (state * 48_271 + 11) % 2_147_483_647;
                let consumer = number % CONSUMERS;
                let route = if state.is_multiple_of(3) {
                    "scarce"
                } else {
                    "api"
                };
                let key = format!("X-Api-Key: key-number-{consumer}");
                seen.push((
                    consumer,
                    route,
                    connection
                        .begin(&format!("GET /{route}"), &[&key], "")
                        .read()
                        .status,
                ));
            }
        }
        seen
    };
    let seen: Vec<_> = std::thread::scope(|scope| {
        let clients = [1, 2, 3, 4].map(|seed| scope.spawn(move || generate(seed)));
        // In steps, so that only a load that stands still runs out of time.
        for mark in (0..REQUESTS / 3).step_by(50) {
            until("the load goes on", || sent.load(Ordering::Relaxed) > mark);
        }
        let mut restarted = gateways[1].write().unwrap();
        restarted.signal(Signal::TERM);
        restarted.restart();
        drop(restarted);
        clients
            .into_iter()
            .flat_map(|client| client.join().unwrap())
            .collect()
    });

    let mut counted = BTreeMap::<_, [u64; 2]>::new();
    for &(consumer, route, status) in &seen {
        assert!([200, 429].contains(&status), "{status}");
        counted.entry((consumer, route)).or_default()[usize::from(status == 429)] += 1;
    }
    assert_eq!(seen.len(), REQUESTS);
    assert!(counted.values().any(|[_, refused]| *refused > 0));
    let expected: Value = counted
        .iter()
        .map(|((consumer, route), [requests, refused])| {
            json!({"consumer": format!("c{consumer:04}"), "route": route, "requests": requests, "refused": refused, "cost": 0})
        })
        .collect();
    let reporter = gateways[2].read().unwrap();
    until("the report equals the clients' count", || {
        rows(&reporter, "?by=route") == expected
    });
}

#[test]
fn a_new_key_works_everywhere_at_once_and_wrong_ones_stay_off_the_database() {
    let url = new_database(Sql::Postgres);
    let [one, other] = [(); 2].map(|()| Gateway::start(&file(&url, ROUTES)));
    let keys: Vec<_> = (0..10)
        .map(|number| {
            let key = sign_up(&one, &format!("c{number}"));
            assert_eq!(status(&other, &key.text), 200);
            key
        })
        .collect();
    succeeded(one.admin(&format!("DELETE {}", keys[0].path), ""));
    until("the revocation arrives", || {
        status(&other, &keys[0].text) == 401
    });
    succeeded(one.admin("PATCH /api/consumers/c1", r#"{"enabled":false}"#));
    until("the edit arrives", || status(&other, &keys[1].text) == 401);

    other.await_metric("tidegate_consumer_keys_loaded", 1.0);
    let started = std::time::Instant::now();
    let before = other.metric(LOG_READS, &[]);
    for number in 0..100 {
        let like_ours = format!("tg_{number:060x}");
        for key in [&like_ours, "no-such-key", &keys[0].text, &keys[1].text] {
            assert_eq!(status(&other, key), 401);
        }
        assert_eq!(status(&other, &keys[2].text), 200);
    }
    let reads = other.metric(LOG_READS, &[]) - before;
    let polls = started.elapsed().as_secs_f64() * 4.0 + 2.0;
    assert!(
        reads <= polls,
        "{reads} reads, of which {polls} may be polls"
    );
}

#[test]
fn a_key_is_good_while_the_others_are_still_being_read() {
    let url = new_database(Sql::Postgres);
    let mut gateway = Gateway::start(&file(&url, ROUTES));
    import(&gateway, numbered_keys(3));
    // The reading of all keys begins with this row, and cannot get past it.
    query(
        &url,
        "INSERT INTO consumer_keys VALUES ('\\x00', 1, 'x', '', 0, NULL, NULL, NULL)",
    );
    gateway.signal(Signal::TERM);
    gateway.restart();
    assert_eq!(
        ["key-number-1", "key-number-7"].map(|key| status(&gateway, key)),
        [200, 401]
    );
    assert_eq!(gateway.metric("tidegate_consumer_keys_loaded", &[]), 0.0);
    query(&url, "DELETE FROM consumer_keys WHERE id = 'x'");
    gateway.await_metric("tidegate_consumer_keys_loaded", 1.0);
    assert_eq!(gateway.metric("tidegate_consumer_keys", &[]), 3.0);
}

#[test]
fn keys_work_and_no_count_is_lost_while_the_database_is_down() {
    let mut server = Server::start(Sql::Postgres, &[]);
    let mut gateway = Gateway::start(&file(&server.create("outage"), ROUTES));
    let key = sign_up(&gateway, "ann");
    let unused = sign_up(&gateway, "bob");
    assert_eq!(status(&gateway, &key.text), 200);
    server.kill();
    gateway.await_log("is unavailable");
    assert_eq!(
        [&key.text, &unused.text, "no-such-key"].map(|key| status(&gateway, key)),
        [200, 200, 401]
    );
    assert_eq!(get(&gateway, "/usage", &key.text).status, 503);

    // What goes on working can still be found and banned.
    for client in [key.text.as_str(), "ann"] {
        let shown = gateway.command(&["limits", "show", client]).text;
        assert!(shown.starts_with("Client: principal:ann\n"), "{shown}");
        assert!(shown.contains("The database is down"), "{shown}");
    }
    let said = gateway.command(&["limits", "ban", &unused.text, "--for", "1h"]);
    assert!(
        said.text.starts_with("principal:bob is banned"),
        "{}",
        said.text
    );
    let question = json!({"url": "/", "headers": [format!("X-Api-Key: {}", key.text)]});
    let told = gateway.admin("POST /api/explain", question.to_string());
    assert!(told.json()["status"].is_null(), "{}", told.text());

    gateway.signal(Signal::TERM);
    gateway.exit_code();
    assert!(gateway.log().contains("counts of usage wait on the disk"));
    assert!(!gateway.log().contains("are written again"));
    gateway.restart();
    assert_eq!(
        get(&gateway, "/", &key.text).failure(),
        "503 auth_unavailable"
    );
    server.restart();
    until("keys work again", || status(&gateway, &key.text) == 200);
    let expected = json!([row("ann", 3, 0), row("bob", 1, 0)]);
    until("the saved counts are written", || {
        gateway.admin("GET /api/usage", "").json()["rows"] == expected
    });
}

#[test]
fn after_a_restore_the_keys_are_those_of_the_backup() {
    let url = new_database(Sql::Postgres);
    let gateway = Gateway::start(&file(&url, ROUTES));
    let kept = sign_up(&gateway, "ann");
    let backup = dump(&url);
    let lost = sign_up(&gateway, "bob");
    succeeded(gateway.admin("DELETE /api/consumers/ann", ""));
    restore(&url, &backup);
    until("the backup's keys are in force", || {
        [&kept, &lost].map(|key| status(&gateway, &key.text)) == [200, 401]
    });
}

#[test]
fn gateways_with_a_file_each_give_no_report_of_their_own_share() {
    let redis = Redis::start();
    let listed = "{name: ApiKey, args: {keys: [{name: ann, key: anns-key}]}}";
    let yaml = redis.section("") + &ROUTES.replace("ApiKey", listed);
    let gateways = [(); 2].map(|()| Gateway::start(&yaml));
    gateways[0].await_metric("tidegate_fleet_nodes", 2.0);
    assert_eq!(get(&gateways[1], "/scarce", "anns-key").status, 200);
    assert_eq!(gateways[0].admin("GET /api/usage", "").status, 409);
    let own = get(&gateways[0], "/usage", "anns-key").json();
    assert_eq!(
        (own.get("requests"), &own["limits"][0]["remaining"]),
        (None, &json!(1))
    );
}
