//! The ways to pick an instance.

use super::*;

/// Sends a request that is held, and waits until `count` are.
fn hold(gateway: &Gateway, headers: &[&str], count: usize) -> Connection {
    let mut connection = gateway.connect();
    connection.begin("GET /hold", headers, "");
    gateway.await_metric("tidegate_service_in_flight", count as f64);
    connection
}

#[test]
fn round_robin_is_weighted_and_smooth() {
    let [a, b, c] = ["a", "b", "c"].map(Backend::saying);
    let listed =
        format!("instances: [{{uri: '{a}', weight: 2}}, '{b}', {{uri: '{c}', weight: 0}}]");
    assert_eq!(answers(&Gateway::start(&service(listed)), &[], 6), "abaaba");
}

#[test]
fn least_requests_keeps_the_calls_in_flight_level() {
    let gate = Gate::default();
    let gateway = Gateway::start(&service(
        instances(&[gate.backend(), gate.backend()]) + ", balance: least-requests",
    ));
    let _first = hold(&gateway, &[], 1);
    gateway.statuses("/", 10);
    assert!(each(&gateway, "requests").contains(&1.into()));
    let _others: Vec<_> = (2..=8).map(|count| hold(&gateway, &[], count)).collect();
    assert_eq!(each(&gateway, "inFlight"), [4, 4]);
}

#[test]
fn peak_ewma_turns_from_an_instance_that_was_slow() {
    let gate = Gate::default();
    let gateway = Gateway::start(&service(
        instances(&[gate.backend(), gate.backend()]) + ", balance: peak-ewma",
    ));
    let mut held = hold(&gateway, &[], 1);
    let slow = each(&gateway, "inFlight")
        .iter()
        .position(|count| count == 1)
        .unwrap();
    // It takes as long as all of these together, on a machine of any speed.
    gateway.statuses("/", 300);
    gate.open();
    held.read();
    gateway.statuses("/", 10);
    assert_eq!(each(&gateway, "requests")[slow], 1);
}

#[test]
fn a_ring_is_the_same_on_every_gateway_and_gives_a_new_instance_only_its_share() {
    let all = ["a", "b", "c", "d", "e"].map(Backend::saying);
    let ring = |listed: String| {
        Gateway::start(&service(
            listed + ", balance: consistent-hash, key: 'query:user'",
        ))
    };
    let owners = |gateway: &Gateway| {
        let mut connection = gateway.connect();
        (0..500)
            .map(|user| connection.get(&format!("/?user={user}")).text())
            .collect::<Vec<_>>()
    };
    let before = owners(&ring(instances(&all[..4])));
    assert_eq!(
        before,
        owners(&ring(instances(&[&all[3], &all[1], &all[2], &all[0]])))
    );
    let after = owners(&ring(instances(&all)));
    let moved: Vec<_> = after
        .iter()
        .zip(&before)
        .filter(|(new, old)| new != old)
        .collect();
    assert!(
        (55..150).contains(&moved.len()) && moved.iter().all(|(new, _)| *new == "e"),
        "{}",
        moved.len()
    );
}

#[test]
fn a_hot_key_spills_over_only_when_load_is_bounded() {
    for (bound, most) in [("", 9), (", max-load: 1.25", 4)] {
        let gate = Gate::default();
        let listed = instances(&[(); 3].map(|()| gate.backend()));
        let gateway = Gateway::start(&service(format!(
            "{listed}, balance: consistent-hash, key: 'header:X-K'{bound}"
        )));
        let _held: Vec<_> = (1..=9)
            .map(|count| hold(&gateway, &["X-K: hot"], count))
            .collect();
        assert_eq!(
            each(&gateway, "inFlight")
                .iter()
                .filter_map(Value::as_u64)
                .max(),
            Some(most)
        );
    }
}

#[test]
fn a_header_picks_instances_by_their_metadata() {
    let [old, new] = ["1", "2"].map(Backend::saying);
    let gateway = Gateway::start(&service(format!(
        "instances: [{{uri: '{old}', metadata: {{version: v1, password: s3cret}}}}, {{uri: '{new}', metadata.version: v2}}],
  subset: {{metadata: version, key: 'header:X-Version', default: v1}}"
    )));
    assert_eq!(
        ["X-Version: v2", "X-Version: v9", "X-Other: v2"].map(|line| answers(&gateway, &[line], 3)),
        ["222", "111", "111"]
    );
    let listed = gateway.admin("GET /api/services", "");
    assert_eq!(
        [
            &listed.json()[0]["source"],
            &listed.json()[0]["instances"][1]["metadata"]["version"]
        ],
        ["static", "v2"]
    );
    assert!(!listed.text().contains("s3cret"));
}

#[test]
fn mistakes_in_a_service_name_their_cause() {
    for (settings, words) in [
        (
            "instances: [], balance: peak-emwa",
            "did you mean `peak-ewma`",
        ),
        (
            "instances: [], balance: consistent-hash",
            "`key` is missing",
        ),
        (
            "instances: [], balance: consistent-hash, key: 'var:id'",
            "not every Path or Host pattern captures",
        ),
        ("instances: [], key: ip", "needs `balance: consistent-hash`"),
        ("instances: [], dns: 'http://a.test'", "cannot both be set"),
        ("instances: [], health: {interval: 5s}", "need a `path`"),
        ("instances: [], health: {pth: /}", "did you mean `path`"),
        (
            "instances: [{uri: 'http://a.test', weight: -1}]",
            "must be a weight",
        ),
        ("balance: round-robin", "`instances` is missing"),
    ] {
        assert_refused(&service(settings), words);
    }
}
