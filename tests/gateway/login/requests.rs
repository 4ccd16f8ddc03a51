//! What browsers and upstreams see.

use super::*;

#[test]
fn pages_go_to_sign_in_and_return_only_to_our_own_addresses() {
    let site = Site::start("");
    let answer = |line: &str, headers: &[&str]| {
        let response = site.gateway.connect().begin(line, headers, "").read();
        format!(
            "{} {}{}",
            response.status,
            response.header("location"),
            response.header("www-authenticate")
        )
    };
    let page = format!("302 {START}?return_to=%2Fa%3Fb%3Dc");
    let script = format!("401 Session login=\"{START}\"");
    assert_eq!(answer("GET /a?b=c", &["Sec-Fetch-Mode: navigate"]), page);
    assert_eq!(answer("GET /a?b=c", &["Accept: text/html,*/*"]), page);
    assert_eq!(
        answer("POST /a", &["Sec-Fetch-Mode: navigate"]),
        format!("303 {START}")
    );
    assert_eq!(answer("GET /a", &["Accept: */*"]), script);
    assert_eq!(
        answer("GET /a", &["Accept: text/html", "Sec-Fetch-Mode: cors"]),
        script
    );
    assert_eq!(
        answer(
            "GET /a",
            &["Accept: text/html", "X-Requested-With: XMLHttpRequest"]
        ),
        script
    );
    assert!(site.backend.seen().is_empty());

    let too_long = format!("/{}", "a".repeat(3000));
    for (asked, given) in [
        ("/a%3Fb%3D%252F", "/a?b=%2F"),
        ("https://other.test/", "/"),
        ("//other.test/", "/"),
        ("/%5Cother.test/", "/"),
        ("/%09/other.test/", "/"),
        ("/%0D%0AX-Added:1", "/"),
        (&too_long, "/"),
    ] {
        let mut browser = Browser::default();
        let start = browser.open(site.port, &format!("{START}?return_to={asked}"));
        let callback = site.provider.approve(&start.header("location"));
        assert_eq!(browser.open(site.port, &callback).header("location"), given);
    }
}

#[test]
fn two_tabs_sign_in_at_once_and_one_logout_ends_both() {
    let site = Site::start("post-logout-redirect-uri: '{baseUrl}/bye'");
    let mut browser = Browser::default();
    let callbacks = ["/one", "/two"].map(|target| {
        site.provider
            .approve(&browser.begin_login(site.port, target))
    });
    assert_eq!(
        browser.open(site.port, &callbacks[1]).header("location"),
        "/two"
    );
    let mut earlier = browser.clone();
    assert_eq!(
        browser.open(site.port, &callbacks[0]).header("location"),
        "/one"
    );
    let mut later = browser.clone();
    let mut statuses = || [&mut earlier, &mut later].map(|copy| copy.fetch(site.port, "/").status);

    assert!(
        browser
            .open(site.port, "/logout")
            .text()
            .contains("<form method=\"post\">")
    );
    let forged = browser.send(site.port, "POST /logout", &["Sec-Fetch-Site: same-site"]);
    assert_eq!(forged.status, 403);
    assert_eq!(statuses(), [200, 200]);

    let response = browser.send(site.port, "POST /logout", &["Sec-Fetch-Mode: navigate"]);
    let location = response.header("location");
    assert_eq!(response.status, 303);
    assert!(location.starts_with(&format!("{}/end?", site.provider.server)));
    let sent = parameters(&location);
    assert_eq!(
        [&sent["client_id"], &sent["post_logout_redirect_uri"]],
        ["shop", "http://gateway.test/bye"]
    );
    assert!(sent["id_token_hint"].starts_with("eyJ"));
    assert!(browser.cookies.is_empty());
    assert_eq!(statuses(), [401, 401]);
    // With no session left here, the provider's may still be alive.
    let again = browser.send(site.port, "POST /logout", &[]).json();
    assert!(
        again["location"]
            .as_str()
            .unwrap()
            .contains("/end?client_id=shop")
    );
}

