//! The races over TLS and HTTP/2, with a large body, and with a token.

use anyhow::{Context, Result, ensure};
use base64::prelude::*;

use crate::contender::{nginx, tidegate};
use crate::process::{LOAD_CORE, pinned};
use crate::races::{PROXY, Race, one_route, pool};

pub const SECRET: &str = "a secret that only this benchmark uses";

pub const LARGE_BUFFERS: &str =
    "proxy_max_temp_file_size 0; proxy_buffers 8 64k; proxy_buffer_size 64k;";

pub fn over_tls(name: &str, upstream: u16) -> Result<Race> {
    let issued = rcgen::generate_simple_self_signed(["localhost".to_owned()])?;
    let pem = issued.cert.pem() + &issued.signing_key.serialize_pem();
    let theirs = nginx(
        &pool(upstream),
        &format!(
            "ssl_protocols TLSv1.3; http2 on; ssl_ecdh_curve X25519; ssl_certificate tls.pem; ssl_certificate_key tls.pem; location / {{ {PROXY} }}"
        ),
    );
    let ours = tidegate(&(one_route(upstream, "") + "server.ssl.certificate: tls.pem"));
    Ok(Race {
        scheme: "https",
        ..Race::new(name, vec![theirs.with_tls(&pem), ours.with_tls(&pem)])
    })
}

/// A header line with a token that [`SECRET`] has signed.
pub fn bearer_token() -> String {
    let claims = r#"{"sub":"ann","exp":4102444800,"scope":"read write","email":"ann@example.com","roles":["USER"]}"#;
    let text = [r#"{"alg":"HS256"}"#, claims]
        .map(|part| BASE64_URL_SAFE_NO_PAD.encode(part))
        .join(".");
    let signature = aws_lc_rs::hmac::sign(
        &aws_lc_rs::hmac::Key::new(aws_lc_rs::hmac::HMAC_SHA256, SECRET.as_bytes()),
        text.as_bytes(),
    );
    format!(
        "Authorization: Bearer {text}.{}\r\n",
        BASE64_URL_SAFE_NO_PAD.encode(signature)
    )
}

/// The last rule decides, and all of them begin as the path does.
fn rules(upstream: u16, count: u32) -> Race {
    let rule = |number| {
        format!(
            "{{path: '/api/{{version}}/area-{number}/**', methods: [GET, POST], roles: [ADMIN, USER]}}"
        )
    };
    let rules: Vec<_> = (0..count).rev().map(rule).collect();
    let filters = format!(
        "{{name: Jwt, args: {{secret: {SECRET}}}}}, {{name: Authorize, args: {{rules: [{}]}}}}",
        rules.join(", ")
    );
    let contenders = vec![
        tidegate(&one_route(upstream, "")).named("No filter"),
        tidegate(&one_route(upstream, &filters)).named("Jwt and Authorize"),
    ];
    Race {
        header: bearer_token(),
        path: "/api/v1/area-0/items/%d",
        paths: 1000,
        ..Race::new(&format!("Authorize with {count} rules"), contenders)
    }
}

pub fn races(upstream: u16) -> Result<Vec<Race>> {
    let ours = |settings: &str| tidegate(&(one_route(upstream, "") + settings));
    let theirs = |settings: &str| {
        nginx(
            &pool(upstream),
            &format!("{settings} location / {{ {PROXY} }}"),
        )
    };
    let jwt = tidegate(&one_route(
        upstream,
        &format!("{{name: Jwt, args: {{secret: {SECRET}}}}}"),
    ))
    .named("Jwt");
    Ok(vec![
        over_tls("TLS", upstream)?,
        Race {
            is_http2: true,
            ..Race::new("HTTP/2", vec![theirs("http2 on;"), ours("")])
        },
        Race {
            is_http2: true,
            ..over_tls("HTTP/2 over TLS", upstream)?
        },
        Race {
            path: "/files/large",
            ..Race::new("1 MiB body", vec![theirs(LARGE_BUFFERS), ours("")])
        },
        Race {
            header: bearer_token(),
            ..Race::new("A repeated token", vec![ours("").named("No filter"), jwt])
        },
        rules(upstream, 100),
        rules(upstream, 1000),
    ])
}

/// Runs h2load with 64 streams, and returns how many requests were answered.
pub fn load_http2(url: &str, seconds: u32) -> Result<f64> {
    let output = pinned(LOAD_CORE, "h2load")
        .args([
            "-c8",
            "-m8",
            "--groups=X25519",
            &format!("-D{seconds}"),
            url,
        ])
        .output()?;
    let report = String::from_utf8_lossy(&output.stdout);
    ensure!(
        report.contains(" 0 failed, 0 errored") && report.contains(" 0 3xx, 0 4xx, 0 5xx"),
        "void: {report}"
    );
    Ok(report
        .split_once("status codes: ")
        .and_then(|(_, rest)| rest.split(' ').next())
        .context("no result")?
        .parse()?)
}
