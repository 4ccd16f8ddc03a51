//! Authorize.

use super::*;

const RULES: &str = r#"[
    {path: [/docs/**, /**/*.css, /shelf/*], methods: GET, allow: anyone},
    {path: /internal/**, allow: nobody},
    {path: [/admin/**, /shelf, /reports/], roles: [ADMIN, OWNER]},
    {path: /export, methods: [GET], scopes: [read, export]},
    {methods: [DELETE], roles: [ADMIN]},
    {path: "/tenants/{t}/**", claims: {tenant: "{t}"}},
    {path: /paid, claims: {org.plan: [pro, team], verified: true}},
    {methods: [GET, POST], allow: authenticated}]"#;

fn authorize(rules: &str) -> String {
    let rules = rules.replace('\n', " ");
    format!("{{name: Authorize, args: {{rules: {rules}}}}}")
}

fn file(uri: impl std::fmt::Display, rules: &str) -> String {
    route(
        uri,
        &format!("{}, {}", jwt("optional: true"), authorize(rules)),
    )
}

#[test]
fn the_first_rule_that_matches_decides() {
    let backend = Backend::saying("served");
    let gateway = Gateway::start(&file(&backend, RULES));
    for (request, claims, status) in [
        ("GET /docs/a", json!(null), 200),
        ("POST /docs/a", json!(null), 401),
        ("GET /orders", json!(null), 401),
        ("GET /orders", json!({}), 200),
        ("PUT /orders", json!({"roles": ["ADMIN"]}), 403),
        ("PUT /orders", json!(null), 401),
        ("GET /internal/a", json!({"roles": ["ADMIN"]}), 403),
        ("GET /admin", json!({"roles": ["USER", "OWNER"]}), 200),
        ("GET /admin", json!({"roles": "USER,ADMIN"}), 200),
        ("GET /admin", json!({"roles": ["USER,ADMIN", "admin"]}), 403),
        ("GET /admin", json!({"roles": {"ADMIN": false}}), 403),
        ("DELETE /orders/7", json!({"roles": ["OWNER"]}), 403),
        ("DELETE /orders/7", json!({"roles": ["ADMIN"]}), 200),
        ("GET /export", json!({"scope": "read"}), 403),
        ("GET /export", json!({"scp": ["export", "read"]}), 200),
        ("GET /tenants/Acme/a", json!({"tenant": "Acme"}), 200),
        ("GET /tenants/Acme/a", json!({"tenant": "acme"}), 403),
        ("GET /tenants/7", json!({"tenant": [6, 7]}), 200),
        ("GET /tenants/6,7", json!({"tenant": [6, 7]}), 403),
        ("GET /tenants/acme", json!({}), 403),
        (
            "GET /paid",
            json!({"org": {"plan": "team"}, "verified": true}),
            200,
        ),
        (
            "GET /paid",
            json!({"org": {"plan": "team"}, "verified": false}),
            403,
        ),
    ] {
        let token = claims.is_object().then(|| ann_with(claims.clone()));
        let response = send(&gateway, request, &Vec::from_iter(token.as_deref()));
        assert_eq!(response.status, status, "{request} with {claims}");
    }
    assert_eq!(gateway.get("/orders").header("www-authenticate"), "Bearer");
    let bad_token = gateway.get_with("/docs/a", &["Authorization: Bearer bad"]);
    assert_eq!(bad_token.failure(), "401 unauthenticated");
}

#[test]
fn no_spelling_gets_around_a_rule() {
    let backend = Backend::saying("served");
    let gateway = Gateway::start(&file(&backend, RULES));
    let user = ann_with(json!({"tenant": "own"}));
    let paths = "/admin/ //admin /./admin /docs/../admin /docs/%2e%2e/admin /docs/..;/admin /docs/..%2Fadmin /admin;x/a \
                 /%61dmin /admin%2Fa /admin%5ca /%2Fadmin /ADMIN /aDm%49n/a /adm%C4%B1n /admin%3Bx/a /admin/a;.css /shelf/ \
                 /shelf/;x /reports /Reports/ /export/ /EXPORT /export%2F /TENANTS/other /tenants/other%2Fown /tenants%2Fother";
    for path in paths.split(' ') {
        let status = gateway.get_with(path, &[&user]).status;
        assert!([400, 403].contains(&status), "{path} got {status}");
    }
    for (request, header) in [
        ("delete /orders/7", "X-A: b"),
        ("POST /orders/7", "X-HTTP-Method-Override: delete"),
        ("POST /orders/7", "X_HTTP_Method_Override: DELETE"),
        ("POST /orders/7?_method=DELETE", "X-A: b"),
        ("POST /orders/7?_method=DELETE", "X-Method-Override: POST"),
    ] {
        let status = send(&gateway, request, &[&user, header]).status;
        assert!([400, 403].contains(&status), "{request} got {status}");
    }
    let head = gateway
        .connect()
        .begin("HEAD /export", &[&user], "")
        .read_head();
    assert_eq!(head.unwrap().status, 403);
    assert_eq!(gateway.get("/DOCS/a").status, 401);
    assert!(backend.seen().is_empty());

    for path in ["/Orders/A%2Fb/", "/docs/Intro;v=1", "/TENANTS/own/", "/"] {
        assert_eq!(gateway.get_with(path, &[&user]).status, 200, "{path}");
    }
}

#[test]
fn rules_see_the_routed_path_its_variables_and_any_filters_principal() {
    let backend = Backend::saying("served");
    let gateway = Gateway::start(&format!(
        "routes:
- uri: {backend}
  predicates: ['Path=/orgs/{{org}}/**']
  filters: [StripPrefix=2, {jwt}, {by_org}]
- uri: {backend}
  predicates: [Path=/keycloak]
  filters: [{jwt}, {{name: Authorize, args: {{roles: ADMIN, roles-claim: realm_access.roles}}}}]
- uri: {backend}
  predicates: [Path=/either]
  filters:
  - {{name: ApiKey, args: {{optional: true, keys: [{{name: bot, key: bots-key, roles: [OWNER]}}]}}}}
  - {{name: BasicAuth, args: {{optional: true, users: [{{name: ann, password: example}}]}}}}
  - Authorize=ADMIN, OWNER",
        jwt = jwt(""),
        by_org = authorize("[{path: '/orgs/*/files/**', claims: {org: '{org}'}}]"),
    ));
    let member = ann_with(json!({"org": "a", "roles": ["ADMIN"]}));
    let admin = ann_with(json!({"realm_access": {"roles": ["ADMIN"]}}));
    for (path, header, status) in [
        ("/orgs/a/files/1", &*member, 200),
        ("/orgs/b/files/1", &member, 403),
        ("/keycloak", &member, 403),
        ("/keycloak", &admin, 200),
        ("/either", "X-Api-Key: bots-key", 200),
        ("/either", "X-Api-Key: wrong", 401),
        ("/either", "Authorization: Basic YW5uOmV4YW1wbGU=", 403),
        ("/either", "X-A: b", 401),
    ] {
        assert_eq!(
            gateway.get_with(path, &[header]).status,
            status,
            "{path} {header}"
        );
    }
}

#[test]
fn explain_names_the_rule_that_decides() {
    let user = ann_with(json!({}));
    let explain = |yaml: &str, path| offline(yaml, &["explain", path, "-H", &user]).text;
    let local = file("http://127.0.0.1:1", RULES);
    let remote = local.replace(
        &format!("secret: {SECRET}"),
        "jwk-set-uri: 'http://127.0.0.1:1', audiences: a",
    );
    for (yaml, path, words) in [
        (&local, "/orders", ["rule 8, ", "lets the request through"]),
        (
            &local,
            "/admin",
            ["rule 3, ", "lacks the role ADMIN or OWNER"],
        ),
        (
            &local,
            "/ADMIN",
            ["read this as GET /admin, and then rule 3", "403"],
        ),
        (&remote, "/admin", ["rule 3, ", "was not checked"]),
        (&remote, "/internal", ["rule 2, ", "403"]),
    ] {
        let text = explain(yaml, path);
        assert!(words.iter().all(|word| text.contains(word)), "{text}");
        assert_eq!(text.contains("may read this"), path == "/ADMIN", "{text}");
    }
}

#[test]
fn check_reports_rules_that_cannot_work() {
    for (rules, message) in [
        (
            "[{allow: authenticated}, {methods: DELETE, roles: A}]",
            "rule 2 can never match, since rule 1",
        ),
        (
            "[{path: '/a/{id}/**', roles: A}, {path: /a/b/c, roles: B}]",
            "rule 2 can never match",
        ),
        (
            "[{methods: GET, roles: A}, {methods: PUT, roles: A}, {methods: [HEAD, PUT], roles: B}]",
            "rule 3 can never match",
        ),
        ("[{methods: [DELTE], roles: A}]", "did you mean `DELETE`"),
        ("[{methods: '*', roles: A}]", "remove `methods`"),
        ("[{path: '/users/:id', roles: A}]", "as `{id}`"),
        ("[{path: '/a?all=1', roles: A}]", "remove the query"),
        ("[{path: /a}]", "does not say who may pass"),
        (
            "[{path: /a, role: A, allow: authenticated}]",
            "unknown key `role`",
        ),
        ("[{roles: [], scopes: a}]", "`roles` is empty"),
        ("[{roles: '${UNSET_ROLE:}'}]", "`roles`"),
        ("[{path: , allow: anyone}]", "`path` is empty"),
        ("[{allow: anyone, roles: A}]", "leaves no room for `roles`"),
        ("[{path: /a/*, claims: {tenant: '{t}'}}]", "uses `t`"),
        ("[{claims: {}}]", "names no claim"),
        ("[]", "`rules` must hold"),
    ] {
        assert_refused(&file("no://op", rules), message);
    }
    let too_late = format!("Authorize=ADMIN, {}", jwt(""));
    assert_refused(&route("no://op", &too_late), "no authentication before it");

    let stripped = file("no://op", "[{path: /admin/**, roles: A}, {allow: anyone}]");
    let output = offline(&stripped.replace("Path=/**", "Path=/api/**"), &["check"]);
    assert!(
        output.text.contains("this route takes no such path"),
        "{}",
        output.text
    );
    assert!(!output.text.contains("allows anyone"), "{}", output.text);
    let output = offline(&stripped.replace("optional: true", ""), &["check"]);
    assert!(
        output.text.contains("rule 2 allows anyone, but"),
        "{}",
        output.text
    );
}

#[test]
fn an_optional_filter_alone_does_not_open_the_links_api() {
    let open = offline(
        &route("shortlink://api", &jwt("optional: true")),
        &["check"],
    );
    assert_ne!(open.code, 0, "{}", open.text);
    let ruled = offline(&file("shortlink://api", "[{roles: A}]"), &["check"]);
    assert_eq!(ruled.code, 0, "{}", ruled.text);
}
