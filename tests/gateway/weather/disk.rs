//! What a gateway remembers on its own disk.

use std::process::{Child, Command, Stdio};

use rustix::process::Signal;

use super::*;

fn stop(gateway: &mut Gateway, signal: Signal) {
    gateway.signal(signal);
    gateway.exit_code();
}

fn restart(gateway: &mut Gateway, signal: Signal) {
    stop(gateway, signal);
    gateway.restart();
}

#[test]
fn without_redis_quotas_bans_and_forced_breakers_outlast_a_restart_and_a_crash() {
    for signal in [Signal::TERM, Signal::KILL] {
        let mut gateway = Gateway::start(ROUTES);
        spend_ban_and_force(&gateway);
        restart(&mut gateway, signal);
        assert_eq!(verdicts(&gateway), ALL_REFUSED);
    }
}

#[test]
fn a_restart_neither_refills_nor_drains_a_quota_that_is_partly_spent() {
    let mut gateway = Gateway::start(ROUTES);
    for _ in 0..3 {
        assert_eq!(admitted(&gateway, "/", 3), 3);
        restart(&mut gateway, Signal::TERM);
    }
    assert_eq!(admitted(&gateway, "/", 12), 3);
}

#[test]
fn what_was_lifted_or_reset_stays_so_after_a_restart() {
    let mut gateway = Gateway::start(ROUTES);
    spend_ban_and_force(&gateway);
    undo_all(&gateway);
    restart(&mut gateway, Signal::KILL);
    assert_eq!(verdicts(&gateway), [200; 3]);
}

fn undo_all(gateway: &Gateway) {
    for path in [
        "limits/api/127.0.0.1",
        "bans/203.0.113.9",
        "breakers/guarded",
    ] {
        assert_eq!(
            gateway.admin(&format!("DELETE /api/{path}"), "").json()["everyNode"],
            true,
            "{path}"
        );
    }
}

#[test]
fn a_gateway_that_starts_while_redis_is_down_remembers_the_fleet_and_all_that_it_knew() {
    let mut redis = Redis::start();
    let [mut gateway, _others @ ..]: [_; 3] = fleet(&(redis.section("") + ROUTES));
    spend_ban_and_force(&gateway);
    redis.kill();
    restart(&mut gateway, Signal::TERM);
    assert_eq!(verdicts(&gateway), ALL_REFUSED);
    let newcomer = |_: &u8| {
        gateway
            .get_with("/", &["X-Forwarded-For: 198.51.100.1"])
            .status
            == 200
    };
    assert_eq!((0..12).filter(newcomer).count(), 4);
}

#[test]
fn what_a_gateway_admitted_in_an_outage_is_charged_once_even_after_its_restart() {
    let mut redis = Redis::start();
    let yaml = redis.section("") + ROUTES;
    let mut gateway = Gateway::start(&yaml);
    assert_eq!(admitted(&gateway, "/", 2), 2);
    redis.kill();
    gateway.await_metric("tidegate_redis_up", 0.0);
    assert_eq!(admitted(&gateway, "/", 3), 3);
    restart(&mut gateway, Signal::TERM);
    redis.restart();
    until("Redis has been told", || redis.limiter_calls() > 0);
    restart(&mut gateway, Signal::TERM);
    assert_eq!(admitted(&gateway, "/", 12), 7);
}

#[test]
fn a_gateway_that_was_stopped_does_not_bring_back_what_was_lifted_or_reset_meanwhile() {
    let redis = Redis::start();
    let [mut stopped, running]: [_; 2] = fleet(&(redis.section("") + ROUTES));
    spend_ban_and_force(&stopped);
    until("the other has heard", || {
        running.get("/guarded").status == 503
    });
    assert_eq!(verdicts(&running), ALL_REFUSED);
    stop(&mut stopped, Signal::TERM);
    undo_all(&running);
    // It was stopped for longer than events are kept.
    redis.call::<()>("DEL tidegate:{fleet}:events");
    stopped.restart();
    assert_eq!([&stopped, &running].map(verdicts), [[200; 3]; 2]);
}

