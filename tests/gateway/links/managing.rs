//! Editing, deleting and searching links, their QR codes, and the commands.

use serde_json::{Value, json};

use super::{file, start};
use crate::support::*;

fn with_poster() -> Gateway {
    let gateway = start("");
    gateway.link(json!({"longUrl": "https://example.com/", "customCode": "poster"}));
    gateway
}

fn edits_expiry_blocking_and_deletion_apply_at_once_to_a_cached_link() {
    let gateway = start("");
    assert_eq!(gateway.visit("sale").status, 404);
    gateway.link(json!({"longUrl": "https://example.com/old", "customCode": "sale"}));
    let after = |edit: Value| {
        assert_eq!(
            gateway
                .admin("PATCH /api/links/sale", edit.to_string())
                .status,
            200
        );
        let answer = gateway.visit("sale");
        format!("{} {}", answer.status, answer.header("location"))
    };
    assert_eq!(gateway.visit("sale").status, 302);
    assert_eq!(
        after(json!({"longUrl": "https://shop.example.net/new"})),
        "302 https://shop.example.net/new"
    );
    assert_eq!(
        [
            after(json!({"enabled": false})),
            after(json!({"enabled": true, "expireTime": "2020-01-01"}))
        ],
        ["410 "; 2]
    );
    let soon = jiff::Timestamp::now() + std::time::Duration::from_millis(700);
    after(json!({"expireTime": soon.as_millisecond()}));
    until("it expires", || gateway.visit("sale").status == 410);
    assert!(jiff::Timestamp::now().as_millisecond() >= soon.as_millisecond());
    assert_eq!(
        after(json!({"expireTime": null})),
        "302 https://shop.example.net/new"
    );

    gateway.reload(&file("blocked-domains: example.net"));
    assert_eq!(gateway.visit("sale").failure(), "410 link_gone");
    gateway.reload(&file("not-found-url: 'https://example.com/sorry'"));
    assert_eq!(gateway.admin("DELETE /api/links/sale", "").status, 204);
    assert_eq!(
        gateway.visit("sale").header("location"),
        "https://example.com/sorry"
    );

    let again = json!({"longUrl": "https://example.com/again", "customCode": "sale"});
    assert_eq!(
        (
            gateway.shorten_in_public(again.clone()).status,
            gateway.shorten(again).status
        ),
        (409, 200)
    );
    assert_eq!(
        gateway.admin("GET /api/stats/sale", "").json()["total"]["pv"],
        0
    );
}

fn links_are_searched_and_paged_by_cursor() {
    let gateway = start("");
    let link = |n: usize| json!({"longUrl": format!("https://example.com/item/{n}"), "customCode": format!("c{}-{n}", n % 2), "title": (["Red shoes", "Blue \"shoe\""][n % 2]), "tags": [format!("t{}", n % 3)]});
    gateway.admin(
        "POST /api/shorten/batch",
        json!((0..12).map(link).collect::<Vec<_>>()).to_string(),
    );
    gateway.admin("DELETE /api/links/c0-6", "");
    gateway.admin(
        "PATCH /api/links/c1-9",
        r#"{"tags":["t1"],"title":"Green"}"#,
    );
    for (query, expected) in [
        ("tag=t0", "c1-3 c0-0"),
        ("code=c1-1", "c1-1 c1-11"),
        ("code=c0", "c0-0 c0-10 c0-2 c0-4 c0-8"),
        ("url=https://example.com/item/1", "c1-1"),
        ("q=SHOE", "c1-11 c1-7 c1-5 c1-3 c1-1"),
        ("q=item+10", "c0-10"),
        ("q=red&tag=t1", "c0-10 c0-4"),
        ("q=green&code=c1", "c1-9"),
        ("q=sho", ""),
        ("q=%22+OR+*", ""),
        ("q=%22", ""),
        ("code=%25", ""),
        (
            "",
            "c1-11 c0-10 c1-9 c0-8 c1-7 c1-5 c0-4 c1-3 c0-2 c1-1 c0-0",
        ),
    ] {
        let mut found = Vec::new();
        let mut cursor = Some(String::new());
        while let Some(after) = cursor {
            let query = format!("{query}&limit=2{after}");
            found.extend(gateway.codes(&query));
            cursor = gateway.admin(&format!("GET /api/links?{query}"), "").json()["nextCursor"]
                .as_str()
                .map(|next| format!("&cursor={next}"));
        }
        assert_eq!(found.join(" "), expected, "{query}");
    }
}

