//! Jwt, ApiKey, BasicAuth and ForwardAuth.

mod accounts;
mod forward;
mod jwks;
mod jwt;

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
