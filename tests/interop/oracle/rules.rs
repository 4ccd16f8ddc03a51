//! The rows of the table of differences that show in many exchanges.
//!
//! A rule takes away exactly what its row describes, with the values that the request calls for. So if Tidegate sent
//! a wrong `X-Forwarded-Port`, say, that line would stay, and be reported.

use std::borrow::Cow;

use percent_encoding::percent_decode_str;
use serde_json::Value;

use super::corpus::{Case, Request, Suite};
use super::message::{Message, Outcome};

/// One request, and what each gateway made of it.
pub struct Exchange<'a> {
    suite: &'a Suite,
    case: &'a Case,
    request: &'a Request,
    spring: Outcome,
    tidegate: Outcome,
}

impl<'a> Exchange<'a> {
    pub fn new(
        suite: &'a Suite,
        case: &'a Case,
        request: &'a Request,
        spring: &Outcome,
        tidegate: &Outcome,
    ) -> Self {
        Self {
            suite,
            case,
            request,
            spring: spring.clone(),
            tidegate: tidegate.clone(),
        }
    }

    pub fn diff(&self) -> Vec<String> {
        self.spring.diff(&self.tidegate)
    }

    /// Spring's call and Tidegate's, for each attempt that both made.
    fn call_pairs(&mut self) -> impl Iterator<Item = (&mut Message, &mut Message)> {
        self.spring.calls.iter_mut().zip(&mut self.tidegate.calls)
    }

    /// The filters of the case's routes that have one of these names, as JSON.
    fn filters(&self, names: &[&str]) -> Vec<String> {
        let routes = self.case.routes.iter();
        routes
            .filter_map(|route| route["filters"].as_array())
            .flatten()
            .map(Value::to_string)
            .filter(|filter| names.iter().any(|name| filter.contains(name)))
            .collect()
    }
}

pub type Rule = fn(&mut Exchange);

pub const RULES: &[(&str, Rule)] = &[
    ("request-id", request_id),
    ("client-headers", client_headers),
    ("forwarded-by-default", forwarded_by_default),
    ("forwarded-prefix", forwarded_prefix),
    ("error-body", error_body),
    ("preflight-without-route", preflight_without_route),
    ("vary-lines", vary_lines),
    ("query-spelling", query_spelling),
    ("variable-in-path", variable_in_path),
    ("variable-in-header", variable_in_header),
];

/// Returns the rows whose rules changed something.
pub fn apply(exchange: &mut Exchange) -> Vec<&'static str> {
    let mut rows = Vec::new();
    for (row, rule) in RULES {
        let spring = exchange.spring.clone();
        let tidegate = exchange.tidegate.clone();
        rule(exchange);
        if exchange.spring != spring || exchange.tidegate != tidegate {
            rows.push(*row);
        }
    }
    rows
}

/// The client gets an ID, and the backend the same one. A client's own ID reaches the backend in Spring too.
fn request_id(exchange: &mut Exchange) {
    const NAME: &str = "x-request-id";
    let Outcome { calls, response } = &mut exchange.tidegate;
    if let Some(own) = exchange.request.message.header(NAME) {
        response.remove(NAME, own);
    } else if let Some(id) = response.header(NAME).map(str::to_owned) {
        response.remove(NAME, &id);
        for call in calls {
            call.remove(NAME, &id);
        }
    }
}

fn client_headers(exchange: &mut Exchange) {
    let sent = &exchange.request.message;
    for call in &mut exchange.spring.calls {
        if sent.header("accept").is_none() {
            call.remove("accept", "*/*");
        }
        call.headers
            .retain(|(name, value)| name != "user-agent" || !value.starts_with("ReactorNetty/"));
    }
}

fn forwarded_by_default(exchange: &mut Exchange) {
    if exchange.suite.settings.contains("trusted-proxies") {
        return;
    }
    let host = exchange.request.host();
    let port = host
        .rsplit(':')
        .next()
        .filter(|port| port.parse::<u16>().is_ok());
    for call in &mut exchange.tidegate.calls {
        call.remove("x-forwarded-for", "127.0.0.1");
        call.remove("x-forwarded-host", host);
        call.remove("x-forwarded-port", port.unwrap_or("80"));
        call.remove("x-forwarded-proto", "http");
        if let Some(prefix) = stripped_prefix(&exchange.request.message, call) {
            call.remove("x-forwarded-prefix", prefix);
        }
    }
}

/// What the client's path has in front of the backend's.
fn stripped_prefix<'a>(sent: &'a Message, call: &Message) -> Option<&'a str> {
    let rest = call.path().trim_end_matches('/');
    let prefix = sent.path().trim_end_matches('/').strip_suffix(rest)?;
    Some(prefix).filter(|prefix| !prefix.is_empty())
}

