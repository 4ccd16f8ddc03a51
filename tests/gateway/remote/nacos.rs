//! What is read from Nacos, and how a change there is applied.

use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use super::mock_nacos::MockNacos;
use super::*;
use crate::upstreams::registries::{Nacos, PASSWORD};

#[test]
fn a_route_edited_in_r_nacos_is_served_and_outlasts_it() {
    let nacos = Nacos::start();
    nacos.publish("gateway.yml", &page("first"));
    let mut gateway = Gateway::start(&format!(
        "spring.cloud.nacos:\n  server-addr: 127.0.0.1:{}\n  username: ann\n  password: {PASSWORD}\n  \
         config: {{namespace: prod, group: SHOP}}\n\
         spring.config.import: ['nacos:gateway.yml', 'optional:nacos:absent.yml']\n",
        nacos.port()
    ));
    assert_eq!(gateway.get("/page").text(), "first");
    let absent = source_health(&gateway, "nacos:absent.yml?group=SHOP");
    assert_eq!(
        absent,
        json!({"status": "UP", "source": "none", "error": null})
    );

    nacos.publish("gateway.yml", &page("second"));
    await_page(&gateway, "second");
    assert!(!gateway.log().contains(PASSWORD));

    drop(nacos);
    restart(&mut gateway);
    assert_eq!(gateway.get("/page").text(), "second");
    assert_eq!(readiness(&gateway), 200);
    let health = source_health(&gateway, "nacos:gateway.yml?group=SHOP");
    assert_eq!(health["source"], "copy");
    assert!(!gateway.log().contains(PASSWORD));
}

#[test]
fn only_its_owner_can_read_the_copy() {
    let nacos = MockNacos::with("a.yml", &page("first"));
    let gateway = Gateway::start(&nacos.file("nacos:a.yml"));
    let files = std::fs::read_dir(gateway.path("data")).unwrap().flatten();
    let copies = files.filter(|file| file.file_name().to_string_lossy().starts_with("remote-"));
    let modes: Vec<_> = copies
        .map(|file| file.metadata().unwrap().permissions().mode() & 0o777)
        .collect();
    assert_eq!(modes, [0o600]);
}

#[test]
fn a_later_import_overrides_an_earlier_one_and_the_file() {
    let nacos = MockNacos::with("a.yml", "one: a\ntwo: a\n");
    nacos.publish("b", "two=b\n");
    let imports = nacos.file("['nacos:a.yml', 'nacos:b']");
    let local = page("${one} ${two} ${three}");
    let gateway = Gateway::start(&format!("{imports}{local}one: file\nthree: file\n"));
    assert_eq!(gateway.get("/page").text(), "a b file");
}

#[test]
fn bootstrap_reads_its_documents_in_springs_order() {
    let nacos = MockNacos::with("shared.yml", "{a: shared, b: shared, c: shared, d: shared}");
    nacos.publish(
        "extension.yml",
        "{b: extension, c: extension, d: extension}",
    );
    nacos.publish("shop.yml", "{c: own, d: own}");
    nacos.publish("shop-prod.yml", "d: profile");
    let bootstrap = format!(
        "spring.application.name: shop\nspring.profiles.active: prod\n\
         spring.cloud.nacos.config:\n  server-addr: {}\n  file-extension: yml\n  \
         shared-configs: [shared.yml]\n  extension-configs: [{{data-id: extension.yml}}]\n",
        nacos.address()
    );
    let local = page("${a} ${b} ${c} ${d}") + "a: file\n";
    let gateway = start_with_bootstrap(&bootstrap, &local);
    assert_eq!(gateway.get("/page").text(), "shared extension own profile");
}

#[test]
fn a_json_array_adds_its_routes() {
    let routes = json!([{
        "id": "more", "uri": "no://op", "order": 0,
        "predicates": [{"name": "Path", "args": {"_genkey_0": "/more"}}],
        "filters": [{"name": "Respond", "args": {"body": "more"}}],
    }]);
    let nacos = MockNacos::with("routes", &format!("{routes:#}"));
    let gateway = Gateway::start(&(nacos.file("nacos:routes") + &page("local")));
    assert_eq!(gateway.get("/more").text(), "more");
    assert_eq!(gateway.get("/page").text(), "local");
}

#[test]
fn a_document_that_is_not_refreshed_is_read_again_at_a_reload() {
    let nacos = MockNacos::with("a.yml", "one: old");
    nacos.publish("b.yml", "two: old");
    let imports = nacos.file("['nacos:a.yml?refreshEnabled=false', 'nacos:b.yml']");
    let gateway = Gateway::start(&(imports + &page("${one} ${two}")));
    nacos.publish("a.yml", "one: new");
    nacos.publish("b.yml", "two: new");
    await_page(&gateway, "old new");
    assert_eq!(gateway.command(&["reload"]).code, 0);
    assert_eq!(gateway.get("/page").text(), "new new");
}

#[test]
fn check_and_explain_contact_nothing_and_say_so() {
    let nacos = MockNacos::with("a.yml", &page("first"));
    for arguments in [&["check"][..], &["explain", "/page"], &["config"]] {
        let output = run_on(&nacos.file("nacos:a.yml"), arguments);
        assert_eq!(output.code, 0, "{}", output.text);
        assert!(
            output.text.contains("not read: `nacos:a.yml`"),
            "{}",
            output.text
        );
    }
    assert!(nacos.backend.seen().is_empty());
}

#[test]
fn check_with_fetch_names_the_document_and_line_of_a_mistake() {
    let nacos = MockNacos::with("a.yml", &page("x").replace("Respond", "Respnd"));
    let output = run_on(&nacos.file("nacos:a.yml"), &["check", "--fetch"]);
    assert_eq!(output.code, 2);
    assert!(
        output.text.contains("nacos:a.yml:5: error"),
        "{}",
        output.text
    );
}

#[test]
fn check_with_fetch_fails_for_a_required_document_that_is_missing() {
    let nacos = MockNacos::start();
    let code = |import| run_on(&nacos.file(import), &["check", "--fetch"]).code;
    assert_eq!(code("nacos:a.yml"), 2);
    assert_eq!(code("optional:nacos:a.yml"), 0);
}

#[test]
fn a_document_over_the_size_limit_is_refused() {
    let nacos = MockNacos::with("a.yml", &"a".repeat((8 << 20) + 1));
    let output = run_on(&nacos.file("nacos:a.yml"), &["check", "--fetch"]);
    assert!(output.text.contains("larger than 8 MiB"), "{}", output.text);
}

#[test]
fn a_secret_in_a_remote_document_is_masked() {
    let document = page("x") + "redis: {password: remote-secret-1}\n";
    let nacos = MockNacos::with("a.yml", &document);
    let output = run_on(&nacos.file("nacos:a.yml"), &["config", "--fetch"]);
    assert!(output.text.contains("Path=/page"), "{}", output.text);
    assert!(!output.text.contains("remote-secret-1"));
}

#[test]
fn an_acknowledged_import_is_not_read() {
    let nacos = MockNacos::with("a.yml", &page("remote"));
    let file = nacos.file("nacos:a.yml") + &page("local") + "acknowledge: [spring.config.import]\n";
    assert_eq!(Gateway::start(&file).get("/page").text(), "local");
    assert!(nacos.backend.seen().is_empty());
}
