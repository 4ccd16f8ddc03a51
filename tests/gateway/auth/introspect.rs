//! Introspect.

use super::*;

/// It says of each token what the token itself spells, in Base64.
fn issuer() -> Backend {
    Backend::new(|request, connection| {
        let login = format!("Basic {}", BASE64_STANDARD.encode("gateway:s%3Acret"));
        let form = request.text();
        let token = form
            .strip_prefix("token=")
            .and_then(|rest| rest.split('&').next());
        let answer = BASE64_URL_SAFE_NO_PAD.decode(token.unwrap()).unwrap();
        let status = if request.header("authorization") == login {
            200
        } else {
            401
        };
        connection.answer(status, &String::from_utf8(answer).unwrap());
    })
}

fn token_for(answer: &Value) -> String {
    format!(
        "Authorization: Bearer {}",
        BASE64_URL_SAFE_NO_PAD.encode(answer.to_string())
    )
}

fn file(backend: &Backend, issuer: &Backend, args: &str) -> String {
    let filter =
        format!("{{name: Introspect, args: {{timeout: 20s, principal-header: X-User, {args}}}}}");
    format!(
        "{}spring.security.oauth2.resourceserver.opaquetoken: \
         {{introspection-uri: '{issuer}/introspect', client-id: gateway, client-secret: 's:cret'}}",
        route(backend, &filter)
    )
}

#[test]
fn a_token_must_be_active_current_and_meant_for_us() {
    let backend = Backend::obedient();
    let issuer = issuer();
    let gateway = Gateway::start(&file(&backend, &issuer, "audiences: api, scopes: read"));
    for (claim, value, status) in [
        ("active", json!(false), 401),
        ("active", json!("true"), 503),
        ("exp", json!(1), 401),
        ("exp", json!("soon"), 401),
        ("nbf", json!(FAR), 401),
        ("aud", json!(["other"]), 401),
        ("sub", json!(" ann"), 401),
        ("token_type", json!("refresh_token"), 401),
        ("cnf", json!({"jkt": "thumbprint"}), 401),
        ("cnf", json!({"x5t#S256": "thumbprint"}), 401),
        ("token_type", json!(null), 401),
        ("token_use", json!("refresh_token"), 401),
        ("scope", json!("write"), 403),
        ("token_type", json!("Bearer"), 200),
    ] {
        let mut answer = json!({"active": true, "sub": "ann", "aud": "api", "scope": "read", "token_type": "Bearer"});
        answer[claim] = value;
        assert_eq!(
            gateway.get_with("/", &[&token_for(&answer)]).status,
            status,
            "{answer}"
        );
    }
    assert_eq!(backend.seen().len(), 1);
    assert_eq!(backend.last().header("x-user"), "ann");
    assert_eq!(issuer.last().first_line, "POST /introspect HTTP/1.1");

    gateway.await_log("set `allow-untyped: true`");

    let calls = issuer.seen().len();
    let long = format!("Authorization: Bearer {}", "a".repeat(9000));
    assert_eq!(gateway.get_with("/", &[&long]).status, 401);
    assert_eq!(gateway.get("/").header("www-authenticate"), "Bearer");
    assert_eq!(issuer.seen().len(), calls);

    gateway.reload(&file(&backend, &issuer, "").replace("s:cret", "wrong-secret"));
    let response = gateway.get_with("/", &[&token_for(&json!({"active": true}))]);
    assert_eq!(response.failure(), "503 auth_unavailable");
    gateway.await_log("the issuer refuses `client-id`");
}

#[test]
fn an_answer_is_remembered_but_not_beyond_the_tokens_end() {
    let backend = Backend::obedient();
    let issuer = issuer();
    let args = "cache.time-to-live: 1h, allow-untyped: true";
    let gateway = Gateway::start(&file(&backend, &issuer, args));
    let lasting = token_for(&json!({"active": true, "sub": "ann"}));
    std::thread::scope(|scope| {
        for _ in 0..10 {
            scope.spawn(|| assert_eq!(gateway.get_with("/", &[&lasting]).status, 200));
        }
    });
    assert_eq!(issuer.seen().len(), 1);

    let now = || jiff::Timestamp::now().as_duration().as_secs_f64();
    let end = now() + 0.5;
    let brief = token_for(&json!({"active": true, "exp": end}));
    until("the token is refused", || {
        let is_over = now() > end + 0.01;
        let is_refused = gateway.get_with("/", &[&brief]).status == 401;
        assert!(is_refused || !is_over);
        is_refused
    });
}

#[test]
fn springs_secret_is_not_sent_to_another_issuer() {
    let backend = Backend::obedient();
    let yaml = file(
        &backend,
        &backend,
        "introspection-uri: 'http://127.0.0.1:1'",
    );
    assert_refused(&yaml, "`client-secret` is missing");
}
