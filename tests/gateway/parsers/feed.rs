//! Feeds any bytes to each parser of our own, and checks what must hold whatever they are. The fuzzer uses it too.

use std::sync::{Arc, LazyLock, Mutex};

use futures_util::FutureExt;
use tidegate::internals::api_error::ApiError;
use tidegate::internals::config::{FromText, Rate, Report};
use tidegate::internals::message::{KeySpec, Peer, Request, path};
use tidegate::internals::route::{Compiled, Runtime, Table, load};
use tidegate::internals::telemetry::{ClientFilter, parse_statuses};

type Parser = fn(&[u8]);

/// Each with inputs to start from.
pub const PARSERS: [(&[&str], Parser); 8] = [
    (&["/a/./b/../%2e%2E/c;x=1//d%2Fe/..;/%c3%a9"], normalising),
    (
        &[
            "100/s",
            "0.1/min",
            "1e3/day",
            "header:X-A|cookie:b",
            "claim:a.b",
        ],
        rate_and_key,
    ),
    (
        &[
            r#"{"stream":true,"n":2,"stream_options":{"a":1},"choices":[{"finish_reason":null}],"usage":{"total_tokens":7}}"#,
            "event: a\r\ndata: {\"choices\":[{\"a\":\"é\\\"\"}], \"usage\":null}\r\n\r\ndata: {\"usage\":{\"input_tokens\":3},\"b\":1}\n\ndata: [DONE]\n\n",
        ],
        model_call,
    ),
    (
        &[
            "Path=/a/{id:[0-9]+}/*.{ext}/{*rest}\n/a/1/b.c/d",
            "Host=**.{tenant}.exa?ple.com:80\n/",
            "Query=a, (?<=b)c\\d{2}\n/?a=c",
        ],
        predicate,
    ),
    (
        &[
            "RewritePath=/(?<a>.*), /$\\{a}/$1\n/a/b?c",
            "SetPath=/{id}/x\n/a",
            "RedirectTo=302, https://{id}.a.example{id}/b?c={id}#d, true\n/a%2F?e",
            "'TokenBucket=5/s, 9, ip|path'\n/a",
            "Retry=2, BAD_GATEWAY, GET, 1ms\n/a",
        ],
        filter,
    ),
    (
        &[
            "x-a: &a {b: [1, '${C:${d}}']}\nroutes[0].uri: no://op\nroutes[0].predicates: [Path=/]\nserver: {<<: *a}\n---\nspring.config.activate.on-profile: a & !(b | c)",
            "acknowledge: [Authorize]\nroutes: [{uri: 'no://op', predicates: [Path=/a/**], filters: [{name: Authorize, args: {rules: [{path: ['/a/{t}/É*/', /**/b], methods: GET, claims: {c: '{t}'}}, {path: /a/b, allow: nobody}]}}]}]",
        ],
        file,
    ),
    (
        &[
            "Title\n\n\"Long URL\";code;created;tags;clicks\nhttps://a.example/é;abc;01/02/2027 3:04 PM;\"a,b\";1,000\n",
            "https://a.example/\r\n",
            "短链接,链接,expires,paid,shortUrl,error\na.co/x%2F/é.,https://a.example/,46418.5,\"1\n2\",s.co/s/a,\n\"open,http://b/,,,,\n",
        ],
        import,
    ),
    (&["429, 5xx", "655XX", "203.0.113.0/24"], tail_filter),
];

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

fn tail_filter(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    ClientFilter::parse(&text);
    for range in parse_statuses(&text).unwrap_or_default() {
        assert!(*range.start() >= 100 && *range.end() < 1000, "{text}");
    }
}

fn rate_and_key(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    assert!(
        Rate::parse(&text).is_ok_and(|rate| rate.interval() > 0.0 && rate.interval().is_finite())
            || Rate::parse(&text).is_err(),
        "{text}"
    );
    for spec in text.parse::<KeySpec>().iter() {
        spec.meanings(&text);
    }
}

