//! Jwt, ApiKey, BasicAuth and ForwardAuth.

use std::sync::{Arc, Mutex};
use std::time::Instant;

use aws_lc_rs::signature::{self, KeyPair};
use base64::prelude::*;
use serde_json::{Value, json};

use crate::support::*;

const SECRET: &str = "0123456789abcdef0123456789abcdef";
const FAR: u64 = 4_102_444_800;

fn bearer(head: Value, claims: &Value, sign: impl Fn(&[u8]) -> Vec<u8>) -> String {
    let text = [&head, claims]
        .map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string()))
        .join(".");
    format!(
        "Authorization: Bearer {text}.{}",
        BASE64_URL_SAFE_NO_PAD.encode(sign(text.as_bytes()))
    )
}

fn with_secret(secret: &[u8], claims: &Value) -> String {
    bearer(json!({"alg": "HS256"}), claims, |text| {
        aws_lc_rs::hmac::sign(
            &aws_lc_rs::hmac::Key::new(aws_lc_rs::hmac::HMAC_SHA256, secret),
            text,
        )
        .as_ref()
        .to_vec()
    })
}

#[test]
fn a_token_must_be_signed_current_and_meant_for_us() {
    let backend = Backend::obedient();
    let args = format!(
        "secret: {SECRET}, issuer: me, audiences: api, scopes: read, except: /open/**, principal-header: X-User, claim-headers: {{org.id: X-Org}}"
    );
    let gateway = Gateway::start(&route(
        &backend,
        &format!("{{name: Jwt, args: {{{args}}}}}, TokenBucket=3/day"),
    ));
    let good = json!({"sub": "ann", "iss": "me", "aud": ["api"], "exp": FAR, "scope": "read write", "org": {"id": "7\r\nX: 1"}});
    let status = |claim: &str, value: Value| {
        let mut claims = good.clone();
        claims[claim] = value;
        claims
            .as_object_mut()
            .unwrap()
            .retain(|_, value| !value.is_null());
        gateway
            .get_with(
                "/",
                &[
                    &with_secret(SECRET.as_bytes(), &claims),
                    "X_User: root",
                    "X-Org: 1",
                ],
            )
            .status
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
    for forged in [
        with_secret(&[1; 32], &good),
        bearer(json!({"alg": "none"}), &good, |_| Vec::new()),
        "X: 1".to_owned(),
    ] {
        assert!(
            gateway
                .get_with("/open/../a", &[&forged])
                .header("www-authenticate")
                .starts_with("Bearer")
        );
    }
    let scopes = [
        json!("write"),
        json!("x,read"),
        json!(["x,read"]),
        json!(["x read"]),
    ];
    assert_eq!(
        (
            scopes.map(|scope| status("scope", scope)),
            backend.seen().len()
        ),
        ([403; 4], 0)
    );
    assert_eq!(status("scope", json!(["x", "read"])), 200);
    assert_eq!(
        ["ann", "ann", "ann", "bob"].map(|name| status("sub", json!(name))),
        [200, 200, 429, 200]
    );
    assert_eq!(
        ["x-user", "x_user", "x-org"].map(|name| backend.last().header(name)),
        ["bob", "", "7%0D%0AX: 1"]
    );
    assert_eq!(
        (
            gateway.get_with("/open/a", &["X-User: root"]).status,
            &*backend.last().header("x-user")
        ),
        (200, "")
    );
    assert!(["routes", "routedefinitions"].iter().all(|call| {
        !gateway
            .admin(&format!("GET /actuator/gateway/{call}"), "")
            .text()
            .contains(SECRET)
    }));
}

#[test]
fn remote_keys_need_audiences() {
    let jwt = |args: &str| route("no://op", &format!("{{name: Jwt, args: {{{args}}}}}"));
    let springs = "spring.security.oauth2.resourceserver.jwt.issuer-uri: https://id.test\n";
    for file in [
        jwt("issuer-uri: 'https://id.test'"),
        jwt("jwk-set-uri: 'https://id.test/keys', audiences: []"),
        format!("{springs}{}", route("no://op", "Jwt")),
    ] {
        let output = crate::check::check(&file);
        assert!(
            output.code == 2 && output.text.contains("`audiences` is missing"),
            "{file}\n{}",
            output.text
        );
    }
}

#[test]
fn audiences_any_takes_the_tokens_of_every_application() {
    let with = |audiences: &str| {
        route(
            "no://op",
            &format!("{{name: Jwt, args: {{secret: {SECRET}, {audiences}}}}}"),
        )
    };
    let token = with_secret(SECRET.as_bytes(), &json!({"exp": FAR, "aud": "another"}));
    let gateway = Gateway::start(&with("audiences: [ours]"));
    assert_eq!(gateway.get_with("/", &[&token]).status, 401);
    gateway.reload(&with("audiences: any"));
    assert_eq!(gateway.get_with("/", &[&token]).status, 200);
}

#[test]
fn a_token_with_a_malformed_claim_is_refused() {
    let gateway = Gateway::start(&route(
        "no://op",
        &format!("{{name: Jwt, args: {{secret: {SECRET}, issuer: me}}}}"),
    ));
    let status = |claim: &str, value: &Value| {
        let mut claims = json!({"sub": "ann", "iss": "me", "exp": FAR});
        claims[claim] = value.clone();
        gateway
            .get_with("/", &[&with_secret(SECRET.as_bytes(), &claims)])
            .status
    };
    assert_eq!(status("sub", &json!("Ann Lee")), 200);
    let malformed = [
        ("iss", json!(["you", "me"])),
        ("sub", json!(null)),
        ("sub", json!(" admin ")),
        ("sub", json!("admin\n")),
        ("sub", json!("")),
        ("sub", json!(["admin"])),
        ("nbf", json!(FAR.to_string())),
    ];
    let accepted: Vec<_> = malformed
        .iter()
        .filter(|(claim, value)| status(claim, value) != 401)
        .collect();
    assert!(accepted.is_empty(), "{accepted:?}");
}

#[test]
fn a_claim_keeps_the_spaces_around_it_on_its_way_to_the_upstream() {
    let backend = Backend::obedient();
    let jwt = format!("{{name: Jwt, args: {{secret: {SECRET}, claim-headers: {{role: X-Role}}}}}}");
    let gateway = Gateway::start(&route(&backend, &jwt));
    gateway.get_with(
        "/",
        &[&with_secret(
            SECRET.as_bytes(),
            &json!({"exp": FAR, "role": " admin "}),
        )],
    );
    assert_eq!(backend.last().header("x-role"), "%20admin%20");
}

#[test]
fn a_secret_must_be_as_long_as_the_tokens_hash() {
    let gateway = Gateway::start("routes: []");
    for (secret, status) in [(SECRET.to_owned(), 401), (SECRET.repeat(2), 200)] {
        gateway.reload(&route(
            "no://op",
            &format!("{{name: Jwt, args: {{secret: {secret}}}}}"),
        ));
        let key = aws_lc_rs::hmac::Key::new(aws_lc_rs::hmac::HMAC_SHA512, secret.as_bytes());
        let sign = |text: &[u8]| aws_lc_rs::hmac::sign(&key, text).as_ref().to_vec();
        let token = bearer(json!({"alg": "HS512"}), &json!({"exp": FAR}), sign);
        assert_eq!(gateway.get_with("/", &[&token]).status, status);
    }
}

#[test]
fn a_key_that_is_not_for_verifying_verifies_nothing() {
    let (mut keys, tokens): (Vec<_>, Vec<_>) = (0..2).map(key_and_token).unzip();
    keys[0]["key_ops"] = json!(["encrypt"]);
    keys[1]["key_ops"] = json!(["verify"]);
    let issuer = Backend::new(move |_, connection| {
        _ = connection.answer(200, &json!({"keys": keys}).to_string())
    });
    let jwt = format!("{{name: Jwt, args: {{jwk-set-uri: '{issuer}/keys', audiences: [shop]}}}}");
    let gateway = Gateway::start(&route("no://op", &jwt));
    assert_eq!(
        [0, 1].map(|id| gateway.get_with("/", &[&tokens[id]]).status),
        [401, 200]
    );
}

#[test]
fn a_reset_by_an_api_key_refills_its_holders_bucket_and_keeps_the_key_out_of_redis() {
    let redis = Redis::with("appendonly yes\nappendfsync always");
    let filters =
        "{name: ApiKey, args: {keys: [{name: ann, key: /planted-key}]}}, TokenBucket=1/day";
    let gateway = Gateway::start(&(redis.section("") + &route("no://op", filters)));
    let status = || gateway.get_with("/", &["X-Api-Key: /planted-key"]).status;
    assert_eq!([status(), status()], [200, 429]);
    for typed in ["planted-typo", "/planted-key"] {
        assert_eq!(gateway.command(&["limits", "reset", "api", typed]).code, 0);
    }
    assert_eq!(
        gateway
            .admin(
                "POST /api/bans",
                r#"{"key": "/planted-key", "duration": "1m"}"#
            )
            .status,
        200
    );
    let written = redis.all_writes();
    assert!(!written.contains("planted") && !gateway.log().contains("planted"));
    assert!(written.contains("principal:ann"));
    until("the bucket is full again", || status() == 200);
}

#[test]
fn a_public_key_verifies_and_cannot_be_used_as_a_secret() {
    let files = tempfile::tempdir().unwrap();
    let openssl = |words: &str| tool(files.path(), "openssl", words);
    openssl("genrsa -out key.pem 2048");
    let public = openssl("rsa -in key.pem -pubout");
    let claims = json!({"exp": FAR});
    let token = |algorithm: &str, options: &str| {
        bearer(json!({"alg": algorithm}), &claims, |text| {
            std::fs::write(files.path().join("text"), text).unwrap();
            openssl(&format!(
                "dgst -sha256 -sign key.pem{options} -out signature text"
            ));
            std::fs::read(files.path().join("signature")).unwrap()
        })
    };
    let pss = " -sigopt rsa_padding_mode:pss -sigopt rsa_pss_saltlen:32";
    let routes = |public: &str| {
        route(
            "no://op",
            &format!("{{name: Jwt, args: {{public-key: {public:?}}}}}"),
        )
    };
    let gateway = Gateway::start(&routes(&public));
    let status = |line: String| gateway.get_with("/", &[&line]).status;
    assert_eq!(
        [
            token("RS256", ""),
            token("PS256", pss),
            token("PS256", ""),
            with_secret(public.as_bytes(), &claims)
        ]
        .map(status),
        [200, 200, 401, 401]
    );

    let pairs =
        [(); 2].map(|()| rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap());
    gateway.reload(&routes(&pairs[0].public_key_pem()));
    let tokens = pairs.map(|pair| {
        let kind = &signature::ECDSA_P256_SHA256_FIXED_SIGNING;
        let random = aws_lc_rs::rand::SystemRandom::new();
        let key = signature::EcdsaKeyPair::from_pkcs8(kind, &pair.serialize_der()).unwrap();
        bearer(json!({"alg": "ES256"}), &claims, |text| {
            key.sign(&random, text).unwrap().as_ref().to_vec()
        })
    });
    assert_eq!(tokens.map(status), [200, 401]);
}

/// A public key with this id, and a token that it verifies.
fn key_and_token(id: u8) -> (Value, String) {
    let key = signature::Ed25519KeyPair::from_seed_unchecked(&[id; 32]).unwrap();
    let id = id.to_string();
    let point = BASE64_URL_SAFE_NO_PAD.encode(key.public_key());
    let token = bearer(
        json!({"alg": "EdDSA", "kid": id}),
        &json!({"exp": FAR, "aud": "shop"}),
        |text| key.sign(text).as_ref().to_vec(),
    );
    (
        json!({"kty": "OKP", "crv": "Ed25519", "kid": id, "x": point}),
        token,
    )
}

#[test]
fn a_fetch_of_keys_outlives_the_client_that_caused_it() {
    let (issuer, (key, token)) = (Backend::manual(), key_and_token(1));
    let gateway = Gateway::start(&route(
        "no://op",
        &format!("{{name: Jwt, args: {{jwk-set-uri: '{issuer}/keys', audiences: any}}}}"),
    ));
    let mut client = gateway.connect();
    client.begin("GET /", &[&token], "");
    let mut fetch = issuer.take_request();
    drop(client);
    gateway.logged(|line| line["status"] == 499);
    fetch.answer(200, &json!({"keys": [key]}).to_string());
    assert_eq!(gateway.get_with("/", &[&token]).status, 200);
}

#[test]
fn a_key_set_is_capped_and_an_empty_one_withdraws_every_key() {
    let (keys, tokens): (Vec<_>, Vec<_>) = (0..=100).map(key_and_token).unzip();
    let published = Arc::new(Mutex::new(keys));
    let current = published.clone();
    let issuer = Backend::new(move |_, connection| {
        _ = connection.answer(200, &json!({"keys": *current.lock().unwrap()}).to_string())
    });
    let gateway = Gateway::start(&route(
        "no://op",
        &format!("{{name: Jwt, args: {{jwk-set-uri: '{issuer}/keys', audiences: any}}}}"),
    ));
    let status = |id: usize| gateway.get_with("/", &[&tokens[id]]).status;
    assert_eq!([99, 100].map(status), [200, 401]);
    published.lock().unwrap().clear();
    until("an unknown key id has brought the empty set", || {
        [100, 99].map(status) == [401, 401]
    });
}

#[test]
fn keys_are_found_through_springs_issuer_and_followed_as_they_rotate() {
    let keys =
        [1, 2].map(|seed| signature::Ed25519KeyPair::from_seed_unchecked(&[seed; 32]).unwrap());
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
        "spring.security.oauth2.resourceserver.jwt: {{issuer-uri: '{issuer}', audiences: any}}\n{}",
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
    let hash = hex::encode(aws_lc_rs::digest::digest(
        &aws_lc_rs::digest::SHA256,
        b"key-b",
    ));
    let gateway = Gateway::start_with(|directory, command| {
        let filters = "{name: ApiKey, args: {file: keys.yaml, env: KEYS, query: key}}, 'TokenBucket=2/day, 2, claim:plan'";
        std::fs::write(
            directory.join("gateway.yaml"),
            Gateway::file(&route("no://op", filters)),
        )
        .unwrap();
        std::fs::write(
            directory.join("keys.yaml"),
            format!("- {{name: a, key: key-a, plan: pro}}\n- {{name: b, key: 'sha256:{hash}', plan: pro}}"),
        )
        .unwrap();
        command.env("KEYS", r#"[{"name": "c", "key": "key-c"}]"#);
    });
    let status = |key: &str| {
        gateway
            .get_with("/", &[&format!("X-Api-Key: {key}")])
            .status
    };
    assert_eq!(
        ["key-a", "key-b", "key-a", &hash, ""].map(status),
        [200, 200, 429, 401, 401]
    );
    assert_eq!(gateway.get("/?key=key-c").status, 200);
    std::fs::write(
        gateway.path("keys.yaml"),
        "- {name: b, key: key-b}\n- key-z",
    )
    .unwrap();
    gateway.await_log("keys.yaml:2: error");
    std::fs::write(gateway.path("keys.yaml"), "[]").unwrap();
    until("the key is withdrawn", || status("key-a") == 401);
    assert!(!gateway.log().contains("key-"));
}

#[test]
fn basic_auth_takes_plain_and_bcrypt_passwords() {
    let users = format!(
        "{{name: a, password: 'p:1'}}, {{name: b, password: '{{bcrypt}}{}'}}",
        bcrypt::hash("p2", 4).unwrap()
    );
    let gateway = Gateway::start(&route(
        "no://op",
        &format!("{{name: BasicAuth, args: {{users: [{users}]}}}}"),
    ));
    let status = |login: &str| {
        gateway
            .get_with(
                "/",
                &[&format!(
                    "Authorization: basic {}",
                    BASE64_STANDARD.encode(login)
                )],
            )
            .status
    };
    assert_eq!(
        ["a:p:1", "a:p", "b:p1", "b:p2", "b:p2", "b:p1", "c:p2", "a"].map(status),
        [200, 401, 401, 200, 200, 401, 401, 401]
    );
}

#[test]
fn every_wrong_guess_costs_a_bcrypt() {
    let users = format!(
        "{{name: a, password: p1}}, {{name: b, password: '{}'}}",
        bcrypt::hash("p2", 10).unwrap()
    );
    let gateway = Gateway::start(&route(
        "no://op",
        &format!("{{name: BasicAuth, args: {{users: [{users}]}}}}"),
    ));
    for (login, status) in [
        ("b:p2", 200),
        ("b:wrong", 401),
        ("a:p2", 401),
        ("nobody:p2", 401),
    ] {
        let line = format!("Authorization: Basic {}", BASE64_STANDARD.encode(login));
        let began = Instant::now();
        assert_eq!(gateway.get_with("/", &[&line]).status, status);
        // No machine does cost 10 faster, and a busy one is only slower.
        assert!(began.elapsed().as_millis() >= 15, "{login}");
    }
}

#[test]
fn a_hash_of_another_scheme_is_not_taken_for_the_password() {
    let check = |password: &str| {
        crate::check::check(route(
            "no://op",
            &format!("{{name: BasicAuth, args: {{users: [{{name: a, password: '{password}'}}]}}}}"),
        ))
    };
    for hash in [
        "{argon2}zq",
        "{scrypt}zq",
        "{SSHA}zq",
        "{bcrypt}zq",
        "$1$s$zq",
        "$y$j9T$zq",
        "sha512:zq",
        "pbkdf2_sha256$1$zq",
    ] {
        let output = check(hash);
        assert!(
            output.code == 2 && output.text.contains("another kind") && !output.text.contains("zq"),
            "{hash}"
        );
    }
    assert_eq!(
        ["$ecret", "{open", "shadow:1"].map(|password| check(password).code),
        [0; 3]
    );
}

#[test]
fn forward_auth_passes_on_the_verdict_and_refuses_without_one() {
    let backend = Backend::obedient();
    let judge = Backend::new(
        |request, connection| match &*request.header("x-forwarded-uri") {
            "/yes?a" => _ = connection.send("HTTP/1.1 204 OK\r\nX-User: ann\r\n\r\n"),
            "/no" => _ = connection.answer(401, "log in"),
            "/broken" => _ = connection.answer(500, "trace"),
            _ => {}
        },
    );
    let filter = |timeout| {
        format!(
            "{{name: ForwardAuth, args: {{uri: '{judge}/check', timeout: {timeout}, principal-header: X-User, response-headers: X-Role}}}}"
        )
    };
    let gateway = Gateway::start(&route(&backend, &filter("20s")));
    gateway
        .connect()
        .begin(
            "POST /yes?a",
            &[
                "X-User: root",
                "X-Role: admin",
                "X-Forwarded-Uri: /no",
                "X-Original-Url: /no",
                "X_Original_Url: /no",
                "X_Forwarded_Uri: /no",
            ],
            "body",
        )
        .read();
    assert_eq!(
        [
            backend.last().header("x-user"),
            backend.last().header("x-role"),
            backend.last().text()
        ],
        ["ann", "", "body"]
    );
    assert_eq!(
        ["x-original-url", "x_original_url", "x_forwarded_uri"]
            .map(|name| judge.last().header(name)),
        [""; 3]
    );
    assert_eq!(
        [gateway.get("/no").text(), gateway.get("/broken").failure()],
        ["log in", "503 auth_unavailable"]
    );
    gateway.reload(&route(&backend, &filter("50ms")));
    assert_eq!(
        (gateway.get("/silent").status, backend.seen().len()),
        (503, 1)
    );
}
