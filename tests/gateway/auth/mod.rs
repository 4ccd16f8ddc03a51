//! The filters that authenticate, and Authorize.

mod accounts;
mod authorize;
mod forward;
mod introspect;
mod jwks;
mod jwt;
mod token_places;

use aws_lc_rs::signature;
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

/// The `Authorization` line of ann, with these claims besides.
fn ann_with(mut claims: Value) -> String {
    claims["sub"] = json!("ann");
    claims["exp"] = json!(FAR);
    with_secret(SECRET.as_bytes(), &claims)
}

/// A `Jwt` that takes the tokens of `ann_with`.
fn jwt(args: &str) -> String {
    format!("{{name: Jwt, args: {{secret: {SECRET}, {args}}}}}")
}

#[track_caller]
fn send(gateway: &Gateway, method_and_target: &str, headers: &[&str]) -> Message {
    gateway
        .connect()
        .begin(method_and_target, headers, "")
        .read()
}

/// Runs a command on this file, with no gateway running.
fn offline(yaml: &str, arguments: &[&str]) -> Output {
    let directory = tempfile::tempdir().unwrap();
    std::fs::write(directory.path().join("gateway.yaml"), yaml).unwrap();
    run(directory.path(), arguments)
}

#[track_caller]
fn assert_refused(yaml: &str, message: &str) {
    let output = offline(yaml, &["check"]);
    assert!(
        output.code != 0 && output.text.contains(message),
        "{yaml}\n{}",
        output.text
    );
}
