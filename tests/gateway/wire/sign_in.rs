//! Backends that sign in a connection, as NTLM and Negotiate do.

use crate::support::*;

/// It takes `NTLM hello` and then `NTLM NAME` on one connection, and answers with NAME on it from then on.
fn signing_in() -> Backend {
    Backend::new(|first, connection| {
        let mut request = Some(first.clone());
        let mut is_challenged = false;
        let mut user = None;
        while let Some(credentials) = request.map(|request| request.header("authorization")) {
            match credentials.split_once(' ') {
                Some((_, "hello")) => is_challenged = true,
                Some((_, name)) if is_challenged => user = Some(name.to_owned()),
                _ => {}
            }
            connection.answer(
                if user.is_some() { 200 } else { 401 },
                user.as_deref().unwrap_or_default(),
            );
            request = connection.try_read();
        }
    })
}

fn sign_in(client: &mut Connection, scheme: &str, headers: &[&str], name: &str) {
    for (token, status) in [("hello", 401), (name, 200)] {
        let credentials = format!("Authorization: {scheme} {token}");
        assert_eq!(
            client
                .begin("GET /", &[headers, &[&credentials]].concat(), "")
                .read()
                .status,
            status
        );
    }
}

#[test]
fn a_signed_in_connection_serves_only_its_own_client() {
    let backend = signing_in();
    let gateway = Gateway::start(&format!("server.workers: 1\n{}", route(&backend, "")));
    for scheme in ["NTLM", "negotiate"] {
        let mut ann = gateway.connect();
        sign_in(&mut ann, scheme, &[], "ann");
        assert_eq!(gateway.statuses("/", 5), [401; 5]);
        assert_eq!(ann.get("/").text(), "ann");
    }
}

#[test]
fn a_sign_in_stays_with_one_instance_of_a_service() {
    let instances = [signing_in(), signing_in(), signing_in()];
    let list = instances
        .each_ref()
        .map(|instance| format!("'{instance}'"))
        .join(", ");
    let gateway = Gateway::start(&format!(
        "services: {{api: {{instances: [{list}]}}}}\n{}",
        route("lb://api", "")
    ));
    let mut ann = gateway.connect();
    sign_in(&mut ann, "NTLM", &[], "ann");
    assert!((0..6).all(|_| ann.get("/").text() == "ann"));
}

#[test]
fn what_a_signed_in_client_gets_is_not_cached_for_others() {
    let backend = signing_in();
    let gateway = Gateway::start(&route(&backend, "LocalResponseCache"));
    let mut ann = gateway.connect();
    sign_in(&mut ann, "NTLM", &[], "ann");
    assert_eq!(ann.get("/mine").text(), "ann");
    assert_eq!(gateway.get("/mine").status, 401);
}

#[test]
fn callers_that_share_a_proxys_connection_do_not_share_a_sign_in() {
    let backend = signing_in();
    let gateway = Gateway::start(&format!(
        "server.trusted-proxies: [127.0.0.1]\n{}",
        route(&backend, "")
    ));
    let mut proxy = gateway.connect();
    sign_in(&mut proxy, "NTLM", &["X-Forwarded-For: 192.0.2.1"], "ann");
    assert_eq!(
        proxy
            .begin("GET /", &["X-Forwarded-For: 192.0.2.2"], "")
            .read()
            .status,
        401
    );
    assert_eq!(
        proxy
            .begin("GET /", &["X-Forwarded-For: 192.0.2.1"], "")
            .read()
            .text(),
        "ann"
    );
}

#[test]
fn a_signed_in_connection_is_closed_once_its_client_has_left() {
    let backend = Backend::manual();
    let gateway = Gateway::start(&route(&backend, ""));
    let mut client = gateway.connect();
    client.begin("GET /", &["Authorization: NTLM hello"], "");
    let mut upstream = backend.take_request();
    upstream.answer(401, "");
    client.read();
    drop(client);
    assert!(upstream.is_closed());
}
