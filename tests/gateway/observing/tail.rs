//! Live requests.

use std::process::Command;

use super::*;

fn poll(gateway: &Gateway, query: &str) -> Value {
    let answer = gateway.admin(&format!("GET /api/tail?{query}"), "");
    assert_eq!(answer.status, 200, "{}", answer.text());
    answer.json()
}

/// The query for the polls of a new watch.
fn watch(gateway: &Gateway, filter: &str) -> String {
    let id = poll(gateway, filter)["watch"].clone();
    format!("{filter}&watch={}", id.as_str().unwrap())
}

/// Polls until `count` requests have been shown or dropped. Returns the paths of the first, and the number of the others.
fn collect(gateway: &Gateway, query: &str, count: usize) -> (Vec<String>, usize) {
    let mut paths = Vec::new();
    let mut dropped = 0;
    until("the requests have come", || {
        let page = poll(gateway, query);
        let requests = page["requests"].as_array().unwrap().iter();
        paths.extend(requests.map(|line| line["path"].as_str().unwrap().to_owned()));
        dropped += page["dropped"].as_u64().unwrap() as usize;
        paths.len() + dropped >= count
    });
    (paths, dropped)
}

#[test]
fn the_command_follows_requests_with_the_access_log_off() {
    let backend = Backend::obedient();
    let gateway = Gateway::start(&format!(
        "access-log.enabled: false\n{}",
        route(&backend, "")
    ));
    let mut client = gateway.connect();
    client.get("/before/500");
    client.get("/before/200");
    assert_eq!(gateway.metric("tidegate_tail_watchers", &[]), 0.0);
    let output = std::fs::File::create(gateway.path("tail")).unwrap();
    let admin = format!("http://127.0.0.1:{}", gateway.admin_port);
    let mut tail = Command::new("timeout")
        .arg("120")
        .arg(binary())
        .args([
            "tail", "--json", "--failed", "--route", "api", "--admin", &admin,
        ])
        .current_dir(gateway.directory.path())
        .stdout(output.try_clone().unwrap())
        .stderr(output)
        .spawn()
        .unwrap();
    let printed = || std::fs::read_to_string(gateway.path("tail")).unwrap();
    until("it watches", || printed().contains("watching"));
    client.get("/after/200");
    client.get("/after/503?key=hunter2/503");
    until("it shows the failure", || printed().contains("/after/503"));
    signal(&tail, rustix::process::Signal::TERM);
    tail.wait().unwrap();

    let lines = json_lines(&printed());
    let paths: Vec<_> = lines.iter().map(|line| &line["path"]).collect();
    assert_eq!(paths, ["/before/500", "/after/503"]);
    assert_eq!(lines[1]["upstream"], backend.to_string());
    assert!(!printed().contains("hunter2"));
    gateway.await_metric("tidegate_tail_watchers", 0.0);
}

#[test]
fn a_watch_gets_only_what_passes_its_filter() {
    let backend = Backend::obedient();
    let key = "{name: ApiKey, args: {keys: [{name: ann, key: planted-key}]}}";
    let gateway = Gateway::start(&format!(
        "server.trusted-proxies: [127.0.0.1]\n{}\
         - {{id: keyed, order: -1, uri: 'no://op', predicates: [Path=/keyed], filters: [{key}]}}\n",
        route(&backend, "")
    ));
    let cases = [
        ("status=404,5XX".to_owned(), vec!["/a/404", "/b/502"]),
        ("route=keyed".to_owned(), vec!["/keyed"]),
        ("client=ann".to_owned(), vec!["/keyed"]),
        ("client=203.0.113.0/24".to_owned(), vec!["/b/502"]),
        ("path=/a&status=2xx".to_owned(), vec!["/a/200"]),
        (
            format!("upstream={backend}/"),
            vec!["/a/200", "/a/404", "/b/502"],
        ),
    ];
    let watches = cases.each_ref().map(|(filter, _)| watch(&gateway, filter));
    let mut client = gateway.connect();
    client.get("/a/200");
    client
        .begin("GET /keyed", &["X-Api-Key: planted-key"], "")
        .read();
    client.get("/a/404");
    client
        .begin("GET /b/502", &["X-Forwarded-For: 203.0.113.7"], "")
        .read();
    gateway.logged(|line| line["status"] == 502);
    for ((filter, wanted), query) in cases.iter().zip(watches) {
        assert_eq!(
            collect(&gateway, &query, wanted.len()).0,
            *wanted,
            "{filter}"
        );
    }

    for (filter, status, words) in [
        ("status=5", 400, "such as 502"),
        ("status=999xx", 400, "such as 502"),
        ("client=203.0.113.*", 400, "10.0.0.0/8"),
        ("upstream=10.0.0.5", 400, "needs its port"),
        ("route=keyd", 404, "did you mean `keyed`"),
        (&format!("path={}", "a".repeat(257)), 400, "256 bytes"),
    ] {
        for call in ["tail", "failures"] {
            let answer = gateway.admin(&format!("GET /api/{call}?{filter}"), "");
            assert!(
                answer.status == status && answer.text().contains(words),
                "{}",
                answer.text()
            );
        }
    }
}

#[test]
fn a_watcher_that_falls_behind_is_told_how_much_it_missed_and_holds_up_nothing() {
    let gateway = Gateway::start(&route("no://op", ""));
    let query = watch(&gateway, "");
    let mut client = gateway.connect();
    client.get(&format!("/{}", "long".repeat(1000)));
    let mut pipelined = gateway.connect();
    for _ in 0..11 {
        pipelined.send("GET / HTTP/1.1\r\nHost: a\r\n\r\n".repeat(100));
        assert!((0..100).all(|_| pipelined.read().status == 200));
    }
    let (paths, dropped) = collect(&gateway, &query, 1101);
    assert_eq!(paths.len() + dropped, 1101);
    assert!(dropped >= 100 && paths.iter().all(|path| path.len() < 600));

    let statuses: Vec<_> = (0..16)
        .map(|_| gateway.admin("GET /api/tail", "").status)
        .collect();
    assert_eq!(statuses[14..], [200, 429]);
}

#[test]
fn the_failures_that_opened_a_breaker_outlast_the_requests_that_it_turns_away() {
    let backend = Backend::obedient();
    let gateway = Gateway::start(&route(&backend, "CircuitBreaker"));
    gateway.get("/500");
    gateway.admin("PUT /api/breakers/api", r#"{"state": "open"}"#);
    assert_eq!(gateway.statuses("/", 150), [503; 150]);
    let failures = gateway.admin("GET /api/failures", "").json();
    assert_eq!(failures.as_array().unwrap().len(), 21);
    assert_eq!(failures[0]["reason"], "breaker_open");
    assert_eq!(failures[20]["path"], "/500");
}
