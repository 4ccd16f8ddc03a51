//! A distinct secret is planted in every place that can hold one, and none may come out anywhere.

use serde_json::json;

use crate::support::*;

/// Every secret holds this word.
const MARK: &str = "planted";
const READER: &str = "Authorization: Bearer planted-reader-token";

const ROUTES: &str = r#"
log: {level: debug}
x-anchors: {word: &anchored planted-anchor}
app: {word: planted-by-reference, pwd: planted-pwd, signing-key: planted-signing, conn: "A=b;AccountKey=planted-conn"}
admin:
  token: planted-admin-token
  tokens:
    reader: {token: planted-reader-token, access: read-only}
    anchored: {token: *anchored, access: links}
    referring: {token: "${app.word}", access: links}
    defaulted: {token: "${NOT_SET:planted-default}", access: links}
    variable: {token: "${FROM_ENVIRONMENT}", access: links}
tracing:
  endpoint: NOWHERE/v1/traces?code=planted-trace-query
  headers: {x-team: planted-trace-header}
eureka.client.service-url.defaultZone: http://user:planted-eureka@CLOSED/eureka
spring.datasource: {password: planted-foreign, url: "jdbc:mysql://db/app?user=app&password=planted-jdbc"}
acknowledge: [spring.security]
spring.security.oauth2.client.registration.web: {client-id: web, client-secret: planted-registration}
spring.security.oauth2.client.provider.web.issuer-uri: NOWHERE
spring.cloud.consul.token: planted-consul
spring.cloud.nacos: {username: app, password: planted-nacos}
include: [team.yaml]
services:
  checked: {instances: [NOWHERE], health: {path: "/health?code=planted-health-query"}}
  tenants: {key: "header:X-Tenant", sharding: directory, shards: [checked], directory: {planted-directory: checked}}
routes:
  - id: headers
    uri: NOWHERE
    predicates: [Path=/headers]
    metadata: {api-token: planted-metadata, hook: "https://user:planted-metadata-url@hooks.test/"}
    filters:
      - AddRequestHeader=Authorization, Bearer planted-bearer
      - SetRequestHeader=X-Internal, planted-any-name
      - SetRequestHeader=X-Variable, ${FROM_ENVIRONMENT}
      - {name: SetRequestHeader, args: {name: X-Long-Form, value: planted-long-form}}
      - {name: AddRequestHeader, args: {_genkey_0: X-Generated, _genkey_1: planted-generated}}
      - AddRequestHeadersIfNotPresent=X-A:b, X-First:planted-first, X-Second:planted-second
      - SetPath=/hooks/planted-webhook-0123456789
      - MapRequestHeader=X-Internal, X-Copy
      - AddRequestParameter=code, planted parameter/1
      - {name: Mirror, args: {uri: NOWHERE}}
  - {id: door, uri: NOWHERE, predicates: [Path=/door, "Header=X-Door, planted-header-predicate"]}
  - {id: query, uri: NOWHERE, predicates: [Path=/door, "Query=q, planted-query-predicate"]}
  - {id: cookie, uri: NOWHERE, predicates: [Path=/door, {name: Cookie, args: {name: c, regexp: planted-cookie}}]}
  - id: limited
    uri: no://op
    predicates: [Path=/limited]
    filters:
      - {name: TokenBucket, args: {rate: 1/day, key: "header:X-Key", overrides: {planted-override: 1/min}}}
      - {name: Quota, args: {limit: 9, period: day, key: "header:X-Key", overrides.planted-dotted-override: none}}
  - id: keyed
    uri: no://op
    predicates: [Path=/keyed]
    filters:
      - {name: ApiKey, args: {keys: [{name: ann, key: planted-api-key}], file: keys.yaml}}
      - TokenBucket=1/day
  - id: basic
    uri: no://op
    predicates: [Path=/basic]
    filters: [{name: BasicAuth, args: {users: [{name: ann, password: planted-password}]}}]
  - id: jwt
    uri: no://op
    predicates: [Path=/jwt]
    filters: [{name: Jwt, args: {secret: planted-jwt-0123456789-0123456789}}]
  - id: login
    uri: no://op
    predicates: [Path=/login]
    filters: [{name: Login, args: {issuer-uri: NOWHERE, client-id: shop, client-secret: planted-client-secret}}]
  - {id: spring-login, uri: "no://op", predicates: [Path=/login], filters: [Login=web]}
  - {id: asked, uri: "no://op", predicates: [Path=/asked], filters: ["ForwardAuth=NOWHERE/check?code=planted-forward"]}
  - {id: opaque, uri: "no://op", predicates: [Path=/opaque], filters: [{name: Introspect, args: {introspection-uri: "NOWHERE/?code=planted-issuer", client-id: a, client-secret: planted-client}}]}
  - {id: diverted, uri: "no://op", predicates: [Path=/diverted], filters: ["SetRequestUri=NOWHERE/?k=planted-uri"]}
  - {id: sharded, uri: "lb://tenants", predicates: [Path=/sharded]}
