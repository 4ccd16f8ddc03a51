//! What the library promises to the author of a filter. No test here opens a socket.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use tidegate::http::{self, HeaderValue, StatusCode};
use tidegate::{
    Around, BoxFuture, Builder, BuiltFilter, BuiltPredicate, Failure, FileSections, FilterFactory,
    LoadState, Next, Outcome, PredicateFactory, Principal, Request, Response, Role, Router,
    Shortcut, Target, TargetFactory, TestExchange,
};

use super::tenant::TENANT;
use crate::support::route;

/// Believes `X-User`.
const SIGN_IN: FilterFactory = FilterFactory {
    name: "SignIn",
    summary: "",
    example: "SignIn",
    role: Role::Authenticates,
    shortcut: Shortcut::InOrder(&[]),
    build: |_, _| BuiltFilter::around(SignIn),
};

struct SignIn;

impl Around for SignIn {
    fn call<'a>(&'a self, request: &'a mut Request, next: Next<'a>) -> BoxFuture<'a, Outcome> {
        Box::pin(async move {
            request
                .ctx
                .set_response_header(http::header::VARY, HeaderValue::from_static("X-User"));
            let user = request.headers.get("X-User").and_then(|user| user.to_str());
            let principal = Principal::named(user.ok_or(Failure::Unauthenticated)?);
            request.ctx.set_principal(principal);
            next.run(request).await
        })
    }
}

/// Responds with the greeting from the file, and the body of the request.
const GREET: TargetFactory = TargetFactory {
    schemes: &["greet"],
    summary: "",
    examples: &["greet://"],
    build: |_, context| Some(Box::new(Greeting::clone(&context.build.load_state()))),
};

#[derive(Clone)]
struct Greeting(String);

impl LoadState for Greeting {
    fn read(file: &FileSections) -> Self {
        Self(file.root.section("greeter").or("word", "Hello".to_owned()))
    }
}

impl Target for Greeting {
    fn call<'a>(&'a self, request: &'a mut Request, _: &'a dyn Router) -> BoxFuture<'a, Outcome> {
        Box::pin(async move {
            let name = request.body.collect(100).await?;
            let body = [self.0.as_bytes(), b" ", &name].concat();
            Ok(Response::with_body(
                StatusCode::OK,
                HeaderValue::from_static("text/plain"),
                body,
            ))
        })
    }
}

#[track_caller]
fn assert_rejected(builder: Builder, yaml: &str, reason: &str) {
    let error = builder.test(yaml).unwrap_err().to_string();
    assert!(error.contains(reason), "{error}");
}

#[test]
fn a_limiter_counts_by_the_principal_that_a_filter_sets() {
    let yaml = route("no://op", "SignIn, 'Quota=1, month, principal'");
    let mut gateway = Builder::new().filter(SIGN_IN).test(&yaml).unwrap();
    let statuses =
        ["ann", "bob", "ann"].map(|user| gateway.get("/", &[("X-User", user)]).response.status());
    assert_eq!(statuses, [200, 200, 429]);
}

#[test]
fn a_target_is_told_whether_its_callers_are_authenticated() {
    let builder = || Builder::new().filter(SIGN_IN).filter(TENANT);
    let load = |filter| {
        builder()
            .target(NEEDS_LOGIN)
            .test(&route("private://", filter))
    };
    assert!(load("SignIn").is_ok());
    assert!(load("Tenant=acme").is_err());
}

/// A target that refuses an open route, as `shortlink://api` does.
const NEEDS_LOGIN: TargetFactory = TargetFactory {
    schemes: &["private"],
    build: |args, context| (GREET.build)(args, context).filter(|_| context.is_authenticated),
    ..GREET
};

#[test]
fn a_response_header_that_a_filter_sets_is_on_its_refusal_too() {
    let mut gateway = Builder::new()
        .filter(SIGN_IN)
        .test(&route("no://op", "SignIn"))
        .unwrap();
    let response = gateway.get("/", &[]).response;
    assert_eq!(response.status(), 401);
    assert_eq!(response.headers()["vary"], "X-User");
}

#[test]
fn a_filter_under_test_is_told_to_call_nothing() {
    let factory = FilterFactory {
        build: |_, context| BuiltFilter::around(SignIn).filter(|_| context.is_dry_run()),
        ..SIGN_IN
    };
    assert!(
        Builder::new()
            .filter(factory)
            .test(&route("no://op", "SignIn"))
            .is_ok()
    );
}

#[test]
fn a_response_that_passed_a_guard_is_private() {
    let mut gateway = Builder::new()
        .filter(TENANT)
        .test(&route("no://op", "Tenant=acme"))
        .unwrap();
    let exchange = gateway.get("http://acme.example.com/", &[]);
    assert_eq!(exchange.response.headers()["cache-control"], "private");
}

