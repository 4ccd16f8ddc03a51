//! What the gateway accepts of a provider, and of a browser that comes back from one.

use super::*;

const FAILED: &str = "400 login_failed";

#[test]
fn a_callback_counts_only_for_the_browser_and_the_provider_that_began_it() {
    let site = Site::start("");
    let begin = |browser: &mut Browser| site.provider.approve(&browser.begin_login(site.port, "/"));
    let mut browser = Browser::default();
    let mut other = Browser::default();
    let callback = begin(&mut browser);
    let others = begin(&mut other);
    let own = parameters(&callback);
    let issuer = format!("&iss={}", own["iss"]);
    for wrong in [
        others.clone(),
        callback.replace(&own["state"], ""),
        callback.replace(&own["state"], &own["state"][..20]),
        callback.replace(&own["state"], "%E2%82%AC%E2%82%AC%E2%82%AC"),
        callback.replace(&own["code"], &parameters(&others)["code"]),
        callback.replace(&own["code"], ""),
        callback.replace(&issuer, ""),
        callback.replace(&issuer, "&iss=http://other.test"),
        format!("{callback}&iss=http://other.test"),
        format!("{callback}&code=second"),
        format!("{callback}&error=access_denied"),
    ] {
        assert_eq!(browser.open(site.port, &wrong).failure(), FAILED, "{wrong}");
    }
    let mut replaying = browser.clone();
    let response = browser.open(site.port, &callback);
    assert_eq!(response.status, 302);
    assert_eq!(response.header("referrer-policy"), "no-referrer");
    assert_eq!(response.header("cache-control"), "no-store");
    assert_eq!(browser.cookies.len(), 1);
    assert_eq!(replaying.open(site.port, &callback).failure(), FAILED);
    // The Back button.
    assert_eq!(browser.open(site.port, &callback).header("location"), "/");

    assert_eq!(browser.fetch(site.port, "/last").status, 200);
    site.gateway.logged(|line| line["path"] == "/last");
    site.gateway
        .logged(|line| line["route"] == "(login)" && line["reason"] == "login_failed");
    let logs = site.gateway.log() + &std::fs::read_to_string(site.gateway.path("access")).unwrap();
    for secret in ["planted", &own["state"], &browser.cookies[0].1, "eyJ"] {
        assert!(!logs.contains(secret), "{secret} is in\n{logs}");
    }
}

#[test]
fn an_id_token_must_keep_every_rule() {
    let site = Site::start("scope: email");
    let outcome = || {
        let mut browser = Browser::default();
        let callback = site.provider.approve(&browser.begin_login(site.port, "/"));
        browser.open(site.port, &callback).status
    };
    for (changes, status) in [
        (json!({"iss": "http://other.test"}), 400),
        (json!({"iss": null}), 400),
        (json!({"aud": "other"}), 400),
        (json!({"aud": null}), 400),
        (json!({"aud": ["shop", "other"]}), 400),
        (json!({"aud": ["shop", "other"], "azp": "other"}), 400),
        (json!({"aud": ["shop", "other"], "azp": "shop"}), 302),
        (json!({"exp": 1}), 400),
        (json!({"exp": null}), 400),
        (json!({"iat": null}), 400),
        (json!({"iat": 4_102_444_800_u64}), 400),
        (json!({"nonce": "other"}), 400),
        (json!({"nonce": null}), 400),
        (json!({"sub": null}), 400),
        (json!({"sub": "another than UserInfo's"}), 400),
        (json!({}), 302),
    ] {
        site.provider.state().id_claims = changes.clone();
        assert_eq!(outcome(), status, "{changes}");
    }
    for cause in [
        "the token is from another issuer",
        "it was issued to another client",
        "it has no `iat`",
    ] {
        site.gateway
            .await_log(&format!("the ID token is refused: {cause}"));
    }
    site.provider.state().has_other_key = true;
    assert_eq!(outcome(), 400);
}