"#;

const TEAM: &str = "routes: [{id: team, uri: NOWHERE, predicates: [Path=/team], filters: ['AddRequestHeader=X-T, planted-included']}]";
const PATHS: [&str; 12] = [
    "/headers",
    "/door",
    "/limited",
    "/keyed",
    "/basic",
    "/jwt",
    "/asked",
    "/opaque",
    "/diverted",
    "/sharded",
    "/team",
    "/shared",
];

/// Slips of the pen, each with the text that it replaces.
const MISTAKES: [(&str, &str); 12] = [
    (
        "{token: planted-reader-token,",
        "{token:planted-reader-token,",
    ),
    (
        "{token: planted-reader-token,",
        "{token planted-reader-token,",
    ),
    (
        "{token: planted-reader-token,",
        "{token: abc,planted-reader-token,",
    ),
    (
        "  token: planted-admin-token",
        "  token: !!int planted-admin-token",
    ),
    (
        "Authorization, Bearer planted-bearer",
        "Authorization Bearer planted-bearer",
    ),
    (
        "AddRequestHeader=Authorization, Bearer",
        "AddRequestHeader Authorization, Bearer",
    ),
    (
        "AddRequestHeader=Authorization, Bearer",
        "AddRequestHeader: Authorization, Bearer",
    ),
    (
        "X-Internal, planted-any-name",
        "X-Internal planted-any-name",
    ),
    (
        "name: X-Long-Form, value: planted-long-form",
        "name: X-Long-Form planted-long-form",
    ),
    (
        "\"Header=X-Door, planted-header-predicate\"",
        "Header=X-Door, planted-header-predicate",
    ),
    (
        "{planted-override: 1/min}",
        "{planted-override: 1/min, planted-override: !x 2}",
    ),
    (
        "{name: ann, key: planted-api-key}",
        "{name: ann, key:planted-api-key}",
    ),
];

struct Planted {
    gateway: Gateway,
    redis: Redis,
    file: String,
}

impl Planted {
    fn start() -> Self {
        let redis = Redis::with(
            "appendonly yes\nappendfsync always\nuser app on >planted-redis ~* &* +@all",
        );
        let closed = format!("127.0.0.1:{}", free_port());
        let fill = |text: &str| {
            text.replace("NOWHERE", "http://CLOSED")
                .replace("CLOSED", &closed)
        };
        let database = new_database(Sql::Postgres).replace("root@", "root:planted-database@");
        let section = redis.section("username: app, password: planted-redis");
        let file = Gateway::file(&format!("{section}database: {database}\n{}", fill(ROUTES)));
        let gateway = Gateway::start_with(|directory, command| {
            std::fs::write(directory.join("gateway.yaml"), &file).unwrap();
            std::fs::write(directory.join("team.yaml"), fill(TEAM)).unwrap();
            std::fs::write(
                directory.join("keys.yaml"),
                "- {name: bob, key: planted-key-file}",
            )
            .unwrap();
            command.env("FROM_ENVIRONMENT", "planted-variable");
        });
        Self {
            gateway,
            redis,
            file,
        }
    }

    fn call(&self, token: &str, call: &str, body: &str) -> Message {
        Connection::to(self.gateway.admin_port)
            .begin(call, &[token, "Content-Type: application/json"], body)
            .read()
    }

    fn change(&self, call: &str, body: &str) -> Message {
        self.call("Authorization: Bearer planted-admin-token", call, body)
    }

