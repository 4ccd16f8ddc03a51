//! Keeps the file's secrets out of an explanation.

use super::Call;
use crate::config::Redactor;
use crate::message::Headers;
use crate::upstream::RecordedCall;

/// What the user gave comes back unchanged, or a guess at a secret would be confirmed by
/// its mask.
pub struct Mask<'a> {
    pub redactor: &'a Redactor,
    pub given_url: &'a str,
    pub given_headers: Headers,
}

impl Mask<'_> {
    pub fn text(&self, text: &str) -> String {
        self.redactor.redact_escaped(text)
    }

    pub fn call(&self, call: &RecordedCall) -> Call {
        Call {
            method: call.method.to_string(),
            url: self.url(&call.url),
            headers: self.headers(&call.headers),
        }
    }

    fn url(&self, url: &str) -> String {
        let Some((before_query, query)) = url.split_once('?') else {
            return self.text(url);
        };
        let parameters: Vec<_> = query.split('&').map(|pair| self.parameter(pair)).collect();
        format!("{}?{}", self.text(before_query), parameters.join("&"))
    }

    fn parameter(&self, pair: &str) -> String {
        match pair.split_once('=') {
            Some(_) if self.given_url.contains(pair) => pair.to_owned(),
            Some((name, value)) => format!("{name}={}", self.redactor.redact_value(name, value)),
            None => self.text(pair),
        }
    }

    pub fn headers(&self, headers: &Headers) -> Vec<String> {
        let mut lines = Vec::new();
        for (name, value) in headers.iter() {
            let is_given = self.given_headers.get_all(name).any(|given| given == value);
            let name = name.to_lowercase();
            let mut text = String::from_utf8_lossy(value.as_bytes()).into_owned();
            if !is_given {
                text = self.redactor.redact_value(&name, &text);
            }
            lines.push(format!("{name}: {text}"));
        }
        lines
    }
}
