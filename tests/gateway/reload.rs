//! Reloading, starting and stopping.

use std::io::Write;

use rustix::process::Signal;

use crate::support::*;

fn saying(text: &str) -> String {
    route("no://op", &format!("'Respond=200, {text}'"))
}

fn await_saying(gateway: &Gateway, text: &str) {
    until(&format!("it says {text}"), || {
        gateway.get("/").text() == text
    });
}

#[test]
fn every_way_of_changing_the_file_loads_each_time() {
    let publish = |directory: &std::path::Path, version: &str| {
        std::fs::create_dir(directory.join(version)).unwrap();
        std::fs::write(
            directory.join(version).join("real.yaml"),
            Gateway::file(&saying(version)),
        )
        .unwrap();
        std::os::unix::fs::symlink(version, directory.join("next")).unwrap();
        std::fs::rename(directory.join("next"), directory.join("current")).unwrap();
    };
    let gateway = Gateway::start_with(|directory, _| {
        publish(directory, "first");
        std::os::unix::fs::symlink("current/real.yaml", directory.join("gateway.yaml")).unwrap();
    });
    for version in ["swap1", "swap2"] {
        publish(gateway.directory.path(), version);
        await_saying(&gateway, version);
    }
    for version in ["edit1", "edit2", "move1", "move2"] {
        let written = gateway.path(if version.starts_with("edit") {
            "gateway.yaml"
        } else {
            "new.yaml"
        });
        std::fs::write(&written, Gateway::file(&saying(version))).unwrap();
        std::fs::rename(written, gateway.path("gateway.yaml")).unwrap();
        await_saying(&gateway, version);
    }
    let applied = || gateway.metric("tidegate_reloads_total", &["applied"]);
    until("all are counted", || applied() == 6.0);
    gateway.signal(Signal::HUP);
    until("HUP reloads", || applied() == 7.0);
}

#[test]
fn a_bad_file_changes_nothing_and_the_command_says_why() {
    let gateway = Gateway::start(&saying("old"));
    std::fs::write(
        gateway.path("gateway.yaml"),
        Gateway::file(&(saying("new") + "- {id: b, uri: nowhere, predicates: [Path=/b]}")),
    )
    .unwrap();
    let verdict = gateway.command(&["reload"]);
    assert!(
        verdict.code == 2
            && verdict.text.contains("gateway.yaml:9: error: route `b`")
            && verdict.text.contains("not reloaded"),
        "{}",
        verdict.text
    );
    std::fs::remove_file(gateway.path("gateway.yaml")).unwrap();
    gateway.await_log("cannot read the file");
    assert_eq!(gateway.get("/").text(), "old");

    std::fs::write(
        gateway.path("gateway.yaml"),
        Gateway::file(&format!("server: {{port: 1}}\n{}", saying("new"))),
    )
    .unwrap();
    let verdict = gateway.command(&["reload"]);
    assert_eq!(
        (verdict.code, &*verdict.text),
        (
            0,
            "reloaded: 1 route; a change under `server` needs a restart\n"
        )
    );
    assert_eq!(gateway.get("/").text(), "new");
}

#[test]
fn a_half_written_file_is_never_served_even_when_it_is_valid() {
    let gateway = Gateway::start(&saying("old"));
    let mut file = std::fs::File::create(gateway.path("gateway.yaml")).unwrap();
    file.write_all(
        Gateway::file("routes:\n- id: api\n  uri: no://op\n  predicates: [Path=/**]\n").as_bytes(),
    )
    .unwrap();
    assert!(
        gateway
            .admin("POST /api/reload", "")
            .text()
            .contains("still being written")
    );
    // A second gateway's two reloads take longer than the first would need to load a file that is merely still.
    let clock = Gateway::start(&saying("tick"));
    for text in ["one", "two"] {
        std::fs::write(clock.path("gateway.yaml"), Gateway::file(&saying(text))).unwrap();
        await_saying(&clock, text);
    }
    assert_eq!(gateway.get("/").text(), "old");
    file.write_all(b"  filters: ['Respond=200, whole']\n")
        .unwrap();
    drop(file);
    await_saying(&gateway, "whole");
}

