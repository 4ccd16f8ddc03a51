//! Configuration: files, remote documents, and the scripts and rules that they name.

use std::path::Path;
use std::sync::Arc;

use futures_util::FutureExt;
use serde_json::{Value, json};
use tidegate::Builder;
use tidegate::internals::config::Report;
use tidegate::internals::remote::{Answer, Fetched, Format};
use tidegate::internals::route::{Catalog, Runtime, load};

use super::{Parser, TOKIO, compile, request, scratch_folder, two_parts};

pub const PARSERS: &[Parser] = &[
    Parser {
        name: "predicate",
        seeds: &[
            "Path=/a/{id:[0-9]+}/*.{ext}/{*rest}\n/a/1/b.c/d",
            "Host=**.{tenant}.exa?ple.com:80\n/",
            "Query=a, (?<=b)c\\d{2}\n/?a=c",
        ],
        feed: predicate,
    },
    Parser {
        name: "filter",
        seeds: &[
            "RewritePath=/(?<a>.*), /$\\{a}/$1\n/a/b?c",
            "SetPath=/{id}/x\n/a",
            "RedirectTo=302, https://{id}.a.example{id}/b?c={id}#d, true\n/a%2F?e",
            "'TokenBucket=5/s, 9, ip|path'\n/a",
            "Retry=2, BAD_GATEWAY, GET, 1ms\n/a",
        ],
        feed: filter,
    },
    Parser {
        name: "yaml",
        seeds: &[
            "x-a: &a {b: [1, '${C:${d}}']}\nroutes[0].uri: no://op\nroutes[0].predicates: [Path=/]\nserver: {<<: *a}\n---\nspring.config.activate.on-profile: a & !(b | c)",
            "acknowledge: [Authorize]\nroutes: [{uri: 'no://op', predicates: [Path=/a/**], filters: [{name: Authorize, args: {rules: [{path: ['/a/{t}/É*/', /**/b], methods: GET, claims: {c: '{t}'}}, {path: /a/b, allow: nobody}]}}]}]",
            "x-a: @a.b@\nroutes: [{uri: 'no://op', predicates: [{name: Path, args.pattern: /a, 'args[b.c]': d}]}]",
        ],
        feed: file,
    },
    Parser {
        name: "properties",
        seeds: &[
            "routes[0].uri=no://op\r\nroutes[0].predicates[0] : Path=\\\n  /\\ud83d\\ude80\nx-a[b.c].d @e.f@\n#---\n! \\u\nspring.config.activate.on-profile=a\nx-a=\"${b:c}\"",
        ],
        feed: properties,
    },
    Parser {
        name: "remote-document",
        seeds: &[
            "\u{feff}# a\n---\nroutes:\n  - uri: no://op",
            "[{\"id\": \"a\"}]",
            "a.b=c\nd:",
        ],
        feed: remote_document,
    },
    Parser {
        name: "config-server",
        seeds: &[
            r#"{"propertySources":[{"name":"Config [https://a:b@c/d-prod.yml] (document #0)","source":{"a[0].b":{"value":1,"origin":"e 12:7"},"f":"{cipher"}}]}"#,
        ],
        feed: config_server,
    },
    Parser {
        name: "error-format",
        seeds: &[
            "{code: '{status}', a: ['E{status} \"{path}\" {retryAfter}', 1.50, null, {é: '{{x}}'}]}\n/a\"b\\",
        ],
        feed: error_format,
    },
    Parser {
        name: "sentinel",
        seeds: &[
            r#"[{"resource":"a","count":2.5,"burst":1,"intervalSec":9,"paramItem":{"parseStrategy":3,"fieldName":"b","pattern":"c+","matchStrategy":2}},{"resource":"g","count":1,"controlBehavior":2}]
[{"apiName":"g","predicateItems":[{"pattern":"/**/{a:[a-z]{1}}?*","matchStrategy":1}]}]"#,
        ],
        feed: sentinel,
    },
    Parser {
        name: "script",
        seeds: &[
            "--[[ require 'a' ]] return function(r, chain) r:set_header(\"A\", url.escape(r:query('b') .. [[é]])) r:set_path('/c d') r:set_variable('e', 1) local s = chain() s:set_json({f = r:matches('/{g}')}) return s end",
        ],
        feed: script,
    },
];

