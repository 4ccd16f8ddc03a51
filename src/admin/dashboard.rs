//! The dashboard's files. They hold no data, so they need no token.

use axum::Router;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use http::{HeaderMap, StatusCode, header};
use xxhash_rust::xxh3::xxh3_64;

/// Images may be blobs because a QR code is fetched with the token. Only the view library may parse markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' blob:; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types lit-html";

macro_rules! embed {
    ($($name:literal,)*) => {
        &[$((concat!("/dashboard/", $name), include_str!(concat!("../../dashboard/", $name)))),*]
    };
}

const PAGE: (&str, &str) = ("/", include_str!("../../dashboard/index.html"));
const FILES: &[(&str, &str)] = embed![
    "app.js",
    "consumers/editor.js",
    "consumers/files.js",
    "consumers/keys.js",
    "core/api.js",
    "core/focus.js",
    "core/format.js",
    "core/history.js",
    "core/language.js",
    "core/poll.js",
    "core/redraw.js",
    "core/session.js",
    "core/task.js",
    "core/traffic.js",
    "libraries.js",
    "import/draft.js",
    "import/history.js",
    "import/mapping.js",
    "import/result.js",
    "links/bulk.js",
    "links/counts.js",
    "links/download.js",
    "links/editor.js",
    "links/fields.js",
    "links/link.js",
    "links/qr.js",
    "links/results.js",
    "links/utm.js",
    "links/variants.js",
    "live/requests.js",
    "live/watch.js",
    "logo.svg",
    "overview/health.js",
    "pages/campaign.js",
    "pages/consumer.js",
    "pages/consumers.js",
    "pages/import.js",
    "pages/link.js",
    "pages/links.js",
    "pages/live.js",
    "pages/overview.js",
    "pages/protection.js",
    "pages/routes.js",
    "pages/services.js",
    "pages/sign-in.js",
    "pages/wall.js",
    "parts/chart.js",
    "parts/controls.js",
    "parts/dialog.js",
    "parts/forms.js",
    "parts/icons.js",
    "parts/layout.js",
    "parts/list.js",
    "parts/plot.js",
    "parts/ranking.js",
    "parts/shell.js",
    "parts/states.js",
    "parts/table.js",
    "parts/toast.js",
    "protection/adaptive.js",
    "protection/bans.js",
    "protection/breakers.js",
    "protection/lookup.js",
    "protection/missing.js",
    "protection/refused.js",
    "protection/report.js",
    "routes/explain.js",
    "services/drain.js",
    "services/instances.js",
    "services/load.js",
    "services/shards.js",
    "styles/controls.css",
    "styles/data.css",
    "styles/import.css",
    "styles/layout.css",
    "styles/links.css",
    "styles/theme.css",
    "text/en.js",
    "text/en/common.js",
    "text/en/consumers.js",
    "text/en/import.js",
    "text/en/links.js",
    "text/en/protection.js",
    "text/en/services.js",
    "text/en/traffic.js",
    "text/zh.js",
    "text/zh/common.js",
    "text/zh/consumers.js",
    "text/zh/import.js",
    "text/zh/links.js",
    "text/zh/protection.js",
    "text/zh/services.js",
    "text/zh/traffic.js",
    "vendor/lit-html/directive-helpers.js",
    "vendor/lit-html/directive.js",
    "vendor/lit-html/directives/repeat.js",
    "vendor/lit-html/lit-html.js",
    "vendor/uplot/uPlot.iife.min.js",
    "vendor/uplot/uPlot.min.css",
];

pub fn routes() -> Router {
    let mut router = Router::new();
    for &(path, text) in FILES.iter().chain([&PAGE]) {
        let handler = async move |request: HeaderMap| serve(path, text, &request);
        router = router.route(path, get(handler));
    }
    router
}

fn serve(path: &str, text: &'static str, request: &HeaderMap) -> Response {
    let tag = format!("\"{:016x}\"", xxh3_64(text.as_bytes()));
    let headers = [
        (header::CONTENT_TYPE, media_type(path)),
        // The browser asks each time, so after an upgrade it never runs the old release's files.
        (header::CACHE_CONTROL, "no-cache"),
        (header::ETAG, &tag),
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::X_FRAME_OPTIONS, "DENY"),
        (header::REFERRER_POLICY, "no-referrer"),
    ];
    if request
        .get(header::IF_NONE_MATCH)
        .is_some_and(|known| known == &tag)
    {
        return (StatusCode::NOT_MODIFIED, headers).into_response();
    }
    (headers, text).into_response()
}

fn media_type(path: &str) -> &'static str {
    match path.rsplit('.').next() {
        Some("js") => "text/javascript; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/html; charset=utf-8",
    }
}
