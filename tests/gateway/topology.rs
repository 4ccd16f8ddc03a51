//! Redis as it is run in production: logins, TLS, Sentinel and Cluster.

use crate::fleet::pair;
use crate::support::*;

/// Shows that two gateways share one bucket, which they can do only through Redis.
#[track_caller]
fn assert_shares(redis_section: &str) {
    let [a, b] = pair(redis_section, &route("no://op", "TokenBucket=3/day"));
    assert_eq!(
        [&a, &b, &a, &b].map(|node| node.get("/").status),
        [200, 200, 200, 429]
    );
    assert_eq!(
        b.metric("tidegate_limiter_decisions_total", &["redis"]),
        2.0
    );
}

#[test]
fn a_password_an_acl_user_and_a_url_log_in_and_a_wrong_password_is_named_but_not_shown() {
    let redis = Redis::with("requirepass hunter2\nuser gate on >p@ss ~shop:* +@all -@dangerous");
    assert_shares(&redis.section("password: '${TEST_SECRET}'"));
    assert_shares(&redis.section("username: gate, password: p@ss, key-prefix: shop"));
    assert_shares(&format!(
        "spring.data.redis: {{url: 'redis://:hunter2@127.0.0.1:{}/3', timeout: 10s, lettuce.pool.enabled: true}}\n",
        redis.port
    ));
    let wrong = Gateway::start(&(redis.section("password: hunter3") + "routes: []"));
    let seen = wrong.log() + &wrong.admin("GET /actuator/health", "").text();
    assert!(
        seen.to_lowercase().contains("password") && !seen.contains("hunter3"),
        "{seen}"
    );
}

#[test]
fn tls_is_verified_against_the_given_authority() {
    let files = tempfile::tempdir().unwrap();
    let issued = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
    let [certificate, key] = [
        ("cert.pem", issued.cert.pem()),
        ("key.pem", issued.signing_key.serialize_pem()),
    ]
    .map(|(name, pem)| {
        std::fs::write(files.path().join(name), pem).unwrap();
        files.path().join(name).display().to_string()
    });
    let redis = Redis::with(&format!(
        "port 0\ntls-port @PORT@\ntls-cert-file {certificate}\ntls-key-file {key}\ntls-ca-cert-file {certificate}"
    ));
    let section = |ssl: &str| {
        format!(
            "redis: {{host: localhost, port: {}, timeout: 10s, ssl: {ssl}}}\n",
            redis.port
        )
    };
    assert_shares(&section(&format!(
        "{{trust-certificate: {certificate}, certificate: {certificate}, private-key: {key}}}"
    )));
    assert!(
        Gateway::start(&(section("true") + "routes: []"))
            .log()
            .contains("invalid peer certificate")
    );
}

pub fn field(redis: &Redis, command: &str, text: &str) -> bool {
    redis
        .try_call::<String>(command)
        .is_ok_and(|info| info.contains(text))
}

/// Replication is asynchronous, so what was written just before would be lost with the master.
fn kill_once_replicated(master: &mut Redis, replica: &Redis) {
    let offset = |redis: &Redis| {
        let info: String = redis.call("INFO replication");
        info.lines()
            .find_map(|line| line.strip_prefix("master_repl_offset:"))
            .unwrap()
            .parse::<u64>()
            .unwrap()
    };
    let written = offset(master);
    until("the replica has caught up", || offset(replica) >= written);
    master.kill();
}

/// Both nodes under load, against a quota that they would exceed if its count were lost, while `meanwhile` runs.
fn assert_holds_under_load(redis_section: &str, meanwhile: impl FnOnce(&[Gateway; 2])) {
    let routes = "routes:
- {id: drained, uri: 'no://op', predicates: [Path=/drained], filters: ['Quota=3, month']}
- {id: api, uri: 'no://op', predicates: [Path=/], filters: ['Quota=100000000, month, route', 'TokenBucket=1000000/s']}";
    let nodes = pair(redis_section, routes);
    let [a, b] = &nodes;
    assert_eq!(a.statuses("/drained", 4), [200, 200, 200, 429]);
    let results = under_load(&[a, b], "/", || {
        meanwhile(&nodes);
        for node in &nodes {
            let in_redis = || node.metric("tidegate_limiter_decisions_total", &["redis"]);
            let before = in_redis();
            until("decisions are made in Redis", || {
                in_redis() > before + 200.0
            });
        }
    });
    assert_eq!(
        (count(&results, 200), b.get("/drained").status),
        (results.len(), 429)
    );
    assert!(
        nodes
            .iter()
            .all(|node| node.log().matches("is unavailable").count() <= 3),
        "the outage flapped"
    );
    let left = || {
        a.admin("GET /api/limits/api/route", "").json()["buckets"][0]["remaining"]
            .as_u64()
            .unwrap()
    };
    let used = || 100_000_000 - left() as usize;
    until("the leases are back", || {
        used() <= results.len() + results.len() / 20
    });
    assert!(
        used() >= results.len() - results.len() / 20,
        "{} counted of {}",
        used(),
        results.len()
    );
}

