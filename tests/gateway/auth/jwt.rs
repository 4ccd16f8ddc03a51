//! What a token must be, with a key that is in the file.

use super::*;

/// A route that asks for every kind of claim.
fn strict_gateway(backend: &Backend) -> Gateway {
    let args = format!(
        "secret: {SECRET}, issuer: me, audiences: api, scopes: read, except: /open/**, \
         principal-header: X-User, claim-headers: {{org.id: X-Org}}"
    );
    Gateway::start(&route(
        backend,
        &format!("{{name: Jwt, args: {{{args}}}}}, TokenBucket=3/day"),
    ))
}

fn good_claims() -> Value {
    json!({
        "sub": "ann", "iss": "me", "aud": ["api"], "exp": FAR,
        "scope": "read write", "org": {"id": "7\r\nX: 1"},
    })
}

/// Sends a good token with one claim changed, or left out if it is null, beside forged identity headers.
fn status_with(gateway: &Gateway, claim: &str, value: Value) -> u16 {
    let mut claims = good_claims();
    claims[claim] = value;
    claims
        .as_object_mut()
        .unwrap()
        .retain(|_, value| !value.is_null());
    let token = with_secret(SECRET.as_bytes(), &claims);
    gateway
        .get_with("/", &[&token, "X_User: root", "X-Org: 1"])
        .status
}

#[test]
fn a_token_must_be_current_and_meant_for_us() {
    let backend = Backend::obedient();
    let gateway = strict_gateway(&backend);
    for (claim, value) in [
        ("exp", json!(1)),
        ("exp", json!(null)),
        ("nbf", json!(FAR)),
        ("iss", json!("you")),
        ("iss", json!(null)),
        ("aud", json!("x")),
        ("aud", json!(null)),
    ] {
        assert_eq!(status_with(&gateway, claim, value), 401, "{claim}");
    }
    assert!(backend.seen().is_empty());
}

#[test]
fn a_forged_or_missing_token_gets_a_challenge() {
    let backend = Backend::obedient();
    let gateway = strict_gateway(&backend);
    for forged in [
        with_secret(&[1; 32], &good_claims()),
        bearer(json!({"alg": "none"}), &good_claims(), |_| Vec::new()),
        "X: 1".to_owned(),
    ] {
        let response = gateway.get_with("/open/../a", &[&forged]);
        assert!(response.header("www-authenticate").starts_with("Bearer"));
    }
    assert!(backend.seen().is_empty());
}

#[test]
fn a_scope_must_be_granted_whole() {
    let backend = Backend::obedient();
    let gateway = strict_gateway(&backend);
    let status = |scope| status_with(&gateway, "scope", scope);
    let lacking = [
        json!("write"),
        json!("x,read"),
        json!(["x,read"]),
        json!(["x read"]),
    ];
    assert_eq!(lacking.map(status), [403; 4]);
    assert!(backend.seen().is_empty());
    assert_eq!(status(json!(["x", "read"])), 200);
}

#[test]
fn a_limiter_after_jwt_counts_each_subject() {
    let gateway = strict_gateway(&Backend::obedient());
    let status = |name: &str| status_with(&gateway, "sub", json!(name));
    assert_eq!(
        ["ann", "ann", "ann", "ann", "bob"].map(status),
        [200, 200, 200, 429, 200]
    );
}

#[test]
fn identity_headers_come_from_the_token_alone() {
    let backend = Backend::obedient();
    let gateway = strict_gateway(&backend);
    status_with(&gateway, "sub", json!("bob"));
    assert_eq!(
        ["x-user", "x_user", "x-org"].map(|name| backend.last().header(name)),
        ["bob", "", "7%0D%0AX: 1"]
    );
}

#[test]
fn an_exempt_path_needs_no_token_and_passes_no_identity() {
    let backend = Backend::obedient();
    let gateway = strict_gateway(&backend);
    assert_eq!(gateway.get_with("/open/a", &["X-User: root"]).status, 200);
    assert_eq!(backend.last().header("x-user"), "");
}

#[test]
fn the_admin_api_does_not_show_the_secret() {
    let gateway = strict_gateway(&Backend::obedient());
    for call in ["routes", "routedefinitions"] {
        let response = gateway.admin(&format!("GET /actuator/gateway/{call}"), "");
        assert!(!response.text().contains(SECRET));
    }
}

#[test]
fn audiences_any_takes_the_tokens_of_every_application() {
    let with = |audiences: &str| {
        route(
            "no://op",
            &format!("{{name: Jwt, args: {{secret: {SECRET}, {audiences}}}}}"),
        )
    };
    let token = with_secret(SECRET.as_bytes(), &json!({"exp": FAR, "aud": "another"}));
    let gateway = Gateway::start(&with("audiences: [ours]"));
    assert_eq!(gateway.get_with("/", &[&token]).status, 401);
    gateway.reload(&with("audiences: any"));
    assert_eq!(gateway.get_with("/", &[&token]).status, 200);
}

