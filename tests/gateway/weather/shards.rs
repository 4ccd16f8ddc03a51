//! Redis in several parts, of which some fail.

use super::*;
use crate::topology::{Cluster, field};

const BY_PATH: &str = "routes: [{id: api, uri: 'no://op', predicates: ['Path=/{v}'], filters: ['Quota=50, month, var:v']}]";

fn key(number: usize) -> String {
    format!("tidegate:qu:api:var:{number}")
}

#[test]
fn a_sharded_redis_behind_one_address_works() {
    // It refuses keys of several slots in one call, as such a proxy does.
    let redis = Redis::with(&format!(
        "cluster-enabled yes\ncluster-port {}",
        free_port()
    ));
    redis.call::<()>("CLUSTER ADDSLOTSRANGE 0 16383");
    until("it serves", || {
        field(&redis, "CLUSTER INFO", "cluster_state:ok")
    });
    let gateway = Gateway::start(&(redis.section("on-failure: deny") + BY_PATH));
    let mut clients: Vec<_> = (0..40).map(|_| gateway.connect()).collect();
    for _ in 0..10 {
        for (number, client) in clients.iter_mut().enumerate() {
            client.begin(&format!("GET /{number}"), &[], "");
        }
        assert!(clients.iter_mut().all(|client| client.read().status == 200));
    }
    assert_eq!(admitted(&gateway, "/7", 50), 40);
}

#[test]
fn a_cluster_that_is_given_as_one_host_names_the_setting() {
    let cluster = Cluster::start(3);
    let elsewhere = (0..)
        .find(|&number| cluster.home(&key(number)).1 != 0)
        .unwrap();
    let gateway = Gateway::start(&(cluster.0[0].section("") + BY_PATH));
    gateway.get(&format!("/{elsewhere}"));
    gateway.await_log("set `redis.cluster.nodes`");
}

#[test]
fn a_master_that_is_down_is_an_outage_for_its_own_keys_only() {
    let mut cluster = Cluster::start(3);
    for node in &cluster.0 {
        node.call::<()>("CONFIG SET cluster-require-full-coverage no");
    }
    let targets = [0, 1, 2].map(|master| {
        (0..)
            .find(|&number| cluster.home(&key(number)).1 == master)
            .unwrap()
    });
    let (_, failing) = cluster.home("{fleet}");
    let gateway = Gateway::start(&format!(
        "{}redis.on-failure: deny\n{BY_PATH}",
        cluster.section()
    ));
    let statuses = || targets.map(|number| gateway.get(&format!("/{number}")).status);
    assert_eq!(statuses(), [200; 3]);

    cluster.0[failing].kill();
    gateway.await_log("is unavailable");
    for _ in 0..20 {
        assert_eq!(
            statuses(),
            [0, 1, 2].map(|master| if master == failing { 503 } else { 200 })
        );
    }
    let health = gateway.admin("GET /actuator/health", "").text();
    assert!(
        health.contains(&format!("127.0.0.1:{}", cluster.0[failing].port)),
        "{health}"
    );

    cluster.0[failing].restart();
    until("its keys are decided again", || {
        gateway.get(&format!("/{}", targets[failing])).status == 200
    });
    assert_eq!(
        admitted(&gateway, &format!("/{}", targets[failing]), 50),
        48
    );
}

#[test]
fn a_frozen_replica_is_no_outage() {
    let cluster = Cluster::start(4);
    let replica = &cluster.0[3];
    until("the replica follows", || {
        replica
            .try_call::<()>(&format!("CLUSTER REPLICATE {}", cluster.id(0)))
            .is_ok()
    });
    until("it is in step", || {
        field(replica, "INFO replication", "master_link_status:up")
    });
    until("all know it", || {
        cluster
            .0
            .iter()
            .all(|node| field(node, "CLUSTER NODES", "slave"))
    });
    let gateway = Gateway::start(&format!(
        "{}redis.on-failure: deny\n{BY_PATH}",
        cluster.section()
    ));
    replica.freeze();
    for number in 0..20 {
        assert_eq!(gateway.get(&format!("/{number}")).status, 200);
    }
    assert!(!gateway.log().contains("is unavailable"));
}
