//! `RedirectTo` with variables, and `server.redirect-to-https`.

use crate::support::*;

#[test]
fn variables_are_escaped_for_their_place_in_the_url() {
    let routes = [
        ("/a/{*rest}", "https://example.com/new/{rest}"),
        ("/b/{*rest}", "https://example.com{rest}#top"),
        ("/c/{*rest}", "/{rest}"),
        ("/d/{id}", "https://{id}.example.com/?id={id}"),
        ("/e/{id}", "{id}"),
    ];
    let routes = routes.map(|(path, url)| {
        format!("- {{uri: 'no://op', predicates: ['Path={path}'], filters: ['RedirectTo=301, {url}, true']}}\n")
    });
    let gateway = Gateway::start(&format!("routes:\n{}", routes.concat()));
    for (target, location) in [
        ("/a/x/y%20z?q=1", "https://example.com/new/x/y%20z?q=1"),
        ("/a", "https://example.com/new/"),
        (
            "/b/@other.test/%0D%0A?q",
            "https://example.com/%40other.test/%0D%0A?q#top",
        ),
        ("/c//other.test", "/other.test"),
        ("/c/%2Fother.test", "/%2Fother.test"),
        (
            "/d/a&b=%2F",
            "https://a%26b%3D%2F.example.com/?id=a%26b%3D%2F",
        ),
        ("/e/https:other.test", "https%3Aother.test"),
    ] {
        assert_eq!(gateway.get(target).header("location"), location, "{target}");
    }
}

#[test]
fn the_plain_port_sends_clients_to_tls() {
    let pair = rcgen::generate_simple_self_signed(["gateway.test".to_owned()]).unwrap();
    let pem = pair.cert.pem() + &pair.signing_key.serialize_pem();
    let plain_port = free_port();
    let file = |settings: &str| {
        let routes = route("no://op", "'Respond=200, served'");
        format!(
            "{routes}server: {{ssl.certificate: {pem:?}, plain-port: {plain_port}, {settings}}}"
        )
    };
    let gateway = Gateway::start(&file("redirect-to-https: true"));
    let post = |headers: &[&str]| {
        let response = Connection::to(plain_port)
            .begin("POST /a%20b?c=d", headers, "")
            .read();
        format!("{} {}", response.status, response.header("location"))
    };
    let secure = format!("https://gateway.test:{}/a%20b?c=d", gateway.port);
    assert_eq!(post(&["Host: gateway.test:80"]), format!("308 {secure}"));
    assert_eq!(post(&["X-Forwarded-Proto: https"]), format!("308 {secure}"));
    let over_tls = format!("-sk --noproxy * https://127.0.0.1:{}/", gateway.port);
    assert_eq!(tool(gateway.directory.path(), "curl", &over_tls), "served");
    let explain = |url| run(gateway.directory.path(), &["explain", url]).text;
    assert!(explain("http://gateway.test/").contains("308"));
    assert!(explain("/").contains("200"));

    gateway.reload(&file("redirect-to-https: 443, trusted-proxies: 127.0.0.1"));
    assert_eq!(post(&["Host: [::1]:8080"]), "308 https://[::1]/a%20b?c=d");
    assert_eq!(post(&["X-Forwarded-Proto: https"]), "200 ");
}
