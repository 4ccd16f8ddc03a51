//! The scripts under examples/, by their own tests and against a real Redis.

use aws_lc_rs::{digest, hmac};
use serde_json::json;

use super::*;

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/scripts");
const SECRET: &str = "an-example-secret-of-at-least-32-bytes";

struct Example {
    gateway: Gateway,
    redis: Redis,
    shop: Backend,
    accounts: Backend,
}

fn start() -> Example {
    let redis = Redis::start();
    let shop = Backend::saying("shop");
    let accounts = Backend::new(|request, connection| {
        match (request.target(), request.text().contains("good")) {
            ("/login", _) => connection.answer(200, "welcome"),
            (_, true) => connection.answer(200, r#"{"id": 7, "tenant": "acme"}"#),
            (_, false) => connection.answer(401, ""),
        };
    });
    let gateway = Gateway::start_with(|directory, command| {
        for file in std::fs::read_dir(FOLDER).unwrap().flatten() {
            std::fs::copy(file.path(), directory.join(file.file_name())).unwrap();
        }
        let example = std::fs::read_to_string(directory.join("gateway.yaml")).unwrap();
        let file = Gateway::file(&format!("{example}---\nredis.timeout: 10s"));
        write_files(directory, &[("gateway.yaml", &file)]);
        command
            .env("JWT_SECRET", SECRET)
            .env("REDIS_URL", format!("redis://127.0.0.1:{}", redis.port))
            .env("SHOP_URL", shop.to_string())
            .env("ACCOUNTS_URL", accounts.to_string());
    });
    Example {
        gateway,
        redis,
        shop,
        accounts,
    }
}

#[test]
fn each_example_passes_its_own_tests() {
    for name in ["session", "token-service", "signature", "captcha"] {
        let output = run(
            Path::new(FOLDER),
            &["script", "test", &format!("{name}.test.yaml")],
        );
        assert_says(&output, 0, " passed, 0 failed");
    }
}

#[test]
fn a_token_works_only_while_its_session_is_in_redis() {
    let Example {
        gateway,
        redis,
        shop,
        ..
    } = &start();
    let claims =
        json!({"session": "s1", "user_id": 1_879_048_192_000_000_123_u64, "name": "Ann B"});
    let key = jsonwebtoken::EncodingKey::from_secret(SECRET.as_bytes()).unwrap();
    let token = jsonwebtoken::encode(&jsonwebtoken::Header::default(), &claims, &key).unwrap();
    let status = || {
        gateway
            .get_with("/shop/orders", &[&format!("Authorization: Bearer {token}")])
            .status
    };

    redis.call::<()>("SET session:s1 1");
    assert_eq!(status(), 200);
    assert_eq!(shop.last().header("x-user-id"), "1879048192000000123");
    redis.call::<()>("DEL session:s1");
    assert_eq!(status(), 401);
}

#[test]
fn the_token_service_is_asked_once_for_a_good_token() {
    let Example {
        gateway,
        shop,
        accounts,
        ..
    } = &start();
    let status = |token| {
        gateway
            .get_with("/reports/1", &[&format!("Authorization: Bearer {token}")])
            .status
    };
    assert_eq!(
        ["good", "good", "good", "bad"].map(status),
        [200, 200, 200, 401]
    );
    assert_eq!(accounts.seen().len(), 2);
    assert!(shop.last().header("x-login-user").contains("acme"));
}

#[test]
fn a_signed_request_is_accepted_once() {
    let Example {
        gateway,
        redis,
        shop,
        ..
    } = &start();
    redis.call::<()>("SET app:acme acme-secret");
    let now = jiff::Timestamp::now().as_second();
    let digest = hex::encode(digest::digest(&digest::SHA256, b"pay 5"));
    let text = format!("POST\n/partners/pay\n\n{now}\nn1\n{digest}");
    let signature = hmac::sign(
        &hmac::Key::new(hmac::HMAC_SHA256, b"acme-secret"),
        text.as_bytes(),
    );
    let timestamp = format!("X-Timestamp: {now}");
    let signature = format!("X-Signature: {}", hex::encode(signature));
    let headers = ["X-App-Id: acme", "X-Nonce: n1", &timestamp, &signature];

    let status = |body| post(gateway, "/partners/pay", &headers, body).status;
    assert_eq!(["pay 500", "pay 5", "pay 5"].map(status), [401, 200, 401]);
    assert_eq!(shop.last().text(), "pay 5");
}

#[test]
fn a_captcha_is_good_for_one_try() {
    let Example {
        gateway,
        redis,
        accounts,
        ..
    } = &start();
    redis.call::<()>("SET captcha:u1 K7PX");
    let body = r#"{"uuid": "u1", "code": "k7px", "user": "ann"}"#;
    assert_eq!(post(gateway, "/login", &[], body).text(), "welcome");
    assert_eq!(accounts.last().text(), body);
    assert_eq!(post(gateway, "/login", &[], body).status, 400);
}