#[test]
fn sentinel_fails_over_under_load() {
    let _turn = alone();
    let mut master = Redis::start();
    let replica = Redis::with(&format!("replicaof 127.0.0.1 {}", master.port));
    until("the replica is in step", || {
        field(&replica, "INFO replication", "master_link_status:up")
    });
    let watch = format!(
        "sentinel monitor main 127.0.0.1 {} 1\nsentinel down-after-milliseconds main 1000\nsentinel failover-timeout main 2000",
        master.port
    );
    let sentinel = Redis::with(&watch);
    until("Sentinel knows the replica", || {
        field(&sentinel, "INFO sentinel", "slaves=1")
    });
    let section = format!(
        "redis: {{timeout: 2s, sentinel: {{master: main, nodes: '127.0.0.1:{},127.0.0.1:{}'}}}}\n",
        free_port(),
        sentinel.port
    );
    assert_holds_under_load(&section, |nodes| {
        kill_once_replicated(&mut master, &replica);
        until("the replica leads", || {
            field(&replica, "INFO replication", "role:master")
        });
        for node in nodes.iter() {
            node.await_log("is back\n");
        }
    });
}

#[test]
fn a_gateway_follows_a_planned_failover_while_the_old_master_still_answers() {
    let masters = [Redis::start(), Redis::start()];
    let sentinel = Redis::with(&format!(
        "sentinel monitor main 127.0.0.1 {} 1",
        masters[0].port
    ));
    let section = format!(
        "redis: {{timeout: 10s, sentinel: {{master: main, nodes: '127.0.0.1:{}'}}}}\n",
        sentinel.port
    );
    let yaml = section + &route("no://op", "'Quota=6, month'");
    let gateway = Gateway::start(&yaml);
    assert_eq!(gateway.statuses("/", 4), [200; 4]);
    // Sentinel names another master, and leaves the old one as it is.
    sentinel.call::<()>("SENTINEL REMOVE main");
    sentinel.call::<()>(&format!(
        "SENTINEL MONITOR main 127.0.0.1 {} 1",
        masters[1].port
    ));
    until("the count has moved", || {
        masters[1].call("EXISTS tidegate:qu:api:127.0.0.1")
    });
    assert_eq!(Gateway::start(&yaml).statuses("/", 3), [200, 200, 429]);
}

#[test]
fn the_manuals_acl_connects_through_sentinel() {
    let manual = include_str!("../../docs/limits.md")
        .split_once("An ACL user needs `")
        .unwrap()
        .1;
    let rules = manual
        .split('`')
        .next()
        .unwrap()
        .replace("PREFIX", "tidegate");
    let master = Redis::with(&format!("user gate on >hunter2 {rules}"));
    let sentinel = Redis::with(&format!(
        "sentinel monitor main 127.0.0.1 {} 1",
        master.port
    ));
    assert_shares(&format!(
        "redis: {{timeout: 10s, username: gate, password: hunter2, sentinel: {{master: main, nodes: '127.0.0.1:{}'}}}}\n",
        sentinel.port
    ));
}

pub struct Cluster(pub Vec<Redis>);

impl Cluster {
    pub fn start(size: usize) -> Self {
        let buses: Vec<_> = (0..size).map(|_| free_port()).collect();
        let nodes: Vec<_> = buses
            .iter()
            .map(|bus| {
                Redis::with(&format!(
                    "cluster-enabled yes\ncluster-port {bus}\ncluster-node-timeout 1500"
                ))
            })
            .collect();
        for (index, node) in nodes.iter().enumerate() {
            node.call::<()>(&format!("CLUSTER SET-CONFIG-EPOCH {}", index + 1));
            if index < 3 {
                node.call::<()>(&format!(
                    "CLUSTER ADDSLOTSRANGE {} {}",
                    index * 16_384 / 3,
                    (index + 1) * 16_384 / 3 - 1
                ));
            }
        }
        for node in nodes[1..].iter() {
            node.call::<()>(&format!(
                "CLUSTER MEET 127.0.0.1 {} {}",
                nodes[0].port, buses[0]
            ));
        }
        let is_formed = |node| {
            ["cluster_state:ok", &format!("cluster_known_nodes:{size}")]
                .iter()
                .all(|text| field(node, "CLUSTER INFO", text))
        };
        until("the cluster is formed", || nodes.iter().all(is_formed));
        Self(nodes)
    }

