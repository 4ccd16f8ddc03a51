//! The pages that a visitor can see, in English and Chinese.

use http::{HeaderValue, StatusCode, header};

use crate::message::{Failure, Headers, Response, headers};

macro_rules! page {
    ($language:literal, $title:literal, $body:expr) => {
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

/// The target, and a button that leads there. A link's title is for its owners, so it is not shown.
macro_rules! onward {
    ($label:literal) => {
        concat!(
            "<p>{{url}}</p><p><a href=\"{{url}}\" rel=\"nofollow\" style=\"display:inline-block;padding:.6em 1.6em;",
            "border-radius:.4em;background:#0b63ce;color:#fff;font-weight:600;text-decoration:none\">",
            $label,
            "</a></p>"
        )
    };
}

pub struct Page {
    english: &'static str,
    chinese: &'static str,
}

const NOT_FOUND: Page = Page {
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
const GONE: Page = Page {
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
const TOO_MANY: Page = Page {
    english: page!(
        "en",
        "Too many visits at once",
        "<p>Wait a little, then open the link again.</p>"
    ),
    chinese: page!("zh", "访问过于频繁", "<p>请稍候片刻，再重新打开链接。</p>"),
};
const UNAVAILABLE: Page = Page {
    english: page!(
        "en",
        "This link cannot be opened right now",
        "<p>The problem is on our side. Try again in a moment.</p>"
    ),
    chinese: page!(
        "zh",
        "暂时无法打开链接",
        "<p>服务暂时出现问题，请稍后再试。</p>"
    ),
};
const REFUSED: Page = Page {
    english: page!(
        "en",
        "This link cannot be opened",
        "<p>The request was refused. Ask whoever gave you the link.</p>"
    ),
    chinese: page!(
        "zh",
        "无法打开链接",
        "<p>请求已被拒绝，请联系链接的提供者。</p>"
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
    english: page!("en", "This link leads to {{host}}", onward!("Continue")),
    chinese: page!("zh", "即将前往 {{host}}", onward!("继续访问")),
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

/// `None` unless the client is a browser.
pub fn of_failure(failure: Failure, request: &Headers) -> Option<Response> {
    let page = match failure {
        Failure::ClientGone => return None,
        Failure::UnknownLink | Failure::NoRoute | Failure::BadPath => NOT_FOUND,
        Failure::LinkGone => GONE,
        Failure::RateLimited(_) => TOO_MANY,
        _ if failure.status().is_server_error() => UNAVAILABLE,
        _ => REFUSED,
    };
    headers::items(request, &header::ACCEPT)
        .any(|kind| kind.starts_with(b"text/html"))
        .then(|| respond(failure.status(), page.for_visitor(request)))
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
