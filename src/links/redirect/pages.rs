//! The pages that a visitor can see, in English and Chinese.

use http::{HeaderValue, StatusCode, header};

use crate::message::{Headers, Response, headers};

macro_rules! page {
    ($language:literal, $title:literal, $body:literal) => {
        concat!(
            "<!doctype html>\n<html lang=\"",
            $language,
            "\"><meta charset=\"utf-8\"><meta name=\"viewport\" content=\"width=device-width\">",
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

pub struct Page {
    english: &'static str,
    chinese: &'static str,
}

pub const NOT_FOUND: Page = Page {
    english: page!(
        "en",
        "Link not found",
        "<p>Check the address. Capital and small letters are not the same in it.</p>"
    ),
    chinese: page!(
        "zh",
        "链接不存在",
        "<p>请检查地址是否正确，注意区分大小写。</p>"
    ),
};
pub const GONE: Page = Page {
    english: page!(
        "en",
        "This link is no longer active",
        "<p>It has expired, been used up or been turned off.</p>"
    ),
    chinese: page!(
        "zh",
        "链接已失效",
        "<p>该链接已过期、访问次数已用完或已被停用。</p>"
    ),
};
pub const WITHHELD: Page = Page {
    english: page!(
        "en",
        "A link for a limited number of visits",
        "<p>Open it in a browser to see where it leads.</p>"
    ),
    chinese: page!(
        "zh",
        "此链接限制访问次数",
        "<p>请在浏览器中打开以查看目标地址。</p>"
    ),
};
pub const INTERSTITIAL: Page = Page {
    english: page!(
        "en",
        "This link leads to {{host}}",
        "<p>{{title}}</p><p><a href=\"{{url}}\" rel=\"nofollow\">{{url}}</a></p>"
    ),
    chinese: page!(
        "zh",
        "即将前往 {{host}}",
        "<p>{{title}}</p><p><a href=\"{{url}}\" rel=\"nofollow\">{{url}}</a></p>"
    ),
};

impl Page {
    /// Browsers list languages in the order of preference.
    pub fn for_visitor(&self, request: &Headers) -> &'static str {
        let of_language = |language: &[u8]| match &language.get(..2)?.to_ascii_lowercase()[..] {
            b"en" => Some(self.english),
            b"zh" => Some(self.chinese),
            _ => None,
        };
        headers::items(request, &header::ACCEPT_LANGUAGE)
            .find_map(of_language)
            .unwrap_or(self.english)
    }
}

pub fn respond(status: StatusCode, page: impl Into<crate::message::Body>) -> Response {
    Response::with_body(
        status,
        HeaderValue::from_static("text/html; charset=utf-8"),
        page,
    )
}

/// Fills each `{{name}}` once, so a value that holds another stays text.
pub fn fill(template: &str, values: &[(&str, &str)]) -> String {
    let mut pieces = template.split("{{");
    let mut page = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        if let Some((name, rest)) = piece.split_once("}}")
            && let Some((_, value)) = values.iter().find(|(known, _)| *known == name)
        {
            page.push_str(&html_escape::encode_quoted_attribute(value));
            page.push_str(rest);
        } else {
            page.push_str("{{");
            page.push_str(piece);
        }
    }
    page
}
