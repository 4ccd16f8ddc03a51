//! What comes before a request's body, and the tokens in it.

use std::sync::{LazyLock, Mutex};

use aws_lc_rs::hmac;
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use http::{HeaderName, HeaderValue};
use serde_json::Value;
use tidegate::internals::login::is_own_path;
use tidegate::internals::message::{grpc, path};
use tidegate::internals::wire::proxy_protocol;
use tidegate::{Builder, Headers, PathAndQuery, TestGateway};

use super::{Parser, request, two_parts};

const KEY: &str = "0123456789abcdef0123456789abcdef";

pub const PARSERS: &[Parser] = &[
    Parser {
        name: "path",
        seeds: &["/a/./b/../%2e%2E/c;x=1//d%2Fe/..;/%c3%a9"],
        feed: normalising,
    },
    Parser {
        name: "target",
        seeds: &["/a\\b/é?c=\"<d>\"#e"],
        feed: target,
    },
    Parser {
        name: "proxy-header",
        seeds: &[
            "PROXY TCP4 10.0.0.1 10.0.0.2 1 80\r\nGET",
            "PROXY TCP6 ::1 ::2 1 80\r\n",
            "\r\n\r\n\0\r\nQUIT\n\x21\x11\0\x0cabcdefghijklGET",
        ],
        feed: proxy_header,
    },
    Parser {
        name: "grpc-timeout",
        seeds: &["250m", "99999999H"],
        feed: grpc_timeout,
    },
    Parser {
        name: "headers",
        seeds: &[
            "/jwt/a?at=b\ncookie:at=c; tidegate-session-default=d;e=f\norigin:https://a.example\nforwarded:host=\"a.example:1\";proto=https",
            "/login/a?b\ncookie:a=b; __Host-tidegate-login-c=d; tidegate-session-default=e\naccept:text/html\nx-forwarded-host:[::1]:1",
            "/cache\naccept-encoding:gzip;q=0.5, br, *;q=0\nif-none-match:W/\"a\", *\ncache-control:max-age=\"1\"\nif-modified-since:Sun, 03 Jan 2027 00:00:00 GMT",
        ],
        feed: headers,
    },
    Parser {
        name: "token",
        seeds: &[
            "{\"alg\":\"HS256\"}\n{\"sub\":\"ann\",\"exp\":9e9,\"nbf\":1,\"aud\":[\"api\"],\"scope\":\"a read\",\"a\":{\"roles\":[\"admin\",1]}}",
        ],
        feed: token,
    },
];