#[test]
fn no_upstream_sees_the_cookie_and_other_sites_cannot_write_with_it() {
    let site = Site::with(|provider, backend| {
        let login = provider.filter(
            "except: [/free], principal-header: X-User, trusted-origins: ['https://friend.test']",
        );
        format!(
            "routes:\n- {{uri: '{backend}', predicates: [Path=/open]}}\n\
             - {{uri: '{backend}', predicates: [Path=/asked], filters: ['ForwardAuth={backend}/check']}}\n\
             - {{uri: '{backend}', predicates: [Path=/**], filters: [TokenRelay, SaveSession, {login}]}}"
        )
    });
    let mut browser = site.sign_in();
    browser
        .cookies
        .insert(0, ("theme".to_owned(), "dark".to_owned()));
    for target in ["/open", "/asked", "/free", "/orders"] {
        let headers = [
            "Cookie: tidegate-login-12345678=a; lang=en",
            "Authorization: Bearer own",
            "X-User: root",
        ];
        assert_eq!(
            browser
                .send(site.port, &format!("GET {target}"), &headers)
                .status,
            200
        );
    }
    let seen = site.backend.seen();
    assert!(
        seen.iter()
            .all(|request| request.header("cookie") == "lang=en; theme=dark")
    );
    let relayed: Vec<_> = seen
        .iter()
        .filter(|request| request.header("authorization") != "Bearer own")
        .collect();
    assert_eq!(relayed.len(), 1);
    assert_eq!(
        relayed[0].header("authorization"),
        bearer_of(&site.provider)
    );
    assert_eq!(relayed[0].header("x-user"), "ann");
    assert_eq!(
        browser.fetch(site.port, "/").header("cache-control"),
        "private"
    );

    for (headers, status) in [
        (&["Sec-Fetch-Site: same-origin"][..], 200),
        (&["Origin: http://gateway.test"], 200),
        (
            &["Sec-Fetch-Site: cross-site", "Origin: https://friend.test"],
            200,
        ),
        (
            &["Sec-Fetch-Site: cross-site", "Origin: https://other.test"],
            403,
        ),
        (&["Origin: http://other.gateway.test"], 403),
    ] {
        assert_eq!(
            browser.send(site.port, "POST /orders", headers).status,
            status,
            "{headers:?}"
        );
    }
}

#[test]
fn behind_a_tls_proxy_the_cookie_is_secure_and_only_this_hosts() {
    let site = Site::with(|provider, backend| {
        format!(
            "server.trusted-proxies: [127.0.0.1/32]\n{}",
            route(backend, &provider.filter(""))
        )
    });
    let mut browser = Browser {
        headers: vec![
            "X-Forwarded-Proto: https",
            "X-Forwarded-Host: shop.test:443",
        ],
        ..Browser::default()
    };
    let url = browser.begin_login(site.port, "/");
    assert_eq!(
        parameters(&url)["redirect_uri"],
        "https://shop.test/login/oauth2/code/default"
    );
    let response = browser.open(site.port, &site.provider.approve(&url));
    let value = browser.cookies[0].1.clone();
    let line =
        format!("__Host-tidegate-session-default={value}; Path=/; HttpOnly; SameSite=Lax; Secure|");
    assert!(response.header("set-cookie").starts_with(&line));
    assert_eq!(browser.fetch(site.port, "/").status, 200);
    // A sibling host could set this one.
    browser.cookies[0].0 = "tidegate-session-default".to_owned();
    assert_eq!(browser.fetch(site.port, "/").status, 401);
}

#[test]
fn authorize_sees_the_claims_and_sends_an_anonymous_page_to_sign_in() {
    let site = Site::with(|provider, backend| {
        let rules = "[{path: /docs, allow: anyone}, {path: /till, roles: [CLERK], scopes: [email], claims: {email: ann@example.com}}, \
                     {path: /admin, roles: [ADMIN]}, {allow: authenticated}]";
        let authorize = format!(
            "{{name: Authorize, args: {{roles-claim: realm_access.roles, rules: {rules}}}}}"
        );
        route(
            backend,
            &format!(
                "{}, {authorize}",
                provider.filter("optional: true, scope: [email]")
            ),
        )
    });
    let mut stranger = Browser::default();
    assert_eq!(stranger.open(site.port, "/docs").status, 200);
    assert_eq!(stranger.fetch(site.port, "/till").status, 401);
    assert_eq!(
        stranger.open(site.port, "/till").header("location"),
        format!("{START}?return_to=%2Ftill")
    );
    let mut ann = site.sign_in();
    assert_eq!(
        ["/docs", "/till", "/admin"].map(|target| ann.open(site.port, target).status),
        [200, 200, 403]
    );
}