/// The input is a request to a model, and then its response, whole and as a stream.
fn model_call(input: &[u8]) {
    use tidegate::{
        Around, BoxFuture, BuiltFilter, FilterFactory, Next, Outcome, Response, Role, Shortcut,
    };

    static ANSWER: Mutex<(&str, Vec<u8>)> = Mutex::new(("", Vec::new()));
    struct Model;
    impl Around for Model {
        fn call<'a>(&'a self, _: &'a mut Request, _: Next<'a>) -> BoxFuture<'a, Outcome> {
            let (kind, body) = ANSWER.lock().unwrap().clone();
            let kind = http::HeaderValue::from_static(kind);
            Box::pin(async { Ok(Response::with_body(http::StatusCode::OK, kind, body)) })
        }
    }
    const MODEL: FilterFactory = FilterFactory {
        name: "Model",
        summary: "",
        example: "Model",
        role: Role::Responds,
        shortcut: Shortcut::InOrder(&[]),
        build: |_, _| BuiltFilter::around(Model),
    };
    let quota = "{name: Quota, args: {limit: 9, period: day, dry-run: true, cost: llm-tokens}}";
    let file =
        format!("routes: [{{uri: 'no://op', predicates: [Path=/**], filters: [{quota}, Model]}}]");
    let mut gateway = tidegate::Builder::new().filter(MODEL).test(&file).unwrap();
    let streamed = br#"{"stream":true}"#;
    for (asked, kind) in [(input, "application/json"), (streamed, "text/event-stream")] {
        *ANSWER.lock().unwrap() = (kind, input.to_vec());
        let request = http::Request::post("/completions").body(asked.to_vec());
        let response = gateway.send(request.unwrap()).response;
        let can_be_edited =
            kind == "text/event-stream" && input.windows(5).any(|word| word == b"usage");
        assert!(can_be_edited || response.body() == input);
    }
}

pub fn request(start: &str, target: &[u8]) -> Option<Request> {
    let target = [
        start,
        str::from_utf8(target.strip_prefix(b"/").unwrap_or(target)).ok()?,
    ]
    .concat()
    .parse()
    .ok()?;
    let host = [(
        http::header::HOST,
        http::HeaderValue::from_static("a.b.example.com"),
    )]
    .into_iter()
    .collect();
    Some(Request::new(
        Arc::new(Peer::new(([10, 0, 0, 1], 1).into(), false)),
        http::Method::GET,
        target,
        host,
    ))
}

pub fn compile(file: impl Into<Vec<u8>>) -> Option<Table> {
    let runtime = Arc::new(Runtime::for_dry_run(Arc::default()));
    load(
        Report::new("/nowhere/fuzz"),
        Ok(file.into()),
        &[],
        &tidegate::internals::route::Catalog::built_in(),
        Some(runtime),
    )
    .ok()
    .map(|compiled| compiled.table)
}

/// The input is a call, and on a second line a request's target.
fn serve(route: &str, input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    let (call, target) = text.split_once('\n').unwrap_or((&text, ""));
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

static TOKIO: LazyLock<tokio::runtime::Runtime> = LazyLock::new(|| {
    tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .unwrap()
});

fn import(input: &[u8]) {
    static GATEWAY: LazyLock<(Compiled, tempfile::TempDir)> = LazyLock::new(|| {
        let folder =
            tempfile::tempdir_in(option_env!("CARGO_TARGET_TMPDIR").unwrap_or("/tmp")).unwrap();
        let file = format!(
            "routes: []\ndatabase: sqlite://{}/links.db",
            folder.path().display()
        );
        (
            load(
                Report::new("fuzz"),
                Ok(file.into()),
                &[],
                &tidegate::internals::route::Catalog::built_in(),
                None,
            )
            .unwrap(),
            folder,
        )
    });
    let Compiled { runtime, table, .. } = &GATEWAY.0;
    let options = serde_urlencoded::from_str("dry-run=true&format=csv").unwrap();
    let import = async {
        runtime
            .links
            .open()
            .await?
            .import(
                table.link_policy.clone(),
                options,
                std::io::Cursor::new(input.to_vec()),
            )
            .await
    };
    assert!(
        TOKIO
            .block_on(import)
            .err()
            .is_none_or(|error| ApiError::from(error).status == 400)
    );
}