#[test]
fn a_logout_token_ends_the_sessions_that_it_names_and_only_once() {
    let site = Site::start("");
    let mut browsers = [("ann", "laptop"), ("ann", "phone"), ("bob", "desk")].map(|(user, sid)| {
        site.provider.state().user = user.to_owned();
        site.provider.state().sid = sid.to_owned();
        site.sign_in()
    });
    let mut statuses = || {
        browsers
            .each_mut()
            .map(|browser| browser.fetch(site.port, "/").status)
    };
    let send = |changes| back_channel(&site.gateway, &logout_token(&site.provider, changes));
    for changes in [
        json!({}),
        json!({"sub": "ann", "events": null}),
        json!({"sub": "ann", "events": {"other": {}}}),
        json!({"sub": "ann", "nonce": "of an ID token"}),
        json!({"sub": "ann", "aud": "other"}),
        json!({"sub": "ann", "aud": ["shop", "other"]}),
        json!({"sub": "ann", "iss": "http://other.test"}),
        json!({"sub": "ann", "exp": 1}),
        json!({"sub": "ann", "exp": null, "iat": jiff::Timestamp::now().as_second() - 240}),
        json!({"sub": "ann", "iat": 1}),
        json!({"sub": "ann", "jti": null}),
    ] {
        assert_eq!(send(changes.clone()).status, 400, "{changes}");
    }
    site.provider.state().has_other_key = true;
    assert_eq!(send(json!({"sub": "ann"})).status, 400);
    site.provider.state().has_other_key = false;
    assert_eq!(back_channel(&site.gateway, "not.a.token").status, 400);
    assert_eq!(back_channel(&site.gateway, &"x".repeat(70_000)).status, 413);
    assert_eq!(statuses(), [200, 200, 200]);

    let response = send(json!({"sub": "ann", "sid": "phone"}));
    assert_eq!(
        (response.status, &*response.header("cache-control")),
        (200, "no-store")
    );
    assert_eq!(statuses(), [200, 401, 200]);
    let token = logout_token(&site.provider, json!({"sub": "ann"}));
    assert_eq!(back_channel(&site.gateway, &token).status, 200);
    assert_eq!(statuses(), [401, 401, 200]);

    site.provider.state().user = "ann".to_owned();
    let mut again = site.sign_in();
    assert_eq!(back_channel(&site.gateway, &token).status, 200);
    assert_eq!(again.fetch(site.port, "/").status, 200);
}

#[test]
fn a_provider_that_is_down_stops_new_logins_and_no_valid_session() {
    let site = Site::with(|provider, backend| {
        format!(
            "default-filters: [{}]\nroutes:\n- {{uri: '{backend}', predicates: [Path=/page]}}\n\
             - {{uri: '{backend}', predicates: [Path=/**], filters: [TokenRelay]}}",
            provider.filter("")
        )
    });
    let mut valid = site.sign_in();
    let (mut expired, expiry) = sign_in_briefly(site.port, &site.provider);
    let mut halfway = Browser::default();
    let callback = site.provider.approve(&halfway.begin_login(site.port, "/"));
    site.provider.state().is_down = true;
    await_time(expiry);

    let down = "503 provider_unavailable";
    assert_eq!(site.gateway.get(START).failure(), down);
    assert_eq!(halfway.open(site.port, &callback).failure(), down);
    assert_eq!(valid.fetch(site.port, "/").status, 200);
    assert_eq!(expired.fetch(site.port, "/page").status, 200);
    assert_eq!(expired.fetch(site.port, "/").failure(), down);

    site.provider.state().is_down = false;
    until("the token is refreshed", || {
        expired.fetch(site.port, "/").status == 200
    });
    until("logins start", || site.gateway.get(START).status == 302);
    assert_eq!(halfway.open(site.port, &callback).status, 302);
}