#[test]
fn a_reload_keeps_buckets_slots_and_breakers_and_a_changed_limit_applies_at_once() {
    let redis = Redis::start();
    let gate = Gate::default();
    let held = gate.backend();
    let failing = Backend::obedient();
    for store in [String::new(), redis.section("")] {
        let file = |limiters: &str, more: &str| {
            format!(
                "{store}routes:\n{more}
- {{id: bucket, uri: 'no://op', predicates: [Path=/bucket], filters: [{limiters}]}}
- {{id: slots, uri: '{held}', predicates: [Path=/hold], filters: [ConcurrencyLimit=1]}}
- {{id: breaker, uri: '{failing}', predicates: [Path=/500], filters: [{{name: CircuitBreaker, args: {{consecutiveFailures: 1}}}}]}}"
            )
        };
        let gateway = Gateway::start(&file("TokenBucket=2/day", ""));
        let mut holder = gateway.connect();
        let before = held.seen().len();
        holder.begin("GET /hold", &[], "");
        until("the slot is held", || held.seen().len() > before);
        assert_eq!(
            (gateway.statuses("/bucket", 3), gateway.get("/500").status),
            (vec![200, 200, 429], 500)
        );

        gateway.reload(&file(
            "TokenBucket=100/s, TokenBucket=2/day",
            "- {id: new, uri: 'no://op', predicates: [Path=/new]}",
        ));
        assert_eq!(
            ["/new", "/bucket", "/hold", "/500"].map(|path| gateway.get(path).status),
            [200, 429, 429, 503]
        );
        gateway.reload(&file("TokenBucket=4/day", ""));
        assert_eq!(gateway.statuses("/bucket", 3), [200, 200, 429]);
    }
}

#[test]
fn a_hundred_reloads_under_load_fail_no_request() {
    let _turn = alone();
    let backend = Backend::saying("ok");
    let file = |round: u32| {
        route(
            &backend,
            &format!("'AddRequestHeader=X-Round, {round}', TokenBucket=1000000/s, CircuitBreaker"),
        )
    };
    let gateway = Gateway::start(&file(0));
    let results = under_load(&[&gateway], "/", || {
        for round in 1..=100 {
            gateway.reload(&file(round));
            until("the round is served", || {
                backend.last().header("x-round") == round.to_string()
            });
        }
    });
    assert_eq!(count(&results, 200), results.len());
}

#[test]
fn term_fails_readiness_then_drains_and_exits_as_soon_as_it_is_idle() {
    let gate = Gate::default();
    let backend = gate.backend();
    let mut gateway = Gateway::start(&format!(
        "server: {{shutdown-delay: 2s, drain-timeout: 1h, idle-timeout: 1h}}\n{}",
        route(&backend, "")
    ));
    let mut busy = gateway.connect();
    let mut idle = gateway.connect();
    busy.begin("GET /hold", &[], "");
    until("the request is under way", || backend.seen().len() == 1);
    gateway.signal(Signal::TERM);
    until("readiness fails", || {
        gateway.admin("GET /actuator/health/readiness", "").status == 503
    });
    assert_eq!(
        (
            gateway.get("/").status,
            gateway.admin("GET /actuator/health/liveness", "").status
        ),
        (200, 200)
    );
    assert!(idle.is_closed());
    until("it stops listening", || {
        std::net::TcpStream::connect(("127.0.0.1", gateway.port)).is_err()
    });
    gate.open();
    let last = busy.read();
    assert_eq!(
        (last.text(), last.header("connection")),
        ("upstream".into(), "close".into())
    );
    drop(busy);
    assert_eq!(gateway.exit_code(), Some(0));
    assert_eq!(
        gateway.logged(|line| line["path"] == "/hold")["status"],
        200
    );
}

#[test]
fn the_drain_ends_at_its_timeout() {
    let backend = Gate::default().backend();
    let mut gateway = Gateway::start(&format!(
        "server: {{drain-timeout: 100ms}}\n{}",
        route(&backend, "")
    ));
    let mut stuck = gateway.connect();
    stuck.begin("GET /hold", &[], "");
    until("the request is under way", || backend.seen().len() == 1);
    gateway.signal(Signal::TERM);
    assert_eq!(gateway.exit_code(), Some(0));
    assert!(stuck.is_closed() && gateway.log().contains("cutting 1 connection"));
}

#[test]
fn a_port_that_another_gateway_holds_is_a_clear_exit() {
    let first = Gateway::start("routes: []");
    for (section, port) in [("server", first.port), ("admin", first.admin_port)] {
        std::fs::write(
            first.path("second.yaml"),
            Gateway::file(&format!("{section}: {{port: {port}}}\nroutes: []")),
        )
        .unwrap();
        let second = run(first.directory.path(), &["run", "--config", "second.yaml"]);
        let message = format!(
            "cannot listen on 127.0.0.1:{port} (set by `{section}.port`): Address already in use"
        );
        assert!(
            second.code == 1 && second.text.contains(&message),
            "{}",
            second.text
        );
    }
}