    fn command(&self, words: &str) -> String {
        let output = std::process::Command::new(binary())
            .current_dir(self.gateway.directory.path())
            .args(words.split(' '))
            .env("FROM_ENVIRONMENT", "planted-variable")
            .env(
                "TIDEGATE_ADMIN",
                format!("http://127.0.0.1:{}", self.gateway.admin_port),
            )
            .env("TIDEGATE_TOKEN", "planted-admin-token")
            .output()
            .unwrap();
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
    }

    /// Every GET of the API's own description, for each route and service.
    fn admin_reads(&self) -> Vec<(String, String)> {
        let description = self.call(READER, "GET /openapi.json", "").json();
        let mut targets = std::collections::BTreeSet::new();
        for (path, _) in description["paths"]
            .as_object()
            .unwrap()
            .iter()
            .filter(|(_, calls)| calls["get"].is_object())
        {
            for name in PATHS
                .map(|path| &path[1..])
                .into_iter()
                .chain(["query", "cookie", "checked", "tenants"])
            {
                let steps: Vec<_> = path
                    .split('/')
                    .map(|step| if step.starts_with('{') { name } else { step })
                    .collect();
                targets.insert(format!("GET {}", steps.join("/")));
            }
        }
        targets
            .into_iter()
            .map(|call| (self.call(READER, &call, "").text(), call))
            .collect()
    }
}

/// Takes each text with where it came from.
#[track_caller]
fn assert_clean(outputs: &[(String, String)]) {
    let lines = outputs.iter().flat_map(|(text, source)| {
        text.match_indices(MARK).map(move |(at, _)| {
            format!(
                "{source}: {}",
                text[at..].chars().take(40).collect::<String>()
            )
        })
    });
    let leaks: std::collections::BTreeSet<_> = lines.collect();
    assert!(leaks.is_empty(), "{leaks:#?}");
}

#[test]
fn no_secret_comes_out_of_any_call_command_log_or_redis() {
    let planted = Planted::start();
    let gateway = &planted.gateway;
    let shared = json!({"uri": "no://op", "predicates": ["Path=/shared"], "filters": ["SetRequestHeader=X-S, planted-shared"]});
    assert_eq!(
        planted
            .change("POST /actuator/gateway/routes/shared", &shared.to_string())
            .status,
        201
    );
    let credentials = [
        "X-Key: planted-override",
        "X-Api-Key: planted-api-key",
        "X-Tenant: planted-directory",
    ];
    let mut outputs = Vec::new();
    for path in PATHS.iter().chain(&PATHS) {
        outputs.push((
            format!("{:?}", gateway.get_with(path, &credentials).headers),
            format!("the answer of {path}"),
        ));
    }
    for path in PATHS {
        let answer = planted.call(
            READER,
            "POST /api/explain",
            &json!({"url": path}).to_string(),
        );
        assert_eq!(answer.status, 200, "{}", answer.text());
        outputs.push((answer.text(), format!("POST /api/explain {path}")));
        outputs.push((
            planted.command(&format!("explain {path}")),
            format!("explain {path}"),
        ));
    }
    outputs.extend(planted.admin_reads());
    assert!(planted.command("config").contains("X-Internal"));
    for words in [
        "check",
        "check --json",
        "config",
        "config --json",
        "init",
        "reload",
        "reference",
        "schema",
        "limits show",
        "limits show limited planted-override",
        "limits reset limited planted-override",
        "limits show keyed planted-api-key",
        "limits reset keyed planted-api-key",
        "links add https://example.com/",
        "links export",
        "shards diff gateway.yaml gateway.yaml",
        "db backup backup.db",
        "db schema",
    ] {
        outputs.push((planted.command(words), words.to_owned()));
    }
    gateway.logged(|line| line["path"] == "/shared");
    outputs.push((gateway.log(), "the log".to_owned()));
    outputs.push((
        std::fs::read_to_string(gateway.path("access")).unwrap(),
        "the access log".to_owned(),
    ));
    outputs.push((planted.redis.all_writes(), "Redis".to_owned()));
    assert_clean(&outputs);
}

