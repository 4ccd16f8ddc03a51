//! Jwt, ApiKey, BasicAuth and ForwardAuth.

use std::sync::{Arc, Mutex};

use base64::prelude::*;
use ring::signature::{self, KeyPair};
use serde_json::{Value, json};

use crate::support::*;

const SECRET: &str = "0123456789abcdef0123456789abcdef";
const FAR: u64 = 4_102_444_800;

fn bearer(head: Value, claims: &Value, sign: impl Fn(&[u8]) -> Vec<u8>) -> String {
    let text = [&head, claims].map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
    format!("Authorization: Bearer {text}.{}", BASE64_URL_SAFE_NO_PAD.encode(sign(text.as_bytes())))
}

fn with_secret(secret: &[u8], claims: &Value) -> String {
    bearer(json!({"alg": "HS256"}), claims, |text| {
        ring::hmac::sign(&ring::hmac::Key::new(ring::hmac::HMAC_SHA256, secret), text).as_ref().to_vec()
    })
}

#[test]
fn a_token_must_be_signed_current_and_meant_for_us() {
    let backend = Backend::obedient();
    let args = format!(
        "secret: {SECRET}, issuer: me, audiences: api, scopes: read, except: /open/**, principal-header: X-User, claim-headers: {{org.id: X-Org}}"
    );
    let gateway = Gateway::start(&route(&backend, &format!("{{name: Jwt, args: {{{args}}}}}, TokenBucket=3/day")));
    let good = json!({"sub": "ann", "iss": "me", "aud": ["api"], "exp": FAR, "scope": "read write", "org": {"id": "7\r\nX: 1"}});
    let status = |claim: &str, value: Value| {
        let mut claims = good.clone();
        claims[claim] = value;
        claims.as_object_mut().unwrap().retain(|_, value| !value.is_null());
        gateway.get_with("/", &[&with_secret(SECRET.as_bytes(), &claims), "X_User: root", "X-Org: 1"]).status
    };
    for (claim, value) in [
        ("exp", json!(1)),
        ("exp", json!(null)),
        ("nbf", json!(FAR)),
        ("iss", json!("you")),
        ("iss", json!(null)),
        ("aud", json!("x")),
        ("aud", json!(null)),
    ] {
        assert_eq!(status(claim, value), 401, "{claim}");
    }
    for forged in
        [with_secret(&[1; 32], &good), bearer(json!({"alg": "none"}), &good, |_| Vec::new()), "X: 1".to_owned()]
    {
        assert!(gateway.get_with("/open/../a", &[&forged]).header("www-authenticate").starts_with("Bearer"));
    }
    assert_eq!((status("scope", json!("write")), backend.seen().len()), (403, 0));
    assert_eq!(["ann", "ann", "ann", "ann", "bob"].map(|name| status("sub", json!(name))), [200, 200, 200, 429, 200]);
    assert_eq!(["x-user", "x_user", "x-org"].map(|name| backend.last().header(name)), ["bob", "", "7%0D%0AX: 1"]);
    assert_eq!((gateway.get_with("/open/a", &["X-User: root"]).status, &*backend.last().header("x-user")), (200, ""));
    assert!(
        ["routes", "routedefinitions"]
            .iter()
            .all(|call| !gateway.admin(&format!("GET /actuator/gateway/{call}"), "").text().contains(SECRET))
    );
}

#[test]
fn a_public_key_verifies_and_cannot_be_used_as_a_secret() {
    let files = tempfile::tempdir().unwrap();
    let openssl = |words: &str| tool(files.path(), "openssl", words);
    openssl("genrsa -out key.pem 2048");
    let (public, claims) = (openssl("rsa -in key.pem -pubout"), json!({"exp": FAR}));
    let token = bearer(json!({"alg": "RS256"}), &claims, |text| {
        std::fs::write(files.path().join("text"), text).unwrap();
        openssl("dgst -sha256 -sign key.pem -out signature text");
        std::fs::read(files.path().join("signature")).unwrap()
    });
    let gateway = Gateway::start(&route("no://op", &format!("{{name: Jwt, args: {{public-key: {public:?}}}}}")));
    assert_eq!(
        [token, with_secret(public.as_bytes(), &claims)].map(|line| gateway.get_with("/", &[&line]).status),
        [200, 401]
    );
}

