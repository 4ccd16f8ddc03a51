//! Shard routing.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use serde_json::json;

use super::*;

/// The services `a`, `b` and `c`, and `api` with these settings. The key is in the query unless they name one.
fn file(backends: &[impl Display], settings: &str) -> String {
    let shards = backends
        .iter()
        .zip('a'..)
        .map(|(backend, name)| format!("  {name}: {{instances: ['{backend}']}}\n"));
    let key = if settings.contains("key:") {
        ""
    } else {
        "key: 'query:k', "
    };
    format!(
        "services:\n{}  api: {{{key}{settings}}}\n{}",
        shards.collect::<String>(),
        route("lb://api", "")
    )
}

const NOBODY: [&str; 3] = ["http://127.0.0.1:1"; 3];
const HALVES: &str = "slots: 4, key-type: number, shards: [{service: a, slots: 0-1}, {service: b, slots: [2, 3]}, c]";

/// The shard of each key, or `-` for a 400.
fn owners(gateway: &Gateway, keys: &str) -> String {
    let owner = |key| match gateway.get(&format!("/?k={key}")) {
        answer if answer.status == 200 => answer.text(),
        answer => answer.failure().replace("400 bad_shard_key", "-"),
    };
    keys.split(' ').map(owner).collect()
}

#[test]
fn each_mode_sends_a_key_to_its_shard_or_refuses_it() {
    let backends = ["a", "b", "c"].map(Backend::saying);
    let gateway = Gateway::start(&file(&backends, &format!("{HALVES}, directory: {{8: c}}")));
    assert_eq!(
        owners(
            &gateway,
            "0 1 2 7 8 008 -1 18446744073709551616 x 1.5  1&k=2"
        ),
        "aabbccba----"
    );
    assert_eq!(gateway.get("/").failure(), "400 bad_shard_key");
    for (settings, keys, wanted) in [
        (
            "sharding: range, shards: [{service: a, range: 0..100}, {service: b, range: 100..}]",
            "-1 0 99 100 9999",
            "-aabb",
        ),
        (
            "sharding: range, key-type: text, shards: [{service: a, range: ..m}, {service: b, range: m..}]",
            "lz m %ff",
            "ab-",
        ),
        (
            "sharding: directory, shards: [a, b], directory: {x.y: b, X_Y: a}, default: a",
            "x.y X_Y other",
            "baa",
        ),
        (
            "sharding: directory, shards: [a, b], directory: {x: b}",
            "x X",
            "b-",
        ),
        // These pin the hashes, which must be the same in every release.
        (
            "shards: [{service: a, slots: 0-511}, {service: b, slots: 512-1023}]",
            "ann bob cy dee eve flo",
            "bababa",
        ),
        (
            "sharding: consistent-hash, shards: [a, b, c]",
            "ann bob cy dee eve flo",
            "caaccc",
        ),
    ] {
        gateway.reload(&file(&backends, settings));
        assert_eq!(owners(&gateway, keys), wanted, "{settings}");
    }
}

#[test]
fn a_malformed_key_does_not_yield_to_the_next_alternative() {
    let settings =
        "key: 'header:X-T|query:k', sharding: directory, shards: [a, b], directory: {x: a, y: b}";
    let gateway = Gateway::start(&file(&["a", "b"].map(Backend::saying), settings));
    assert_eq!(
        [
            gateway.get("/?k=y").text(),
            gateway.get_with("/?k=y", &["X-T: x"]).text()
        ],
        ["b", "a"]
    );
    for lines in [&b"X-T: x\r\nX-T: z"[..], b"X-T: \xff", b"X-T:"] {
        let request = [b"GET /?k=y HTTP/1.1\r\nHost: a\r\n", lines, b"\r\n\r\n"].concat();
        assert_eq!(
            gateway.connect().send(request).read().failure(),
            "400 bad_shard_key"
        );
    }
}

#[test]
fn a_moving_write_that_its_shard_refuses_is_not_copied() {
    let old = Backend::obedient();
    let new = Backend::obedient();
    let gateway = Gateway::start(&file(
        &[&old, &old, &new],
        &format!("{HALVES}, migrate: [{{slots: 1, to: c}}]"),
    ));
    assert_eq!(post(&gateway, "/?k=1&/409", "w").status, 409);
    assert_eq!(new.seen().len(), 0);
    assert_eq!(post(&gateway, "/?k=1&/500", "w").status, 500);
    assert_eq!(new.seen().len(), 1);
}

