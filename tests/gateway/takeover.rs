//! A new process takes over from a running one.

use std::sync::atomic::{AtomicBool, Ordering};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use crate::support::*;

/// The successors are not the test's children, so they are found through the socket that systemd would listen on.
struct Supervisor(std::os::unix::net::UnixDatagram, Vec<Pid>);

impl Supervisor {
    fn await_main(&mut self) -> Pid {
        let mut message = [0; 100];
        let length = self.0.recv(&mut message).unwrap();
        let pid = str::from_utf8(&message[..length])
            .unwrap()
            .strip_prefix("MAINPID=")
            .unwrap()
            .strip_suffix("\nREADY=1\n")
            .unwrap();
        let pid = Pid::from_raw(pid.parse().unwrap()).unwrap();
        self.1.push(pid);
        pid
    }
}

impl Drop for Supervisor {
    fn drop(&mut self) {
        self.1
            .last()
            .inspect(|pid| _ = kill_process(**pid, Signal::KILL));
    }
}

#[test]
fn a_new_process_takes_over_without_dropping_a_connection_or_a_count() {
    let gate = Gate::default();
    let place = tempfile::tempdir().unwrap();
    let backend = gate.backend();
    let drained = Backend::saying("drained");
    let ports = format!(
        "server.port: {}\nadmin.port: {}\n",
        free_port(),
        free_port()
    );
    let file = |workers| {
        format!(
            "{ports}server.workers: {workers}\nservices.api: {{instances: ['{drained}', '{backend}']}}\n\
             {}- {{id: api, order: -1, uri: 'lb://api', predicates: [Path=/api/**]}}",
            crate::links::file("")
        )
    };
    let mut supervisor = Supervisor(
        std::os::unix::net::UnixDatagram::bind(place.path().join("notify")).unwrap(),
        Vec::new(),
    );
    supervisor.0.set_read_timeout(Some(TIMEOUT)).unwrap();
    let mut gateway = Gateway::start_with(|directory, command| {
        std::fs::write(directory.join("gateway.yaml"), Gateway::file(&file(2))).unwrap();
        command.env("NOTIFY_SOCKET", place.path().join("notify"));
    });
    let first = supervisor.await_main();
    gateway.link(json!({"longUrl": "https://example.com/old", "customCode": "kept"}));

    let drain = format!("PUT /api/drains/api/127.0.0.1:{}", drained.port);
    assert_eq!(gateway.admin(&drain, "").status, 200);

    // One that cannot start leaves the old one serving.
    let busy = Backend::manual();
    gateway.reload(&format!("{}\nadmin.probe-port: {}", file(2), busy.port));
    gateway.signal(Signal::USR2);
    gateway.await_log("did not manage to take over");

    let mut idle = gateway.connect();
    let mut held = gateway.connect();
    let is_done = AtomicBool::new(false);
    assert_eq!(idle.get("/s/kept").status, 302);
    held.begin("GET /api/hold", &[], "");
    gateway.reload(&file(1));
    let visits: usize = std::thread::scope(|scope| {
        let deadline = std::time::Instant::now() + 2 * TIMEOUT;
        let gateway = &gateway;
        let is_done = &is_done;
        let visit = move || {
            std::iter::repeat_with(|| assert_eq!(gateway.visit("kept").status, 302))
                .take_while(|()| {
                    !is_done.load(Ordering::Relaxed) && std::time::Instant::now() < deadline
                })
                .count()
                + 1
        };
        let visitors = [(); 2].map(|()| scope.spawn(visit));
        kill_process(first, Signal::USR2).unwrap();
        let second = supervisor.await_main();
        gateway.await_log("a new process has taken over");
        gateway.admin(
            "PATCH /api/links/kept",
            r#"{"longUrl":"https://example.com/new"}"#,
        );
        let last = idle.get("/s/kept");
        assert_eq!(
            (last.header("location"), last.header("connection")),
            ("https://example.com/new".into(), "close".into())
        );
        gate.open();
        assert_eq!(held.read().status, 200);
        drop((idle, held));
        until("the first has gone", || {
            !std::fs::read_to_string(format!("/proc/{}/stat", first.as_raw_nonzero()))
                .unwrap()
                .contains(") S")
        });
        until("the second can hand over", || {
            std::fs::read_to_string("/proc/net/unix")
                .unwrap()
                .lines()
                .any(|line| {
                    line.contains(" 00010000 ")
                        && line.ends_with(&format!("@tidegate 127.0.0.1:{}", gateway.port))
                })
        });
        gateway.reload(&file(3));
        kill_process(second, Signal::USR2).unwrap();
        supervisor.await_main();
        is_done.store(true, Ordering::Relaxed);
        visitors
            .into_iter()
            .map(|visitor| visitor.join().unwrap())
            .sum()
    });
    assert_eq!(gateway.exit_code(), Some(0));
    assert_eq!(gateway.statuses("/api/after", 2), [200; 2]);
    assert!(drained.seen().is_empty());
    until("every visit is counted", || {
        gateway.admin("GET /api/stats/kept", "").json()["total"]
            .as_object()
            .is_some_and(|total| {
                total["pv"].as_u64().unwrap() + total["bots"].as_u64().unwrap() == visits as u64 + 2
            })
    });
    assert!(gateway.log().contains("with 3 workers") && !gateway.log().contains("cutting"));
}

#[test]
fn a_takeover_with_nobody_to_take_over_from_is_refused() {
    let directory = tempfile::tempdir().unwrap();
    std::fs::write(
        directory.path().join("gateway.yaml"),
        format!("server.port: {}\nroutes: []", free_port()),
    )
    .unwrap();
    let output = run(directory.path(), &["run", "--takeover"]);
    assert!(
        output.code == 1 && output.text.contains("there is none"),
        "{}",
        output.text
    );
}
