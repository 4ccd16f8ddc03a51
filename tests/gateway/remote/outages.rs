//! A source that is down, empty or wrong.

use super::mock_nacos::MockNacos;
use super::*;

const SOURCE: &str = "nacos:a.yml";

fn serving() -> (MockNacos, Gateway) {
    let nacos = MockNacos::with("a.yml", &page("good"));
    let gateway = Gateway::start(&nacos.file(SOURCE));
    (nacos, gateway)
}

/// Once the gateway has noticed, and again after a restart.
#[track_caller]
fn assert_serves_the_copy(gateway: &mut Gateway) {
    until("the copy is in use", || {
        source_health(gateway, SOURCE)["source"] == "copy"
    });
    assert_eq!(gateway.get("/page").text(), "good");
    restart(gateway);
    assert_eq!(gateway.get("/page").text(), "good");
    assert_eq!(readiness(gateway), 200);
    assert_eq!(source_health(gateway, SOURCE)["source"], "copy");
}

#[test]
fn a_deleted_document_keeps_its_routes() {
    let (nacos, mut gateway) = serving();
    nacos.lose_everything();
    assert_serves_the_copy(&mut gateway);
}

#[test]
fn a_document_of_comments_keeps_its_routes() {
    let (nacos, mut gateway) = serving();
    nacos.publish("a.yml", "# to do\n");
    assert_serves_the_copy(&mut gateway);
}

#[test]
fn a_change_that_leaves_no_route_is_refused() {
    let (nacos, mut gateway) = serving();
    nacos.publish("a.yml", "routes: []\n");
    gateway.await_log("would leave no route");
    assert_serves_the_copy(&mut gateway);
}

#[test]
fn a_wrong_document_changes_nothing_until_it_is_mended() {
    let (nacos, mut gateway) = serving();
    nacos.publish("a.yml", &page("bad").replace("Respond", "Respnd"));
    gateway.await_log("nacos:a.yml:5: error");
    assert_serves_the_copy(&mut gateway);
    nacos.publish("a.yml", &page("mended"));
    await_page(&gateway, "mended");
}

#[test]
fn the_file_still_reloads_while_the_server_is_down() {
    let nacos = MockNacos::with("a.yml", &page("${word}"));
    let gateway = Gateway::start(&(nacos.file(SOURCE) + "word: old\n"));
    nacos.set_down(true);
    gateway.reload(&(nacos.file(SOURCE) + "word: new\n"));
    assert_eq!(gateway.get("/page").text(), "new");
}

#[test]
fn with_no_copy_a_required_source_is_waited_for() {
    let nacos = MockNacos::with("a.yml", &page("remote"));
    nacos.set_down(true);
    let gateway = Gateway::start(&(nacos.file(SOURCE) + &page("local")));
    assert_eq!(readiness(&gateway), 503);
    assert_eq!(gateway.get("/page").status, 503);
    assert_eq!(source_health(&gateway, SOURCE)["status"], "DOWN");
    nacos.set_down(false);
    await_page(&gateway, "remote");
    assert_eq!(readiness(&gateway), 200);
}

#[test]
fn with_no_copy_a_wrong_document_is_waited_for_even_if_optional() {
    let nacos = MockNacos::with("a.yml", "routes: [");
    let gateway = Gateway::start(&(nacos.file("optional:nacos:a.yml") + &page("local")));
    assert_eq!(readiness(&gateway), 503);
    nacos.publish("a.yml", &page("remote"));
    await_page(&gateway, "remote");
}

#[test]
fn with_no_copy_an_optional_source_is_left_out_until_it_answers() {
    let nacos = MockNacos::with("a.yml", &page("remote"));
    nacos.set_down(true);
    let gateway = Gateway::start(&(nacos.file("optional:nacos:a.yml") + &page("local")));
    assert_eq!(gateway.get("/page").text(), "local");
    assert!(gateway.log().contains("going on without it"));
    nacos.set_down(false);
    await_page(&gateway, "remote");
}