#[test]
fn keys_are_found_through_springs_issuer_and_followed_as_they_rotate() {
    let keys = [1, 2].map(|seed| signature::Ed25519KeyPair::from_seed_unchecked(&[seed; 32]).unwrap());
    let published = Arc::new(Mutex::new(Value::Null));
    let current = published.clone();
    let issuer = Backend::new(move |request, connection| {
        let own = format!("http://{}", request.header("host"));
        let document = if request.target() == "/keys" {
            current.lock().unwrap().clone()
        } else {
            json!({"issuer": own, "jwks_uri": format!("{own}/keys")})
        };
        connection.answer(200, &document.to_string());
    });
    let gateway = Gateway::start(&format!(
        "spring.security.oauth2.resourceserver.jwt.issuer-uri: {issuer}\n{}",
        route("no://op", "Jwt")
    ));
    let status = |n: usize| {
        let token = bearer(
            json!({"alg": "EdDSA", "kid": n.to_string()}),
            &json!({"exp": FAR, "iss": issuer.to_string()}),
            |text| keys[n].sign(text).as_ref().to_vec(),
        );
        gateway.get_with("/", &[&token]).status
    };
    assert_eq!(status(0), 503);
    for (n, key) in keys.iter().enumerate() {
        let key = json!({"kty": "OKP", "crv": "Ed25519", "kid": n.to_string(), "x": BASE64_URL_SAFE_NO_PAD.encode(key.public_key())});
        *published.lock().unwrap() = json!({"keys": [{"kty": "strange"}, key]});
        until("the new key is accepted", || status(n) == 200);
        assert_eq!(status(1 - n), 401);
    }
}

#[test]
fn api_keys_come_from_a_watched_file_and_carry_a_plan() {
    let hash = hex::encode(ring::digest::digest(&ring::digest::SHA256, b"key-b"));
    let gateway = Gateway::start_with(|directory, command| {
        let filters =
            "{name: ApiKey, args: {file: keys.yaml, env: KEYS, query: key}}, 'TokenBucket=2/day, 2, claim:plan'";
        std::fs::write(directory.join("gateway.yaml"), Gateway::file(&route("no://op", filters))).unwrap();
        std::fs::write(
            directory.join("keys.yaml"),
            format!("- {{name: a, key: key-a, plan: pro}}\n- {{name: b, key: 'sha256:{hash}', plan: pro}}"),
        )
        .unwrap();
        command.env("KEYS", r#"[{"name": "c", "key": "key-c"}]"#);
    });
    let status = |key: &str| gateway.get_with("/", &[&format!("X-Api-Key: {key}")]).status;
    assert_eq!(["key-a", "key-b", "key-a", &hash, ""].map(status), [200, 200, 429, 401, 401]);
    assert_eq!(gateway.get("/?key=key-c").status, 200);
    std::fs::write(gateway.path("keys.yaml"), "- {name: b, key: key-b}\n- key-z").unwrap();
    gateway.await_log("keys.yaml:2: error");
    std::fs::write(gateway.path("keys.yaml"), "[]").unwrap();
    until("the key is withdrawn", || status("key-a") == 401);
    assert!(!gateway.log().contains("key-"));
}

#[test]
fn basic_auth_takes_plain_and_bcrypt_passwords() {
    let users =
        format!("{{name: a, password: 'p:1'}}, {{name: b, password: '{{bcrypt}}{}'}}", bcrypt::hash("p2", 4).unwrap());
    let gateway = Gateway::start(&route("no://op", &format!("{{name: BasicAuth, args: {{users: [{users}]}}}}")));
    let status = |login: &str| {
        gateway.get_with("/", &[&format!("Authorization: basic {}", BASE64_STANDARD.encode(login))]).status
    };
    assert_eq!(
        ["a:p:1", "a:p", "b:p1", "b:p2", "b:p2", "b:p1", "c:p2", "a"].map(status),
        [200, 401, 401, 200, 200, 401, 401, 401]
    );
}

#[test]
fn forward_auth_passes_on_the_verdict_and_refuses_without_one() {
    let backend = Backend::obedient();
    let judge = Backend::new(|request, connection| match &*request.header("x-forwarded-uri") {
        "/yes?a" => _ = connection.send("HTTP/1.1 204 OK\r\nX-User: ann\r\n\r\n"),
        "/no" => _ = connection.answer(401, "log in"),
        "/broken" => _ = connection.answer(500, "trace"),
        _ => {}
    });
    let filter = |timeout| {
        format!(
            "{{name: ForwardAuth, args: {{uri: '{judge}/check', timeout: {timeout}, principal-header: X-User, response-headers: X-Role}}}}"
        )
    };
    let gateway = Gateway::start(&route(&backend, &filter("20s")));
    gateway
        .connect()
        .begin("POST /yes?a", &["X-User: root", "X-Role: admin", "X-Forwarded-Uri: /no", "X-Original-Url: /no"], "body")
        .read();
    assert_eq!(
        [backend.last().header("x-user"), backend.last().header("x-role"), backend.last().text()],
        ["ann", "", "body"]
    );
    assert_eq!(judge.last().header("x-original-url"), "");
    assert_eq!([gateway.get("/no").text(), gateway.get("/broken").failure()], ["log in", "503 auth_unavailable"]);
    gateway.reload(&route(&backend, &filter("50ms")));
    assert_eq!((gateway.get("/silent").status, backend.seen().len()), (503, 1));
}
