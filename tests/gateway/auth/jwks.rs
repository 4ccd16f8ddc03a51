//! Keys that are fetched from an issuer.

use std::sync::{Arc, Mutex};

use aws_lc_rs::signature::KeyPair;

use super::*;

#[test]
fn explain_skips_a_jwt_that_would_fetch_keys_and_says_so() {
    let issuer = Backend::obedient();
    let jwt = format!("{{name: Jwt, args: {{jwk-set-uri: '{issuer}/keys', audiences: any}}}}");
    let gateway = Gateway::start(&route("no://op", &jwt));
    let explained = gateway.admin("POST /api/explain", r#"{"url": "/"}"#).json();
    assert_eq!(
        explained["notes"],
        json!(["Jwt would fetch its keys, so it is skipped here."])
    );
    assert_eq!(explained["status"], json!(null));
    assert!(issuer.seen().is_empty());
    assert_eq!(gateway.get("/").status, 401);
}

#[test]
fn remote_keys_need_audiences() {
    let jwt = |args: &str| route("no://op", &format!("{{name: Jwt, args: {{{args}}}}}"));
    let springs = "spring.security.oauth2.resourceserver.jwt.issuer-uri: https://id.test\n";
    for file in [
        jwt("issuer-uri: 'https://id.test'"),
        jwt("jwk-set-uri: 'https://id.test/keys', audiences: []"),
        format!("{springs}{}", route("no://op", "Jwt")),
    ] {
        let output = crate::check::check(&file);
        assert!(
            output.code == 2 && output.text.contains("`audiences` is missing"),
            "{file}\n{}",
            output.text
        );
    }
}

#[test]
fn a_key_that_is_not_for_verifying_verifies_nothing() {
    let (mut keys, tokens): (Vec<_>, Vec<_>) = (0..2).map(key_and_token).unzip();
    keys[0]["key_ops"] = json!(["encrypt"]);
    keys[1]["key_ops"] = json!(["verify"]);
    let issuer = Backend::new(move |_, connection| {
        connection.answer(200, &json!({"keys": keys}).to_string());
    });
    let jwt = format!("{{name: Jwt, args: {{jwk-set-uri: '{issuer}/keys', audiences: [shop]}}}}");
    let gateway = Gateway::start(&route("no://op", &jwt));
    assert_eq!(
        [0, 1].map(|id| gateway.get_with("/", &[&tokens[id]]).status),
        [401, 200]
    );
}

#[test]
fn a_fetch_of_keys_names_the_gateway_and_follows_a_few_redirects() {
    let (key, token) = key_and_token(0);
    let issuer = Backend::new(move |request, connection| {
        let location = match request.target() {
            _ if !request.header("user-agent").starts_with("tidegate/") => "/blocked",
            "/old" => "new",
            "/new" => {
                connection.answer(200, &json!({"keys": [key]}).to_string());
                return;
            }
            _ => "/loop",
        };
        connection.send(format!(
            "HTTP/1.1 302 Found\r\nLocation: {location}\r\nContent-Length: 0\r\n\r\n"
        ));
    });
    for (path, status, calls) in [("old", 200, 2), ("loop", 503, 6)] {
        let jwt =
            format!("{{name: Jwt, args: {{jwk-set-uri: '{issuer}/{path}', audiences: [shop]}}}}");
        let gateway = Gateway::start(&route("no://op", &jwt));
        assert_eq!(gateway.get_with("/", &[&token]).status, status);
        assert_eq!(issuer.seen().len(), calls);
    }
}

/// A public key with this id, and a token that it verifies.
fn key_and_token(id: u8) -> (Value, String) {
    let key = signature::Ed25519KeyPair::from_seed_unchecked(&[id; 32]).unwrap();
    let id = id.to_string();
    let point = BASE64_URL_SAFE_NO_PAD.encode(key.public_key());
    let token = bearer(
        json!({"alg": "EdDSA", "kid": id}),
        &json!({"exp": FAR, "aud": "shop"}),
        |text| key.sign(text).as_ref().to_vec(),
    );
    (
        json!({"kty": "OKP", "crv": "Ed25519", "kid": id, "x": point}),
        token,
    )
}

#[test]
fn a_fetch_of_keys_outlives_the_client_that_caused_it() {
    let issuer = Backend::manual();
    let (key, token) = key_and_token(1);
    let gateway = Gateway::start(&route(
        "no://op",
        &format!("{{name: Jwt, args: {{jwk-set-uri: '{issuer}/keys', audiences: any}}}}"),
    ));
    let mut client = gateway.connect();
    client.begin("GET /", &[&token], "");
    let mut fetch = issuer.take_request();
    drop(client);
    gateway.logged(|line| line["status"] == 499);
    fetch.answer(200, &json!({"keys": [key]}).to_string());
    assert_eq!(gateway.get_with("/", &[&token]).status, 200);
}

#[test]
fn a_key_set_is_capped_and_an_empty_one_withdraws_every_key() {
    let (keys, tokens): (Vec<_>, Vec<_>) = (0..=100).map(key_and_token).unzip();
    let published = Arc::new(Mutex::new(keys));
    let current = published.clone();
    let issuer = Backend::new(move |_, connection| {
        connection.answer(200, &json!({"keys": *current.lock().unwrap()}).to_string());
    });
    let gateway = Gateway::start(&route(
        "no://op",
        &format!("{{name: Jwt, args: {{jwk-set-uri: '{issuer}/keys', audiences: any}}}}"),
    ));
    let status = |id: usize| gateway.get_with("/", &[&tokens[id]]).status;
    assert_eq!([99, 100].map(status), [200, 401]);
    published.lock().unwrap().clear();
    until("an unknown key id has brought the empty set", || {
        [100, 99].map(status) == [401, 401]
    });
}

#[test]
fn keys_are_found_through_springs_issuer_and_followed_as_they_rotate() {
    let keys =
        [1, 2].map(|seed| signature::Ed25519KeyPair::from_seed_unchecked(&[seed; 32]).unwrap());
    let published = Arc::new(Mutex::new(Value::Null));
    let current = published.clone();
    let issuer = Backend::new(move |request, connection| {
        let own = format!("http://{}", request.header("host"));
        let document = if request.target() == "/keys" {
            current.lock().unwrap().clone()
        } else {
            json!({"issuer": own, "jwks_uri": format!("{own}/keys")})
        };
        connection.answer(200, &document.to_string());
    });
    let gateway = Gateway::start(&format!(
        "spring.security.oauth2.resourceserver.jwt: {{issuer-uri: '{issuer}', audiences: any}}\n{}",
        route("no://op", "Jwt")
    ));
    let status = |n: usize| {
        let token = bearer(
            json!({"alg": "EdDSA", "kid": n.to_string()}),
            &json!({"exp": FAR, "iss": issuer.to_string()}),
            |text| keys[n].sign(text).as_ref().to_vec(),
        );
        gateway.get_with("/", &[&token]).status
    };
    assert_eq!(status(0), 503);
    for (n, key) in keys.iter().enumerate() {
        let key = json!({"kty": "OKP", "crv": "Ed25519", "kid": n.to_string(), "x": BASE64_URL_SAFE_NO_PAD.encode(key.public_key())});
        *published.lock().unwrap() = json!({"keys": [{"kty": "strange"}, key]});
        until("the new key is accepted", || status(n) == 200);
        assert_eq!(status(1 - n), 401);
    }
}
