//! What a visitor sees when there is no plain redirect.

use serde_json::json;

use super::start;
use crate::support::*;

const PHONE: &str = "Accept: text/html,application/xhtml+xml,*/*;q=0.8";

#[test]
fn a_browser_gets_a_page_wherever_it_strays_and_other_clients_get_json() {
    let gateway = Gateway::start(
        "shortlinks: {base-url: 'https://s.example.com/s'}\nroutes:
- {id: api, uri: 'no://op', predicates: [Path=/s/api/**], filters: [TokenBucket=1/day]}
- {id: links, uri: 'shortlink://redirect', predicates: ['Path=/s/{code}'], filters: [TokenBucket=1/day]}",
    );
    gateway.get("/s/first");
    gateway.get("/s/api/first");
    for (path, status, heading) in [
        ("/s", 404, "Link not found"),
        ("/s/", 404, "Link not found"),
        ("/s/code/more", 404, "Link not found"),
        ("/s/a%00", 400, "Link not found"),
        ("/s/code", 429, "Too many visits"),
    ] {
        let page = gateway.get_with(path, &[PHONE]);
        assert!(
            page.status == status && page.text().contains(&format!("<h1>{heading}")),
            "{path}: {}",
            page.text()
        );
        assert_eq!(page.header("cache-control"), "no-cache, no-store");
        assert_eq!(gateway.get(path).json()["status"], status);
    }
    let limited = gateway.get_with("/s/code", &[PHONE, "Accept-Language: zh-CN"]);
    assert!(limited.text().contains("访问过于频繁") && !limited.header("retry-after").is_empty());
    for (path, status) in [("/elsewhere", 404), ("/s/api/x", 429)] {
        assert_eq!(gateway.get_with(path, &[PHONE]).json()["status"], status);
    }
}

#[test]
fn the_jump_page_has_a_button_and_keeps_the_title_to_itself() {
    let gateway = start("");
    let code = gateway.link(
        json!({"longUrl": "https://example.com/a", "interstitial": true, "title": "Lapsed, cheap"}),
    );
    for (language, button) in [("en", "Continue"), ("zh", "继续访问")] {
        let headers = [PHONE, &format!("Accept-Language: {language}")];
        let page = gateway.get_with(&format!("/s/{code}"), &headers).text();
        assert!(
            page.contains("<a href=\"https://example.com/a\"")
                && page.contains(&format!(">{button}</a>"))
        );
        assert!(!page.contains("Lapsed"), "{page}");
    }
}

#[test]
fn only_307_and_308_pass_other_methods_on() {
    let gateway = start("");
    for (status, answered, allowed) in [(307, 307, ""), (308, 308, ""), (302, 405, "GET, HEAD")] {
        let code =
            gateway.link(json!({"longUrl": "https://example.com/", "redirectStatus": status}));
        for method in ["PUT", "POST", "DELETE"] {
            let answer = gateway
                .connect()
                .begin(&format!("{method} /s/{code}"), &[], "body")
                .read();
            assert_eq!(
                (answer.status, &*answer.header("allow")),
                (answered, allowed)
            );
        }
    }
}

#[test]
fn sogous_browser_is_a_person_and_its_crawler_is_not() {
    let gateway = start("");
    let code = gateway.link(json!({"longUrl": "https://example.com/"}));
    for agent in [
        "Mozilla/5.0 (Linux; Android 13) AppleWebKit/537.36 Chrome/92.0 Mobile Safari/537.36 AWP/2.0 SogouMSE,SogouMobileBrowser/6.4.5",
        "Mozilla/5.0 (iPhone; CPU iPhone OS 17_5 like Mac OS X) Mobile/15E148 SogouMobileBrowser/5.30",
        "Sogou web spider/4.0",
    ] {
        gateway.get_with(&format!("/s/{code}"), &[&format!("User-Agent: {agent}")]);
    }
    let total = &gateway.admin(&format!("GET /api/stats/{code}"), "").json()["total"];
    assert_eq!([&total["devices"]["mobile"], &total["bots"]], [2, 1]);
}