/// Spring lists a decoded prefix for each path that a filter saw. Tidegate has only the one for the client's path.
fn forwarded_prefix(exchange: &mut Exchange) {
    const NAME: &str = "x-forwarded-prefix";
    let sent = &exchange.request.message;
    let has_later_paths = exchange
        .filters(&["StripPrefix", "PrefixPath", "RewritePath"])
        .len()
        > 1;
    for (spring, ours) in exchange.call_pairs() {
        let Some(listed) = spring.header(NAME).map(str::to_owned) else {
            continue;
        };
        let is_as_described = match stripped_prefix(sent, ours) {
            None => has_later_paths,
            Some(prefix) => {
                let later = listed.strip_prefix(&as_latin_1(&decode(prefix)));
                let is_first = later.is_some_and(|later| {
                    later.is_empty() || (has_later_paths && later.starts_with(",/"))
                });
                is_first && listed != prefix && ours.remove(NAME, prefix)
            }
        };
        if is_as_described {
            spring.remove(NAME, &listed);
        }
    }
}

/// How text reads as UTF-8 after Spring has written it in a header.
fn as_latin_1(text: &str) -> String {
    let bytes: Vec<_> = text
        .chars()
        .map(|character| u8::try_from(character).unwrap_or(b'?'))
        .collect();
    String::from_utf8_lossy(&bytes).into_owned()
}

/// Text from the client's path is in a header of both, and only its encoding differs.
fn variable_in_header(exchange: &mut Exchange) {
    if decode(exchange.request.message.path()).is_ascii() {
        return;
    }
    let Outcome { calls, response } = &mut exchange.tidegate;
    for message in calls.iter_mut().chain([response]) {
        for (_, value) in &mut message.headers {
            *value = as_latin_1(value);
        }
    }
}

/// Tidegate's error body is Spring's with a `reason`. It is also sent where Spring's filters send none.
fn error_body(exchange: &mut Exchange) {
    let spring = &mut exchange.spring.response;
    let ours = &mut exchange.tidegate.response;
    let is_head = exchange.request.message.method() == "HEAD";
    if is_head && exchange.tidegate.calls.is_empty() && spring.header("content-type").is_none() {
        ours.remove("content-type", "application/json");
    }
    let Ok(Value::Object(mut error)) = serde_json::from_str(&ours.body) else {
        return;
    };
    if error.remove("reason").is_none() {
        return;
    }
    let error = Value::Object(error);
    let is_true = error["status"].as_u64() == ours.start.parse().ok()
        && error["path"] == exchange.request.message.path();
    if spring.body.is_empty() && spring.start == ours.start && is_true {
        ours.body.clear();
        ours.remove("content-type", "application/json");
    } else if serde_json::from_str::<Value>(&spring.body).is_ok_and(|theirs| theirs == error) {
        ours.body.clone_from(&spring.body);
    }
}

/// Neither response has a CORS header, so a browser takes both as a refusal.
fn preflight_without_route(exchange: &mut Exchange) {
    let sent = &exchange.request.message;
    let is_preflight =
        sent.method() == "OPTIONS" && sent.header("access-control-request-method").is_some();
    let ours = &mut exchange.tidegate.response;
    let has_no_route = ours.start == "404" && ours.body.contains("no_route");
    if is_preflight && has_no_route && exchange.spring.response == Message::parse("200") {
        ours.start = "200".to_owned();
        ours.remove("content-type", "application/json");
        ours.body.clear();
    }
}

fn vary_lines(exchange: &mut Exchange) {
    const NAMES: [&str; 3] = [
        "Origin",
        "Access-Control-Request-Method",
        "Access-Control-Request-Headers",
    ];
    let spring = &mut exchange.spring.response;
    let ours = &mut exchange.tidegate.response;
    if spring.values("vary").starts_with(&NAMES) && ours.remove("vary", &NAMES.join(", ")) {
        for name in NAMES {
            spring.remove("vary", name);
        }
    }
}

/// Both queries give each name the same values in the same order, and Tidegate's has the client's spelling.
fn query_spelling(exchange: &mut Exchange) {
    let sent = exchange.request.message.query().unwrap_or_default();
    for (spring, ours) in exchange.call_pairs() {
        let our_query = ours.query().unwrap_or_default();
        let spring_query = spring.query().unwrap_or_default();
        let has_known_spelling = |pair| {
            let mut known = sent.split('&').chain(spring_query.split('&'));
            known.any(|other| other == pair)
        };
        if our_query.split('&').all(has_known_spelling)
            && parameters(our_query) == parameters(spring_query)
        {
            let path = spring.path().to_owned();
            spring.set_target(&path, ours.query());
        }
    }
}

fn parameters(query: &str) -> Vec<(Cow<'_, str>, Cow<'_, str>)> {
    let mut pairs: Vec<_> = form_urlencoded::parse(query.as_bytes()).collect();
    pairs.sort_by(|left, right| left.0.cmp(&right.0));
    pairs
}

/// Where a filter has put a variable in the path, the two paths differ only in what is escaped.
fn variable_in_path(exchange: &mut Exchange) {
    let templates = exchange.filters(&["SetPath=", "PrefixPath="]);
    if !templates.iter().any(|template| template.contains('{')) {
        return;
    }
    for (spring, ours) in exchange.call_pairs() {
        if decode(spring.path()) == decode(ours.path()) {
            let query = spring.query().map(str::to_owned);
            spring.set_target(ours.path(), query.as_deref());
        }
    }
}

fn decode(text: &str) -> Cow<'_, str> {
    percent_decode_str(text).decode_utf8_lossy()
}