    pub fn section(&self) -> String {
        format!(
            "redis: {{timeout: 2s, cluster: {{nodes: [{}]}}}}\n",
            self.0
                .iter()
                .map(|node| format!("'127.0.0.1:{}'", node.port))
                .collect::<Vec<_>>()
                .join(", ")
        )
    }

    /// The slot of a key, and the position of the master that was given it.
    pub fn home(&self, key: &str) -> (usize, usize) {
        let slot: usize = self.0[0].call(&format!("CLUSTER KEYSLOT {key}"));
        (
            slot,
            (0..3)
                .find(|index| slot < (index + 1) * 16_384 / 3)
                .unwrap(),
        )
    }

    pub fn id(&self, index: usize) -> String {
        self.0[index].call("CLUSTER MYID")
    }
}

const HOT_KEY: &str = "tidegate:qu:api:route";

#[test]
fn every_limiter_holds_on_a_cluster_whatever_is_in_the_key() {
    let cluster = Cluster::start(3);
    let backend = Gate::default().backend();
    let limiters = [
        "TokenBucket=2/day, 2",
        "LeakyBucket=1/day, 0",
        "SlidingWindow=2, 1h",
        "Quota=2, month",
        "ConcurrencyLimit=1",
    ];
    let route = |(id, limiter)| {
        format!(
            "- {{id: 'r{{{id}', uri: '{backend}', predicates: ['Path=/{id}/{{v}}/**'], filters: ['{limiter}, var:v']}}\n"
        )
    };
    let [a, b] = pair(
        &cluster.section(),
        &format!(
            "routes:\n{}",
            limiters.iter().enumerate().map(route).collect::<String>()
        ),
    );
    let mut holders = Vec::new();
    for key in ["plain", "%7Ba%7D", "%7D%7B", "%7B%7D"] {
        let admitted = |id: usize| {
            [&a, &b, &a, &b]
                .iter()
                .filter(|node| node.get(&format!("/{id}/{key}")).status == 200)
                .count()
        };
        assert_eq!([0, 1, 2, 3].map(admitted), [2, 1, 2, 2], "{key}");
        let mut holder = a.connect();
        holder.begin(&format!("GET /4/{key}/hold"), &[], "");
        holders.push(holder);
        until("the slot is held", || {
            backend.last().target().ends_with("hold")
        });
        assert_eq!(admitted(4), 0, "{key}");
    }
    assert_eq!(
        a.metric("tidegate_redis_errors_total", &[]) + b.metric("tidegate_redis_errors_total", &[]),
        0.0
    );
}

#[test]
fn a_slot_migrates_under_load() {
    let _turn = alone();
    let cluster = Cluster::start(3);
    assert_holds_under_load(&cluster.section(), |nodes| {
        let (slot, from) = cluster.home(HOT_KEY);
        let to = (from + 1) % 3;
        let source = &cluster.0[from];
        let await_traffic = || {
            let before = nodes[0].metric("tidegate_requests_total", &[]);
            until("requests pass", || {
                nodes[0].metric("tidegate_requests_total", &[]) > before + 100.0
            });
        };
        await_traffic();
        cluster.0[to].call::<()>(&format!(
            "CLUSTER SETSLOT {slot} IMPORTING {}",
            cluster.id(from)
        ));
        source.call::<()>(&format!(
            "CLUSTER SETSLOT {slot} MIGRATING {}",
            cluster.id(to)
        ));
        await_traffic();
        source.call::<()>(&format!(
            "MIGRATE 127.0.0.1 {} {HOT_KEY} 0 5000",
            cluster.0[to].port
        ));
        await_traffic();
        for index in [to, from] {
            cluster.0[index].call::<()>(&format!("CLUSTER SETSLOT {slot} NODE {}", cluster.id(to)));
        }
    });
}

#[test]
fn a_cluster_fails_over_under_load() {
    let _turn = alone();
    let mut cluster = Cluster::start(4);
    let (_, master) = cluster.home(HOT_KEY);
    until("the replica follows", || {
        cluster.0[3]
            .try_call::<()>(&format!("CLUSTER REPLICATE {}", cluster.id(master)))
            .is_ok()
    });
    until("the replica is in step", || {
        field(&cluster.0[3], "INFO replication", "master_link_status:up")
    });
    assert_holds_under_load(&cluster.section(), |nodes| {
        let [leader, replica] = cluster.0.get_disjoint_mut([master, 3]).unwrap();
        kill_once_replicated(leader, replica);
        until("the replica leads", || {
            field(&cluster.0[3], "INFO replication", "role:master")
        });
        until("the cluster agrees", || {
            (0..4).all(|index| {
                index == master || field(&cluster.0[index], "CLUSTER INFO", "cluster_state:ok")
            })
        });
        for node in nodes.iter() {
            // The other masters are down for a moment too, and may be back first.
            node.await_log("is back\n");
            node.await_metric("tidegate_redis_up", 1.0);
        }
    });
}
