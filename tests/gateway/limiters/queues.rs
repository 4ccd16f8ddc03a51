//! Limiters that hold a place for a request: leaky buckets and concurrency limits.

use super::*;

#[test]
fn waiters_that_leave_a_leaky_bucket_free_their_places_however_much_they_have_sent() {
    in_each_store(&route("no://op", "'LeakyBucket=1/h, 10'"), |gateway| {
        let admitted = || gateway.metric("tidegate_limiter_decisions_total", &["allowed"]);
        assert_eq!(gateway.get("/").status, 200);
        let upload = |_| {
            let mut client = gateway.connect();
            client
                .0
                .get_ref()
                .set_write_timeout(Some(Duration::from_secs(2)))
                .unwrap();
            client.begin("POST /", &[], vec![b'x'; 1 << 20]);
            client
        };
        let leaving: Vec<_> = (0..10).map(upload).collect();
        until("they wait", || admitted() == 11.0);
        assert_eq!(gateway.get("/").status, 429);
        drop(leaving);
        until("they have left", || {
            gateway.metric("tidegate_requests_total", &["499"]) == 10.0
        });
        let _newcomers: Vec<_> = (0..10).map(upload).collect();
        until("their places are taken anew", || admitted() == 21.0);
    });
}

#[test]
fn a_body_that_was_read_while_it_waited_arrives_whole() {
    let backend = Backend::saying("ok");
    let gateway = Gateway::start(&format!(
        "server.max-buffer-memory: 16MB\n{}",
        route(&backend, "'LeakyBucket=2/s, 5'")
    ));
    gateway.get("/");
    // The second is more than the budget lets it read ahead.
    for length in [100_000, 12_000_000] {
        let body: Vec<_> = (0..length).map(|at| (at % 251) as u8).collect();
        assert_eq!(
            gateway.connect().begin("POST /", &[], &body).read().status,
            200
        );
        assert!(backend.last().body == body);
    }
}

#[test]
fn a_client_that_leaves_a_leaky_bucket_frees_its_place() {
    in_each_store(&route("no://op", "'LeakyBucket=1/h, 2'"), |gateway| {
        let await_admitted = |count| {
            until("they wait", || {
                gateway.metric("tidegate_limiter_decisions_total", &["allowed"]) == count
            })
        };
        let wait = || {
            let mut client = gateway.connect();
            client.begin("GET /", &[], "");
            client
        };
        assert_eq!(gateway.get("/").status, 200);
        let leaving = wait();
        let _staying = wait();
        await_admitted(3.0);
        assert_eq!(gateway.get("/").failure(), "429 rate_limited");
        drop(leaving);
        gateway.logged(|line| line["status"] == 499);
        let _newcomer = wait();
        await_admitted(4.0);
        assert_eq!(gateway.get("/").status, 429);
    });
}

#[test]
fn a_concurrency_slot_is_held_until_the_body_ends_or_the_client_leaves() {
    let backend = Backend::manual();
    in_each_store(&route(&backend, "ConcurrencyLimit=1"), |gateway| {
        for (round, leaves) in [(1.0, false), (2.0, true), (3.0, false)] {
            let mut client = gateway.connect();
            client.begin("GET /", &[], "");
            let mut upstream = backend.take_request();
            upstream.send("HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 2\r\n\r\na");
            let head = client.read_head().unwrap();
            assert_eq!(gateway.get("/").failure(), "429 rate_limited");
            if leaves {
                drop(client);
            } else {
                upstream.send("b");
                assert_eq!(client.read_body(head).unwrap().text(), "ab");
            }
            gateway.await_metric("tidegate_requests_total", 2.0 * round);
        }
    });
}
