//! Against a mock. `make interop` has the real server.

use std::sync::{Arc, Mutex};

use serde_json::json;

use super::*;

/// It wants the login `ann:hunter2`, and has only the label `release/1`.
struct MockServer {
    backend: Backend,
    /// Highest precedence first.
    sources: Arc<Mutex<Value>>,
}

impl MockServer {
    fn start(sources: Value) -> Self {
        let sources = Arc::new(Mutex::new(sources));
        let stored = sources.clone();
        let backend = Backend::new(move |request, connection| {
            let body = json!({"name": "shop", "propertySources": *stored.lock().unwrap()});
            if request.header("authorization") != "Basic YW5uOmh1bnRlcjI=" {
                connection.answer(401, "");
            } else if request.target() == "/shop/prod/release(_)1" {
                connection.answer(200, &body.to_string());
            } else {
                connection.answer(404, "");
            }
        });
        Self { backend, sources }
    }

    fn settings(&self, more: &str) -> String {
        format!(
            "spring.application.name: shop\nspring.profiles.active: prod\nspring.cloud.config:\n  \
             {{uri: 'http://127.0.0.1:{}', username: ann, password: hunter2, label: 'next,release/1', {more}}}\n",
            self.backend.port
        )
    }

    fn file(&self, more: &str) -> String {
        self.settings(more) + "spring.config.import: 'configserver:'\n"
    }
}

fn words(first: &str) -> Value {
    json!([
        {"name": "https://git.example/config/shop-prod.yml", "source": {"a": first}},
        {"name": "https://git.example/config/shop.yml", "source": {"a": "low", "b": 7}},
    ])
}

#[test]
fn the_first_property_source_wins() {
    let server = MockServer::start(words("high"));
    let gateway = start_with_bootstrap(&server.settings(""), &page("${a} ${b}"));
    assert_eq!(gateway.get("/page").text(), "high 7");
}

#[test]
fn an_answer_with_too_many_property_sources_is_refused() {
    let source = json!({"name": "shop.yml", "source": {"a": 1}});
    let server = MockServer::start(vec![source; 201].into());
    let output = run_on(&server.file(""), &["check", "--fetch"]);
    assert_eq!(output.code, 2, "{}", output.text);
    assert!(output.text.contains("more than 200 property sources"));
}

#[test]
fn a_change_is_read_at_a_refresh() {
    let server = MockServer::start(words("old"));
    let gateway = Gateway::start(&(server.file("poll-interval: 0") + &page("${a}")));
    *server.sources.lock().unwrap() = words("new");
    assert_eq!(gateway.admin("POST /actuator/refresh", "").status, 200);
    assert_eq!(gateway.get("/page").text(), "new");
}

#[test]
fn a_change_is_read_at_the_next_poll() {
    let server = MockServer::start(words("old"));
    let gateway = Gateway::start(&(server.file("poll-interval: 1s") + &page("${a}")));
    *server.sources.lock().unwrap() = words("new");
    await_page(&gateway, "new");
}

#[test]
fn a_mistake_has_its_file_and_line_but_not_the_repositorys_password() {
    let name = "https://git:repository-secret@git.example/config/shop.yml";
    let port = json!({"value": "eighty", "origin": format!("Config Server {name}:12:9")});
    let server = MockServer::start(json!([{"name": name, "source": {"server.port": port}}]));
    let output = run_on(&server.file(""), &["check", "--fetch"]);
    assert!(
        output.text.contains("configserver:shop.yml:12: error"),
        "{}",
        output.text
    );
    assert!(!output.text.contains("repository-secret"));
}

#[test]
fn a_password_in_the_import_is_sent_and_never_shown() {
    let server = MockServer::start(words("high"));
    let file = |label: &str| {
        format!(
            "routes: []\nspring.config.import: configserver:http://ann:hunter2@127.0.0.1:{}\n\
             spring.cloud.config: {{name: shop, profile: prod, label: {label}}}\n",
            server.backend.port
        )
    };
    for (label, code) in [("release/1", 0), ("absent", 2)] {
        let output = run_on(&file(label), &["config", "--fetch"]);
        assert_eq!(output.code, code, "{}", output.text);
        assert!(!output.text.contains("hunter2"), "{}", output.text);
    }
}

#[test]
fn a_value_that_is_still_encrypted_is_refused() {
    let server = MockServer::start(words("{cipher}0a1b"));
    let output = run_on(&server.file(""), &["check", "--fetch"]);
    assert!(output.text.contains("has not decrypted"), "{}", output.text);
}

#[test]
fn a_file_that_vanishes_beside_others_keeps_the_copy() {
    let server = MockServer::start(words("high"));
    let mut gateway = Gateway::start(&(server.file("poll-interval: 0") + &page("${a}")));
    *server.sources.lock().unwrap() = json!([words("high")[1]]);
    gateway.admin("POST /actuator/refresh", "");
    gateway.await_log("`configserver:shop-prod.yml` is gone or empty");
    assert_eq!(gateway.get("/page").text(), "high");
    restart(&mut gateway);
    assert_eq!(gateway.get("/page").text(), "high");
}

#[test]
fn the_values_of_an_error_body_keep_their_types() {
    let source = json!({"errors.json.ok": false, "errors.json.n": 500, "errors.json.s": "500"});
    let server = MockServer::start(json!([{"name": "shop.yml", "source": source}]));
    let gateway = Gateway::start(&(server.file("") + "routes: []\n"));
    assert_eq!(
        gateway.get("/").json(),
        json!({"ok": false, "n": 500, "s": "500"})
    );
}