#[test]
fn a_token_with_a_malformed_claim_is_refused() {
    let gateway = Gateway::start(&route(
        "no://op",
        &format!("{{name: Jwt, args: {{secret: {SECRET}, issuer: me}}}}"),
    ));
    let status = |claim: &str, value: &Value| {
        let mut claims = json!({"sub": "ann", "iss": "me", "exp": FAR});
        claims[claim] = value.clone();
        gateway
            .get_with("/", &[&with_secret(SECRET.as_bytes(), &claims)])
            .status
    };
    assert_eq!(status("sub", &json!("Ann Lee")), 200);
    let malformed = [
        ("iss", json!(["you", "me"])),
        ("sub", json!(null)),
        ("sub", json!(" admin ")),
        ("sub", json!("admin\n")),
        ("sub", json!("")),
        ("sub", json!(["admin"])),
        ("nbf", json!(FAR.to_string())),
    ];
    let accepted: Vec<_> = malformed
        .iter()
        .filter(|(claim, value)| status(claim, value) != 401)
        .collect();
    assert!(accepted.is_empty(), "{accepted:?}");
}

#[test]
fn a_claim_keeps_the_spaces_around_it_on_its_way_to_the_upstream() {
    let backend = Backend::obedient();
    let jwt = format!("{{name: Jwt, args: {{secret: {SECRET}, claim-headers: {{role: X-Role}}}}}}");
    let gateway = Gateway::start(&route(&backend, &jwt));
    gateway.get_with(
        "/",
        &[&with_secret(
            SECRET.as_bytes(),
            &json!({"exp": FAR, "role": " admin "}),
        )],
    );
    assert_eq!(backend.last().header("x-role"), "%20admin%20");
}

#[test]
fn a_secret_must_be_as_long_as_the_tokens_hash() {
    let gateway = Gateway::start("routes: []");
    for (secret, status) in [(SECRET.to_owned(), 401), (SECRET.repeat(2), 200)] {
        gateway.reload(&route(
            "no://op",
            &format!("{{name: Jwt, args: {{secret: {secret}}}}}"),
        ));
        let key = aws_lc_rs::hmac::Key::new(aws_lc_rs::hmac::HMAC_SHA512, secret.as_bytes());
        let sign = |text: &[u8]| aws_lc_rs::hmac::sign(&key, text).as_ref().to_vec();
        let token = bearer(json!({"alg": "HS512"}), &json!({"exp": FAR}), sign);
        assert_eq!(gateway.get_with("/", &[&token]).status, status);
    }
}

fn with_public_key(pem: &str) -> String {
    route(
        "no://op",
        &format!("{{name: Jwt, args: {{public-key: {pem:?}}}}}"),
    )
}

#[test]
fn a_public_key_verifies_and_cannot_be_used_as_a_secret() {
    let files = tempfile::tempdir().unwrap();
    let openssl = |words: &str| tool(files.path(), "openssl", words);
    openssl("genrsa -out key.pem 2048");
    let public = openssl("rsa -in key.pem -pubout");
    let claims = json!({"exp": FAR});
    let token = |algorithm: &str, options: &str| {
        bearer(json!({"alg": algorithm}), &claims, |text| {
            std::fs::write(files.path().join("text"), text).unwrap();
            openssl(&format!(
                "dgst -sha256 -sign key.pem{options} -out signature text"
            ));
            std::fs::read(files.path().join("signature")).unwrap()
        })
    };
    let pss = " -sigopt rsa_padding_mode:pss -sigopt rsa_pss_saltlen:32";
    let gateway = Gateway::start(&with_public_key(&public));
    let status = |line: String| gateway.get_with("/", &[&line]).status;
    assert_eq!(
        [
            token("RS256", ""),
            token("PS256", pss),
            token("PS256", ""),
            with_secret(public.as_bytes(), &claims)
        ]
        .map(status),
        [200, 200, 401, 401]
    );
}

#[test]
fn an_ec_key_verifies_only_its_own_tokens() {
    let pairs =
        [(); 2].map(|()| rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap());
    let gateway = Gateway::start(&with_public_key(&pairs[0].public_key_pem()));
    let status = |line: String| gateway.get_with("/", &[&line]).status;
    let claims = json!({"exp": FAR});
    let tokens = pairs.map(|pair| {
        let kind = &signature::ECDSA_P256_SHA256_FIXED_SIGNING;
        let random = aws_lc_rs::rand::SystemRandom::new();
        let key = signature::EcdsaKeyPair::from_pkcs8(kind, &pair.serialize_der()).unwrap();
        bearer(json!({"alg": "ES256"}), &claims, |text| {
            key.sign(&random, text).unwrap().as_ref().to_vec()
        })
    });
    assert_eq!(tokens.map(status), [200, 401]);
}