#[test]
fn moving_writes_count_against_their_cap_while_their_bodies_arrive() {
    let _turn = alone();
    let backend = Backend::obedient();
    let most = rustix::process::getrlimit(rustix::process::Resource::Nofile).maximum;
    rustix::process::setrlimit(
        rustix::process::Resource::Nofile,
        rustix::process::Rlimit {
            current: most,
            maximum: most,
        },
    )
    .unwrap();
    let gateway = Gateway::start(&file(
        &[&backend; 3],
        &format!("{HALVES}, migrate: [{{slots: 1, to: c}}]"),
    ));
    let mut uploads: Vec<_> = (0..1024).map(|_| gateway.connect()).collect();
    for upload in &mut uploads {
        upload.begin("POST /?k=1", &["Content-Length: 9"], "half");
    }
    gateway.await_metric("tidegate_shard_requests_total", 1024.0);
    until("a further write is refused", || {
        post(&gateway, "/?k=1", "w").status == 503
    });
}

#[test]
fn a_dead_shard_fails_its_keys_and_reads_fall_back_only_to_their_own_primary() {
    let a = Backend::saying("a");
    let replica = super::node::Node::start();
    let dead = format!("http://127.0.0.1:{}", free_port());
    let settings = "slots: 2, key-type: number, shards: [{service: a, slots: 0, replicas: c}, {service: b, slots: 1}]";
    let file = file(&[a.to_string(), dead, replica.to_string()], settings);
    let gateway = Gateway::start(&file.replace("filters: []", "filters: [Retry=2]"));
    assert_eq!(owners(&gateway, "1"), "502 upstream_unreachable");
    assert_eq!(a.seen().len(), 0);
    assert_eq!(
        [owners(&gateway, "0"), post(&gateway, "/?k=0", "w").text()],
        [replica.address.to_string(), "a".into()]
    );
    drop(replica);
    assert_eq!(owners(&gateway, "0"), "a");
    for kind in ["read", "replica", "write"] {
        assert_eq!(
            gateway.metric("tidegate_shard_requests_total", &[r#"shard="a""#, kind]),
            1.0
        );
    }
}

#[test]
fn a_map_that_leaves_a_key_in_doubt_does_not_load() {
    for (settings, words) in [
        (
            "shards: [{service: a, slots: 0-500}, {service: b, slots: 512-1023}]",
            "no shard has slots 501-511",
        ),
        (
            "shards: [{service: a, slots: 0-1022}]",
            "no shard has slots 1023-1023",
        ),
        (
            "shards: [{service: a, slots: 0-512}, {service: b, slots: 512-1023}]",
            "of `b` overlap slots 0-512 of `a`",
        ),
        (
            "shards: [{service: a, slots: 0-1024}]",
            "with slots below 1024",
        ),
        ("shards: [a, b]", "no shard has `slots`"),
        (
            "sharding: range, shards: [{service: a, range: ..5}, {service: b, range: 6..}]",
            "no shard has keys 5..6",
        ),
        (
            "sharding: range, shards: [{service: a, range: 0..}, {service: b, range: 6..}]",
            "overlap",
        ),
        (
            "sharding: range, shards: [{service: a, range: ..5}, {service: b, range: ..9}]",
            "overlap",
        ),
        (
            "sharding: directory, shards: [a], directory: {x: b}",
            "`b` is not among the `shards`",
        ),
        (
            "sharding: consistent-hash, shards: [a, absent]",
            "there is no service `absent`",
        ),
        (
            "sharding: consistent-hash, shards: [api]",
            "has shards of its own",
        ),
        (
            &format!("{HALVES}, directory: {{7: a, 07: b}}"),
            "is listed twice",
        ),
        (
            &format!("{HALVES}, migrate: [{{slots: 1-2, to: b}}]"),
            "to the shard that has them",
        ),
        (
            &format!("{HALVES}, balance: round-robin"),
            "unknown key `balance`",
        ),
    ] {
        assert_refused(&file(&NOBODY, settings), words);
    }
}

#[test]
fn a_moving_write_reaches_both_shards_even_if_its_client_leaves_and_disagreements_count() {
    let old = Backend::manual();
    let new = Backend::obedient();
    let settings = format!("{HALVES}, max-body-size: 10, migrate: [{{slots: 1, to: c}}]");
    let gateway = Gateway::start(&file(&[&old, &old, &new], &settings));
    assert_eq!(
        post(&gateway, "/?k=1", "eleven bytes").failure(),
        "413 body_too_large"
    );
    let mut client = gateway.connect();
    client.begin("POST /?k=1", &[], "write");
    let mut upstream = old.take_request();
    drop(client);
    gateway.logged(|line| line["status"] == 499);
    upstream.answer(201, "");
    gateway.await_log("got 201 from its shard, but 200 from c");
    assert_eq!(new.seen().len(), 1);
    assert_eq!(new.last().text(), "write");
    assert_eq!(status(&gateway)["shards"][2]["disagreements"], 1);
}

#[test]
fn the_hottest_keys_are_shown_as_fingerprints_unless_they_are_no_secret() {
    let backends = ["a", "b"].map(Backend::saying);
    let settings = "sharding: directory, shards: [a, b], default: b";
    let gateway = Gateway::start(&file(&backends, settings));
    owners(&gateway, "cold s3cret s3cret s3cret");
    let shown = &gateway
        .admin("GET /api/services/api/keys/s3cret", "")
        .json()["shownAs"][0];
    assert_eq!(
        status(&gateway)["hotKeys"][0],
        json!({"key": shown, "shard": "b", "requests": 3})
    );
    assert!(!status(&gateway).to_string().contains("s3cret"));
    gateway.reload(&file(&backends, &format!("{settings}, show-keys: true")));
    owners(&gateway, "acme acme acme acme");
    assert_eq!(status(&gateway)["hotKeys"][0]["key"], "acme");
}

#[test]
fn explain_names_the_shard_and_diff_shows_what_would_move() {
    let moving = file(
        &NOBODY,
        &format!("{HALVES}, migrate: [{{slots: 3, to: c}}]"),
    );
    let explained = offline(
        &[("gateway.yaml", &moving)],
        &["explain", "-X", "PUT", "/?k=7"],
    );
    assert!(
        explained.contains("Shard: b, slot 3, moving to c")
            && explained.matches("Sent:").count() == 2,
        "{explained}"
    );
    let ranges = |bound: u32| {
        format!(
            "sharding: range, shards: [{{service: a, range: ..{bound}}}, {{service: b, range: {bound}..}}]"
        )
    };
    let ring = |shards| format!("sharding: consistent-hash, shards: [{shards}]");
    for (old, new, more, wanted) in [
        (
            HALVES.into(),
            HALVES.replace("[2, 3]}, c", "2}, {service: c, slots: 3}"),
            "",
            "25.0% of keys move\n  b -> c: 25.0%, slots 3-3",
        ),
        (
            HALVES.into(),
            format!("{HALVES}, directory: {{4: c}}"),
            "",
            "0.0% of keys move\n  a -> c: key 4",
        ),
        (ranges(5), ranges(8), "", "--keys\n  b -> a: keys 5..8"),
        (
            ranges(5),
            ranges(8),
            "--keys=keys",
            "50.0% of the 4 keys given move\n  b -> a: 50.0%",
        ),
        (ring("a, b"), ring("a, b, c"), "", "api: 3"),
    ] {
        let files = [
            ("old", &*file(&NOBODY, &old)),
            ("new", &file(&NOBODY, &new)),
            ("keys", "1\n5\n7\n8\n"),
        ];
        let text = offline(
            &files,
            &format!("shards diff old new {more}")
                .split_whitespace()
                .collect::<Vec<_>>(),
        );
        assert!(text.contains(wanted), "{text}");
    }
}

#[test]
fn the_cache_keeps_the_answers_of_shards_apart() {
    let backends = ["a", "b"].map(Backend::saying);
    let file = file(
        &backends,
        "key: 'header:X-T', sharding: directory, shards: [a, b], directory: {x: a, y: b}",
    );
    let gateway = Gateway::start(&file.replace("filters: []", "filters: [LocalResponseCache]"));
    assert_eq!(
        ["X-T: x", "X-T: y"].map(|line| answers(&gateway, &[line], 2)),
        ["aa", "bb"]
    );
    assert_eq!(gateway.get("/").status, 400);
    assert_eq!(backends[0].seen().len(), 1);
}

type Rows = Arc<Mutex<BTreeMap<u32, String>>>;

/// Keeps what is PUT at `/orders/ID`.
fn store(rows: &Rows) -> Backend {
    let rows = rows.clone();
    Backend::new(move |request, connection| {
        let id = request
            .target()
            .rsplit('/')
            .next()
            .unwrap()
            .parse()
            .unwrap();
        let mut rows = rows.lock().unwrap();
        if request.first_line.starts_with("PUT") {
            rows.insert(id, request.text());
        }
        connection.answer(200, rows.get(&id).map_or("", String::as_str));
    })
}

/// The files are the manual's own. A client checks all along that it reads what it last wrote.
#[test]
fn a_shard_is_split_with_no_downtime_as_the_manual_says() {
    let _turn = alone();
    let rows = [(); 3].map(|()| Rows::default());
    let backends = rows.each_ref().map(store);
    let section = include_str!("../../../docs/upstreams.md")
        .split_once("### Splitting a shard")
        .unwrap()
        .1;
    let files = section.split("```yaml").skip(1).take(4).map(|rest| {
        let file = rest
            .split_once('\n')
            .unwrap()
            .1
            .split("```")
            .next()
            .unwrap()
            .to_owned();
        backends.iter().zip(1..).fold(file, |file, (backend, n)| {
            file.replace(&format!("http://10.0.0.{n}:8080"), &backend.to_string())
        })
    });
    let files: Vec<_> = files.collect();
    let gateway = Gateway::start(&files[0]);
    let ids = (0..1024).step_by(32);
    let is_moving = |id: &u32| (768..1024).contains(id);
    let rounds = AtomicU32::new(0);
    let is_done = AtomicBool::new(false);
    let client = || {
        let mut connection = gateway.connect();
        while !is_done.load(Relaxed) {
            let round = rounds.load(Relaxed);
            for id in ids.clone() {
                // Half of the rows are written once, so only the copy can move them.
                let last = round
                    .checked_sub(1)
                    .map(|round| if id % 64 == 0 { round } else { 0 });
                let read = connection.get(&format!("/orders/{id}"));
                assert_eq!(read.status, 200, "order {id}");
                assert_eq!(read.text().parse().ok(), last, "order {id}");
                if round == 0 || id % 64 == 0 {
                    assert_eq!(
                        connection
                            .begin(&format!("PUT /orders/{id}"), &[], round.to_string())
                            .read()
                            .status,
                        200
                    );
                }
            }
            rounds.fetch_add(1, Relaxed);
        }
    };
    let go_on = || {
        let before = rounds.load(Relaxed);
        until("the client has been round twice", || {
            rounds.load(Relaxed) > before + 1
        });
    };
    std::thread::scope(|scope| {
        let operator = scope.spawn(|| {
            for (step, file) in files.iter().enumerate().skip(1) {
                go_on();
                gateway.reload(&format!("{}---\n{file}", files[0]));
                go_on();
                if step == 1 {
                    let snapshot = rows[1].lock().unwrap().clone();
                    for (id, row) in snapshot.into_iter().filter(|(id, _)| is_moving(id)) {
                        rows[2].lock().unwrap().entry(id).or_insert(row);
                    }
                }
            }
            rows[1].lock().unwrap().retain(|id, _| !is_moving(id));
            go_on();
        });
        scope.spawn(client);
        let operated = operator.join();
        is_done.store(true, Relaxed);
        operated.unwrap();
    });
    assert_eq!(rows.map(|rows| rows.lock().unwrap().len()), [16, 8, 8]);
    let migrated = |result| gateway.metric("tidegate_shard_migrated_writes_total", &[result]);
    assert!(migrated("\"agreed") > 0.0 && migrated("disagreed") == 0.0);
}
