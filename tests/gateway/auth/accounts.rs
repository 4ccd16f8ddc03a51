//! ApiKey and BasicAuth.

use std::time::Instant;

use super::*;

#[test]
fn a_reset_by_an_api_key_refills_its_holders_bucket_and_keeps_the_key_out_of_redis() {
    let redis = Redis::with("appendonly yes\nappendfsync always");
    let filters =
        "{name: ApiKey, args: {keys: [{name: ann, key: /planted-key}]}}, TokenBucket=1/day";
    let gateway = Gateway::start(&(redis.section("") + &route("no://op", filters)));
    let status = || gateway.get_with("/", &["X-Api-Key: /planted-key"]).status;
    assert_eq!([status(), status()], [200, 429]);
    for (typed, code) in [("planted-typo", 1), ("/planted-key", 0)] {
        assert_eq!(
            gateway.command(&["limits", "reset", "api", typed]).code,
            code
        );
    }
    until("the bucket is full again", || status() == 200);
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
    assert_eq!(status(), 403);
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
