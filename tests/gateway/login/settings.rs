//! Spring's keys, and mistakes in a file.

use rustix::process::Signal;

use super::*;
use crate::check::check;

#[test]
fn springs_keys_and_paths_work_where_no_route_matches_them() {
    let mut site = Site::with(|provider, backend| {
        let issuer = &provider.server;
        format!(
            "default-filters: [Login]
spring:
  webflux.base-path: /shop
  security.oauth2.client:
    registration:
      batch: {{client-id: batch, authorization-grant-type: client_credentials, provider: corp}}
      web:
        provider: corp
        client-id: shop
        client-secret: planted-secret
        scope: openid,email
        authorization-grant-type: authorization_code
        redirect-uri: '{{baseUrl}}/{{action}}/oauth2/code/{{registrationId}}'
    provider.corp:
      authorization-uri: {issuer}/authorize
      token-uri: {issuer}/token
      jwk-set-uri: {issuer}/keys
      user-info-uri: {issuer}/user
      user-name-attribute: email
  cloud.gateway:
    default-filters: [TokenRelay=web, SaveSession]
    routes: [{{id: api, uri: '{backend}', predicates: [Path=/api/**]}}]"
        )
    });
    let explain = |question: Value| {
        site.gateway
            .admin("POST /api/explain", question.to_string())
            .json()
    };
    assert_eq!(explain(json!({"url": "/shop/api/a"}))["status"], 401);
    let with_session =
        explain(json!({"url": "/shop/api/a", "headers": ["Cookie: tidegate-session-web=any"]}));
    assert_eq!(with_session["calls"].as_array().unwrap().len(), 1);
    assert_eq!(
        explain(json!({"url": "/shop/oauth2/authorization/web"}))["route"]["id"],
        "(login)"
    );
    assert!(site.provider.server.seen().is_empty());

    let mut browser = Browser::default();
    let url = browser.begin_login(site.port, "/shop/api/a");
    let sent = parameters(&url);
    assert_eq!(
        [&sent["redirect_uri"], &sent["scope"]],
        [
            "http://gateway.test/shop/login/oauth2/code/web",
            "openid email"
        ]
    );
    assert_eq!(
        browser
            .open(site.port, &site.provider.approve(&url))
            .header("location"),
        "/shop/api/a"
    );
    assert_eq!(
        browser
            .send(site.port, "PUT /shop/logout", &[])
            .header("allow"),
        "GET, POST"
    );
    assert_eq!(
        site.gateway.get("/shop/oauth2/authorization/batch").status,
        404
    );

    site.gateway.signal(Signal::INT);
    site.gateway.restart();
    let port = site.gateway.port;
    assert_eq!(browser.fetch(port, "/shop/api/a").status, 200);
    assert_eq!(
        site.backend.last().header("authorization"),
        bearer_of(&site.provider)
    );
    let page = browser.send(port, "POST /shop/logout", &["Accept: text/html"]);
    assert!(page.text().contains("Signed out"));
}

#[test]
fn a_session_opens_only_the_routes_of_its_own_registration() {
    let site = Site::with(|provider, backend| {
        let staff =
            provider.filter("registration: staff, authorization-parameters: {prompt: login}");
        format!(
            "routes:\n- {{uri: '{backend}', predicates: [Path=/], filters: [{}]}}\n\
             - {{uri: '{backend}', predicates: [Path=/same], filters: [Login=default]}}\n\
             - {{uri: '{backend}', predicates: [Path=/staff], filters: [{staff}]}}",
            provider.filter("")
        )
    });
    let mut browser = site.sign_in();
    browser.cookies.push((
        "tidegate-session-staff".to_owned(),
        browser.cookies[0].1.clone(),
    ));
    assert_eq!(
        ["/same", "/staff"].map(|target| browser.fetch(site.port, target).status),
        [200, 401]
    );
    let url = browser.begin_login(site.port, "/staff");
    assert_eq!(parameters(&url)["prompt"], "login");
    browser.open(site.port, &site.provider.approve(&url));
    let mut copy = browser.clone();
    assert_eq!(copy.fetch(site.port, "/staff").status, 200);
    browser.send(site.port, "POST /logout", &[]);
    assert_eq!(
        ["/same", "/staff"].map(|target| copy.fetch(site.port, target).status),
        [401, 401]
    );
}

#[test]
fn mistakes_are_named_with_their_fix() {
    let login = |more: &str| {
        format!("{{name: Login, args: {{issuer-uri: 'https://id.test', client-id: shop, {more}}}}}")
    };
    let file = |filters: &str| route("no://op", filters);
    let springs = "spring.security.oauth2.client.registration: {a: {client-id: a, provider: google}, b: {client-id: b, provider: google}}\n";
    for (file, code, words) in [
        (file("Login"), 2, "`client-id` is missing"),
        (
            file("{name: Login, args: {client-id: shop}}"),
            2,
            "`issuer-uri` is missing",
        ),
        (
            file(&login("redirect-uri: /back")),
            2,
            "must be a whole http or https URL",
        ),
        (
            file(&login("redirect-uri: '{baseUrl}/logout'")),
            2,
            "would have two jobs",
        ),
        (file(&login("registration: a/b")), 2, "letters, digits"),
        (file(&login("session-timeout: 0")), 2, "between 1s and 365d"),
        (
            file(&login("authorization-parameters: {state: fixed}")),
            2,
            "`state` cannot be set here",
        ),
        (
            file(&login("client-authentication-method: private_key_jwt")),
            2,
            "client_secret_basic",
        ),
        (
            file(&format!("{}, {}", login(""), login("scope: email"))),
            2,
            "an earlier Login has other settings",
        ),
        (
            file(&format!("{}, TokenRelay=other", login(""))),
            2,
            "no Login signs users in",
        ),
        (
            file(
                "{name: Login, args: {client-id: shop, authorization-uri: 'https://id.test/a', token-uri: 'https://id.test/t', jwk-set-uri: 'https://id.test/k'}}",
            ),
            0,
            "add `issuer`",
        ),
        (file("TokenRelay="), 0, "there is no token to relay"),
        (
            springs.to_owned() + &file("TokenRelay"),
            2,
            "protect the routes with Login",
        ),
        (springs.to_owned() + &file("Login"), 2, "`Login=a`"),
        (
            format!("spring.session.timeout: 0\n{springs}{}", file("Login=b")),
            2,
            "between 1s and 365d",
        ),
        (
            format!("spring.session.timeout: 600\n{springs}{}", file("Login=b")),
            0,
            "1 route",
        ),
    ] {
        let output = check(&file);
        assert!(
            output.code == code && output.text.contains(words),
            "{file}\n{}",
            output.text
        );
    }
}
