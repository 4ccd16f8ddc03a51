//! Sessions that several gateways share, in each kind of store.

use rustix::process::Signal;

use super::*;
use crate::topology::Cluster;

/// Signs in through both gateways, refreshes under a crowd, restarts, and signs out in both ways. `dump` gives all that
/// the store holds.
fn share_sessions(store: &str, dump: impl Fn() -> String) {
    let provider = Provider::start();
    let backend = Backend::obedient();
    let file = store.to_owned() + &route(&backend, &format!("{}, TokenRelay", provider.filter("")));
    let [a, mut b] = [(); 2].map(|()| Gateway::start(&file));

    provider.state().lifetime = 1;
    let mut browser = Browser::default();
    let callback = provider.approve(&browser.begin_login(a.port, "/orders"));
    assert_eq!(
        browser.open(b.port, &callback).header("location"),
        "/orders",
        "{store}"
    );
    let expiry = Instant::now() + Duration::from_millis(1050);
    provider.state().lifetime = 3600;
    assert_eq!(browser.fetch(a.port, "/").status, 200);

    await_time(expiry);
    let gate = Gate::default();
    provider.state().gate = Some(gate.clone());
    let mut crowd: Vec<_> = [&a, &b]
        .into_iter()
        .cycle()
        .take(50)
        .map(Gateway::connect)
        .collect();
    for client in &mut crowd {
        client.begin("GET /crowd", &[&browser.cookie_line()], "");
    }
    until("the refresh has begun", || {
        provider.state().refreshes_begun > 0
    });
    gate.open();
    let statuses: Vec<_> = crowd
        .iter_mut()
        .map(|client| client.read().status)
        .collect();
    assert_eq!(statuses, [200; 50], "{store}");
    assert_eq!(provider.state().refreshes, 1, "{store}");
    for request in backend
        .seen()
        .iter()
        .filter(|request| request.target() == "/crowd")
    {
        assert_eq!(request.header("authorization"), bearer_of(&provider));
    }

    let stored = dump().to_lowercase();
    assert!(stored.len() > 1000, "{store}");
    for secret in [
        &bearer_of(&provider)[7..],
        "planted-refresh",
        &browser.cookies[0].1,
    ] {
        assert!(!stored.contains(&secret.to_lowercase()) && !stored.contains(&hex::encode(secret)));
    }

    b.signal(Signal::INT);
    b.restart();
    assert_eq!(browser.fetch(b.port, "/").status, 200, "{store}");
    let mut thief = browser.clone();
    assert_eq!(browser.send(a.port, "POST /logout", &[]).status, 200);
    assert_eq!(thief.fetch(a.port, "/").status, 401);
    // A copy would be good for longer than this waits.
    until("the other gateway has heard", || {
        thief.fetch(b.port, "/").status == 401
    });

    let mut browser = Browser::signed_in(a.port, &provider);
    let token = logout_token(&provider, json!({"sid": "first"}));
    assert_eq!(back_channel(&b, &token).status, 200, "{store}");
    until("the first gateway has heard", || {
        browser.fetch(a.port, "/").status == 401
    });
}

fn contents(redis: &Redis) -> String {
    let keys: Vec<String> = redis.call("KEYS tidegate:login:*");
    let content = |key: &String| redis.call::<Vec<u8>>(&format!("HGET {key} content"));
    let bytes: Vec<u8> = keys.iter().flat_map(content).collect();
    keys.concat() + &String::from_utf8_lossy(&bytes)
}

#[test]
fn a_fleet_shares_sessions_and_refreshes_once_on_redis() {
    let redis = Redis::start();
    share_sessions(&redis.section(""), || contents(&redis));
}

#[test]
fn a_fleet_shares_sessions_and_refreshes_once_on_a_cluster() {
    let cluster = Cluster::start(3);
    share_sessions(&cluster.section(), || {
        cluster.0.iter().map(contents).collect()
    });
}

#[test]
fn a_fleet_shares_sessions_and_refreshes_once_on_a_database() {
    std::thread::scope(|scope| {
        for (engine, as_hex) in [
            (Sql::PgBouncer, "encode(name || content, 'hex')"),
            (Sql::Spider, "hex(concat(name, content))"),
        ] {
            scope.spawn(move || {
                let url = new_database(engine);
                let dump = || query(&url, &format!("SELECT {as_hex} FROM login_records")).concat();
                share_sessions(&format!("database: {url}\n"), dump);
            });
        }
    });
}