#[test]
fn a_reset_outlasts_rediss_data_although_a_stopped_gateway_remembers_the_quota_as_spent() {
    let redis = Redis::start();
    let [mut stopped, running]: [_; 2] = fleet(&(redis.section("") + ROUTES));
    assert_eq!(admitted(&stopped, "/", 13), 12);
    stop(&mut stopped, Signal::TERM);
    running.admin("DELETE /api/limits/api/127.0.0.1", "");
    assert_eq!(admitted(&running, "/", 3), 3);
    redis.call::<()>("FLUSHALL");
    until("all is written back", || {
        redis.call::<u32>("EXISTS tidegate:{fleet}:bans tidegate:qu:api:127.0.0.1") == 2
    });
    stopped.restart();
    assert_eq!(admitted(&stopped, "/", 12), 9);
}

#[test]
fn a_fleet_that_restarts_on_an_empty_redis_adds_all_debts_to_the_highest_count_that_it_saw() {
    let mut redis = Redis::start();
    let mut nodes: [_; 3] = fleet(&(redis.section("") + &route("no://op", "'Quota=90, month'")));
    assert!(nodes.iter().all(|node| admitted(node, "/", 5) == 5));
    redis.kill();
    for node in &mut nodes {
        node.await_metric("tidegate_redis_up", 0.0);
        assert_eq!(admitted(node, "/", 10), 10);
        stop(node, Signal::TERM);
    }
    redis.restart();
    for (node, left) in nodes.iter_mut().zip([75, 60, 45]) {
        node.restart();
        until("it has reported", || remaining(node) == left);
    }
}

#[test]
fn a_gateway_that_is_given_a_redis_takes_what_it_had_saved_there_once() {
    let redis = Redis::start();
    let yaml = redis.section("") + ROUTES;
    let mut gateway = Gateway::start(ROUTES);
    assert_eq!(admitted(&gateway, "/", 5), 5);
    ban(&gateway);
    stop(&mut gateway, Signal::TERM);
    std::fs::write(gateway.path("gateway.yaml"), Gateway::file(&yaml)).unwrap();
    gateway.restart();
    until("Redis has both", || {
        remaining(&gateway) == 7 && redis.call("EXISTS tidegate:{fleet}:bans")
    });
    restart(&mut gateway, Signal::TERM);
    let other = Gateway::start(&yaml);
    assert_eq!(
        (
            admitted(&other, "/", 12),
            other.get_with("/", &[BANNED]).status
        ),
        (7, 403)
    );
}

fn at_port(port: u16) -> String {
    format!("server.port: {port}\n{ROUTES}")
}

#[test]
fn a_gateway_takes_its_files_to_a_new_port_and_back() {
    let ports = [free_port(), free_port()];
    let mut gateway = Gateway::start(&at_port(ports[0]));
    assert_eq!(admitted(&gateway, "/", 5), 5);
    for (port, expected) in [(ports[1], 5), (ports[0], 2)] {
        stop(&mut gateway, Signal::TERM);
        std::fs::write(gateway.path("gateway.yaml"), Gateway::file(&at_port(port))).unwrap();
        gateway.restart();
        assert_eq!((gateway.port, admitted(&gateway, "/", 5)), (port, expected));
    }
}

#[test]
fn a_gateway_leaves_the_files_of_one_that_runs_in_the_same_folder() {
    let first = Gateway::start(&at_port(free_port()));
    spend_ban_and_force(&first);
    let second = Gateway::start_with(|directory, _| {
        std::fs::write(
            directory.join("gateway.yaml"),
            Gateway::file(&at_port(free_port())),
        )
        .unwrap();
        std::os::unix::fs::symlink(first.path("data"), directory.join("data")).unwrap();
    });
    assert_eq!(verdicts(&second), [200; 3]);
}

#[test]
fn files_that_are_removed_under_a_running_gateway_are_written_again() {
    let mut gateway = Gateway::start(ROUTES);
    spend_ban_and_force(&gateway);
    std::fs::remove_dir_all(gateway.path("data")).unwrap();
    restart(&mut gateway, Signal::TERM);
    assert_eq!(verdicts(&gateway), ALL_REFUSED);
}

