//! Signing in at a real Spring Authorization Server.

use std::time::{Duration, Instant};

use crate::java::Java;
use crate::support::*;

const TOKEN_LIFETIME: Duration = Duration::from_secs(12);

fn start_server(port: u16) -> Java {
    let client = [
        "registration.client-id=shop",
        "registration.client-secret={noop}secret",
        "registration.client-authentication-methods=client_secret_basic",
        "registration.authorization-grant-types=authorization_code,refresh_token",
        "registration.redirect-uris=http://gateway.test/login/oauth2/code/shop",
        "registration.post-logout-redirect-uris=http://gateway.test/bye",
        "registration.scopes=openid,profile",
        "require-proof-key=true",
        "token.reuse-refresh-tokens=false",
        &format!(
            "token.access-token-time-to-live={}s",
            TOKEN_LIFETIME.as_secs()
        ),
    ]
    .map(|setting| format!("--spring.security.oauth2.authorizationserver.client.shop.{setting}"));
    let mut arguments = vec![
        "--spring.security.user.name=ann",
        "--spring.security.user.password=word",
    ];
    arguments.extend(client.iter().map(String::as_str));
    Java::start("authorization-server/server.jar", port, &arguments)
}

/// The browser's side that faces the server.
struct Visitor {
    browser: Browser,
    port: u16,
}

impl Visitor {
    /// Gives the response to a URL of the server's, or to the form that is sent there.
    fn visit(&mut self, method: &str, url: &str, form: &str) -> Message {
        let authority = format!("127.0.0.1:{}", self.port);
        let target = url.trim_start_matches(&format!("http://{authority}"));
        let headers = [
            &format!("Host: {authority}"),
            "Accept: text/html",
            "Content-Type: application/x-www-form-urlencoded",
        ];
        self.browser
            .submit(self.port, &format!("{method} {target}"), &headers, form)
    }

    /// Gives the path and query that the server sends the browser back to.
    fn sign_in(&mut self, url: &str) -> String {
        let form_url = self.visit("GET", url, "").header("location");
        let page = self.visit("GET", &form_url, "").text();
        let (_, field) = page.split_once("name=\"_csrf\"").expect(&page);
        let csrf = field
            .split_once("value=\"")
            .unwrap()
            .1
            .split('"')
            .next()
            .unwrap();
        let form = format!("username=ann&password=word&_csrf={csrf}");
        let resumed = self.visit("POST", "/login", &form).header("location");
        let callback = self.visit("GET", &resumed, "").header("location");
        callback
            .strip_prefix("http://gateway.test")
            .expect(&callback)
            .to_owned()
    }
}

#[test]
fn two_gateways_sign_in_refresh_and_sign_out_at_spring_authorization_server() {
    let port = free_port();
    let _server = start_server(port);
    let redis = Redis::start();
    let backend = Backend::obedient();
    let file = format!(
        "{}default-filters:
- {{name: Login, args: {{post-logout-redirect-uri: '{{baseUrl}}/bye', principal-header: X-User}}}}
spring:
  security.oauth2.client:
    registration.shop: {{client-id: shop, client-secret: secret, scope: 'openid,profile'}}
    provider.shop.issuer-uri: http://127.0.0.1:{port}
  cloud.gateway.routes: [{{id: api, uri: '{backend}', predicates: [Path=/api/**], filters: [TokenRelay=]}}]",
        redis.section("")
    );
    let [a, b] = [(); 2].map(|()| Gateway::start(&file));
    let mut visitor = Visitor {
        browser: Browser::default(),
        port,
    };
    let mut browser = Browser::default();
    let callback = visitor.sign_in(&browser.begin_login(a.port, "/api/orders"));
    assert_eq!(
        browser.open(b.port, &callback).header("location"),
        "/api/orders"
    );
    let expiry = Instant::now() + TOKEN_LIFETIME;

    let opens_user_info = |request: Message| {
        let headers = [
            format!("Host: 127.0.0.1:{port}"),
            format!("Authorization: {}", request.header("authorization")),
        ];
        let headers = headers.each_ref().map(String::as_str);
        Connection::to(port)
            .begin("GET /userinfo", &headers, "")
            .read()
            .status
            == 200
    };
    assert_eq!(browser.fetch(a.port, "/api/orders").status, 200);
    let first = backend.last();
    assert_eq!(first.header("x-user"), "ann");
    assert!(opens_user_info(first.clone()));

    until("the token has expired", || Instant::now() > expiry);
    let mut crowd: Vec<_> = [&a, &b]
        .into_iter()
        .cycle()
        .take(50)
        .map(Gateway::connect)
        .collect();
    for client in &mut crowd {
        client.begin("GET /api/crowd", &[&browser.cookie_line()], "");
    }
    assert!(crowd.iter_mut().all(|client| client.read().status == 200));
    let renewed = backend.last().header("authorization");
    assert_ne!(renewed, first.header("authorization"));
    assert!(
        backend.seen()[1..]
            .iter()
            .all(|request| request.header("authorization") == renewed)
    );
    assert!(opens_user_info(backend.last()));

    let mut copy = browser.clone();
    let end_session = browser
        .send(b.port, "POST /logout", &["Accept: text/html"])
        .header("location");
    assert_eq!(
        visitor.visit("GET", &end_session, "").header("location"),
        "http://gateway.test/bye"
    );
    until("both gateways have ended the session", || {
        [&a, &b]
            .iter()
            .all(|gateway| copy.fetch(gateway.port, "/api/orders").status == 401)
    });
    let next_login = visitor.visit("GET", &browser.begin_login(a.port, "/api/orders"), "");
    assert!(next_login.header("location").ends_with("/login"));
}
