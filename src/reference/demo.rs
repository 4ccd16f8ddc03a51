//! Runs a sample request through a filter, and writes down what it looked like before and after.

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use http::{HeaderMap, HeaderName};
use serde::Deserialize;

use super::{FILTER_PLACE, file_with};
use crate::route::Catalog;
use crate::testing::TestGateway;
use crate::upstream::DryRun;

const LABEL_WIDTH: usize = 16;

/// A request that a filter does something to. A filter with no sample gets a plain GET.
#[derive(Deserialize, Default)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Sample {
    /// In place of the filter's example, where that would take many requests to show anything.
    filter: Option<String>,
    /// Settings that the filter needs beside the route.
    settings: String,
    request: Message,
    /// What the upstream responds with.
    response: Message,
    /// How often the request was sent before the time that is shown.
    sent_before: usize,
    /// Headers that are shown wherever they turn up, besides those of the sample itself.
    shows: Vec<String>,
    /// The same, for values that differ from run to run.
    varies: Vec<String>,
}

#[derive(Deserialize, Default)]
#[serde(default, deny_unknown_fields)]
struct Message {
    /// `GET /7`, or `200`.
    line: Option<String>,
    headers: Vec<String>,
    body: String,
}

impl Message {
    fn header_lines(&self) -> impl Iterator<Item = (&str, &str)> {
        self.headers.iter().filter_map(|line| line.split_once(": "))
    }

    fn to_request(&self) -> http::Result<http::Request<Bytes>> {
        let line = self.line.as_deref().and_then(|line| line.split_once(' '));
        let (method, uri) = line.unwrap_or(("GET", "/7"));
        let mut request = http::Request::builder().method(method).uri(uri);
        for (name, value) in self.header_lines() {
            request = request.header(name, value);
        }
        request.body(self.body.clone().into())
    }

    fn to_response(&self) -> http::Result<http::Response<Bytes>> {
        let mut response = http::Response::builder().status(self.line.as_deref().unwrap_or("200"));
        for (name, value) in self.header_lines() {
            response = response.header(name, value);
        }
        response.body(self.body.clone().into())
    }
}

/// By the name of the filter.
pub fn samples() -> anyhow::Result<HashMap<String, Sample>> {
    Ok(serde_yaml::from_str(include_str!("samples.yaml"))?)
}

impl Sample {
    pub fn run(&self, example: &str, catalog: &Catalog) -> anyhow::Result<String> {
        let filter = self.filter.as_deref().unwrap_or(example);
        let file = format!("{}\n{}", self.settings, file_with(FILTER_PLACE, filter));
        let request = self.request.to_request()?;
        let response = self.response.to_response()?;
        let dry_run = Arc::new(DryRun::responding(response.clone()));
        let mut gateway = TestGateway::on_dry_run(&file, catalog.clone(), dry_run)?;
        for _ in 0..self.sent_before {
            gateway.send(request.clone());
        }
        let exchange = gateway.send(request.clone());

        let mut text = format!("{filter}\n\n");
        let label = if self.sent_before == 0 {
            "client sends"
        } else {
            "client repeats"
        };
        text += &self.show_request(label, &request);
        for sent in &exchange.upstream_requests {
            text += &self.show_request("upstream gets", sent);
            text += &self.show(
                "upstream sends",
                response.status().to_string(),
                response.headers(),
                response.body(),
            );
        }
        let (got, body) = exchange.response.into_parts();
        let line = got.status.to_string();
        text += &match exchange.failure {
            // The body of an error has the time in it.
            Some(failure) => self.show(
                "client gets",
                format!("{line} ({})", failure.reason()),
                &got.headers,
                b"",
            ),
            None => self.show("client gets", line, &got.headers, &body),
        };
        Ok(text)
    }

    fn show_request(&self, label: &str, request: &http::Request<Bytes>) -> String {
        let line = format!("{} {}", request.method(), request.uri());
        self.show(label, line, request.headers(), request.body())
    }

    fn show(&self, label: &str, first_line: String, headers: &HeaderMap, body: &[u8]) -> String {
        let mut lines = vec![first_line];
        for name in self.header_names() {
            let Ok(known) = HeaderName::try_from(name) else {
                continue;
            };
            for value in headers.get_all(known) {
                let value = String::from_utf8_lossy(value.as_bytes());
                let varies = self.varies.iter().any(|other| other == name);
                lines.push(format!("{name}: {}", if varies { "…" } else { &value }));
            }
        }
        if !body.is_empty() {
            lines.push(String::from_utf8_lossy(body).into_owned());
        }
        let indent = format!("\n{:LABEL_WIDTH$}", "");
        format!("{label:LABEL_WIDTH$}{}\n", lines.join(&indent))
    }

    fn header_names(&self) -> indexmap::IndexSet<&str> {
        let own = self
            .request
            .header_lines()
            .chain(self.response.header_lines());
        let listed = self.shows.iter().chain(&self.varies).map(String::as_str);
        own.map(|(name, _)| name).chain(listed).collect()
    }
}