#[test]
fn a_qr_code_is_read_by_a_real_decoder() {
    let gateway = with_poster();
    let decode = |side: usize, is_dark: &dyn Fn(usize, usize) -> bool| {
        rqrr::PreparedImage::prepare_from_bitmap(side, side, is_dark).detect_grids()[0]
            .decode()
            .unwrap()
            .1
    };
    assert_eq!(
        gateway.command(&["links", "qr", "poster", "code.png"]).code,
        0
    );
    let mut reader = png::Decoder::new(std::io::Cursor::new(
        std::fs::read(gateway.path("code.png")).unwrap(),
    ))
    .read_info()
    .unwrap();
    let mut shades = vec![0; reader.output_buffer_size().unwrap()];
    let side = reader.next_frame(&mut shades).unwrap().width as usize;
    assert_eq!(
        decode(side, &|x, y| shades[y * side + x] < 128),
        "https://s.example.com/s/poster"
    );

    // Each dark module is a square of the path that starts with `Mx,y`.
    let svg = gateway.admin("GET /api/links/poster/qr", "").text();
    let corner = |square: &str| {
        square
            .split_once('h')?
            .0
            .split_once(',')
            .and_then(|(x, y)| x.parse::<usize>().ok().zip(y.parse::<usize>().ok()))
    };
    let dark: std::collections::HashSet<_> = svg.split('M').filter_map(corner).collect();
    assert_eq!(
        decode(200, &|x, y| dark.contains(&(x / 4, y / 4))),
        "https://s.example.com/s/poster"
    );
}

#[test]
fn a_qr_code_is_refused_for_a_local_address() {
    let gateway = with_poster();
    gateway.reload(&file("").replace("base-url: 'https://s.example.com/s',", ""));
    gateway.await_log("short URLs will start with this machine's own address");
    let refused = gateway.admin("GET /api/links/poster/qr", "");
    assert!(
        refused.status == 409
            && refused.text().contains("shortlinks.base-url")
            && refused
                .text()
                .contains(&format!(":{}/s/poster", gateway.port))
    );
}

#[test]
fn short_urls_start_with_the_host_of_the_redirect_route() {
    let gateway = with_poster();
    gateway.reload("routes: [{uri: 'shortlink://redirect', predicates: [Host=go.example.org, 'Path=/{code}']}]");
    assert_eq!(
        gateway.admin("GET /api/links/poster", "").json()["shortUrl"],
        "https://go.example.org/poster"
    );
}

fn the_commands_manage_links() {
    let gateway = start("");
    let links = |arguments: &str| {
        gateway.command(&format!("links {arguments}").split(' ').collect::<Vec<_>>())
    };
    assert_eq!(
        links("add https://example.com/a --code export --tag sms,spring --max-visits 5").text,
        "https://s.example.com/s/export\n"
    );
    assert_eq!(
        (
            links("add https://example.com/a --code export").code,
            links("add nonsense").code
        ),
        (1, 2)
    );
    gateway.get_with(
        "/s/export",
        &[BROWSER, "Referer: https://www.news.example/story"],
    );
    assert!(
        links("stats export --days 2")
            .text
            .ends_with("devices: desktop 1\nreferrers: news.example 1\n")
    );
    assert!(
        links("stats --tag sms")
            .text
            .contains("\n1      1        1   1")
    );
    assert_eq!(
        links("edit export --url https://example.com/b --disable").code,
        0
    );
    assert!(links("list --tag spring").text.ends_with(
        "https://s.example.com/s/export  disabled  1       sms, spring  https://example.com/b\n"
    ));
    assert_eq!(
        (links("rm export").text, links("rm export").text),
        ("deleted\n".into(), "error: there is no such link\n".into())
    );
}

on_every_database![
    edits_expiry_blocking_and_deletion_apply_at_once_to_a_cached_link,
    links_are_searched_and_paged_by_cursor,
    the_commands_manage_links,
];