#[test]
fn an_escaped_slash_cannot_get_around_a_guard() {
    let yaml = "routes:
      - {uri: 'no://op', predicates: [Path=/a/b/**], filters: [Tenant=acme]}
      - {uri: 'no://op', predicates: [Path=/**]}";
    let mut gateway = Builder::new().filter(TENANT).test(yaml).unwrap();
    assert_eq!(gateway.get("/a%2Fb/c", &[]).failure, Some(Failure::BadPath));
}

#[test]
fn a_guard_behind_an_open_route_is_an_error() {
    let yaml = "routes:
      - {uri: 'no://op', predicates: [Path=/**]}
      - {uri: 'no://op', predicates: [Path=/a/**], filters: [Tenant=acme]}";
    assert_rejected(
        Builder::new().filter(TENANT),
        yaml,
        "no request can reach it",
    );
}

#[test]
fn a_reserved_header_is_removed_on_every_route() {
    let yaml = "routes:
      - {uri: 'no://op', predicates: [Path=/a/**], filters: [Tenant=acme]}
      - {uri: 'http://open', predicates: [Path=/**]}";
    let mut gateway = Builder::new().filter(TENANT).test(yaml).unwrap();
    let exchange = gateway.get("/b", &[("X-Tenant", "acme")]);
    assert!(
        !exchange.upstream_requests[0]
            .headers()
            .contains_key("x-tenant")
    );
}

#[test]
fn a_guard_that_gives_up_in_silence_fails_the_load() {
    let builder = Builder::new().filter(FilterFactory {
        build: |_, _| None,
        ..SIGN_IN
    });
    assert_rejected(
        builder,
        &route("no://op", "SignIn"),
        "`SignIn` could not be built",
    );
}

#[test]
fn a_predicate_that_gives_up_in_silence_fails_the_load() {
    let builder = Builder::new().predicate(PredicateFactory {
        build: |_, _| None::<BuiltPredicate>,
        ..super::region::REGION
    });
    assert_rejected(
        builder,
        "routes: [{uri: 'no://op', predicates: [Region]}]",
        "`Region` could not be built",
    );
}

#[test]
fn a_target_is_built_with_the_state_of_the_load() {
    let yaml = route("greet://", "") + "greeter: {word: Ciao}";
    let mut gateway = Builder::new().target(GREET).test(&yaml).unwrap();
    let exchange = gateway.send(http::Request::post("/").body("Ann").unwrap());
    assert_eq!(exchange.response.body(), "Ciao Ann");
}

#[test]
fn registered_settings_are_checked_though_no_route_needs_them() {
    assert_rejected(
        Builder::new().settings::<Greeting>(),
        "routes: []\ngreeter: {wort: Ciao}",
        "did you mean `word`?",
    );
}

#[test]
fn requests_come_from_the_address_that_the_test_sets() {
    let mut gateway = Builder::new()
        .test(&route("no://op", "IpFilter=10.0.0.0/8"))
        .unwrap();
    assert_eq!(gateway.get("/", &[]).failure, Some(Failure::IpDenied));
    gateway.set_client_ip([10, 0, 0, 7].into());
    assert_eq!(gateway.get("/", &[]).failure, None);
}

#[test]
#[should_panic(expected = "there is already a filter named `jwt`")]
fn a_built_in_name_cannot_be_taken() {
    let _ = Builder::new().filter(FilterFactory {
        name: "jwt",
        ..SIGN_IN
    });
}

/// Refuses a body of more than `max` lines, and reports how many requests its route has seen.
const LINES: FilterFactory = FilterFactory {
    name: "Lines",
    summary: "",
    example: "Lines=2",
    role: Role::Ordinary,
    shortcut: Shortcut::InOrder(&["max"]),
    build: |args, context| {
        BuiltFilter::around(Lines {
            max: args.required("max")?,
            seen: context.retained_state(),
        })
    },
};

struct Lines {
    max: usize,
    seen: Arc<AtomicU64>,
}

impl Around for Lines {
    fn call<'a>(&'a self, request: &'a mut Request, next: Next<'a>) -> BoxFuture<'a, Outcome> {
        Box::pin(async move {
            let seen = self.seen.fetch_add(1, Ordering::Relaxed) + 1;
            request.headers.insert_text("X-Seen", &seen.to_string());
            let body = request.body.read(1000).await?;
            if body.split(|&byte| byte == b'\n').count() > self.max {
                return Err(Failure::RateLimited(StatusCode::TOO_MANY_REQUESTS));
            }
            next.run(request).await
        })
    }
}

fn post_lines(filters: &str, bodies: &[&'static str]) -> Vec<TestExchange> {
    let yaml = route("http://orders", filters);
    let mut gateway = Builder::new().filter(LINES).test(&yaml).unwrap();
    let post = |body: &&'static str| gateway.send(http::Request::post("/").body(*body).unwrap());
    bodies.iter().map(post).collect()
}

#[test]
fn a_body_that_a_filter_has_read_still_reaches_the_upstream() {
    let exchanges = post_lines("Lines=2", &["a\nb"]);
    assert_eq!(exchanges[0].upstream_requests[0].body(), "a\nb");
}

#[test]
fn a_filter_that_refuses_as_a_limiter_gives_earlier_tokens_back() {
    let exchanges = post_lines("'TokenBucket=1/min, 1', Lines=1", &["a\nb", "a", "a"]);
    let statuses: Vec<_> = exchanges
        .iter()
        .map(|exchange| exchange.response.status().as_u16())
        .collect();
    assert_eq!(statuses, [429, 200, 429]);
}

#[test]
fn the_filters_of_a_route_get_the_same_retained_state() {
    let exchanges = post_lines("Lines=1, Lines=2", &["a"]);
    assert_eq!(exchanges[0].upstream_requests[0].headers()["x-seen"], "2");
}