#[test]
fn a_refresh_follows_the_claims_and_one_that_is_refused_needs_a_new_login() {
    let site = Site::start("claim-headers: {plan: X-Plan}");
    let (mut revoked, _) = sign_in_briefly(site.port, &site.provider);
    site.provider.state().refresh_tokens.clear();
    let (mut renewed, _) = sign_in_briefly(site.port, &site.provider);
    let (mut swapped, _) = sign_in_briefly(site.port, &site.provider);
    let (mut widened, _) = sign_in_briefly(site.port, &site.provider);
    site.provider.state().id_claims = json!({"plan": "gold"});
    site.provider.state().access_claims = json!({"plan": "gold"});
    let (mut demoted, _) = sign_in_briefly(site.port, &site.provider);
    site.provider.state().withholds_refresh_tokens = true;
    let (mut without, expiry) = sign_in_briefly(site.port, &site.provider);
    await_time(expiry);

    site.provider.state().access_claims = json!({});
    site.provider.state().answer = json!({"id_token": null});
    assert_eq!(demoted.fetch(site.port, "/").status, 200);
    assert_eq!(site.backend.last().header("x-plan"), "");
    site.provider.state().answer = json!({});
    assert_eq!(renewed.fetch(site.port, "/").status, 200);
    assert_eq!(site.backend.last().header("x-plan"), "gold");
    site.provider.state().id_claims = json!({"aud": ["shop", "other"], "azp": "shop"});
    assert_eq!(widened.fetch(site.port, "/").status, 401);
    site.provider.state().id_claims = json!({"sub": "bob"});
    for browser in [&mut revoked, &mut swapped, &mut without] {
        assert_eq!(browser.fetch(site.port, "/").status, 401);
        assert!(
            browser
                .open(site.port, "/")
                .header("location")
                .starts_with(START)
        );
    }
    assert_eq!(site.provider.state().refreshes, 5);
}

#[test]
fn each_kind_of_client_signs_in_and_a_wrong_secret_signs_nobody_out() {
    let site = Site::with(|provider, backend| {
        let filters = |id: &str, method: &str| {
            provider.filter(&format!(
                "registration: {id}, client-authentication-method: {method}"
            ))
        };
        format!(
            "routes:\n- {{uri: '{backend}', predicates: [Path=/], filters: [{}, TokenRelay]}}\n\
             - {{uri: '{backend}', predicates: [Path=/public], filters: [{}]}}",
            filters("posted", "client_secret_post"),
            filters("public", "none"),
        )
    });
    let (mut posted, expiry) = sign_in_briefly(site.port, &site.provider);
    let mut public = Browser::default();
    let callback = site
        .provider
        .approve(&public.begin_login(site.port, "/public"));
    assert_eq!(
        public.open(site.port, &callback).failure(),
        "503 provider_unavailable"
    );
    site.provider.state().is_public = true;
    assert_eq!(public.open(site.port, &callback).status, 302);
    let calls = site.provider.server.seen();
    assert!(
        calls
            .iter()
            .all(|call| call.header("authorization").is_empty())
    );

    // As Keycloak says it.
    site.provider.state().error = Some("unauthorized_client");
    await_time(expiry);
    assert_eq!(
        posted.fetch(site.port, "/").failure(),
        "503 provider_unavailable"
    );
    site.gateway
        .await_log("cannot refresh a token (posted): the provider refused the client");
}

#[test]
fn answers_are_read_as_providers_really_send_them() {
    let site = Site::start("scope: email, claim-headers: {email: X-Email, scope: X-Scope}");
    site.provider.state().signs_user_info = true;
    let now = jiff::Timestamp::now().as_second();
    let mut browsers = Vec::new();
    for (answer, access_claims, is_brief) in [
        (json!({"expires_in": "1"}), json!({}), true),
        (json!({"expires_in": 0}), json!({}), false),
        (
            json!({"expires_in": null}),
            json!({"iat": now, "exp": now + 1}),
            true,
        ),
        (json!({"scope": ["openid", "email"]}), json!({}), false),
    ] {
        site.provider.state().answer = answer;
        site.provider.state().access_claims = access_claims;
        browsers.push((site.sign_in(), is_brief));
    }
    await_time(Instant::now() + Duration::from_millis(1050));
    for (mut browser, is_brief) in browsers {
        let before = site.provider.state().refreshes;
        assert_eq!(browser.fetch(site.port, "/").status, 200);
        assert_eq!(
            site.provider.state().refreshes,
            before + usize::from(is_brief)
        );
        let request = site.backend.last();
        assert_eq!(request.header("x-email"), "ann@example.com");
        assert_eq!(request.header("x-scope"), "openid email");
    }
}