/// The input is a call, and on a second line a request's target.
fn serve(route: &str, input: &[u8]) {
    let (call, target) = two_parts(input);
    let file = format!(
        "routes: [{{uri: 'http://127.0.0.1:9', {route}: ['{}']}}]",
        call.trim_matches('\'').replace('\'', "''")
    );
    let _inside = TOKIO.enter();
    if let Some((table, mut request)) = compile(file).zip(request("/", target.as_bytes()))
        && let Ok(route) = table.find(&mut request)
    {
        table.chain(route).run(&mut request).now_or_never();
    }
}

fn predicate(input: &[u8]) {
    serve("predicates", input);
}

fn filter(input: &[u8]) {
    serve("predicates: ['Path=/{id}/**'], filters", input);
}

fn file(input: &[u8]) {
    compile(input);
}

/// Each mistake is on a line that the file has. In this folder, Maven's tokens count.
fn properties(input: &[u8]) {
    let report = Report::new("/nowhere/src/main/resources/fuzz.properties");
    let runtime = Arc::new(Runtime::for_dry_run(Arc::default()));
    let loaded = load(
        report,
        Ok(input.to_vec()),
        &[],
        &Catalog::built_in(),
        Some(runtime),
    );
    let breaks = input.iter().filter(|byte| b"\r\n".contains(byte)).count();
    for problem in loaded.map_or_else(|rejected| rejected.0, |compiled| compiled.warnings) {
        let line = json!(problem)["line"].as_u64().unwrap();
        assert!(line <= breaks as u64 + 1, "{problem}");
    }
}

/// A document is never taken for an empty one if it has a route.
fn remote_document(input: &[u8]) {
    for format in [Format::Yaml, Format::Properties] {
        match Fetched::from_text("fuzz", input, format) {
            Ok(Some(document)) => {
                document.body.wrong_format();
            }
            Ok(None) if format == Format::Yaml => {
                assert!(compile(input).is_none_or(|table| table.routes.is_empty()));
            }
            _ => {}
        }
    }
}

/// A document's name has no login, and its copy on disk reads back the same.
fn config_server(input: &[u8]) {
    let Ok(answer) = serde_json::from_slice::<Answer>(input) else {
        return;
    };
    for document in answer
        .into_documents(&["prod".to_owned()])
        .unwrap_or_default()
    {
        assert!(!document.name.contains(['@', '/']));
        assert!(serde_json::from_value::<Fetched>(json!(document)).unwrap() == document);
    }
}

/// The input is a body, and on a second line a path. Whatever they are, the client gets JSON.
fn error_format(input: &[u8]) {
    let (body, path) = two_parts(input);
    let file = format!("routes: []\nerrors:\n  json: {body}");
    let target = request("/", path.as_bytes());
    let sent = target.and_then(|own| http::Request::get(own.uri.as_str()).body("").ok());
    if let Some((mut gateway, sent)) = Builder::new().test(&file).ok().zip(sent) {
        let response = gateway.send(sent).response;
        serde_json::from_slice::<serde::de::IgnoredAny>(response.body()).unwrap();
    }
}

/// The status of a request to a route with these filters. `None` if the file does not load.
fn status_with(mut file: Value, filters: &[&str]) -> Option<u16> {
    file["routes"] = json!([{"id": "a", "uri": "http://127.0.0.1:9", "predicates": ["Path=/**"], "filters": filters}]);
    let mut gateway = Builder::new().test(&file.to_string()).ok()?;
    Some(gateway.get("/ab?b=cc", &[]).response.status().as_u16())
}

fn written(folder: &Path, name: &str, content: impl AsRef<[u8]>) -> Value {
    let path = folder.join(name);
    std::fs::write(&path, content).unwrap();
    json!(path)
}

/// The input is a list of rules, and on a second line one of API groups.
fn sentinel(input: &[u8]) {
    let (rules, groups) = two_parts(input);
    let folder = scratch_folder();
    let source = |kind, text| json!({"file": {"file": written(folder.path(), kind, text), "rule-type": kind}});
    let sources = json!({"a": source("gw-flow", rules), "b": source("gw-api-group", groups)});
    let status = status_with(json!({"spring.cloud.sentinel.datasource": sources}), &[]);
    assert!(matches!(status, None | Some(200 | 400 | 429)), "{status:?}");
}

fn script(input: &[u8]) {
    let folder = scratch_folder();
    let script = json!({"file": written(folder.path(), "a.lua", input), "timeout": "25ms"});
    let status = status_with(json!({"scripts": {"A": script}}), &["A"]);
    assert!(status.is_none_or(|status| (200..600).contains(&status)));
}