#[test]
fn a_gateway_that_has_waited_starts_over_for_the_port_that_it_learns() {
    let port = free_port();
    let nacos = MockNacos::start();
    let mut gateway = Gateway::start(&nacos.file(SOURCE));
    nacos.publish("a.yml", &format!("{}server.port: {port}\n", page("remote")));
    gateway.await_log(&format!("http://127.0.0.1:{port} with"));
    gateway.port = port;
    assert_eq!(gateway.get("/page").text(), "remote");
}

#[test]
fn a_mistake_in_the_file_ends_the_start_though_an_optional_source_is_down() {
    let nacos = MockNacos::start();
    nacos.set_down(true);
    let wrong = page("x").replace("Respond", "Respnd");
    let file = Gateway::file(&(nacos.file("optional:nacos:a.yml") + &wrong));
    assert_eq!(run_on(&file, &["run"]).code, 2);
}

#[test]
fn a_reload_that_adds_an_unreadable_source_is_refused() {
    let nacos = MockNacos::start();
    let gateway = Gateway::start(&page("local"));
    let file = Gateway::file(&(nacos.file(SOURCE) + &page("local")));
    std::fs::write(gateway.path("gateway.yaml"), file).unwrap();
    gateway.await_log("error: cannot read `nacos:a.yml`");
    assert_eq!(readiness(&gateway), 200);
    nacos.publish("a.yml", &page("remote"));
    await_page(&gateway, "remote");
}

const GUARD: &str = "spring.cloud.gateway.default-filters: [IpFilter=10.0.0.0/8]\n";

#[test]
fn a_document_that_is_damaged_keeps_its_guard() {
    let as_properties = "spring.cloud.gateway.default-filters[0]=IpFilter=10.0.0.0/8\n";
    let nacos = MockNacos::with("a.yml", GUARD);
    let cut_off = "spring:\n  cloud:\n    gateway:\n      default-filters:\n";
    let as_yaml = format!("{cut_off}        - IpFilter=10.0.0.0/8\n");
    let misspelt = [
        GUARD.replace("gateway", "gatway"),
        GUARD.replace("cloud", "clod"),
    ];
    let cases = [
        (
            "a.yml",
            GUARD,
            vec!["null", "~", cut_off, &misspelt[0], &misspelt[1]],
        ),
        ("a", as_properties, vec![&as_yaml, "oops garbage", "null"]),
    ];
    for (data_id, sound, damaged) in cases {
        nacos.publish(data_id, sound);
        let gateway = Gateway::start(&(nacos.file(&format!("nacos:{data_id}")) + &page("open")));
        for text in damaged {
            nacos.publish(data_id, text);
            gateway.admin("POST /api/reload", "");
            assert_eq!(gateway.get("/page").status, 403, "{text}");
        }
    }
}

#[test]
fn a_reload_that_takes_a_guard_off_says_so() {
    let nacos = MockNacos::with("a.yml", GUARD);
    let gateway = Gateway::start(&(nacos.file(SOURCE) + &page("open")));
    nacos.publish("a.yml", "{}");
    gateway.await_log("takes every guard off `page`");
    await_page(&gateway, "open");
}

#[test]
fn a_syntax_error_is_not_blamed_on_the_file() {
    let nacos = MockNacos::with("a.yml", "routes: [");
    let output = run_on(&nacos.file(SOURCE), &["check", "--fetch"]);
    assert!(output.text.contains("1 error"), "{}", output.text);
}

#[test]
fn a_frozen_server_gives_way_to_the_next() {
    let frozen = Backend::manual();
    let nacos = MockNacos::with("a.yml", &page("second"));
    let both = format!("127.0.0.1:{},{}", frozen.port, nacos.address());
    let gateway = Gateway::start(&nacos.file(SOURCE).replace(&nacos.address(), &both));
    await_page(&gateway, "second");
}