#[test]
fn no_secret_comes_out_of_a_broken_file() {
    let planted = Planted::start();
    let mut outputs = Vec::new();
    for (right, wrong) in MISTAKES {
        std::fs::write(
            planted.gateway.path("next.yaml"),
            planted.file.replacen(right, wrong, 1),
        )
        .unwrap();
        std::fs::rename(
            planted.gateway.path("next.yaml"),
            planted.gateway.path("gateway.yaml"),
        )
        .unwrap();
        let verdict = planted.change("POST /api/reload", "");
        assert_eq!(verdict.status, 422, "{wrong}");
        let overview = planted.call(READER, "GET /api/overview", "").text();
        let source = wrong.replace(MARK, "");
        for text in [
            verdict.text(),
            overview,
            planted.command("check"),
            planted.command("config"),
        ] {
            outputs.push((text, source.clone()));
        }
    }
    outputs.push((planted.gateway.log(), "the log".to_owned()));
    assert_clean(&outputs);
}

#[test]
fn a_live_secret_is_masked_wherever_a_mistake_moves_it() {
    let limiter = |args: &str| {
        route(
            "no://op",
            &format!("{{name: TokenBucket, args: {{rate: 1/s, {args}}}}}"),
        )
    };
    let gateway = Gateway::start(&limiter(
        "key: 'header:X-Key', overrides: {planted-key: 2/s}",
    ));
    std::fs::write(
        gateway.path("gateway.yaml"),
        Gateway::file(&limiter("overrides: {}, planted-key: 2/s")),
    )
    .unwrap();
    gateway.await_log("unknown key");
    assert_clean(&[(gateway.log(), "the log".to_owned())]);
}

#[test]
fn a_read_only_token_gets_the_places_of_mistakes_and_not_their_text() {
    let tokens = "admin.tokens: {reader: {token: planted-reader-token, access: read-only}}\n";
    let gateway = Gateway::start(&format!("{tokens}routes: []"));
    std::fs::write(
        gateway.path("gateway.yaml"),
        Gateway::file(&route("no://op", "StripPrefix=three")),
    )
    .unwrap();
    gateway.await_log("not reloaded");
    assert!(
        gateway
            .admin("GET /api/overview", "")
            .text()
            .contains("three")
    );
    let overview = Connection::to(gateway.admin_port)
        .begin("GET /api/overview", &[READER], "")
        .read();
    let problem = &overview.json()["lastReload"]["problems"][0];
    assert_eq!(
        (&problem["file"], &problem["line"]),
        (&json!("gateway.yaml"), &json!(8))
    );
    assert!(!overview.text().contains("three"));
}

#[test]
fn routes_that_differ_only_in_a_secret_get_different_ids() {
    let route = |key: &str| format!("{{uri: 'no://op', predicates: ['Header=X-Token, {key}']}}");
    let output = crate::check::check(format!("routes: [{}, {}]", route("first"), route("second")));
    assert_eq!(output.code, 0, "{}", output.text);
}

#[test]
fn no_example_holds_a_working_secret() {
    let root = std::path::Path::new(env!("CARGO_MANIFEST_DIR"));
    let examples = ["deploy", "docs/recipes"]
        .into_iter()
        .flat_map(|folder| std::fs::read_dir(root.join(folder)).unwrap())
        .map(|file| file.unwrap().path());
    let files = examples.chain([root.join("gateway.yaml"), root.join("Dockerfile")]);
    let mut texts: Vec<_> = files
        .map(|path| {
            (
                path.display().to_string(),
                std::fs::read_to_string(path).unwrap(),
            )
        })
        .collect();
    texts.extend(crate::check::manual());
    texts.push(("reference".to_owned(), run(root, &["reference"]).text));
    let working = fancy_regex::Regex::new(concat!(
        r"\$\{\w*(TOKEN|PASSWORD|SECRET|KEY):[^}]",
        r#"|\b(token|password|secret): ["']?(?!header:)\w"#,
        r#"|keys: \[\{[^}]*key: ["']?\w"#,
        r"|://\w*:(?!\$|(?i:password)@)[^@\s/]+@",
    ))
    .unwrap();
    for (name, text) in texts {
        let found: Vec<_> = text
            .lines()
            .filter(|line| working.is_match(*line).unwrap())
            .collect();
        assert!(found.is_empty(), "{name}: {found:#?}");
    }
}
