//! Compares what a script did with what its test expects.

use bytes::Bytes;
use serde_json::Value;

use super::file::{Expected, Fields, Forwarding};
use crate::message::{Headers, Outcome, Principal, Request};

/// What the stand-ins have seen.
#[derive(Default)]
pub struct Record {
    /// Of the calls to Redis and other services.
    pub mismatches: Vec<String>,
    pub log: Vec<String>,
    pub forwarded: Option<Forwarded>,
}

/// What the upstream got.
pub struct Forwarded {
    pub method: String,
    pub path: String,
    pub message: Message,
}

#[derive(Default)]
pub struct Message {
    pub headers: Headers,
    pub body: Bytes,
}

/// Only what the test states is compared.
pub struct Comparison {
    /// Whose values they are, such as "the upstream's".
    owner: &'static str,
    pub mismatches: Vec<String>,
}

impl Comparison {
    pub fn of(owner: &'static str) -> Self {
        Self {
            owner,
            mismatches: Vec::new(),
        }
    }

    fn differ(&mut self, what: &str, expected: Option<&str>, found: Option<&str>) {
        let show =
            |text: Option<&str>| text.map_or("absent".to_owned(), |text| format!("`{text}`"));
        let owner = self.owner;
        self.mismatches.push(format!(
            "{owner} {what} is {}, not {}",
            show(found),
            show(expected)
        ));
    }

    pub fn text(&mut self, what: &str, expected: Option<&str>, found: Option<&str>) {
        if expected.is_some() && expected != found {
            self.differ(what, expected, found);
        }
    }

    fn fields(&mut self, kind: &str, expected: &Fields, find: impl Fn(&str) -> Option<String>) {
        for (name, value) in expected {
            let wanted = (!value.is_null()).then(|| Principal::text_of(value));
            let found = find(name);
            if wanted.as_deref() != found.as_deref() {
                self.differ(
                    &format!("{kind} {name}"),
                    wanted.as_deref(),
                    found.as_deref(),
                );
            }
        }
    }

    pub fn message(
        &mut self,
        headers: &Fields,
        body: &Option<String>,
        json: &Option<Value>,
        found: &Message,
    ) {
        self.fields("header", headers, |name| {
            let lines = found.headers.iter().filter(|(own, _)| own.is_any(&[name]));
            let values: Vec<_> = lines
                .map(|(_, value)| String::from_utf8_lossy(value.as_bytes()))
                .collect();
            (!values.is_empty()).then(|| values.join(", "))
        });
        let text = String::from_utf8_lossy(&found.body);
        self.text("body", body.as_deref(), Some(&text));
        if let Some(json) = json
            && serde_json::from_slice::<Value>(&found.body).ok().as_ref() != Some(json)
        {
            self.differ("JSON", Some(&json.to_string()), Some(&text));
        }
    }
}

pub fn compare(
    expected: &Expected,
    request: &Request,
    outcome: Outcome,
    record: &Record,
) -> Vec<String> {
    let mut mismatches = record.mismatches.clone();
    mismatches.extend(compare_response(expected, outcome));
    mismatches.extend(compare_upstream(expected, record));
    mismatches.extend(compare_caller(expected, request));
    if let Some(text) = &expected.log
        && !record.log.iter().any(|line| line.contains(text))
    {
        mismatches.push(format!("the log does not say `{text}`"));
    }
    mismatches
}

fn compare_response(expected: &Expected, outcome: Outcome) -> Vec<String> {
    let reason = outcome.as_ref().err().map(|failure| failure.reason());
    let (status, message) = match outcome {
        Ok(response) => {
            let body = response.body.whole().unwrap_or_default();
            let headers = response.headers;
            (response.status, Message { headers, body })
        }
        Err(failure) => (failure.status(), Message::default()),
    };
    let mut comparison = Comparison::of("the response's");
    comparison.text(
        "status",
        Some(&expected.status.to_string()),
        Some(status.as_str()),
    );
    comparison.text("reason", expected.reason.as_deref(), reason);
    comparison.message(&expected.headers, &expected.body, &expected.json, &message);
    comparison.mismatches
}

fn compare_upstream(expected: &Expected, record: &Record) -> Vec<String> {
    match (&expected.upstream, &record.forwarded) {
        (None, _) | (Some(Forwarding::NotCalled), None) => Vec::new(),
        (Some(Forwarding::NotCalled), Some(_)) => vec!["the upstream was called".to_owned()],
        (Some(Forwarding::Called(_)), None) => vec!["the upstream was not called".to_owned()],
        (Some(Forwarding::Called(wanted)), Some(found)) => {
            let mut comparison = Comparison::of("the upstream's");
            comparison.text("method", wanted.method.as_deref(), Some(&found.method));
            comparison.text("path", wanted.path.as_deref(), Some(&found.path));
            comparison.message(&wanted.headers, &wanted.body, &wanted.json, &found.message);
            comparison.mismatches
        }
    }
}

fn compare_caller(expected: &Expected, request: &Request) -> Vec<String> {
    let principal = request.ctx.principal.as_deref();
    let mut comparison = Comparison::of("the request's");
    let name = principal.map(|caller| caller.name.as_str());
    comparison.text("principal", expected.principal.as_deref(), name);
    comparison.fields("claim", &expected.claims, |name| {
        Some(principal?.claim(name)?.into_owned())
    });
    comparison.fields("variable", &expected.variables, |name| {
        Some(request.ctx.variable(name)?.text().into_owned())
    });
    comparison.mismatches
}
