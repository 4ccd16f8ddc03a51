//! The pages that a visitor can see.

use http::{HeaderValue, StatusCode};

use crate::message::Response;

macro_rules! page {
    ($title:literal, $body:literal) => {
        concat!(
            "<!doctype html>\n<html lang=\"en\"><meta charset=\"utf-8\"><meta name=\"viewport\" content=\"width=device-width\">",
            "<meta name=\"robots\" content=\"noindex\"><meta name=\"color-scheme\" content=\"light dark\"><title>",
            $title,
            "</title>\n<body style=\"font:18px/1.5 system-ui,sans-serif;max-width:32em;margin:20vh auto;padding:0 1em;overflow-wrap:anywhere\"><h1>",
            $title,
            "</h1>\n",
            $body,
            "</body></html>\n"
        )
    };
}

pub const NOT_FOUND: &str =
    page!("Link not found", "<p>Check the address. Capital and small letters are not the same in it.</p>");
pub const GONE: &str =
    page!("This link is no longer active", "<p>It has expired, been used up or been turned off.</p>");
pub const WITHHELD: &str =
    page!("A link for a limited number of visits", "<p>Open it in a browser to see where it leads.</p>");
pub const INTERSTITIAL: &str =
    page!("This link leads to {{host}}", "<p>{{title}}</p><p><a href=\"{{url}}\" rel=\"nofollow\">{{url}}</a></p>");

pub fn respond(status: StatusCode, page: impl Into<crate::message::Body>) -> Response {
    Response::with_body(status, HeaderValue::from_static("text/html; charset=utf-8"), page)
}

/// Fills each `{{name}}` once, so a value that holds another stays text.
pub fn fill(template: &str, values: &[(&str, &str)]) -> String {
    let mut pieces = template.split("{{");
    let mut page = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        match piece
            .split_once("}}")
            .and_then(|(name, rest)| Some((values.iter().find(|(known, _)| *known == name)?.1, rest)))
        {
            Some((value, rest)) => page.extend([&*html_escape::encode_quoted_attribute(value), rest]),
            None => page.extend(["{{", piece]),
        }
    }
    page
}