fn extend_a_crowd_of_sessions(engine: Sql) {
    // Of a timeout of 20 s, a copy is good for a quarter, and the record for both together.
    const COPY_AGE: Duration = Duration::from_secs(5);
    const RECORD_MILLIS: i64 = 25_000;
    let provider = Provider::start();
    let backend = Backend::obedient();
    let url = new_database(engine);
    let routes = route(&backend, &provider.filter("session-timeout: 20s"));
    let gateway = Gateway::start(&format!("database: {url}\n{routes}"));
    let url = gateway.database_url(&url);
    let browsers = [(); 12].map(|()| Browser::signed_in(gateway.port, &provider));
    await_time(Instant::now() + COPY_AGE);

    let earliest = jiff::Timestamp::now().as_millisecond() + RECORD_MILLIS;
    let mut crowd = [(); 11].map(|()| gateway.connect());
    for (client, browser) in crowd.iter_mut().zip(&browsers) {
        client.begin("GET /", &[&browser.cookie_line()], "");
    }
    assert_eq!(crowd.map(|mut client| client.read().status), [200; 11]);
    until("the eleven are extended", || {
        let latest = jiff::Timestamp::now().as_millisecond() + RECORD_MILLIS;
        let extended = format!(
            "SELECT 'x' FROM login_records WHERE expires_at BETWEEN {earliest} AND {latest}"
        );
        query(&url, &extended).len() == 11
    });
}

#[test]
fn sessions_that_are_used_together_are_all_extended_and_an_idle_one_is_not() {
    std::thread::scope(|scope| {
        for engine in [Sql::Sqlite, Sql::PgBouncer, Sql::Spider] {
            scope.spawn(move || extend_a_crowd_of_sessions(engine));
        }
    });
}

#[test]
fn a_store_that_takes_no_writes_holds_no_request_up_and_fakes_no_logout() {
    const COPY_AGE: Duration = Duration::from_secs(2);
    let site = Site::start("session-timeout: 8s");
    let mut browser = site.sign_in();
    let mut thief = browser.clone();
    let url = site.gateway.database_url(&new_database(Sql::Sqlite));
    while_holding(&url, "UPDATE login_records SET version = version", || {
        await_time(Instant::now() + COPY_AGE);
        assert_eq!(browser.fetch(site.port, "/").status, 200);
        // A request that waited for its write would have ended after this warning.
        assert!(!site.gateway.log().contains("cannot be written"));

        until("it has expired for lack of writes", || {
            browser.fetch(site.port, "/").status == 401
        });
        let logout = browser.send(site.port, "POST /logout", &[]);
        assert_eq!(logout.failure(), "503 auth_unavailable");
        let log = site.gateway.log();
        assert!(log.contains("login sessions cannot be written"), "{log}");
        assert!(!log.contains("login sessions can be"), "{log}");
    });

    // This login is written after the extensions that were waiting.
    site.sign_in();
    assert_eq!(thief.fetch(site.port, "/").status, 401);
}

#[test]
fn a_token_that_cannot_be_refreshed_for_a_locked_store_is_not_blamed_on_the_provider() {
    let site = Site::start("");
    let (mut browser, expiry) = sign_in_briefly(site.port, &site.provider);
    let url = site.gateway.database_url(&new_database(Sql::Sqlite));
    while_holding(&url, "UPDATE login_records SET version = version", || {
        await_time(expiry);
        assert_eq!(
            browser.fetch(site.port, "/").failure(),
            "503 auth_unavailable"
        );
    });
    until("it is refreshed", || {
        browser.fetch(site.port, "/").status == 200
    });
}

#[test]
fn a_gateway_that_stops_finishes_a_refresh_that_no_client_waits_for() {
    let mut site = Site::start("");
    let (mut browser, expiry) = sign_in_briefly(site.port, &site.provider);
    let gate = Gate::default();
    site.provider.state().gate = Some(gate.clone());
    await_time(expiry);
    let mut client = site.gateway.connect();
    client.begin("GET /", &[&browser.cookie_line()], "");
    until("the refresh has begun", || {
        site.provider.state().refreshes_begun == 1
    });
    drop(client);
    site.gateway.logged(|line| line["status"] == 499);
    site.gateway.signal(Signal::INT);
    until("it waits for the refresh", || {
        site.gateway.log().contains("finishing the token refreshes")
    });
    gate.open();
    site.gateway.restart();
    assert_eq!(browser.fetch(site.gateway.port, "/").status, 200);
    assert_eq!(site.provider.state().refreshes_begun, 1);
}

#[test]
fn logins_that_are_only_begun_store_nothing_and_a_lost_store_refuses() {
    let mut redis = Redis::start();
    let site =
        Site::with(|provider, backend| redis.section("") + &route(backend, &provider.filter("")));
    let mut browser = Browser::default();
    let long_target = format!("/?q={}", "x".repeat(500));
    for _ in 0..40 {
        browser.begin_login(site.port, &long_target);
    }
    assert_eq!(contents(&redis), "");
    assert!(browser.cookie_line().len() < 6200);

    browser.cookies = vec![("tidegate-session-default".to_owned(), "a".repeat(43))];
    assert_eq!(browser.fetch(site.port, "/").status, 401);
    redis.kill();
    assert_eq!(
        browser.fetch(site.port, "/").failure(),
        "503 auth_unavailable"
    );
    assert_eq!(
        browser.send(site.port, "POST /logout", &[]).failure(),
        "503 auth_unavailable"
    );
}