#[test]
fn a_folder_that_is_pointed_at_another_redis_brings_nothing_along() {
    let redis = Redis::start();
    let mut gateway = Gateway::start(&(redis.section("") + ROUTES));
    spend_ban_and_force(&gateway);
    stop(&mut gateway, Signal::TERM);
    std::fs::write(
        gateway.path("gateway.yaml"),
        Gateway::file(&(redis.section("key-prefix: other") + ROUTES)),
    )
    .unwrap();
    gateway.restart();
    assert_eq!(verdicts(&gateway), [200; 3]);
    gateway.await_log("has quotas or bans of another address or another Redis");
}

#[test]
fn a_disk_that_cannot_be_written_is_one_warning() {
    let gateway = Gateway::start_with(|directory, _| {
        std::fs::write(directory.join("gateway.yaml"), Gateway::file(ROUTES)).unwrap();
        // Permissions would not stop root.
        std::fs::write(directory.join("data"), "").unwrap();
    });
    spend_ban_and_force(&gateway);
    assert_eq!(verdicts(&gateway), ALL_REFUSED);
    gateway.await_log("so a restart would forget bans");
    assert_eq!(
        gateway
            .log()
            .matches("so a restart would forget spent quotas")
            .count(),
        1
    );
}

/// A process that has taken over from a gateway.
struct Successor(Child);

impl Successor {
    fn of(gateway: &Gateway) -> Self {
        let mut command = Command::new(binary());
        command
            .args(["run", "--takeover"])
            .current_dir(&gateway.directory)
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        let successor = Self(command.spawn().unwrap());
        gateway.await_log("a new process has taken over");
        successor
    }

    fn stop(mut self) {
        signal(&self.0, Signal::TERM);
        self.0.wait().unwrap();
    }
}

impl Drop for Successor {
    fn drop(&mut self) {
        self.0.kill().ok();
        self.0.wait().ok();
    }
}

fn on_fixed_ports(yaml: &str) -> Gateway {
    Gateway::start(&format!(
        "server.port: {}\nadmin.port: {}\n{yaml}",
        free_port(),
        free_port()
    ))
}

#[test]
fn a_takeover_keeps_quotas_bans_and_forced_breakers() {
    let mut gateway = on_fixed_ports(ROUTES);
    spend_ban_and_force(&gateway);
    let _successor = Successor::of(&gateway);
    gateway.exit_code();
    assert_eq!(verdicts(&gateway), ALL_REFUSED);
}

#[test]
fn both_processes_of_a_takeover_spend_one_quota_with_redis_down_or_without() {
    for redis in [
        String::new(),
        format!("redis: {{host: 127.0.0.1, port: {}}}\n", free_port()),
    ] {
        let mut gateway = on_fixed_ports(&(redis + ROUTES));
        // The old process answers one more request on each of these.
        let mut to_old: Vec<_> = (0..5).map(|_| gateway.connect()).collect();
        assert!(
            to_old
                .iter_mut()
                .all(|connection| connection.get("/").status == 200)
        );
        let successor = Successor::of(&gateway);
        let in_turn = |old: &mut Connection| [old.get("/").status, gateway.get("/").status];
        let statuses: Vec<_> = to_old[..2].iter_mut().flat_map(in_turn).collect();
        assert_eq!(statuses, [200; 4]);
        assert_eq!(admitted(&gateway, "/", 2), 2);
        let statuses: Vec<_> = to_old[2..].iter_mut().flat_map(in_turn).collect();
        assert_eq!(statuses, [200, 429, 429, 429, 429, 429]);

        drop(to_old);
        gateway.exit_code();
        successor.stop();
        gateway.restart();
        assert_eq!(gateway.get("/").status, 429);
    }
}

#[test]
fn a_takeover_charges_nothing_twice() {
    let mut gateway = on_fixed_ports(ROUTES);
    assert_eq!(admitted(&gateway, "/", 4), 4);
    let successor = Successor::of(&gateway);
    gateway.exit_code();
    assert_eq!(admitted(&gateway, "/", 3), 3);
    successor.stop();
    gateway.restart();
    assert_eq!(admitted(&gateway, "/", 12), 5);
}