static GATEWAY: LazyLock<Mutex<TestGateway>> = LazyLock::new(|| {
    tidegate::internals::cli::install_crypto();
    let file = format!(
        "
server: {{trusted-proxies: [127.0.0.1], compression: {{enabled: true, min-response-size: 1}}}}
routes:
  - uri: http://127.0.0.1:9
    predicates: [Path=/jwt/**]
    filters:
      - name: Jwt
        args:
          secret: {KEY}
          audiences: api
          scopes: read
          token: header:Authorization|cookie:at|query:at
          principal-header: X-User
          claim-headers: {{a.roles: X-Roles}}
      - {{name: Authorize, args: {{roles-claim: a.roles, rules: [{{roles: [admin]}}]}}}}
  - uri: http://127.0.0.1:9
    predicates: [Path=/login/**]
    filters: [{{name: Login, args: {{issuer-uri: 'http://127.0.0.1:9', client-id: a}}}}]
  - uri: http://127.0.0.1:9
    predicates: [Path=/**]
    filters: ['LocalResponseCache=1m, 1MB']
"
    );
    Mutex::new(Builder::new().test(&file).unwrap())
});

fn normalising(input: &[u8]) {
    let Some(given) = request("/", input).map(|request| request.path().to_owned()) else {
        return;
    };
    if let Ok(normal) = path::normalize(&given) {
        assert_eq!(path::normalize(&normal).as_deref(), Ok(&*normal), "{given}");
        assert!(
            !normal.contains("//")
                && path::segments(&normal)
                    .all(|segment| !matches!(&*path::decode(segment), "." | "..")),
            "{given}"
        );
    }
}

fn target(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    if let Ok(target) = text.parse::<PathAndQuery>() {
        let joined = path::with_query(target.path(), target.query());
        assert_eq!(joined.split('?').next(), Some(target.path()));
        assert_eq!(text.split('#').next(), Some(target.as_str()));
    }
    // After a login, a browser must stay on the site.
    if is_own_path(&text) {
        let site = url::Url::parse("https://a.example/b").unwrap();
        assert_eq!(site.join(&text).unwrap().origin(), site.origin());
    }
}

/// However a good header is cut, it is waited for, and what follows it has no say.
fn proxy_header(input: &[u8]) {
    let Ok(Some((client, rest))) = proxy_protocol::parse(input) else {
        return;
    };
    let header = input.strip_suffix(rest).unwrap();
    for length in 0..header.len() {
        assert_eq!(proxy_protocol::parse(&header[..length]).unwrap(), None);
    }
    assert_eq!(
        proxy_protocol::parse(header).unwrap(),
        Some((client, &b""[..]))
    );
}

fn grpc_timeout(input: &[u8]) {
    let Ok(value) = HeaderValue::from_bytes(input) else {
        return;
    };
    let mut fields = Headers::default();
    fields.insert("grpc-timeout", value);
    if let Some(given) = grpc::timeout(&fields) {
        grpc::set_timeout(&mut fields, given);
        let passed_on = grpc::timeout(&fields).unwrap();
        assert!(passed_on.as_millis() <= given.as_millis().max(1));
        assert!(fields.get("grpc-timeout").unwrap().as_bytes().len() <= 9);
    }
}

/// The input is a target, and then a header on each line.
fn headers(input: &[u8]) {
    let mut lines = input.split(|&byte| byte == b'\n');
    let target = lines.next().and_then(|line| request("/", line));
    let Some(Ok(mut sent)) = target.map(|own| http::Request::get(own.uri.as_str()).body("")) else {
        return;
    };
    for line in lines {
        let mut parts = line.splitn(2, |&byte| byte == b':');
        let name = parts.next().map(HeaderName::from_bytes);
        let value = parts.next().map(HeaderValue::from_bytes);
        if let (Some(Ok(name)), Some(Ok(value))) = (name, value) {
            sent.headers_mut().append(name, value);
        }
    }
    let exchange = GATEWAY.lock().unwrap().send(sent);
    assert!(
        !exchange.response.status().is_server_error(),
        "{exchange:?}"
    );
    for forwarded in &exchange.upstream_requests {
        assert!(!forwarded.uri().path().starts_with("/jwt/"));
        for line in forwarded.headers().get_all("cookie") {
            let mut pairs = line.as_bytes().split(|&byte| byte == b';');
            assert!(!pairs.any(|pair| pair.trim_ascii().starts_with(b"tidegate-session-")));
        }
    }
}

/// The input is a token's header, and on a second line its claims. They get a good signature.
fn token(input: &[u8]) {
    let (header, claims) = two_parts(input);
    let text = [&header, &claims]
        .map(|part| BASE64_URL_SAFE_NO_PAD.encode(part))
        .join(".");
    let key = hmac::Key::new(hmac::HMAC_SHA256, KEY.as_bytes());
    let signature = BASE64_URL_SAFE_NO_PAD.encode(hmac::sign(&key, text.as_bytes()));
    let bearer = format!("Bearer {text}.{signature}");
    let exchange = GATEWAY
        .lock()
        .unwrap()
        .get("/jwt/a", &[("authorization", &bearer)]);
    if exchange.upstream_requests.is_empty() {
        assert!(matches!(exchange.response.status().as_u16(), 401 | 403));
        return;
    }
    let claims: Value = serde_json::from_str(&claims).unwrap();
    assert!(claims["exp"].as_f64().unwrap() > 1e9);
    assert!(claims["nbf"].as_f64().is_none_or(|start| start < 1e10));
    assert!(claims["aud"].to_string().contains("\"api\""));
    assert!(claims.to_string().contains("admin"));
}