#[test]
fn a_logout_during_a_refresh_is_final_and_a_client_that_leaves_loses_no_token() {
    let site = Site::start("");
    let (mut leaving, _) = sign_in_briefly(site.port, &site.provider);
    let (mut ending, expiry) = sign_in_briefly(site.port, &site.provider);
    let gate = Gate::default();
    site.provider.state().gate = Some(gate.clone());
    await_time(expiry);
    let [left, mut waiting] = [&leaving, &ending].map(|browser| {
        let mut connection = site.gateway.connect();
        connection.begin("GET /", &[&browser.cookie_line()], "");
        connection
    });
    until("both refreshes have begun", || {
        site.provider.state().refreshes_begun == 2
    });
    drop(left);
    site.gateway.logged(|line| line["status"] == 499);
    assert_eq!(
        ending.clone().send(site.port, "POST /logout", &[]).status,
        200
    );
    gate.open();
    assert_eq!(waiting.read().status, 401);
    assert_eq!(ending.fetch(site.port, "/").status, 401);
    assert_eq!(leaving.fetch(site.port, "/").status, 200);
    assert_eq!(site.provider.state().refreshes, 2);
}

#[test]
fn a_slow_refresh_keeps_its_lock_and_a_killed_gateway_loses_its_own() {
    let redis = Redis::start();
    let provider = Provider::start();
    let backend = Backend::obedient();
    let file = redis.section("")
        + "spring.cloud.gateway.httpclient.response-timeout: 5s\n"
        + &route(&backend, &format!("{}, TokenRelay", provider.filter("")));
    let [patient, killed, other] = [(); 3].map(|()| Gateway::start(&file));
    let (mut slow, _) = sign_in_briefly(other.port, &provider);
    let (mut orphaned, expiry) = sign_in_briefly(other.port, &provider);
    await_time(expiry);
    let begin = |gateway: &Gateway, browser: &Browser| {
        let mut connection = gateway.connect();
        connection.begin("GET /", &[&browser.cookie_line()], "");
        connection
    };
    let hold = |gateway: &Gateway, browser: &Browser, count: usize| {
        let gate = Gate::default();
        provider.state().gate = Some(gate.clone());
        let connection = begin(gateway, browser);
        until("the refresh has begun", || {
            provider.state().refreshes_begun == count
        });
        provider.state().gate = None;
        (gate, connection)
    };
    let (slow_gate, _first) = hold(&patient, &slow, 1);
    let _second = begin(&other, &slow);
    let (orphaned_gate, _third) = hold(&killed, &orphaned, 2);
    killed.signal(Signal::KILL);

    until("the lock is taken over", || {
        orphaned.fetch(other.port, "/").status == 200
    });
    // The older lock is still held.
    assert_eq!(provider.state().refreshes_begun, 3);
    slow_gate.open();
    until("the slow answer is used", || {
        slow.fetch(other.port, "/").status == 200
    });
    assert_eq!(provider.state().refreshes_begun, 3);
    orphaned_gate.open();
}

#[test]
fn sessions_end_when_idle_or_old_and_their_rows_are_removed() {
    let mut site = Site::start("session-lifetime: 2s");
    let mut old = site.sign_in();
    until("use does not keep it alive", || {
        old.fetch(site.port, "/").status == 401
    });

    site.gateway.reload(&route(
        &site.backend,
        &site.provider.filter("session-timeout: 1s"),
    ));
    let mut idle = site.sign_in();
    await_time(Instant::now() + Duration::from_millis(1300));
    assert_eq!(idle.fetch(site.port, "/").status, 401);

    site.gateway.reload(&route(
        &site.backend,
        &site.provider.filter("session-timeout: 2s"),
    ));
    let mut busy = site.sign_in();
    let first_end = Instant::now() + Duration::from_millis(2600);
    let mut last_use = Instant::now();
    until("it has outlived its first timeout", || {
        let sent = Instant::now();
        let is_alive = busy.fetch(site.port, "/").status == 200;
        // On a busy machine, the test itself may have been idle for too long.
        assert!(is_alive || last_use.elapsed() > Duration::from_secs(2));
        last_use = sent;
        !is_alive || sent > first_end
    });

    site.gateway.signal(Signal::INT);
    site.gateway.restart();
    let url = site.gateway.database_url(&new_database(Sql::Sqlite));
    let expired = format!(
        "SELECT CAST(count(*) AS TEXT) FROM login_records WHERE expires_at < {}",
        jiff::Timestamp::now().as_millisecond()
    );
    assert_ne!(query(&url, &expired), ["0"]);
    Browser::signed_in(site.gateway.port, &site.provider);
    until("they are purged", || query(&url, &expired) == ["0"]);
}
